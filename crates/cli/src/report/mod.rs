//! `rankscope report`, and the summary with which `run` ends.

mod findings;
mod html;
mod suspensions;
pub mod table;
mod terminal;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rankscope_analysis::annotations::Annotations;
use rankscope_analysis::clocks::ClockRow;
use rankscope_analysis::findings::Facts;
use rankscope_analysis::gpu::GpuWork;
use rankscope_analysis::metrics::{self, MetricRow};
use rankscope_analysis::profile::Profile;
use rankscope_analysis::samples::Samples;
use rankscope_analysis::traffic::Traffic;
use rankscope_analysis::waits::{WaitRows, Waits};
use rankscope_trace::{Recording, Symbols};
use serde::Serialize;

use crate::progress;
use crate::recording::{Choice, Opened, Picked};
use findings::Worded;
use suspensions::SuspensionRows;
use terminal::View;

/// `run` leaves the analysis of more calls than this to `report`: the job's nodes are still paid for.
const MOST_CALLS_IN_SUMMARY: u64 = 20_000_000;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope report
  rankscope report job --html job.html
  rankscope report pytorch-traces/ --json")]
pub struct Options {
    #[command(flatten)]
    recording: Choice,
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

/// What the JSON and the terminal both show.
#[derive(Serialize)]
struct Results {
    findings: Vec<Worded>,
    /// Why the findings may lack a rank that kept the others waiting.
    undecided: Vec<String>,
    /// The recording's, and those of the analysis.
    warnings: Vec<String>,
    #[serde(flatten)]
    suspensions: SuspensionRows,
    #[serde(flatten)]
    waits: Option<WaitRows>,
    #[serde(flatten)]
    profile: Profile,
    #[serde(flatten)]
    gpu: GpuWork,
    #[serde(flatten)]
    annotations: Annotations,
    #[serde(flatten)]
    samples: Samples,
    metrics: Vec<MetricRow>,
    /// What `waits` is drawn from.
    #[serde(skip)]
    analysis: Option<Waits>,
}

impl Results {
    fn of(opened: &Opened, with_waits: bool) -> Self {
        let Opened { world, histories, surveys, membership, symbols, .. } = opened;
        let mut profile = Profile::of(world, histories, symbols);
        if world.is_dump() {
            profile.forget_times();
        }
        let gpu = GpuWork::of(world, histories, surveys, symbols);
        let annotations = Annotations::of(world, histories);
        let samples = Samples::of(world, histories, symbols);
        let metrics = metrics::rows(world, histories, surveys);
        let analyse = || Waits::of(world, histories, membership, symbols, None);
        let waits = (with_waits && !world.is_dump())
            .then(|| progress::during("analysing", &world.ranks, 1, analyse));
        let findings = waits.iter().flat_map(|waits| {
            let (profile, gpu, annotations, metrics) = (&profile, &gpu, &annotations, &metrics);
            Facts { world, waits, profile, gpu, annotations, metrics, samples: &samples }.findings()
        });
        let findings = findings.map(|finding| Worded::new(&finding, world)).collect();
        let mut warnings = opened.warnings.clone();
        warnings.extend(waits.iter().flat_map(|waits| waits.blind_spots.warnings.clone()));
        warnings.extend(annotations.steps.warning());
        let undecided = match &waits {
            Some(waits) => waits.blind_spots.undecided.clone(),
            None if world.is_dump() => vec!["a dump has no times".into()],
            None => vec!["the job made so many calls that this is left to the report".into()],
        };
        let suspensions =
            waits.as_ref().map_or_else(|| world.suspensions(), |it| it.suspensions.clone());
        Self {
            findings,
            suspensions: SuspensionRows::of(&suspensions),
            undecided,
            warnings,
            waits: waits.as_ref().map(Waits::rows),
            profile,
            gpu,
            annotations,
            samples,
            metrics,
            analysis: waits,
        }
    }

    /// What is to be said of the ranks that no finding names.
    fn conclusion(&self) -> Option<String> {
        let has_compared = self.waits.as_ref().is_some_and(|rows| rows.waits.len() > 1);
        match (self.undecided.join("; "), self.findings.is_empty()) {
            (reasons, is_alone) if reasons.is_empty() => (is_alone && has_compared)
                .then(|| "No rank stands out as keeping the others waiting.".into()),
            (reasons, true) => {
                Some(format!("Cannot tell whether a rank kept the others waiting: {reasons}."))
            }
            (reasons, false) => Some(format!("Other causes cannot be ruled out: {reasons}.")),
        }
    }
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    world: usize,
    worlds: usize,
    #[serde(flatten)]
    results: &'a Results,
    #[serde(flatten)]
    traffic: &'a Traffic,
    clocks: &'a [ClockRow],
}

pub fn execute(options: Options) -> Result<ExitCode> {
    if let Some(path) = &options.html {
        return html::write(&options.recording, path).map(|()| ExitCode::SUCCESS);
    }
    let opened = Opened::read(options.recording.pick()?);
    let results = Results::of(&opened, true);
    let mut out = BufWriter::new(io::stdout().lock());
    if options.json {
        let Opened { number: world, worlds, ref traffic, ref clocks, .. } = opened;
        let json = Json { schema: 1, world, worlds, results: &results, traffic, clocks };
        crate::text::write_json(&mut out, &json)?;
        writeln!(out)?;
    } else {
        write!(out, "{}", View { opened: &opened, results: &results }.report(options.top))?;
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
        let opened = Opened::read(Picked::from(recording, shown));
        let calls =
            opened.histories.iter().fold(0, |sum, rank| rank.ledger.calls.saturating_add(sum));
        let results = Results::of(&opened, calls <= MOST_CALLS_IN_SUMMARY);
        io::stderr().write_all(View { opened: &opened, results: &results }.summary().as_bytes())?;
    }
    saved.context("cannot save the call sites' names")
}
