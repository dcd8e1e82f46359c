//! Reads the recordings of large simulated jobs, each with a planted fault.
//!
//! They are kept in `target/simulated`, and are made again for a new version of the format. Remove
//! that folder after a change to the simulator, or to a version that is not released yet.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{
    Action, Collective, CommKind, Delay, Job, MILLISECOND, Machine, Program, Shape, Truth,
};
use serde_json::{Value, json};
use xshell::{Cmd, Shell, cmd};

use super::table::Table;
use crate::{project, setup};

#[derive(Args)]
#[group(id = "scale")]
#[command(next_help_heading = "Simulated jobs")]
pub struct Options {
    /// A multiple of 8 [default: 1024 for analysis, 16384 for status]
    #[arg(long)]
    ranks: Option<u32>,
    /// A call's entry, its exit, each status and each GPU record count as one
    #[arg(long, default_value_t = 100_000_000)]
    events: u64,
    /// The jobs to analyse [default: all]
    #[arg(long)]
    pattern: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Pattern {
    Halo,
    Data,
    Tensor,
    Pipeline,
}

const WORK: u64 = 20 * MILLISECOND;
const RANKS_A_HOST: u32 = 8;

pub fn analysis(sh: &Shell, options: &Options) -> Result<Table> {
    let (rankscope, ranks) = (prepare(sh)?, options.ranks(1024)?);
    let title = format!("report --json, {ranks} ranks");
    let mut table = table(&title, "Cost, of the planted");
    let all = Pattern::value_variants();
    for pattern in if options.pattern.is_empty() { all } else { &options.pattern } {
        let program = match pattern {
            Pattern::Halo => {
                patterns::halo(&patterns::sides(ranks, 3), WORK, 64 << 10, Exchange::Waitall)
            }
            Pattern::Data => patterns::data_parallel(ranks, WORK, 1 << 20),
            Pattern::Tensor => {
                patterns::tensor_parallel(CommKind::Ccl, ranks, RANKS_A_HOST, WORK, 1 << 20)
            }
            Pattern::Pipeline => patterns::pipeline_parallel(ranks, WORK, 1 << 20),
        };
        let (name, culprit) = (format!("{pattern:?}").to_lowercase(), ranks / 3);
        let balanced = job(program, options.events);
        let job = Job { delays: vec![Delay::of(culprit, 1.0)], ..balanced.clone() };
        let recording = Recording::of(sh, &name, &job, |truth| {
            truth.waiting_beside(culprit).saturating_sub(balanced.truth().waiting_beside(culprit))
        })?;

        let run = measure(sh, &rankscope, "report", &recording.folder)?;
        let findings = run.json["findings"].as_array().context("the report has no findings")?;
        let blamed = Vec::from_iter(findings.iter().filter(|row| row["kind"] == "late_rank"));
        let answer = match blamed[..] {
            [only] if only["rank"] == culprit => {
                let share = only["cost_ns"].as_f64().context("no cost")? / recording.cost;
                format!("{}{share:.3}", if (0.9..=1.1).contains(&share) { "" } else { "WRONG: " })
            }
            _ => format!("WRONG: {} ranks blamed", blamed.len()),
        };
        table.row(row(name, &recording, &run, answer));
    }
    checked(table)
}

pub fn status(sh: &Shell, options: &Options) -> Result<Table> {
    let (rankscope, ranks) = (prepare(sh)?, options.ranks(16_384)?);
    let mut table = table(&format!("status --json, {ranks} ranks"), "Verdict");
    let culprit = ranks / 3;
    let of_sums = |events| job(patterns::all_reduce(ranks, WORK, 8), events);
    let absent = |job: Job| Job { absent: Some((culprit, job.rounds - 1)), ..job };
    let mut diverged = of_sums(options.events);
    let extra = Collective { comm: Program::WORLD, shape: Shape::AllReduce, bytes: 8 };
    diverged.program.insert_once(culprit, 0, 1, 99, Action::Collective(extra));
    for (name, job, expected) in [
        ("stuck-early", absent(of_sums(0)), "absent"),
        ("stuck-late", absent(of_sums(options.events)), "absent"),
        ("diverged", diverged, "mismatch"),
    ] {
        let recording = Recording::of(sh, name, &job, |_| 0)?;

        let run = measure(sh, &rankscope, "status", &recording.folder)?;
        let verdict = run.json["verdict"].as_str().context("there is no verdict")?;
        let is_right = verdict == expected && run.json["culprits"] == json!([culprit]);
        let answer = format!("{}{verdict}", if is_right { "" } else { "WRONG: " });
        table.row(row(name.into(), &recording, &run, answer));
    }
    checked(table)
}

/// On one core, but for the queries. The job has about 10 million calls.
pub fn export(sh: &Shell) -> Result<Table> {
    let rankscope = prepare(sh)?;
    let program = patterns::halo(&[4, 4, 4], WORK, 64 << 10, Exchange::Waitall);
    let recording = Recording::of(sh, "export", &job(program, 29_200_000), |_| 0)?;
    let (job, scratch) = (&recording.folder, sh.create_temp_dir()?);
    let mut table = table("64 ranks", "Million events a CPU second");
    let mut add = |name: &str, command: Cmd| {
        let run = timed(sh, command)?;
        let speed = format!("{:.1}", recording.events / 1e6 / run.cpu_seconds);
        table.row(row(name.into(), &recording, &run, speed));
        anyhow::Ok(())
    };
    for format in ["perfetto", "parquet", "sqlite", "otf2"] {
        let out = scratch.path().join(format);
        add(format, cmd!(sh, "taskset -c 0 {rankscope} export {job} --format {format} -o {out}"))?;
        sh.remove_path(out)?;
    }
    // The first query must not find the database of an earlier run.
    let _cache = sh.push_env("XDG_CACHE_HOME", scratch.path().join("cache"));
    let grouping = "SELECT name, sum(count), sum(time_ns) FROM calls GROUP BY name";
    let counting = "SELECT count(*), max(time_ns) FROM calls";
    for (name, sql) in
        [("First query, grouping", grouping), ("The same again", grouping), ("A scan", counting)]
    {
        add(name, cmd!(sh, "{rankscope} query {job} {sql} --json"))?;
    }
    Ok(table)
}

impl Options {
    fn ranks(&self, default: u32) -> Result<u32> {
        let ranks = self.ranks.unwrap_or(default);
        ensure!(ranks > 0 && ranks.is_multiple_of(RANKS_A_HOST), "--ranks takes a multiple of 8");
        Ok(ranks)
    }
}

fn prepare(sh: &Shell) -> Result<PathBuf> {
    setup::system_packages(sh, &["time"])?;
    project::build_release(sh)
}

/// With enough rounds for that many events, on hosts whose clocks NTP keeps roughly together.
/// A delay hides the waiting that noise would have caused, so the noise must be small beside it.
fn job(program: Program, events: u64) -> Job {
    let (ranks_a_host, noise, clock_error, drift_ppm) = (RANKS_A_HOST, 0.002, MILLISECOND, 20);
    let machine = Machine { ranks_a_host, noise, clock_error, drift_ppm, ..Machine::default() };
    let of_rounds = |rounds| Job { machine: machine.clone(), ..Job::new(program.clone(), rounds) };
    let events_a_round = of_rounds(2).truth().events - of_rounds(1).truth().events;
    of_rounds(events.div_ceil(events_a_round).max(10))
}

struct Recording {
    folder: PathBuf,
    events: f64,
    calls: f64,
    cost: f64,
}

impl Recording {
    fn of(sh: &Shell, name: &str, job: &Job, cost: impl FnOnce(&Truth) -> u64) -> Result<Self> {
        let (ranks, rounds) = (job.program.size(), job.rounds);
        let name = format!("{name}-{ranks}x{rounds}-v{}", rankscope_format::VERSION);
        let folder = project::output("simulated").join(name);
        // Written last, so a recording that was interrupted is made again.
        let facts = folder.with_extension("json");
        if !facts.exists() || !folder.exists() {
            eprintln!("Simulating {}", folder.display());
            sh.remove_path(&facts)?;
            sh.remove_path(&folder)?;
            let started = Instant::now();
            let truth = job.record(&folder)?;
            eprintln!("  {} events in {:.1?}", truth.events, started.elapsed());
            sh.write_file(&facts, json!([truth.events, truth.calls, cost(&truth)]).to_string())?;
        }
        let [events, calls, cost] = serde_json::from_str(&sh.read_file(facts)?)?;
        Ok(Self { folder, events, calls, cost })
    }
}

struct Run {
    json: Value,
    seconds: f64,
    cpu_seconds: f64,
    peak_bytes: f64,
}

fn measure(sh: &Shell, rankscope: &Path, command: &str, recording: &Path) -> Result<Run> {
    timed(sh, cmd!(sh, "{rankscope} {command} {recording} --json"))
}

fn timed(sh: &Shell, command: Cmd) -> Result<Run> {
    let script = r#"ulimit -n 1024 && exec /usr/bin/time --format '%e %U %S %M' "$@""#;
    let inner = std::process::Command::from(command);
    let words = cmd!(sh, "sh -c {script} -").arg(inner.get_program()).args(inner.get_args());
    let output = words.quiet().ignore_status().output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    // `status` exits with 3 when the job is stuck.
    ensure!(matches!(output.status.code(), Some(0 | 3)), "{inner:?} failed:\n{stderr}");
    let figures = stderr.lines().last().unwrap_or_default().split(' ').map(str::parse);
    let [seconds, user, system, kibibytes] = figures.collect::<Result<Vec<f64>, _>>()?[..] else {
        bail!("no times in:\n{stderr}");
    };
    let json = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(Run { json, seconds, cpu_seconds: user + system, peak_bytes: kibibytes * 1024.0 })
}

fn table(title: &str, answer: &str) -> Table {
    Table::new([title, "Million events", "Million calls", "s", "CPU s", "Peak MB", answer])
}

fn row(name: String, recording: &Recording, run: &Run, answer: String) -> [String; 7] {
    [
        name,
        format!("{:.1}", recording.events / 1e6),
        format!("{:.1}", recording.calls / 1e6),
        format!("{:.2}", run.seconds),
        format!("{:.2}", run.cpu_seconds),
        format!("{:.0}", run.peak_bytes / super::MB),
        answer,
    ]
}

fn checked(table: Table) -> Result<Table> {
    ensure!(!table.to_string().contains("WRONG"), "a planted fault was not found:\n\n{table}");
    Ok(table)
}
