//! `rankscope report`, and the summary with which `run` ends.

mod evidence;
mod html;
pub mod sentences;
pub mod table;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rankscope_analysis::{Depth, Report};
use rankscope_export::Cut;
use rankscope_model::Model;
use rankscope_trace::{End, Recording, Symbols};

use crate::progress::Progress;
use crate::recording::{Choice, read_model};
use crate::status::Status;
use evidence::Evidence;
use terminal::Terminal;

/// `run` leaves the analysis of more calls than this to `report`: the job's nodes are still paid for.
const MOST_CALLS_IN_SUMMARY: u64 = 20_000_000;
const ROWS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope report
  rankscope report job --full
  rankscope report job --last 5m
  rankscope report job --html job.html
  rankscope report pytorch-traces/ --json")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    #[command(flatten)]
    window: crate::window::Options,
    /// Also print the tables behind the findings
    #[arg(long, conflicts_with_all = ["json", "html"])]
    full: bool,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    /// Write a page that opens offline, or - for stdout
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "top"])]
    html: Option<PathBuf>,
    /// Print the tables with this many rows each [default with --full: 8]
    #[arg(long, value_name = "N", conflicts_with = "json")]
    top: Option<usize>,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    if let Some(path) = &options.html {
        return html::write(&options.recording, &options.window, path).map(|()| ExitCode::SUCCESS);
    }
    let model = read_model(options.window.narrow(options.recording.pick()?)?);
    let report = analyse(&model);
    let mut out = BufWriter::new(io::stdout().lock());
    if options.json {
        crate::text::write_json(&mut out, &report)?;
        writeln!(out)?;
    } else {
        let trouble = trouble(&options.recording, &model)?;
        let terminal = Terminal {
            evidence: Evidence::new(&report, options.top.unwrap_or(ROWS)),
            trouble: trouble.as_ref(),
            has_colour: console::colors_enabled(),
        };
        let is_full = options.full || options.top.is_some();
        write!(out, "{}", if is_full { terminal.in_full() } else { terminal.first_screen("") })?;
    }
    out.flush().context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

/// Saves the names of a job's call sites in the recording, which then outlives the job's binaries,
/// and prints the closing summary to stderr unless `quiet`. `numbers` are the job's worlds.
pub fn conclude(mut recording: Recording, mut numbers: Vec<usize>, quiet: bool) -> Result<()> {
    let dir = &recording.dir.clone();
    let shown = numbers.pop_if(|_| !quiet);
    let definitions =
        Vec::from_iter(numbers.iter().flat_map(|&number| recording.worlds[number].definitions()));
    let saved = Symbols::resolve(dir, &definitions).save(dir);
    if !quiet {
        if shown.is_none() {
            recording.worlds.clear();
        }
        let model = read_model(recording.into_world(shown)?);
        let calls = model.ranks.iter().fold(0, |sum, rank| rank.ledger.calls.saturating_add(sum));
        let report = if calls <= MOST_CALLS_IN_SUMMARY {
            analyse(&model)
        } else {
            Report::with_depth(&model, Depth::Totals)
        };
        let (evidence, has_colour) =
            (Evidence::new(&report, ROWS), console::colors_enabled_stderr());
        let summary = Terminal { evidence, trouble: None, has_colour }.first_screen("rankscope: ");
        io::stderr().write_all(format!("\n{summary}").as_bytes())?;
    }
    saved.context("cannot save the call sites' names")
}

fn analyse(model: &Model) -> Report<'_> {
    Progress::of("analysing", model, &Cut::ALL, 1).during(|| Report::of(model))
}

/// The diagnosis of a job that is stuck, has died or was killed.
fn trouble(recording: &Choice, model: &Model) -> Result<Option<Status>> {
    let has_finished = model.ranks.iter().all(|rank| rank.log.end == End::Finished);
    if (has_finished && !model.world.is_dump()) || model.is_cut_short() {
        return Ok(None);
    }
    Ok(Some(Status::of(recording.pick()?, None)).filter(Status::is_in_trouble))
}
