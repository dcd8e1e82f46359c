//! `rankscope diff`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use rankscope_analysis::breakdown::{Subject, SubjectKind};
use rankscope_analysis::diff::{self, Change, Verdict};
use rankscope_analysis::work_change::WorkChange;
use rankscope_trace::short_kernel_name;
use serde::Serialize;

use super::{LONGEST_NAME, Run, explanation, read, signed, warning_lines};
use crate::report::table::section;
use crate::text;

const EXIT_SLOWER: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope diff before after
  rankscope diff baseline candidate --fail-over 5")]
pub struct Options {
    /// A recording, or another tool's traces
    before: PathBuf,
    /// The one to compare with it
    after: PathBuf,
    /// Print every change, as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 3 if the second ran this much longer
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Which launch of each to compare, counted from 0; N,M if they differ [default: the last]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    world: Vec<usize>,
    /// How many rows each table shows
    #[arg(long, value_name = "N", default_value_t = 12, conflicts_with = "json")]
    top: usize,
}

#[derive(Serialize)]
struct Comparison {
    schema: u32,
    before: Run,
    after: Run,
    change_percent: f64,
    failed: bool,
    work: WorkChange,
    changes: Vec<Change>,
    warnings: Vec<String>,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    let mut warnings = Vec::new();
    let (before, old) = read(options.before, options.world.first().copied(), &mut warnings)?;
    let (after, new) = read(options.after, options.world.last().copied(), &mut warnings)?;
    let change_percent = 100.0 * (after.run_ns as f64 / before.run_ns.max(1) as f64 - 1.0);
    let failed = options.fail_over.is_some_and(|most| change_percent > most);
    let changes = diff::changes(&old.breakdown, &new.breakdown);
    let work = WorkChange::of(&old, &new);
    let comparison =
        Comparison { schema: 1, before, after, change_percent, failed, work, changes, warnings };
    let printed = match options.json {
        true => text::json(&comparison)? + "\n",
        false => comparison.text(options.top, options.fail_over),
    };
    io::stdout().write_all(printed.as_bytes())?;
    Ok(if failed { EXIT_SLOWER.into() } else { ExitCode::SUCCESS })
}

impl Comparison {
    fn text(&self, top: usize, fail_over: Option<f64>) -> String {
        let describe = |run: &Run| {
            let (time, name) = (text::duration(run.run_ns), text::plain(&run.name));
            format!("{time} for {name} ({})", text::counted(run.ranks, "rank"))
        };
        let (before, after) = (describe(&self.before), describe(&self.after));
        let mut out =
            format!("The run took {before}, and {after}: {:+.1}%.\n", self.change_percent);
        out += &explanation::efficiencies(self.before.efficiencies, self.after.efficiencies);
        out += &explanation::work(&self.work);
        out += &explanation::table(&self.work, top);
        let has_work_changed = self.work.is_real() || !self.work.places.is_empty();
        let having = |verdicts: &[Verdict]| {
            Vec::from_iter(self.changes.iter().filter(|it| verdicts.contains(&it.verdict)))
        };
        let real = having(&[Verdict::Slower, Verdict::Faster]);
        out += &match real.is_empty() {
            true if has_work_changed => String::new(),
            true => "\nNo time has changed both beyond its noise and by 2% of the run.\n".into(),
            false => changes_table("Time for each rank", &real, top),
        };
        let mut recounted = having(&[Verdict::Minor, Verdict::Noise]);
        recounted
            .retain(|it| it.subject.kind != SubjectKind::Work && it.before.count != it.after.count);
        if !recounted.is_empty() {
            out += &changes_table("Other counts that differ", &recounted, top);
        }
        // Where the work explains the change, a mean that stayed the same would only mislead.
        if !has_work_changed && let [largest, ..] = having(&[Verdict::Noise])[..] {
            let (name, change) = (text::plain(&name(&largest.subject)), signed(largest.change_ns));
            out += &format!("\nThe largest change that is within its noise: {name}, {change}.\n");
        }
        if let Some(most) = fail_over {
            let outcome =
                if self.failed { "FAILED: that is over" } else { "Passed: that is within" };
            out += &format!("\n{outcome} the {most}% that the run may be slower by.\n");
        }
        out + &warning_lines(&self.warnings)
    }
}

fn changes_table(title: &str, changes: &[&Change], top: usize) -> String {
    let row = |&&Change { ref subject, before, after, change_ns, noise_ns, .. }: &&Change| {
        let [old, new] = [before, after].map(|it| match it.count.fract() {
            0.0 => text::count(it.count as u64),
            _ => format!("{:.2}", it.count),
        });
        let count = if old == new { old } else { format!("{old} -> {new}") };
        let [before, after, noise] = [before.time_ns, after.time_ns, noise_ns].map(text::duration);
        let kind = format!("{:?}", subject.kind).to_lowercase();
        [kind, name(subject), count, before, after, signed(change_ns), noise]
    };
    let headings = ["<by", "<what", "count", "before", "after", "change", "noise"];
    format!("\n{}", section(title, &headings, changes.iter().map(row), top))
}

fn name(Subject { kind, name, ranks, min_bytes, .. }: &Subject) -> String {
    match (ranks, min_bytes) {
        (Some(ranks), _) => format!("{name} on {}", text::counted(*ranks, "rank")),
        (_, Some(0)) => format!("{name} of 0 B"),
        (_, Some(least)) => format!("{name} from {}", text::bytes(*least)),
        _ if *kind == SubjectKind::Kernel => short_kernel_name(name, LONGEST_NAME),
        _ => name.clone(),
    }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|it| (0.0..f64::INFINITY).contains(it)).ok_or("write a percentage, such as 5")
}
