//! `rankscope run`: its options and its messages. `rankscope-launch` starts and supervises the job.

mod options;
mod terminal;
mod validation;
mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use nix::unistd::Pid;
use rankscope_launch::ring_rescuer;

pub use self::options::Options;
pub use self::values::parse_size;
use crate::RECORDER;

pub fn execute(options: Options) -> Result<ExitCode> {
    let (settings, command) = options.resolve()?;
    rankscope_launch::run(settings, &command, &RECORDER, &terminal::Terminal)
}

#[derive(clap::Args)]
pub struct RescuerOptions {
    /// The recording
    dir: PathBuf,
    /// The process whose end to wait for
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Also note when the processes of this job end
    #[arg(long, value_name = "JOB")]
    monitor_exits: Option<String>,
}

pub fn rescue_rings(options: RescuerOptions) -> Result<ExitCode> {
    let process = Pid::from_raw(options.pid);
    ring_rescuer::detach(&options.dir, process, options.monitor_exits.as_deref())?;
    Ok(ExitCode::SUCCESS)
}
