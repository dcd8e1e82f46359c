//! The command that `run` started, and its descendants on this host.

use std::collections::HashMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::unistd::Pid;
use rankscope_format::stat::Stat;

use crate::sys;

/// Launchers need a few seconds to end their ranks on all hosts.
const GRACE_PERIOD: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The command comes first.
pub struct ProcessTree(Vec<Process>);

#[derive(Clone, Copy, PartialEq)]
struct Process {
    pid: u32,
    /// Tells it from a later process with the same id.
    start_time: u64,
}

impl ProcessTree {
    pub fn of(command: Pid) -> Self {
        let command = Process::find(command.as_raw().cast_unsigned());
        let mut tree = Self(command.map(|(process, _)| process).into_iter().collect());
        tree.add_descendants();
        tree
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.0.iter().any(|process| process.pid == pid)
    }

    /// Asks the command to end, and kills whoever is left after the grace period.
    pub fn terminate(mut self) {
        self.0.iter().take(1).for_each(|command| command.send(libc::SIGTERM));
        let deadline = Instant::now() + GRACE_PERIOD;
        while self.0.iter().any(Process::is_alive) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
        self.add_descendants();
        self.0.iter().for_each(|process| process.send(libc::SIGKILL));
    }

    /// Adds the descendants of those processes that live.
    fn add_descendants(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut children = HashMap::<u32, Vec<Process>>::new();
        for (process, parent) in pids.filter_map(Process::find) {
            children.entry(parent).or_default().push(process);
        }
        let mut next = 0;
        while let Some(process) = self.0.get(next) {
            let found = children.remove(&process.pid).filter(|_| process.is_alive());
            let new =
                Vec::from_iter(found.into_iter().flatten().filter(|one| !self.0.contains(one)));
            self.0.extend(new);
            next += 1;
        }
    }
}

impl Process {
    /// A live process, and its parent's id.
    fn find(pid: u32) -> Option<(Self, u32)> {
        let stat = Stat::of(pid)?;
        let process = Self { pid, start_time: stat.field(Stat::START_TIME)? };
        // The first thread is also a zombie while it waits for the others.
        let has_ended =
            (stat.field(Stat::STATE), stat.field(Stat::THREADS)) == (Some('Z'), Some(1));
        (!has_ended).then_some((process, stat.field(Stat::PARENT)?))
    }

    fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|(now, _)| now == *self)
    }

    fn send(&self, signal: c_int) {
        if self.is_alive() {
            sys::send(Pid::from_raw(self.pid.cast_signed()), signal);
        }
    }
}
