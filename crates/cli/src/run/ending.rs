//! What `run` says when the job has ended.

use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rankscope_analysis::hang::DEFAULT_STUCK_AFTER_NS;
use rankscope_format::process::Identity;
use rankscope_trace::{End, Recording, World};

use crate::recording::Picked;
use crate::status::{self, Status};
use crate::{complain, report, text};

/// Inside a launcher, the other ranks end a moment after the one that prints the summary.
const PATIENCE_WITH_OTHER_RANKS: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    None,
    /// After the diagnosis, if a rank turns out to have failed.
    Profile,
    /// Or the profile, if the ranks turn out to have finished.
    Diagnosis {
        stuck_after: Option<Duration>,
    },
}

/// The numbers of the job's worlds. The folder may hold other jobs too.
pub fn worlds_of(recording: &Recording, is_ours: impl Fn(&Identity) -> bool) -> Vec<usize> {
    let has_ours = |world: &World| world.ranks.iter().any(|rank| is_ours(&rank.identity));
    (0..recording.worlds.len()).filter(|&number| has_ours(&recording.worlds[number])).collect()
}

pub fn conclude(dir: &Path, is_ours: impl Fn(&Identity) -> bool, summary: Summary) -> Result<()> {
    let mut recording = Recording::open(dir)?;
    let deadline = Instant::now() + PATIENCE_WITH_OTHER_RANKS;
    while summary != Summary::None
        && Instant::now() < deadline
        && let Some(last) = worlds_of(&recording, &is_ours).pop()
        && recording.worlds[last].ranks.iter().any(|rank| rank.end == End::Running)
    {
        thread::sleep(NAP);
        recording = Recording::open(dir)?;
    }

    let worlds = worlds_of(&recording, &is_ours);
    let mut is_all_said = summary == Summary::None;
    if let Some((&last, earlier)) = worlds.split_last().filter(|_| !is_all_said) {
        for &number in earlier {
            let failures = status::failures(&recording.worlds[number]);
            if !failures.is_empty() {
                complain(format_args!("world {number} ended badly. {}", failures.join(" ")));
            }
        }
        let diagnose = |stuck_after| {
            let status = Status::of(Picked::from(Recording::open(dir)?, Some(last)), stuck_after);
            anyhow::Ok(status.is_in_trouble().then(|| announce(&status, dir)).is_some())
        };
        if let Summary::Diagnosis { stuck_after } = summary {
            // Without a threshold, the diagnosis allows for a job that was cut short.
            let is_short = |time: &Duration| time.as_nanos() < DEFAULT_STUCK_AFTER_NS.into();
            is_all_said = diagnose(stuck_after.filter(is_short))?;
        } else if !status::failures(&recording.worlds[last]).is_empty() {
            diagnose(None)?;
        }
    }
    report::conclude(recording, worlds, is_all_said)
}

pub fn announce(status: &Status, dir: &Path) {
    let dir = text::plain(&dir.to_string_lossy());
    let dir = shlex::try_quote(&dir).unwrap_or_default();
    let text = format!("\nrankscope: {}\nMore: rankscope report {dir}\n", status.text());
    // One write, so that the job's own lines do not come in between.
    let _ = io::stderr().write_all(text.as_bytes());
}
