//! `--stuck-after`: a child of `run` that looks at the job now and then, and says when it is stuck.
//!
//! It is a process of its own, so that neither a stalled disk nor a crash of the analysis can come
//! between the job and its signals.

mod family;
mod order;

use std::collections::HashMap;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid, getppid};
use rankscope_analysis::hang::{Diagnosis, Verdict};
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_trace::{End, Rank, Recording};

use self::family::Family;
use self::order::Inbox;
use super::witness::Witness;
use super::{ending, sys};
use crate::complain;
use crate::recording::Picked;
use crate::status::Status;

/// As `timeout` has it.
pub const EXIT_KILLED_STUCK: u8 = 124;

const LOOKS_IN_THRESHOLD: u32 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// So we take at most about a twentieth of a core, however large the job is.
const PAUSE_FOR_WORK: u32 = 20;
/// A job that was suspended looks stuck as it wakes. After a heartbeat it no longer does.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(1500);
/// Of the ranks that each waits for, enough to find a dead one among.
const MOST_AWAITED: usize = 64;
/// Every rank's `run` looks for orders, on a file system that they all share.
const SHORTEST_PAUSE_FOR_ORDERS: Duration = Duration::from_secs(1);

pub struct Duty<'a> {
    pub dir: &'a Path,
    pub command: Pid,
    pub launch: &'a Launch,
    pub is_ours: &'a dyn Fn(&Identity) -> bool,
    pub witness: &'a Witness,
    pub stuck_after: Duration,
    pub may_kill: bool,
}

pub struct Sentry {
    pid: Pid,
    /// Gets a byte before the sentry ends the job, and closes when the sentry has ended.
    line: PipeReader,
}

/// A run of looks that all found a world stuck.
struct Hang {
    first_seen: Instant,
    is_announced: bool,
}

impl Sentry {
    /// None if this rank's `run` has nothing to do.
    pub fn post(duty: &Duty) -> Option<Self> {
        let is_speaker = duty.launch.rank.is_none_or(|rank| rank == 0);
        (is_speaker || duty.may_kill).then_some(())?;
        let run = getpid();
        let started = io::pipe().and_then(|(line, mut to_run)| {
            let serve = move || {
                if prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid() == run {
                    if is_speaker {
                        duty.watch()
                    } else {
                        duty.wait_for_order()
                    }
                    let _ = to_run.write_all(&[0]);
                    duty.witness.note_interruption(libc::SIGTERM, SystemTime::now());
                    Family::of(duty.command).end();
                }
            };
            Ok(Self { pid: sys::fork(serve)?, line })
        });
        started.inspect_err(|error| complain(format_args!("cannot watch the job: {error}"))).ok()
    }

    /// For when the command has ended. Returns whether that was the sentry's doing.
    pub fn relieve(mut self) -> bool {
        let line = PollFd::new(self.line.as_fd(), PollFlags::POLLIN);
        if poll(&mut [line], PollTimeout::ZERO) != Ok(1) {
            sys::send(self.pid, libc::SIGKILL);
            return false;
        }
        self.line.read_to_end(&mut Vec::new()).is_ok_and(|bytes| bytes > 0)
    }
}

impl Duty<'_> {
    fn pause(&self) -> Duration {
        (self.stuck_after / LOOKS_IN_THRESHOLD).max(SHORTEST_PAUSE)
    }

    /// Returns when the job is to be ended.
    fn watch(&self) {
        let (mut hangs, mut pause) = (HashMap::<usize, Hang>::new(), self.pause());
        loop {
            thread::sleep(pause);
            let (began, mut earlier) = (cpu_time(), std::mem::take(&mut hangs));
            let mut is_second_look_due = false;
            for (world, status) in self.look() {
                let Some(lacking) = self.time_until_stuck(&status.diagnosis) else { continue };
                let Some(mut hang) = earlier.remove(&world) else {
                    hangs.insert(world, Hang { first_seen: Instant::now(), is_announced: false });
                    is_second_look_due |= lacking.is_zero();
                    continue;
                };
                if !hang.is_announced && hang.first_seen.elapsed() >= lacking {
                    hang.is_announced = true;
                    ending::announce(&status, self.dir);
                    if self.may_kill {
                        return self.sentence(world);
                    }
                }
                hangs.insert(world, hang);
            }
            pause = match is_second_look_due {
                true => self.pause().min(SECOND_LOOK_AFTER),
                false => self.pause().max((cpu_time() - began) * PAUSE_FOR_WORK),
            };
        }
    }

    /// Each of the job's worlds that may still be running.
    fn look(&self) -> impl Iterator<Item = (usize, Status)> {
        let mut first = Recording::open(self.dir).ok();
        let worlds = first.as_ref().map(|recording| self.worlds_to_watch(recording));
        worlds.into_iter().flatten().filter_map(move |world| {
            let recording = first.take().or_else(|| Recording::open(self.dir).ok())?;
            Some((world, Status::of(Picked::from(recording, Some(world)), Some(self.stuck_after))))
        })
    }

    fn worlds_to_watch(&self, recording: &Recording) -> Vec<usize> {
        // Another job may be recording into the same folder from the same host.
        let family = self.launch.rank.map(|_| Family::of(self.command));
        let is_kin = |process: &Identity| {
            let has_our_key = !self.launch.key.is_empty() && process.launch.key == self.launch.key;
            has_our_key || family.as_ref().is_none_or(|family| family.has(process.pid))
        };
        let mut worlds = ending::worlds_of(recording, |one| (self.is_ours)(one) && is_kin(one));
        let may_live = |rank: &Rank| rank.end != End::Finished && rank.departure().is_none();
        worlds.retain(|&world| recording.worlds[world].ranks.iter().any(may_live));
        worlds
    }

    /// None if the world is not on its way to being stuck. A death is reported at once, but those
    /// that wait for the dead get the same time as any others.
    fn time_until_stuck(&self, diagnosis: &Diagnosis) -> Option<Duration> {
        let mut awaited = diagnosis.ranks.iter().flat_map(|rank| rank.waits_for(MOST_AWAITED));
        match (&diagnosis.standstill, diagnosis.verdict) {
            _ if !diagnosis.is_live => None,
            (Some(_), _) => Some(Duration::ZERO),
            (None, Verdict::Died) if awaited.any(|rank| diagnosis.culprits.contains(&rank)) => {
                Some(self.stuck_after)
            }
            _ => None,
        }
    }

    fn sentence(&self, world: usize) {
        complain("ending the stuck job, as --kill-stuck asks");
        if self.launch.rank.is_some()
            && let Some(world) =
                Recording::open(self.dir).ok().and_then(|all| all.worlds.into_iter().nth(world))
        {
            let each = world.ranks.into_iter().map(|rank| (rank.identity.host, rank.identity.pid));
            if let Err(error) = order::give(self.dir, &Vec::from_iter(each)) {
                complain(format_args!("only the launcher can end the other ranks: {error}"));
            }
        }
    }

    fn wait_for_order(&self) {
        let mut inbox = Inbox::new(self.dir);
        while !inbox.has_order_for(self.command) {
            thread::sleep(self.pause().max(SHORTEST_PAUSE_FOR_ORDERS));
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
