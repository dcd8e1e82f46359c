//! Loads a library in a process of its own, where it may crash or hang.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use nix::sys::resource::{Resource, setrlimit};

use super::check::{Check, Outcome};
use super::{ccl, counters, folder, gpu, mpi, rocm};

/// Sets the answer apart from whatever the library prints.
const MARKER: &str = "rankscope-probe ";

#[derive(Clone, Copy, ValueEnum)]
pub enum Probe {
    Mpi,
    Nccl,
    Gpu,
    Cupti,
    Counters,
    Rocm,
    AmdSmi,
    Recorder,
}

#[derive(clap::Args)]
pub struct Options {
    probe: Probe,
    library: PathBuf,
}

/// The child's side.
pub fn execute(Options { probe, library }: Options) -> Result<ExitCode> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let checks = match probe {
        Probe::Mpi => mpi::examine(&library),
        Probe::Nccl => ccl::examine(&library),
        Probe::Gpu => gpu::examine_driver(),
        Probe::Cupti => gpu::examine_cupti(&library),
        Probe::Counters => Ok(counters::examine()),
        Probe::Rocm => rocm::examine_sdk(&library),
        Probe::AmdSmi => rocm::examine_smi(&library),
        Probe::Recorder => folder::examine_recorder(&library),
    };
    let checks = checks.unwrap_or_else(|error| probe.failure(&library, &error));
    println!("\n{MARKER}{}", serde_json::to_string(&checks)?);
    Ok(ExitCode::SUCCESS)
}

impl Probe {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn failure(self, library: &Path, error: &anyhow::Error) -> Vec<Check> {
        let next_step = match self {
            Self::Gpu => "nvidia-smi; if that fails too, the driver needs an administrator",
            Self::Recorder => "build rankscope on this system, or record in another folder",
            _ => "load the modules that your job loads; if it persists, reinstall the library",
        };
        // The loader's errors name the library themselves.
        let (name, error) = (format!("{}: ", library.display()), format!("{error:#}"));
        let text = format!("{name}{}", error.trim_start_matches(&name));
        vec![Check::new(&self.name(), Outcome::Problem, text, next_step)]
    }
}

#[derive(Clone, Copy)]
pub struct Prober {
    pub timeout: Duration,
}

impl Prober {
    pub fn ask(self, probe: Probe, library: &Path) -> Vec<Check> {
        let ask = || {
            let mut command = Command::new(std::env::current_exe()?);
            let output = self.output(command.args(["probe", &probe.name(), "--"]).arg(library))?;
            let answer = output.lines().find_map(|line| line.strip_prefix(MARKER));
            Ok(serde_json::from_str(answer.context("it ended the process that loaded it")?)?)
        };
        ask().unwrap_or_else(|error| probe.failure(library, &error))
    }

    /// What a command prints, if it succeeds in time.
    pub fn output(self, command: &mut Command) -> Result<String> {
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut stdout = child.stdout.take().expect("it is piped");
        let reader = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
        });
        let start = Instant::now();
        while start.elapsed() < self.timeout {
            match child.try_wait()? {
                Some(status) if !status.success() => bail!("it crashed ({status})"),
                Some(_) if reader.is_finished() => {
                    return Ok(reader.join().expect("reading does not panic")?);
                }
                _ => thread::sleep(Duration::from_millis(2)),
            }
        }
        // Not waited for: a process that is stuck in a driver outlives even this.
        child.kill()?;
        bail!("no answer within {} (see --timeout)", humantime::format_duration(self.timeout))
    }
}
