//! The command that `run` started, and its descendants on this host.

use std::collections::HashMap;
use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::unistd::Pid;
use rankscope_format::stat::Stat;

use crate::run::sys;

/// Launchers need a few seconds to end their ranks on all hosts.
const GRACE: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(20);

/// The command comes first.
pub struct Family(Vec<Member>);

#[derive(Clone, Copy, PartialEq)]
struct Member {
    pid: u32,
    /// Tells it from a later process with the same id.
    born: u64,
}

impl Family {
    pub fn of(command: Pid) -> Self {
        let command = Member::find(command.as_raw().cast_unsigned());
        let mut family = Self(command.map(|(member, _)| member).into_iter().collect());
        family.grow();
        family
    }

    pub fn has(&self, pid: u32) -> bool {
        self.0.iter().any(|member| member.pid == pid)
    }

    /// Asks the command to end, and kills whoever is left after the grace period.
    pub fn end(mut self) {
        self.0.iter().take(1).for_each(|command| command.send(libc::SIGTERM));
        let deadline = Instant::now() + GRACE;
        while self.0.iter().any(Member::lives) && Instant::now() < deadline {
            thread::sleep(NAP);
        }
        self.grow();
        self.0.iter().for_each(|member| member.send(libc::SIGKILL));
    }

    /// Adds the descendants of those members that live.
    fn grow(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut children = HashMap::<u32, Vec<Member>>::new();
        for (member, parent) in pids.filter_map(Member::find) {
            children.entry(parent).or_default().push(member);
        }
        let mut next = 0;
        while let Some(member) = self.0.get(next) {
            let found = children.remove(&member.pid).filter(|_| member.lives());
            let new =
                Vec::from_iter(found.into_iter().flatten().filter(|one| !self.0.contains(one)));
            self.0.extend(new);
            next += 1;
        }
    }
}

impl Member {
    /// A live process, and its parent's id.
    fn find(pid: u32) -> Option<(Self, u32)> {
        let stat = Stat::of(pid)?;
        let member = Self { pid, born: stat.field(Stat::START_TIME)? };
        // The first thread is also a zombie while it waits for the others.
        let has_ended =
            (stat.field(Stat::STATE), stat.field(Stat::THREADS)) == (Some('Z'), Some(1));
        (!has_ended).then_some((member, stat.field(Stat::PARENT)?))
    }

    fn lives(&self) -> bool {
        Self::find(self.pid).is_some_and(|(now, _)| now == *self)
    }

    fn send(&self, signal: c_int) {
        if self.lives() {
            sys::send(Pid::from_raw(self.pid.cast_signed()), signal);
        }
    }
}
