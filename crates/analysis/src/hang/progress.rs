//! When a rank last made progress, and for how long it has had the chance since.

use super::polling::Polling;
use super::process::{Process, Wait};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, OpenThread};
use rankscope_trace::Liveness;

impl Process<'_> {
    /// The time since `time`, less the suspensions that are over. One that lasts counts, since others
    /// may be waiting for the rank all the while.
    pub fn age(&self, time: LocalTime) -> u64 {
        let (time, now) = (time.max(self.log.identity.started.time), self.state.now);
        now.since(time).saturating_sub(self.state.past.suspensions.within(time..now))
    }

    /// How long the process has run since `time`. It waits only while it runs.
    pub fn ran_since(&self, time: LocalTime) -> u64 {
        self.age(time).saturating_sub(self.state.suspended_ns)
    }

    pub fn is_running(&self) -> bool {
        self.state.liveness == Liveness::Alive && self.state.suspended_ns == 0
    }

    /// When its principal thread last made progress.
    pub fn progressed(&self) -> LocalTime {
        self.principal_thread().map_or(LocalTime::ZERO, |open| open.progressed)
    }

    pub fn gpu_finished(&self) -> LocalTime {
        let comms = self.ledger.definitions.comms.values();
        comms.map(|entry| entry.finished_at).max().unwrap_or_default()
    }

    /// A graph's replays make no call, and may have no times.
    pub fn gpu_progressed(&self) -> LocalTime {
        self.gpu_finished().max(self.state.past.enqueued_at)
    }

    /// When its GPUs, or those of its threads that `count`, last did anything but poll.
    pub fn last_move_of(&self, counts: impl Fn(&OpenThread) -> bool) -> LocalTime {
        let is_progress =
            |call: &&Call| call.function.mode != Mode::Poll && call.function.role != Role::Query;
        let of_threads = self.threads.iter().filter(|open| counts(open)).flat_map(|open| {
            open.calls
                .iter()
                .filter(is_progress)
                .map(|call| call.enter.time)
                .chain([open.progressed])
        });
        of_threads.fold(self.gpu_progressed().max(self.state.past.worked_at), Ord::max)
    }

    pub fn still_ns(&self) -> u64 {
        self.ran_since(self.moved_at)
    }

    pub fn polls_now_and_then(&self) -> bool {
        !self.waits.iter().all(Wait::is_only_waiting)
    }

    /// Whether it may yet do its part, whatever its main thread waits for: another thread has made
    /// progress within `recent_ns` or computes, or it works between its polls.
    pub fn may_be_busy(&self, recent_ns: u64) -> bool {
        let is_busy = |open: &OpenThread| {
            open.progressed != LocalTime::ZERO && self.age(open.progressed) < recent_ns
        };
        !self.is_finished && (self.other_threads().any(is_busy) || self.works_unseen())
    }

    /// Whether anything in it has moved within `threshold_ns`, or may be moving unseen.
    pub fn may_move(&self, threshold_ns: u64) -> bool {
        self.still_ns() < threshold_ns || self.works_unseen()
    }

    /// Time on a core is known only for the whole process. So a thread that has polled in the
    /// background, while the main one worked, is not taken to work between its polls.
    fn works_unseen(&self) -> bool {
        self.has_worker
            || self.foreground_waits().any(|wait| wait.polling == Some(Polling::BetweenWork))
    }
}
