//! `--stuck-after`: a child of `run` that looks at the job now and then, and says when it is stuck.
//!
//! It is a process of its own, so that neither a stalled disk nor a crash of the analysis can come
//! between the job and its signals.

mod kill_request;

use std::collections::HashMap;
use std::io::{self, PipeReader, Read, Write};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use nix::poll::PollTimeout;
use nix::unistd::Pid;
use rankscope_analysis::hang::{Diagnosis, RankState, Verdict};
use rankscope_model::Snapshot;
use rankscope_trace::{Liveness, Recording};

use crate::exit_monitor::ExitMonitor;
use crate::process_tree::ProcessTree;
use crate::watched_job::{PAUSE_PER_CPU_TIME, WatchedJob, cpu_time};
use crate::{Frontend, alert, sys};

/// As `timeout` has it.
pub const EXIT_KILLED_STUCK: u8 = 124;

const CHECKS_PER_THRESHOLD: u32 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A check can fall between a job's waking and its first heartbeat, which tells of the suspension.
const RECHECK_AFTER: Duration = Duration::from_millis(1500);
/// Every rank's `run` looks for kill requests, on a file system that they all share.
const SHORTEST_PAUSE_FOR_REQUESTS: Duration = Duration::from_secs(1);

pub struct HangCheck<'a, F> {
    pub job: &'a WatchedJob<'a, F>,
    pub exit_monitor: &'a ExitMonitor,
    pub stuck_after: Duration,
    /// Inside a launcher only rank 0's watchdog does. The others wait for its kill request.
    pub diagnoses: bool,
    pub may_kill: bool,
    pub on_stuck: Option<&'a str>,
}

pub struct HangWatchdog {
    pid: Pid,
    /// Gets a byte before the watchdog ends the job, and closes when the watchdog has ended.
    pipe: PipeReader,
}

/// Consecutive checks that all found a world in trouble.
#[derive(Default)]
struct Streak {
    last_verdict: Option<Verdict>,
    has_announced_unknown: bool,
    has_announced_hang: bool,
    has_alerted: bool,
    /// For how long the diagnoses have been hopeless. It adds up the pauses that were asked for,
    /// and reads no clock, since we may have been suspended with the job.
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
        let is_confirmed = self.last_verdict.replace(diagnosis.verdict) == Some(diagnosis.verdict);
        let so_far = self.hopeless_for.map_or(Duration::ZERO, |time| time + pause);
        self.hopeless_for = diagnosis.is_hopeless.then_some(so_far);
        // A scheduler suspends and resumes one host after another.
        let may_be_suspended =
            |rank: &RankState| matches!(rank.liveness, Some(Liveness::Stopped | Liveness::Silent));
        let needed = if diagnosis.ranks.iter().any(may_be_suspended) { stuck_after } else { pause };
        let has_announced = match diagnosis.verdict {
            Verdict::Unknown => &mut self.has_announced_unknown,
            _ => &mut self.has_announced_hang,
        };
        let should_announce = is_confirmed && !mem::replace(has_announced, true);
        (should_announce, is_confirmed && self.hopeless_for >= Some(needed))
    }
}

impl HangWatchdog {
    pub fn start(check: &HangCheck<impl Frontend>) -> io::Result<Self> {
        let (pipe, mut to_run) = io::pipe()?;
        let pid = sys::fork_dying_with_us(move || {
            if check.diagnoses {
                check.watch()
            } else {
                let pause = check.pause().max(SHORTEST_PAUSE_FOR_REQUESTS);
                kill_request::wait(check.job.dir, check.job.command, pause)
            }
            let _ = to_run.write_all(&[0]);
            check.exit_monitor.note_interruption(libc::SIGTERM, SystemTime::now());
            ProcessTree::of(check.job.command).terminate();
        })?;
        Ok(Self { pid, pipe })
    }

