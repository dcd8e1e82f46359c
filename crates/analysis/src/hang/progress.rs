//! When a rank last got anywhere, and for how long it has had the chance since.

use super::polling::Polling;
use super::subject::{Subject, Wait};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::ledger::{Call, OpenThread};
use rankscope_trace::Presence;

impl Subject<'_> {
    /// The time since `time`, less the suspensions that are over. One that lasts counts, since others
    /// may be waiting for the rank all the while.
    pub fn age(&self, time: u64) -> u64 {
        let (time, now) = (time.max(self.rank.identity.started.ns), self.glimpse.now);
        now.saturating_sub(time).saturating_sub(self.glimpse.past.suspensions.within(time..now))
    }

    /// How long the process has run since `time`. It waits only while it runs.
    pub fn ran_since(&self, time: u64) -> u64 {
        self.age(time).saturating_sub(self.glimpse.suspended_ns)
    }

    pub fn is_running(&self) -> bool {
        self.glimpse.presence == Presence::Alive && self.glimpse.suspended_ns == 0
    }

    /// When it last got anywhere, by the thread that speaks for it.
    pub fn progressed(&self) -> u64 {
        self.foremost().map_or(0, |open| open.progressed)
    }

    pub fn gpu_finished(&self) -> u64 {
        self.ledger.definitions.comms.values().map(|entry| entry.finished_at).max().unwrap_or(0)
    }

    /// A graph's replays make no call, and may have no times.
    pub fn gpu_progressed(&self) -> u64 {
        self.gpu_finished().max(self.glimpse.past.enqueued_at)
    }

    pub(super) fn last_move(&self) -> u64 {
        let is_step =
            |call: &&Call| call.function.mode != Mode::Poll && call.function.role != Role::Query;
        let entries = self.open_calls().filter(is_step).map(|call| call.enter.time);
        let exits = self.threads.iter().map(|open| open.progressed);
        entries.chain(exits).fold(self.gpu_progressed().max(self.glimpse.past.worked_at), u64::max)
    }

    pub fn still_ns(&self) -> u64 {
        self.ran_since(self.moved_at)
    }

    pub fn polls_loosely(&self) -> bool {
        !self.waits.iter().all(Wait::is_sure)
    }

    /// Whether it may yet do its part, whatever its main thread waits for: another thread has made
    /// progress within `lately` or computes, or it works between its polls.
    pub fn may_be_busy(&self, lately: u64) -> bool {
        let main = self.main().map(|main| main.thread.id);
        let is_busy = |open: &OpenThread| {
            Some(open.thread.id) != main
                && open.progressed != 0
                && self.age(open.progressed) < lately
        };
        !self.is_finished && (self.threads.iter().any(is_busy) || self.works_unseen())
    }

    /// Whether anything in it has moved within `patience`, or may be moving unseen.
    pub fn may_move(&self, patience: u64) -> bool {
        self.still_ns() < patience || self.works_unseen()
    }

    fn works_unseen(&self) -> bool {
        self.has_worker || self.works_between_polls()
    }

    /// The time on a core is the whole process's. It is not taken for that of a thread which has
    /// polled all along while the main one worked.
    fn works_between_polls(&self) -> bool {
        let mut waits = self.waits.iter().filter(|wait| !self.is_in_background(wait));
        waits.any(|wait| wait.polling == Some(Polling::BetweenWork))
    }
}
