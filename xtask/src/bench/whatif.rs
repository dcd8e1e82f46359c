//! How far the replay's predictions are from what a change really does.
//!
//! Each program is recorded before and after a change. `whatif` sees only the first recording, and
//! the saving that it is held against is by the program's own clock.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::rig::median;
use super::table::Table;
use crate::mpi::Mpi;
use crate::{project, setup};

const RECORDING: &str = "recording";
const LATENCY_US: u32 = 5000;
const ON_TWO_HOSTS: &str = "unshare --map-root-user --net --uts --mount bash two_hosts.sh";
/// Connections are made at the start, since `--latency` is about messages.
const ACROSS_HOSTS: &str = "mpirun.openmpi --mca pml ob1 --mca btl self,vader,tcp \
    --mca btl_tcp_if_include 10.0.1.0/24 --mca oob_tcp_if_include eth0 --mca mpi_preconnect_all 1";
/// The program naps where the MPI would yield, so that many ranks fit on few cores.
const GIVING_WAY: [&str; 5] = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"];

/// The title, the pattern and its steps, each rank's milliseconds before and after, and the question.
#[rustfmt::skip]
const FAULTS: &[[&str; 5]] = &[
    ["One slow rank", "all_reduce 30", "20 20 30 20", "20 20 20 20", "--mend 2"],
    ["Most ranks slow", "all_reduce 30", "30 30 30 30 30 30 20 20", "20 20 20 20 20 20 20 20", "--mend 0-5"],
    ["Two slow, the slower mended", "all_reduce 25", "20 40 20 20 32 20", "20 20 20 20 32 20", "--mend 1"],
    ["Two slow, both mended", "all_reduce 25", "20 40 20 20 32 20", "20 20 20 20 20 20", "--mend 1,4"],
    ["A pipeline", "pipeline 30", "20 20 30 20", "20 20 20 20", "--mend 2"],
    ["Workers, in rounds", "rounds 30", "0 20 30 20 20", "0 20 20 20 20", "--mend 2"],
    ["Workers, on demand", "on_demand 80", "0 10 30 10 10", "0 10 10 10 10", "--mend 2"],
    ["Overlap by MPI_Test", "overlap 30", "20 20 30 20", "20 20 20 20", "--mend 2"],
    ["Rare stalls", "stalls 40", "15 95 15 15", "15 15 15 15", "--mend 1"],
    ["A faster region", "region 25", "20 20 30 20", "10 10 15 10", "--faster forces=2"],
];

/// The title, the pattern and its steps, and each rank's milliseconds.
const EXCHANGES: &[[&str; 3]] = &[
    ["Latency, ping-pong", "ping_pong 100", "5 5"],
    ["Latency, halo and all-reduce", "halo 50", "10 10 10 10"],
    ["Latency, 1 MiB ping-pong", "large_ping_pong 50", "10 10"],
    ["Latency, 256 KiB halo", "large_halo 40", "10 10 10 10"],
];

struct Case {
    title: &'static str,
    before: Program,
    after: Program,
    /// The options of `whatif` that stand for the change.
    question: String,
}

struct Program {
    ranks: u32,
    command: String,
    /// With this, half of the ranks are on a second host.
    latency_us: Option<u32>,
}

/// One run before the change and one after it. Times are in nanoseconds.
struct Round {
    before: f64,
    after: f64,
    predicted_saving: f64,
    first_finding: Value,
}

pub fn run(sh: &Shell, rounds: usize) -> Result<Table> {
    // Other benchmarks move the shell that they share.
    let sh = sh.clone();
    sh.change_dir(project::root());
    let bench = Bench::prepare(&sh)?;
    let mut table = Table::new([
        "What if",
        "Loop, ms",
        "Measured saving, ms",
        "First finding",
        "Its ranks",
        "Its saving, ms",
        "Predicted saving, ms",
        "Error, points",
    ]);
    for case in cases() {
        let rounds = (0..rounds).map(|_| bench.round(&case)).collect::<Result<_>>();
        table.row(row(case.title, rounds.context(case.title)?));
    }
    Ok(table)
}

fn cases() -> Vec<Case> {
    let sleeping = |pattern: &str, work: &str, latency_us| Program {
        ranks: work.split(' ').count() as u32,
        command: format!("./whatif {pattern} {work}"),
        latency_us,
    };
    let lammps = |balanced: u32| Program {
        ranks: 2,
        command: format!("lmp -in slab.lmp -log none -var balanced {balanced}"),
        latency_us: None,
    };
    let faults = FAULTS.iter().map(|&[title, pattern, before, after, question]| Case {
        title,
        before: sleeping(pattern, before, None),
        after: sleeping(pattern, after, None),
        question: question.into(),
    });
    let balance = Case {
        title: "LAMMPS, balance",
        before: lammps(0),
        after: lammps(1),
        question: "--balance".into(),
    };
    let exchanges = EXCHANGES.iter().map(|&[title, pattern, work]| Case {
        title,
        before: sleeping(pattern, work, Some(0)),
        after: sleeping(pattern, work, Some(LATENCY_US)),
        question: format!("--latency {LATENCY_US}us"),
    });
    faults.chain([balance]).chain(exchanges).collect()
}