    /// For when the command has ended. Returns whether that was the watchdog's doing.
    pub fn stop(mut self) -> bool {
        if sys::wait_until_readable(&self.pipe, PollTimeout::ZERO) != Ok(true) {
            sys::send(self.pid, libc::SIGKILL);
            return false;
        }
        self.pipe.read_to_end(&mut Vec::new()).is_ok_and(|bytes| bytes > 0)
    }
}

impl<F: Frontend> HangCheck<'_, F> {
    fn pause(&self) -> Duration {
        (self.stuck_after / CHECKS_PER_THRESHOLD).max(SHORTEST_PAUSE)
    }

    /// Returns when the job is to be ended.
    fn watch(&self) {
        let mut streaks = HashMap::<usize, Streak>::new();
        let mut pause = self.pause();
        loop {
            thread::sleep(pause);
            let mut began = cpu_time();
            let mut earlier = mem::take(&mut streaks);
            let mut needs_recheck = false;
            // A helper stands still whenever it has no task.
            let is_idle = |snapshot: &Snapshot, it: &Diagnosis| {
                snapshot.world.is_helper && it.verdict == Verdict::Unknown
            };
            for (snapshot, diagnosis) in
                self.diagnose().filter(|(world, it)| is_stuck(it) && !is_idle(world, it))
            {
                let world = snapshot.world.number;
                needs_recheck |= !earlier.contains_key(&world);
                let mut streak = earlier.remove(&world).unwrap_or_default();
                let (should_announce, is_hopeless) =
                    streak.add(&diagnosis, pause, self.stuck_after);
                if should_announce {
                    // Looking up symbols can take seconds, and is no part of a check's cost.
                    let checked = cpu_time();
                    let WatchedJob { dir, frontend, .. } = *self.job;
                    let json = frontend.announce(snapshot, diagnosis, dir);
                    if let Some(command) = self.on_stuck
                        && !mem::replace(&mut streak.has_alerted, true)
                    {
                        alert::send("--on-stuck", command, &json, dir, frontend);
                    }
                    began += cpu_time() - checked;
                }
                if is_hopeless && self.may_kill {
                    return self.request_kill(world);
                }
                streaks.insert(world, streak);
            }
            pause = match needs_recheck {
                true => self.pause().min(RECHECK_AFTER),
                false => self.pause().max((cpu_time() - began) * PAUSE_PER_CPU_TIME),
            };
        }
    }

    /// Diagnoses each of the job's worlds that may still be running.
    fn diagnose(&self) -> impl Iterator<Item = (Snapshot, Diagnosis)> {
        let mut first = Recording::open(self.job.dir).ok();
        let worlds = first.as_ref().map(|recording| self.job.live_worlds(recording));
        let mut joined = Vec::new();
        worlds.into_iter().flatten().filter_map(move |number| {
            (!joined.contains(&number)).then_some(())?;
            let recording = first.take().or_else(|| Recording::open(self.job.dir).ok())?;
            let world = recording.into_world(Some(number)).ok()?;
            let snapshot = Snapshot::of(world, Some(self.stuck_after));
            joined.extend(snapshot.world.joined.iter().map(|world| world.number));
            let diagnosis = Diagnosis::of(&snapshot);
            Some((snapshot, diagnosis))
        })
    }

    fn request_kill(&self, world: usize) {
        self.job.frontend.complain("ending the stuck job, as --kill-stuck asks");
        if self.job.launch.rank.is_some()
            && let Ok(recording) = Recording::open(self.job.dir)
            && let Some(world) = recording.worlds.get(world)
            && let Err(error) = kill_request::write(self.job.dir, &world.ranks)
        {
            self.job
                .frontend
                .complain(format!("only the launcher can end the other ranks: {error}"));
        }
    }
}

/// After a rank's death too, the others must have waited for the whole threshold.
fn is_stuck(diagnosis: &Diagnosis) -> bool {
    diagnosis.is_live && (diagnosis.standstill.is_some() || diagnosis.is_hopeless)
}
