//! `rankscope keep`: outlives a job that is killed whole, and saves the rings that it left.
//!
//! A ring outside the recording holds a rank's last calls where no other host can read them.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::{Pid, setsid};
use rankscope_format::layout;
use rankscope_trace::Leftovers;

use super::{sys, witness};
use crate::complain;

/// Ranks outlive a killed launcher by a moment, and a ring is only taken from the dead.
const PAUSES_BEFORE_RESCUES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(4)];

/// How long a command waits for other jobs' rings to be cleared away. Their disk may hang.
pub const LEFTOVERS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// The recording
    dir: PathBuf,
    /// The process whose end to wait for
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Also note when the processes of this job end
    #[arg(long, value_name = "JOB")]
    witness: Option<String>,
}

/// Returns once the keeper is out of reach of signals to our process group. It is nobody's child,
/// so a rank that waits for all of its children does not wait for it.
pub fn execute(options: Options) -> Result<ExitCode> {
    let dir = options.dir.canonicalize()?;
    let process = Pid::from_raw(options.pid);
    SigSet::all().thread_block()?;
    // Fails only for a group leader, which neither `run` nor the agent makes us.
    let _ = setsid();
    if let Some(job) = &options.witness {
        witness::start(&dir, job, None, |_| wait_for_end(process))?;
    }
    clear_leftovers();
    if is_needed(&dir) {
        sys::fork(|| _ = keep(&dir, process))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn keep(dir: &Path, process: Pid) -> io::Result<()> {
    sys::close_inherited_descriptors(None)?;
    env::set_current_dir("/")?;
    wait_for_end(process);
    for pause in PAUSES_BEFORE_RESCUES {
        if !any_ring_is_left(dir) {
            break;
        }
        thread::sleep(pause);
        let _ = rankscope_trace::rescue_rings(dir, &layout::ring_dir(dir));
    }
    Ok(())
}

fn wait_for_end(process: Pid) {
    let was_told = sys::pidfd_open(process).and_then(|pidfd| {
        poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
    });
    while was_told.is_err() && kill(process, None).is_ok() {
        thread::sleep(Duration::from_millis(100));
    }
}

fn is_needed(dir: &Path) -> bool {
    layout::ring_dir(dir) != dir
}

fn any_ring_is_left(dir: &Path) -> bool {
    let mut entries = fs::read_dir(layout::ring_dir(dir)).into_iter().flatten().flatten();
    entries.any(|entry| layout::parse_ring_name(&entry.file_name().to_string_lossy()).is_some())
}

/// Starts a keeper for this process, if the rings will be outside the recording.
pub fn start(dir: &Path) {
    if !is_needed(dir) {
        return;
    }
    let started = env::current_exe().and_then(|rankscope| {
        Command::new(rankscope)
            .arg("keep")
            .arg(dir)
            .arg(process::id().to_string())
            .env_remove("LD_PRELOAD")
            .stdin(Stdio::null())
            .status()
    });
    if let Err(error) = started {
        complain(format_args!("if this job is killed, its last second may be lost: {error}"));
    }
}

/// Moves the rings that earlier jobs have left on this host into their recordings.
pub fn clear_leftovers() {
    let Some(leftovers) = Leftovers::find([]) else { return };
    let Ok((done, under_way)) = io::pipe() else { return };
    let started = sys::fork(move || {
        if sys::close_inherited_descriptors(Some(under_way.as_fd())).is_ok() {
            leftovers.clear();
        }
    });
    if started.is_ok() {
        let timeout = PollTimeout::try_from(LEFTOVERS_TIMEOUT).unwrap_or(PollTimeout::ZERO);
        let _ = poll(&mut [PollFd::new(done.as_fd(), PollFlags::POLLIN)], timeout);
    }
}

/// Saves the rings of this host's dead processes now.
pub fn rescue(dir: &Path) {
    if let Err(error) = rankscope_trace::rescue_rings(dir, &layout::ring_dir(dir)) {
        complain(format_args!("cannot save the last calls of ranks that died: {error}"));
    }
}
