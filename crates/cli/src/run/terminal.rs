//! What `run` says when the job is stuck or slow, and when it has ended.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rankscope_analysis::Report;
use rankscope_analysis::findings::Finding;
use rankscope_analysis::hang::{DEFAULT_STUCK_AFTER_NS, Diagnosis};
use rankscope_format::rank::WorldRank;
use rankscope_launch::{Frontend, Summary};
use rankscope_model::Snapshot;
use rankscope_trace::Recording;

use crate::status::{self, Status};
use crate::{complain, report, text, window};

pub struct Terminal;

fn announce(status: &Status, dir: &Path) {
    let dir = text::plain(&dir.to_string_lossy());
    let dir = shlex::try_quote(&dir).unwrap_or_default();
    let text = format!(
        "\nrankscope: {}\nMore: rankscope report {dir}\n",
        status.coloured(console::colors_enabled_stderr())
    );
    // One write, so that the job's own lines do not come in between.
    let _ = io::stderr().write_all(text.as_bytes());
}

impl Frontend for Terminal {
    fn complain(&self, message: impl Display) {
        complain(message);
    }

    fn announce(&self, snapshot: Snapshot, diagnosis: Diagnosis, dir: &Path) -> String {
        let status = Status::with_symbols(snapshot, diagnosis);
        announce(&status, dir);
        text::json(&status.json()).unwrap_or_default() + "\n"
    }

    fn announce_slowdown(&self, report: &Report, ranks: &[WorldRank]) -> String {
        let is_new = |finding: &&Finding| finding.ranks.iter().any(|rank| ranks.contains(rank));
        let part = report.window.as_ref().map(window::describe).unwrap_or_default();
        for finding in report.findings.iter().filter(is_new) {
            complain(format_args!("SLOW in {part}. {}", finding.text));
        }
        text::json(report).unwrap_or_default() + "\n"
    }

    fn conclude(&self, recording: Recording, worlds: Vec<usize>, summary: Summary) -> Result<()> {
        let mut skips_profile = summary == Summary::None;
        if let Some((&last, earlier)) = worlds.split_last().filter(|_| summary != Summary::None) {
            for &number in earlier {
                let failures = status::failures(&recording.worlds[number].ranks);
                if !failures.is_empty() {
                    complain(format_args!("world {number} ended badly. {}", failures.join(" ")));
                }
            }
            let announce_trouble = |stuck_after| -> Result<bool> {
                let world = Recording::open(&recording.dir)?.into_world(Some(last))?;
                let status = Status::of(world, stuck_after);
                if status.is_in_trouble() {
                    announce(&status, &recording.dir);
                }
                Ok(status.is_in_trouble())
            };
            if let Summary::Diagnosis { stuck_after } = summary {
                // Without a threshold, the diagnosis allows for a job that was cut short.
                let is_short = |time: &Duration| time.as_nanos() < DEFAULT_STUCK_AFTER_NS.into();
                skips_profile = announce_trouble(stuck_after.filter(is_short))?;
            } else if !status::failures(&recording.worlds[last].ranks).is_empty() {
                announce_trouble(None)?;
            }
        }
        report::conclude(recording, worlds, skips_profile)
    }
}
