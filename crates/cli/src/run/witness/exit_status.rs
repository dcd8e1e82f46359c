//! Learns the exit status of a process that is not our child.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::Duration;

use nix::unistd::Pid;
use rankscope_format::stat::Stat;

use crate::run::sys;

/// The kernel may take a moment to tell the process's first thread.
const LOOKS: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_micros(500);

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

    /// The wait status of a process that has begun to die.
    pub fn read(self) -> Option<i32> {
        for _ in 0..LOOKS {
            match self.status_in_stat() {
                Ok(None) => thread::sleep(BETWEEN_LOOKS),
                Ok(status) => return status,
                Err(_) => break,
            }
        }
        sys::pidfd_status(self.pidfd?.as_fd())
    }

    /// The field also holds the signal that stopped a process, and is 0 if we may not read it.
    fn status_in_stat(&self) -> io::Result<Option<i32>> {
        const PF_EXITING: u64 = 4;
        let (mut stat, mut bytes) = (&self.stat, Vec::new());
        stat.rewind()?;
        stat.read_to_end(&mut bytes)?;
        let stat = Stat::parse(&bytes);
        let is_exiting = stat.field(Stat::FLAGS).is_some_and(|flags: u64| flags & PF_EXITING != 0);
        Ok(stat.field(Stat::EXIT_STATUS).filter(|&status| is_exiting && status != 0))
    }
}
