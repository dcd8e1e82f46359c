//! `rankscope report`, and the summary with which `run` ends.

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
use rankscope_trace::{Recording, Symbols};

use crate::progress::Progress;
use crate::recording::{Choice, read_model};
use terminal::View;

/// `run` leaves the analysis of more calls than this to `report`: the job's nodes are still paid for.
const MOST_CALLS_IN_SUMMARY: u64 = 20_000_000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope report
  rankscope report job --last 5m
  rankscope report job --html job.html
  rankscope report pytorch-traces/ --json")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
    #[command(flatten)]
    window: crate::window::Options,
    /// Print everything, as JSON
    #[arg(long)]
    json: bool,
    /// Write a page that opens offline, or - for stdout
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "top"])]
    html: Option<PathBuf>,
    /// How many rows each table shows
    #[arg(long, value_name = "N", default_value_t = 12, conflicts_with = "json")]
    top: usize,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    if let Some(path) = &options.html {
        return html::write(&options.recording, &options.window, path).map(|()| ExitCode::SUCCESS);
    }
    let model = read_model(options.window.narrow(options.recording.pick()?)?);
    let report = analyse(&model, Depth::Waits);
    let mut out = BufWriter::new(io::stdout().lock());
    if options.json {
        crate::text::write_json(&mut out, &report)?;
        writeln!(out)?;
    } else {
        write!(out, "{}", View { model: &model, report: &report }.in_full(options.top))?;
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
            analyse(&model, Depth::Waits)
        } else {
            Report::with_depth(&model, Depth::Totals)
        };
        io::stderr().write_all(View { model: &model, report: &report }.summary().as_bytes())?;
    }
    saved.context("cannot save the call sites' names")
}

fn analyse(model: &Model, depth: Depth) -> Report<'_> {
    Progress::of("analysing", model, &Cut::ALL, 1).during(|| Report::with_depth(model, depth))
}
