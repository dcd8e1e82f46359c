//! What recording costs, and how fast recordings are read. Each benchmark prints a Markdown table.
//!
//! Absolute times drift on a shared machine, so the tools take turns within every round, and each
//! figure is the median of its rounds. Ranks are pinned to one CPU each, which makes the recorder's
//! background thread compete with the job.

mod causes;
mod import;
mod rig;
mod scale;
mod steadiness;
mod table;
mod whatif;

use std::cell::OnceCell;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use xshell::{Shell, cmd};

use rig::{Rig, Tool};
use table::Table;

#[derive(Args)]
pub struct Options {
    /// The benchmarks to run [default: all]
    benchmarks: Vec<Benchmark>,
    /// How many times each tool runs each workload
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Chooses the ranks and the sizes of planted causes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    scale: scale::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Time added to near-free blocking calls whose sizes and tags change
    Varied,
    /// Time added to a near-free call that repeats exactly: MPI_Send to MPI_PROC_NULL
    Null,
    /// Time added to a small message, one way
    PingPong,
    /// Time added to a step of six calls with requests and changing sizes
    Halo,
    /// The same with changing tags and peers too
    Irregular,
    /// Time added to an MPI_Iprobe that finds nothing
    Poll,
    /// Time added by a region, by a tool's empty callback, and by sampling
    Extras,
    /// Pauses of over 1 ms, and the background thread's share in them
    Pauses,
    /// Time and memory at ten times the calls and threads
    Growth,
    /// Disk and memory in a long run
    Footprint,
    /// Time added to starting and ending a job
    Startup,
    /// How fast `report --json` reads, on one CPU
    Report,
    /// Wall time of a small LAMMPS box
    Lammps,
    /// Wall time of HPC Challenge
    Hpcc,
    /// Time and memory of `report --json` on large simulated jobs
    Analysis,
    /// Time and memory of `status --json` on a large simulated job that is stuck
    Status,
    /// Time and memory of the exports and of `query`, on a simulated job
    Export,
    /// Time and memory of importing PyTorch traces, beside Holistic Trace Analysis
    Import,
    /// The savings that `whatif` predicts, beside those that the changes really bring
    Whatif,
    /// How often the report names a planted cause, and how often it blames a rank of a healthy job
    Causes,
}

const EVERY_TOOL: &[Tool] = &[Tool::Bare, Tool::Floor, Tool::EzTrace, Tool::Rankscope];
const LONG_RUN: &[&str] = &["./calls", "halo", "1000000"];
const MB: f64 = 1e6;

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let prepared = OnceCell::new();
    let rig = || match prepared.get() {
        Some(rig) => Ok(rig),
        None => Rig::prepare(sh, options.rounds.into()).map(|rig| prepared.get_or_init(|| rig)),
    };
    let all = Benchmark::value_variants();
    for benchmark in if options.benchmarks.is_empty() { all } else { &options.benchmarks } {
        let table = match benchmark {
            Benchmark::Varied => {
                latency(rig()?, "Varied calls", 1, &["./calls", "varied", "3000000"])
            }
            Benchmark::Poll => latency(rig()?, "Empty poll", 1, &["./calls", "poll", "3000000"]),
            Benchmark::Irregular => {
                latency(rig()?, "Irregular step, 6 calls", 2, &["./calls", "irregular", "200000"])
            }
            Benchmark::Null => latency(rig()?, "Null send", 1, &["./calls", "null", "5000000"]),
            Benchmark::PingPong => {
                latency(rig()?, "Ping-pong, one way", 2, &["./calls", "ping-pong", "1000000"])
            }
            Benchmark::Halo => {
                latency(rig()?, "Halo step, 6 calls", 2, &["./calls", "halo", "200000"])
            }
            Benchmark::Extras => extras(rig()?),
            Benchmark::Pauses => steadiness::pauses(rig()?),
            Benchmark::Growth => steadiness::growth(rig()?),
            Benchmark::Footprint => footprint(rig()?),
            Benchmark::Startup => startup(rig()?),
            Benchmark::Report => report_speed(rig()?),
            Benchmark::Lammps => {
                let lammps = ["lmp", "-in", "small-box.lmp", "-log", "none", "-screen", "none"];
                application(rig()?, "LAMMPS, 256 atoms on 2 ranks", &lammps)
            }
            Benchmark::Hpcc => application(rig()?, "HPC Challenge, N=1000 on 2 ranks", &["hpcc"]),
            Benchmark::Export => scale::export(sh),
            Benchmark::Import => import::run(sh),
            Benchmark::Whatif => whatif::run(sh, options.rounds.into()),
            Benchmark::Causes => causes::run(sh, options.seed),
            Benchmark::Analysis => scale::analysis(sh, &options.scale),
            Benchmark::Status => scale::status(sh, &options.scale),
        };
        println!("\n{}", table?);
    }
    Ok(())
}

fn latency(rig: &Rig, title: &str, ranks: u32, program: &[&str]) -> Result<Table> {
    let runs = rig.interleave(EVERY_TOOL, ranks, program, rig.rounds)?;
    let time = |tool| runs.median(tool, |run| run.printed("ns"));
    let added = |tool| anyhow::Ok(time(tool)? - time(Tool::Bare)?);

    let mut table = Table::new([title, "ns", "Added ns", "Of EZTrace's"]);
    for &tool in EVERY_TOOL {
        table.row([
            tool.to_string(),
            format!("{:.1}", time(tool)?),
            format!("{:.1}", added(tool)?),
            format!("{:.2}", added(tool)? / added(Tool::EzTrace)?),
        ]);
    }
    Ok(table)
}

