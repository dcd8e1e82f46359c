//! `rankscope scaling`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rankscope_analysis::scaling::{PhaseRow, Run, Scaling, Uneven};
use rankscope_analysis::summary::PhaseKind;
use serde::Serialize;

use super::{describe, read, signed, warning_lines};
use crate::Failure;
use crate::report::table::{section, table};
use crate::text::{self, counted, duration, whole_percent};

const PHASES_IN_WORDS: usize = 3;
/// A time within this share of another has not changed.
const UNCHANGED: f64 = 0.1;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope scaling ranks-1 ranks-4 ranks-16
  rankscope scaling --weak nodes-*")]
pub struct Options {
    /// Recordings of one program on different numbers of ranks, or another tool's traces
    #[arg(value_name = "DIR", required = true, num_args = 2..)]
    paths: Vec<PathBuf>,
    /// The problem grew with the ranks, so the time should stay the same
    #[arg(long)]
    weak: bool,
    /// Print every run and phase, as JSON
    #[arg(long)]
    json: bool,
    /// How many phases the table shows
    #[arg(long, value_name = "N", default_value_t = 12, conflicts_with = "json")]
    top: usize,
}

#[derive(Serialize)]
struct Json<'a> {
    schema: u32,
    #[serde(flatten)]
    scaling: &'a Scaling,
}

pub fn execute(Options { paths, weak, json, top }: Options) -> Result<ExitCode> {
    let (mut runs, mut warnings) = (Vec::new(), Vec::new());
    for path in paths {
        let (run, summary) = read(path, None, &mut warnings)?;
        runs.push((run.name, summary));
    }
    let mut scaling = Scaling::of(runs, weak)
        .map_err(|error| Failure::usage(format!("{error}\n  try: rankscope diff BEFORE AFTER")))?;
    scaling.warnings.append(&mut warnings);
    let printed = match json {
        true => text::json(&Json { schema: 1, scaling: &scaling })? + "\n",
        false => {
            let tables = runs_table(&scaling.runs) + &phases_table(&scaling, top);
            format!("{}\n{tables}{}", in_words(&scaling), warning_lines(&scaling.warnings))
        }
    };
    io::stdout().write_all(printed.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn in_words(scaling: &Scaling) -> String {
    let [smallest, .., largest] = &scaling.runs[..] else { return String::new() };
    let mut out = format!(
        "The run took {} on {}, and {} on {}: a {}speed-up of {:.2}, and {} efficiency.\n",
        duration(smallest.run_ns),
        counted(smallest.ranks, "rank"),
        duration(largest.run_ns),
        counted(largest.ranks, "rank"),
        if scaling.weak { "scaled " } else { "" },
        largest.speedup,
        whole_percent(largest.efficiency),
    );
    let limits = Vec::from_iter(scaling.phases.iter().filter(|row| row.limits_scaling));
    out += match (limits.is_empty(), largest.computation_scalability) {
        (false, _) => "\nWhat does not scale:\n",
        (true, Some(_)) => "No single phase loses over 2% of the largest run.\n",
        (true, None) => "The recordings do not show which phase loses time.\n",
    };
    for (number, row) in (1..).zip(limits.into_iter().take(PHASES_IN_WORDS)) {
        out += &format!("{number}. {}\n", phase_in_words(row, largest, scaling.weak));
    }
    if let Some(Uneven { phase, rank, max_ns, mean_ns }) = &scaling.uneven {
        out += &format!(
            "The ranks are most uneven in {}: rank {rank} spends {} there, and the mean is {}.\n",
            describe(phase),
            duration(*max_ns),
            duration(*mean_ns),
        );
    }
    out
}

fn phase_in_words(row: &PhaseRow, largest: &Run, weak: bool) -> String {
    let [first, .., last] = row.time_ns[..] else { return String::new() };
    let is_unchanged = first.abs_diff(last) as f64 <= UNCHANGED * first as f64;
    let remark = match row.phase.kind {
        PhaseKind::Waiting | PhaseKind::Transfer => "",
        PhaseKind::Other => {
            " It is start-up, or lies between calls that differ from run to run. Regions would name it."
        }
        _ if is_unchanged && !weak => " More ranks do not shorten it, as with replicated work.",
        _ => "",
    };
    format!(
        "{} of the largest run is lost in {}.\n   It went from {} to {} for each rank, and should take {}.{remark}",
        whole_percent(row.lost_ns as f64 / largest.run_ns.max(1) as f64),
        describe(&row.phase),
        duration(first),
        duration(last),
        duration(row.ideal_ns),
    )
}

fn runs_table(runs: &[Run]) -> String {
    let row = |run: &Run| {
        let pop = run.efficiencies;
        let shares = [
            Some(run.efficiency),
            run.computation_scalability,
            pop.map(|it| it.parallel),
            pop.map(|it| it.load_balance),
            pop.and_then(|it| it.serialisation),
            pop.and_then(|it| it.transfer),
        ];
        let first = [text::count(run.ranks), duration(run.run_ns), format!("{:.2}", run.speedup)];
        first.into_iter().chain(shares.map(share_cell)).chain([run.name.clone()])
    };
    let headings = [
        "ranks",
        "time",
        "speed-up",
        "efficiency",
        "computation",
        "parallel",
        "load balance",
        "serialisation",
        "transfer",
        "<run",
    ];
    format!("Runs\n{}", table(&headings, runs.iter().map(row)))
}

fn phases_table(scaling: &Scaling, top: usize) -> String {
    let sizes = Vec::from_iter(scaling.runs.iter().map(|run| counted(run.ranks, "rank")));
    let headings = sizes.iter().map(String::as_str).chain(["efficiency", "lost", "<phase"]);
    let row = |row: &PhaseRow| {
        let last = [share_cell(row.efficiency), signed(row.lost_ns.into()), describe(&row.phase)];
        Vec::from_iter(row.time_ns.iter().copied().map(duration).chain(last))
    };
    section("\nTime for each rank", &Vec::from_iter(headings), scaling.phases.iter().map(row), top)
}

fn share_cell(share: Option<f64>) -> String {
    share.map_or("-".into(), whole_percent)
}
