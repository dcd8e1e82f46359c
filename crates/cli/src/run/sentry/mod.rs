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
use std::time::{Duration, SystemTime};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid, getppid};
use rankscope_analysis::hang::{Diagnosis, RankState, Verdict};
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_trace::{End, Presence, Rank, Recording};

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
/// A look can fall between a job's waking and its first heartbeat, which tells of the suspension.
const SECOND_LOOK_AFTER: Duration = Duration::from_millis(1500);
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

/// A run of looks that all found a world in trouble.
#[derive(Default)]
struct Streak {
    /// The last look's.
    verdict: Option<Verdict>,
    /// Whether a verdict was announced that is `unknown`, or one that is not.
    told_doubt: bool,
    told_hang: bool,
    /// Since the first of the looks in a row that found no hope. It adds up the pauses that were
    /// asked for, since we may have been suspended with the job.
    hopeless_for: Option<Duration>,
}

impl Streak {
    /// Returns whether to announce the diagnosis, and whether nothing can be expected of the job.
    fn add(
        &mut self,
        diagnosis: &Diagnosis,
        pause: Duration,
        stuck_after: Duration,
    ) -> (bool, bool) {
        let is_confirmed = self.verdict.replace(diagnosis.verdict) == Some(diagnosis.verdict);
        let so_far = self.hopeless_for.map_or(Duration::ZERO, |time| time + pause);
        self.hopeless_for = diagnosis.is_hopeless.then_some(so_far);
        // A scheduler suspends and resumes one host after another.
        let is_held =
            |rank: &RankState| matches!(rank.presence, Some(Presence::Stopped | Presence::Silent));
        let needed = if diagnosis.ranks.iter().any(is_held) { stuck_after } else { pause };
        let is_told = match diagnosis.verdict {
            Verdict::Unknown => &mut self.told_doubt,
            _ => &mut self.told_hang,
        };
        let is_news = is_confirmed && !std::mem::replace(is_told, true);
        (is_news, is_confirmed && self.hopeless_for >= Some(needed))
    }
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
        let (mut streaks, mut pause) = (HashMap::<usize, Streak>::new(), self.pause());
        loop {
            thread::sleep(pause);
            let (began, mut earlier) = (cpu_time(), std::mem::take(&mut streaks));
            let mut is_second_look_due = false;
            for (world, status) in self.look().filter(|(_, it)| stands_still(&it.diagnosis)) {
                is_second_look_due |= !earlier.contains_key(&world);
                let mut streak = earlier.remove(&world).unwrap_or_default();
                let (is_news, is_lost) = streak.add(&status.diagnosis, pause, self.stuck_after);
                if is_news {
                    ending::announce(&status, self.dir);
                }
                if is_lost && self.may_kill {
                    return self.sentence(world);
                }
                streaks.insert(world, streak);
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

/// A death counts only once others have waited in vain for as long as they would for the living.
fn stands_still(diagnosis: &Diagnosis) -> bool {
    diagnosis.is_live && (diagnosis.standstill.is_some() || diagnosis.is_hopeless)
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