/// A point is a hundredth of the longer of the two loops. The finding is that of the median round.
fn row(title: &str, mut rounds: Vec<Round>) -> [String; 8] {
    rounds.sort_by(|a, b| a.predicted_saving.total_cmp(&b.predicted_saving));
    let middle = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure).collect());
    let (before, after) = (middle(|it| it.before), middle(|it| it.after));
    let (measured, predicted) = (before - after, middle(|it| it.predicted_saving));
    let finding = &rounds[rounds.len() / 2].first_finding;
    let milliseconds = |ns: f64| format!("{:.0}", ns / 1e6);
    [
        title.into(),
        milliseconds(before),
        milliseconds(measured),
        finding["kind"].as_str().unwrap_or("none").into(),
        finding.get("ranks").map(Value::to_string).unwrap_or_default(),
        finding["saving_ns"].as_f64().map(milliseconds).unwrap_or_default(),
        milliseconds(predicted),
        format!("{:+.1}", 100.0 * (predicted - measured) / before.max(after)),
    ]
}

struct Bench<'a> {
    sh: &'a Shell,
    rankscope: PathBuf,
    mpi: Mpi,
    folder: TempDir,
}

impl<'a> Bench<'a> {
    /// Builds the programs in a scratch folder, and moves the shell there.
    fn prepare(sh: &'a Shell) -> Result<Self> {
        setup::system_packages(sh, &["iproute2", "lammps", "libopenmpi-dev", "openmpi-bin"])?;
        let rankscope = project::build_release(sh)?;
        let mpi = Mpi::new(sh, "mpicc.openmpi", Path::new("mpirun.openmpi"))?;

        let folder = TempDir::new_in(sh.create_dir(project::output("bench"))?)?;
        let (here, program) = (folder.path(), Path::new("crates/cli/tests/programs/mpi/whatif.c"));
        mpi.compile(sh, program, &["-Iinclude", "-rdynamic", "-ldl"], &here.join("whatif"))?;
        cmd!(sh, "cc -O2 xtask/workloads/delay_line.c -o {here}/delay_line").run()?;
        sh.copy_file("crates/cli/tests/run_command/two_hosts.sh", here)?;
        sh.copy_file("xtask/workloads/with_latency.sh", here)?;
        sh.copy_file("xtask/workloads/slab.lmp", here)?;

        sh.change_dir(here);
        sh.set_var("OMP_NUM_THREADS", "1");
        Ok(Self { sh, rankscope, mpi, folder })
    }

    fn round(&self, case: &Case) -> Result<Round> {
        let before = self.record(&case.before)?;
        let first_finding = self.ask("report", "")?["findings"][0].clone();
        let answer = self.ask("whatif", &case.question)?;
        let time = |name: &str| answer[name].as_f64().with_context(|| format!("no {name}"));
        let predicted_saving = time("measured_ns")? - time("predicted_ns")?;
        Ok(Round { before, after: self.record(&case.after)?, predicted_saving, first_finding })
    }

    fn ask(&self, command: &str, options: &str) -> Result<Value> {
        let (rankscope, options) = (&self.rankscope, options.split_whitespace());
        Ok(cmd!(self.sh, "{rankscope} {command} {RECORDING} --json {options...}")
            .read()?
            .parse()?)
    }

    /// Returns the time of the program's loop.
    fn record(&self, Program { ranks, command, latency_us }: &Program) -> Result<f64> {
        let (sh, rankscope, here) = (self.sh, &self.rankscope, self.folder.path());
        sh.remove_path(RECORDING)?;
        let run = ["run", "--quiet", "-o", RECORDING, "--"];
        let launcher = match latency_us {
            None => cmd!(sh, "{rankscope} {run...}").args(self.mpi.launch(*ranks)),
            Some(latency_us) => {
                let hosts = format!("10.0.0.1:{0},10.0.0.2:{0}", ranks / 2);
                let (latency_us, ranks) = (latency_us.to_string(), ranks.to_string());
                cmd!(sh, "env TMPDIR=/tmp")
                    .args(ON_TWO_HOSTS.split(' '))
                    .args(["bash", "with_latency.sh", &latency_us])
                    .arg(rankscope)
                    .args(run)
                    .args(ACROSS_HOSTS.split_whitespace())
                    .args(["--host", &hosts, "-n", &ranks, "--mca", "plm_rsh_agent"])
                    .arg(here.join("ssh"))
            }
        };
        let output = launcher.args(GIVING_WAY).args(command.split(' ')).ignore_status().output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command} failed:\n{stderr}");
        let stdout = String::from_utf8_lossy(&output.stdout);
        loop_ns(&stdout).with_context(|| format!("{command} printed no loop time:\n{stdout}"))
    }
}

/// As our own program prints it, or as LAMMPS does.
fn loop_ns(stdout: &str) -> Option<f64> {
    let after = |label: &str| stdout.split_once(label)?.1.split_whitespace().next()?.parse().ok();
    after("loop_ns=").or_else(|| after("Loop time of ").map(|seconds: f64| seconds * 1e9))
}
