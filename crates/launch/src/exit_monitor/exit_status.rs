//! Learns the exit status of a process that is not our child.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use nix::poll::PollTimeout;
use nix::unistd::Pid;
use rankscope_format::stat::Stat;

use crate::sys;

/// The kernel may take a moment to tell the process's first thread.
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

const PF_EXITING: u64 = 4;
/// This field of `stat` has this value if we may not look into the process, as after a setuid `exec`.
const START_OF_CODE: usize = 26;
const HIDDEN_ADDRESS: u64 = 1;

/// Both descriptors stay with the process, whoever gets its id next.
pub struct ExitStatusSource {
    /// Has the status until the process is reaped.
    stat: File,
    /// Has it afterwards, on recent kernels.
    pidfd: Option<OwnedFd>,
}

impl ExitStatusSource {
    /// None unless `pid` has mapped `ring`: it may be an id from another namespace.
    pub fn open(pid: u32, ring: &str) -> Option<Self> {
        let stat = File::open(format!("/proc/{pid}/stat")).ok()?;
        let pidfd = sys::pidfd_open(Pid::from_raw(pid.cast_signed())).ok();
        let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
        String::from_utf8_lossy(&maps).contains(ring).then_some(Self { stat, pidfd })
    }

    /// The wait status of a process that has left its ring. If it did so by `exec`, this waits for
    /// the end of the new program.
    pub fn read(self) -> Option<i32> {
        let (mut pause, mut is_hidden) = (FIRST_PAUSE, false);
        while let Ok(stat) = self.stat() {
            // The field also holds the signal that stopped a process. It is 0 until the status is
            // set, and if we may not read it.
            let status = stat.field(Stat::EXIT_STATUS);
            let is_exiting = stat.field(Stat::FLAGS).is_some_and(|it: u64| it & PF_EXITING != 0);
            let is_over =
                (stat.field(Stat::STATE), stat.field(Stat::THREADS)) == (Some('Z'), Some(1));
            is_hidden |= stat.field(START_OF_CODE) == Some(HIDDEN_ADDRESS);
            if is_exiting && status.is_some_and(|status| status != 0) || is_over {
                return status.filter(|&status| status != 0 || !is_hidden);
            }
            self.wait_for_end(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        sys::pidfd_status(self.pidfd?.as_fd())
    }

    fn wait_for_end(&self, longest: Duration) {
        match (&self.pidfd, PollTimeout::try_from(longest)) {
            (Some(pidfd), Ok(timeout)) if timeout != PollTimeout::ZERO => {
                let _ = sys::wait_until_readable(pidfd, timeout);
            }
            _ => thread::sleep(longest),
        }
    }

    fn stat(&self) -> io::Result<Stat> {
        let (mut stat, mut bytes) = (&self.stat, Vec::new());
        stat.rewind()?;
        stat.read_to_end(&mut bytes)?;
        Ok(Stat::parse(&bytes))
    }
}
