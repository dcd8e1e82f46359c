//! Tells a signal that was sent to `run` alone from one that the job has got as well.
//!
//! A signal does not say whom else it was sent to. So an idle process stands beside the job with all
//! signals blocked, and `/proc` shows which have come to it. It is `cat` and not a copy of us, so
//! that `pkill rankscope` passes it by as it does the job.

use std::ffi::c_int;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::unistd::{Pid, getpgid, getpgrp};

use crate::sys;

/// `timeout` signals us and then our group, and a scheduler goes through its processes one by one.
const SENDER_TIMEOUT: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Without `cat` or `/proc`, it finds that every signal was for us alone.
pub struct SignalDetector {
    process: Option<IdleProcess>,
    /// Whether the idle process shares our process group, which it does as long as the job does.
    is_in_our_group: bool,
    /// The signals that the idle process has received and we have not, a bit for each.
    unmatched: u64,
}

impl SignalDetector {
    /// All signals must be blocked.
    pub fn start() -> Self {
        Self { process: IdleProcess::start(true), is_in_our_group: true, unmatched: 0 }
    }

    /// Returns a function that lists the signals which the idle process has received.
    pub fn reader(&self) -> impl Fn() -> Vec<c_int> + use<> {
        let status = self.process.as_ref().and_then(|process| process.status.try_clone().ok());
        move || {
            let pending = status.as_ref().and_then(pending_in).unwrap_or(0);
            (1..=64).filter(|&signal| pending & bit(signal) != 0).collect()
        }
    }

    /// Whether `job` has got the `signal` that we have just got.
    pub fn has_reached(&mut self, job: Pid, signal: c_int) -> bool {
        let deadline = Instant::now() + SENDER_TIMEOUT;
        self.collect(job);
        while self.unmatched & bit(signal) == 0 {
            if self.process.is_none() || Instant::now() >= deadline {
                return false;
            }
            thread::sleep(POLL_INTERVAL);
            self.collect(job);
        }
        self.unmatched &= !bit(signal);
        // The sender may have reached us both directly and through the group.
        while sys::take_pending(signal) {}
        true
    }

    /// To be called while no signal comes. One that missed us must not cancel a later one.
    pub fn forget_unmatched(&mut self, job: Pid) {
        self.unmatched = 0;
        self.collect(job);
    }

    /// A blocked signal stays pending, so the process is replaced once it has any.
    fn collect(&mut self, job: Pid) {
        let Some(process) = &self.process else { return };
        let is_in_our_group = getpgid(Some(job)).is_ok_and(|group| group == getpgrp());
        let was_in_our_group = mem::replace(&mut self.is_in_our_group, is_in_our_group);
        if pending_in(&process.status) == Some(0) && was_in_our_group == is_in_our_group {
            return;
        }
        let old = mem::replace(&mut self.process, IdleProcess::start(is_in_our_group));
        if was_in_our_group == is_in_our_group {
            self.unmatched |= old.and_then(|old| pending_in(&old.status)).unwrap_or(0);
        }
    }
}

/// It ends when this is dropped, or when we die, since its input then closes.
struct IdleProcess {
    _child: Child,
    status: File,
}

impl IdleProcess {
    fn start(in_our_group: bool) -> Option<Self> {
        let mut command = Command::new("cat");
        command.env_clear().env("PATH", "/bin:/usr/bin").current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        if !in_our_group {
            command.process_group(0);
        }
        let child = command.spawn().ok()?;
        let status = File::open(format!("/proc/{}/status", child.id())).ok()?;
        pending_in(&status).map(|_| Self { _child: child, status })
    }
}

/// None once the process is gone.
fn pending_in(mut status: &File) -> Option<u64> {
    let mut text = String::new();
    status.rewind().and_then(|()| status.read_to_string(&mut text)).ok()?;
    let mask = text.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}
