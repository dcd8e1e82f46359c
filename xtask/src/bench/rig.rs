//! Runs a workload under each tool, on Open MPI with pinned ranks.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::mpi::Mpi;
use crate::{project, setup};

/// Where the latest run's trace is, in the rig's folder.
pub const TRACE: &str = "trace";

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Bare,
    /// The least that any tracer can do: two timestamps and a 32-byte store.
    Floor,
    EzTrace,
    Rankscope,
    RankscopeWithSummary,
    /// With one more option.
    RankscopeWith(&'static str),
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Tool::Bare => "bare",
            Tool::Floor => "floor",
            Tool::EzTrace => "EZTrace",
            Tool::Rankscope => "rankscope --quiet",
            Tool::RankscopeWithSummary => "rankscope",
            Tool::RankscopeWith(option) => option,
        })
    }
}

pub struct Rig<'a> {
    pub sh: &'a Shell,
    pub rankscope: PathBuf,
    pub rounds: usize,
    mpi: Mpi,
    folder: TempDir,
}

impl<'a> Rig<'a> {
    /// Builds the workloads in a scratch folder, and moves the shell there.
    pub fn prepare(sh: &'a Shell, rounds: usize) -> Result<Rig<'a>> {
        setup::system_packages(
            sh,
            &["eztrace", "hpcc", "lammps", "libopenmpi-dev", "openmpi-bin"],
        )?;
        let rankscope = project::build_release(sh)?;
        let mpi = Mpi::new(sh, "mpicc.openmpi", Path::new("mpirun.openmpi"))?;

        // Not in /tmp, which may be memory: traces belong on a disk.
        let folder = TempDir::new_in(sh.create_dir(project::output("bench"))?)?;
        let (sources, here) = (Path::new("xtask/workloads"), folder.path());
        mpi.compile(sh, &sources.join("calls.c"), &["-Iinclude"], &here.join("calls"))?;
        mpi.compile(sh, &sources.join("threads.c"), &["-pthread"], &here.join("threads"))?;
        let tool = ["-Iinclude", "-shared", "-fPIC"];
        mpi.compile(sh, &sources.join("empty_tool.c"), &tool, &here.join("empty.so"))?;
        mpi.compile(sh, &sources.join("floor.c"), &["-shared", "-fPIC"], &here.join("floor.so"))?;
        sh.copy_file(sources.join("small-box.lmp"), here)?;
        sh.copy_file("crates/cli/tests/programs/hpccinf.txt", here)?;

        sh.change_dir(here);
        sh.set_var("OMP_NUM_THREADS", "1");
        Ok(Rig { sh, rankscope, rounds, mpi, folder })
    }

    pub fn interleave(
        &self,
        tools: &[Tool],
        ranks: u32,
        program: &[&str],
        rounds: usize,
    ) -> Result<Runs> {
        let turns = tools.iter().cycle().take(tools.len() * rounds);
        turns.map(|&tool| self.run(tool, ranks, program)).collect::<Result<_>>().map(Runs)
    }

    pub fn run(&self, tool: Tool, ranks: u32, program: &[&str]) -> Result<Run> {
        let (sh, rankscope) = (self.sh, &self.rankscope);
        let trace = self.folder.path().join(TRACE);
        sh.remove_path(&trace)?;
        sh.create_dir(&trace)?;

        let mut words = self.mpi.launch(ranks);
        words.extend(["--use-hwthread-cpus", "--bind-to", "hwthread"].map(String::from));
        let (launcher, options) = words.split_first().context("no launcher")?;
        let command = match tool {
            Tool::Bare => cmd!(sh, "{launcher} {options...}"),
            Tool::Floor => cmd!(sh, "{launcher} {options...} -x LD_PRELOAD=./floor.so"),
            Tool::EzTrace => cmd!(sh, "{launcher} {options...} eztrace -t openmpi -o {trace}"),
            Tool::Rankscope => cmd!(sh, "{rankscope} run --quiet -o {trace} -- {words...}"),
            Tool::RankscopeWith(option) => {
                cmd!(sh, "{rankscope} run --quiet {option} -o {trace} -- {words...}")
            }
            Tool::RankscopeWithSummary => cmd!(sh, "{rankscope} run -o {trace} -- {words...}"),
        };

        let start = Instant::now();
        let output = command.args(program).ignore_status().output()?;
        let seconds = start.elapsed().as_secs_f64();
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed under {tool}:\n{stderr}", program.join(" "));

        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        Ok(Run { tool, seconds, trace_bytes: size_of_folder(&trace)? as f64, stdout })
    }
}

pub struct Run {
    tool: Tool,
    pub seconds: f64,
    pub trace_bytes: f64,
    stdout: String,
}

impl Run {
    /// The figure that the workload printed as `name=figure`.
    pub fn printed(&self, name: &str) -> Result<f64> {
        let mut words = self.stdout.split_whitespace();
        let figure = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        Ok(figure.with_context(|| format!("no {name} in:\n{}", self.stdout))?.parse()?)
    }
}

pub struct Runs(Vec<Run>);

impl Runs {
    pub fn median(&self, tool: Tool, figure: impl Fn(&Run) -> Result<f64>) -> Result<f64> {
        self.0.iter().filter(|run| run.tool == tool).map(figure).collect::<Result<_>>().map(median)
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

fn size_of_folder(folder: &Path) -> Result<u64> {
    let mut size = 0;
    for entry in folder.read_dir()? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        size += if metadata.is_dir() { size_of_folder(&entry.path())? } else { metadata.len() };
    }
    Ok(size)
}