fn extras(rig: &Rig) -> Result<Table> {
    let cases = [
        ("A region", Tool::Bare, Tool::Rankscope, ["region", "10000000"]),
        (
            "An empty callback",
            Tool::Rankscope,
            Tool::RankscopeWith("--tool=empty.so"),
            ["null", "10000000"],
        ),
        (
            "Sampling, a step of computing",
            Tool::Rankscope,
            Tool::RankscopeWith("--sample"),
            ["compute", "2000000"],
        ),
    ];
    let mut table =
        Table::new(["On a pinned rank", "ns without", "Added ns", "On its own thread", "Added"]);
    for (title, without, with, [workload, repeats]) in cases {
        let runs =
            rig.interleave(&[without, with], 1, &["./calls", workload, repeats], rig.rounds)?;
        let time = |tool, figure| runs.median(tool, |run| run.printed(figure));
        let added = |figure| anyhow::Ok(time(with, figure)? - time(without, figure)?);
        table.row([
            title.into(),
            format!("{:.1}", time(without, "ns")?),
            format!("{:.1}", added("ns")?),
            format!("{:.1}", added("own_ns")?),
            format!("{:.2}%", 100.0 * added("ns")? / time(without, "ns")?),
        ]);
    }
    Ok(table)
}

fn footprint(rig: &Rig) -> Result<Table> {
    let runs = rig.interleave(EVERY_TOOL, 2, LONG_RUN, rig.rounds.min(3))?;
    let memory = |tool| runs.median(tool, |run| run.printed("peak_resident_bytes"));

    let mut table = Table::new(["Long halo exchange", "Bytes a call on disk", "Added MB a rank"]);
    for tool in [Tool::EzTrace, Tool::Rankscope] {
        let disk = runs.median(tool, |run| Ok(run.trace_bytes / run.printed("calls")?))?;
        let added = (memory(tool)? - memory(Tool::Bare)?) / MB;
        table.row([tool.to_string(), format!("{disk:.2}"), format!("{added:.1}")]);
    }
    Ok(table)
}

fn startup(rig: &Rig) -> Result<Table> {
    let tools = [Tool::Bare, Tool::EzTrace, Tool::Rankscope, Tool::RankscopeWithSummary];
    // The launcher's own jitter is as large as the effect, and a round is cheap.
    let runs = rig.interleave(&tools, 2, &["./calls", "null", "1"], 3 * rig.rounds)?;
    let milliseconds = |tool| runs.median(tool, |run| Ok(run.seconds * 1e3));

    let mut table = Table::new(["Start-up and shutdown, 2 ranks", "ms", "Added ms"]);
    for tool in tools {
        let (time, bare) = (milliseconds(tool)?, milliseconds(Tool::Bare)?);
        table.row([tool.to_string(), format!("{time:.1}"), format!("{:.1}", time - bare)]);
    }
    Ok(table)
}

fn report_speed(rig: &Rig) -> Result<Table> {
    rig.run(Tool::Rankscope, 2, LONG_RUN)?;
    let (sh, rankscope, recording, cpu) = (rig.sh, &rig.rankscope, rig::TRACE, first_cpu(rig.sh)?);

    let mut json = String::new();
    let mut seconds = Vec::new();
    for _ in 0..rig.rounds {
        let start = Instant::now();
        json = cmd!(sh, "taskset --cpu-list {cpu} {rankscope} report {recording} --json").read()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    let report: serde_json::Value = serde_json::from_str(&json)?;
    let rows = report["calls"].as_array().context("the report has no calls")?;
    let millions = rows.iter().filter_map(|row| row["count"].as_f64()).sum::<f64>() / 1e6;
    let seconds = rig::median(seconds);

    let mut table = Table::new(["On one CPU", "Million calls", "s", "Million calls a second"]);
    table.row([
        "report --json".into(),
        format!("{millions:.1}"),
        format!("{seconds:.2}"),
        format!("{:.1}", millions / seconds),
    ]);
    Ok(table)
}

fn application(rig: &Rig, title: &str, program: &[&str]) -> Result<Table> {
    let runs = rig.interleave(EVERY_TOOL, 2, program, rig.rounds)?;
    let seconds = |tool| runs.median(tool, |run| Ok(run.seconds));

    let mut table = Table::new([title, "s", "Of bare", "Trace, MB"]);
    for &tool in EVERY_TOOL {
        table.row([
            tool.to_string(),
            format!("{:.2}", seconds(tool)?),
            format!("{:.2}", seconds(tool)? / seconds(Tool::Bare)?),
            format!("{:.2}", runs.median(tool, |run| Ok(run.trace_bytes / MB))?),
        ]);
    }
    Ok(table)
}

/// The lowest CPU that we may run on, which in a container need not be 0.
fn first_cpu(sh: &Shell) -> Result<String> {
    let status = sh.read_file("/proc/self/status")?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    Ok(list.context("no CPU list")?.trim().chars().take_while(char::is_ascii_digit).collect())
}
