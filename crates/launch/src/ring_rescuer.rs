//! The ring rescuer outlives a job that is killed whole, and saves the rings that it left.
//!
//! A ring outside the recording holds a rank's last calls where no other host can read them.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use nix::poll::PollTimeout;
use nix::sys::signal::{SigSet, kill};
use nix::unistd::{Pid, setsid};
use rankscope_format::layout;
use rankscope_trace::Leftovers;

use crate::{exit_monitor, sys};

/// `EXECUTABLE ring-rescuer DIR PID [--monitor-exits JOB]` must call [`detach`]. Open MPI's agent
/// starts it too.
pub const SUBCOMMAND: &str = "ring-rescuer";

/// Ranks outlive a killed launcher by a moment, and a ring is only taken from the dead.
const PAUSES_BEFORE_RESCUES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(4)];

/// How long a command waits for other jobs' rings to be cleared away. Their disk may hang.
pub const LEFTOVERS_TIMEOUT: Duration = Duration::from_secs(2);

/// Leaves a ring rescuer behind to wait for `process`, and an exit monitor if a job is named for it.
///
/// Returns once they are out of reach of signals to our process group. They are nobody's children,
/// so a rank that waits for all of its children does not wait for them.
pub fn detach(dir: &Path, process: Pid, monitored_job: Option<&str>) -> io::Result<()> {
    let dir = dir.canonicalize()?;
    SigSet::all().thread_block()?;
    // Fails only for a group leader, which neither `run` nor the agent makes us.
    let _ = setsid();
    if let Some(job) = monitored_job {
        exit_monitor::spawn(&dir, job, None, |_| wait_for_end(process))?;
    }
    clear_leftovers();
    if is_needed(&dir) {
        sys::fork(|| _ = rescue_after_end_of(&dir, process))?;
    }
    Ok(())
}

fn rescue_after_end_of(dir: &Path, process: Pid) -> io::Result<()> {
    sys::close_inherited_descriptors(None)?;
    env::set_current_dir("/")?;
    wait_for_end(process);
    for pause in PAUSES_BEFORE_RESCUES {
        if !any_ring_is_left(dir) {
            break;
        }
        thread::sleep(pause);
        let _ = rescue(dir);
    }
    Ok(())
}

fn wait_for_end(process: Pid) {
    let waited = sys::pidfd_open(process)
        .and_then(|pidfd| sys::wait_until_readable(pidfd, PollTimeout::NONE));
    while waited.is_err() && kill(process, None).is_ok() {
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

/// Starts a ring rescuer for this process, if the rings will be outside the recording.
pub(crate) fn start(dir: &Path) -> io::Result<()> {
    if is_needed(dir) {
        let mut command = Command::new(env::current_exe()?);
        command.arg(SUBCOMMAND).arg(dir).arg(process::id().to_string());
        command.env_remove("LD_PRELOAD").stdin(Stdio::null()).status()?;
    }
    Ok(())
}

/// Moves the rings that earlier jobs have left on this host into their recordings.
pub(crate) fn clear_leftovers() {
    let Some(leftovers) = Leftovers::find([]) else { return };
    let Ok((done, under_way)) = io::pipe() else { return };
    let started = sys::fork(move || {
        if sys::close_inherited_descriptors(Some(under_way.as_fd())).is_ok() {
            leftovers.clear();
        }
    });
    if started.is_ok() {
        let timeout = PollTimeout::try_from(LEFTOVERS_TIMEOUT).unwrap_or(PollTimeout::ZERO);
        let _ = sys::wait_until_readable(&done, timeout);
    }
}

/// Saves the rings of this host's dead processes now.
pub(crate) fn rescue(dir: &Path) -> io::Result<()> {
    rankscope_trace::rescue_rings(dir, &layout::ring_dir(dir))
}
