//! The job as it stood before its ranks gave up their NCCL communicators.
//!
//! A watchdog that finds a rank stuck calls `ncclCommAbort`. That ends the rank's operations, lets
//! its threads go on, and looks like progress, as does a wait of Gloo's that times out. What the rank
//! had waited for is only in its past.

use super::Verdict;
use super::deaths::{Death, Deaths};
use super::process::Process;
use super::search::HangSearch;
use super::states::{self, RankState};
use super::stuck::Hang;
use super::teardown::Teardown;
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_trace::{RankSnapshot, WorldInfo};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub struct Rewind {
    teardowns: FxHashMap<WorldRank, Teardown>,
    /// Each rank that has moved since another on its host timed out, as it stood at that moment.
    /// The rank that was waited for may come after all, when it is too late.
    latecomers: FxHashMap<WorldRank, RankSnapshot>,
    standstill_ns: u64,
}

impl Rewind {
    pub fn of(processes: &[Process], standstill_ns: u64) -> Self {
        let teardown = |it: &Process| Some((it.rank, Teardown::of(it, standstill_ns)?));
        let teardowns: FxHashMap<_, _> = processes.par_iter().filter_map(teardown).collect();
        let timeout_of = |it: &Process| teardowns.get(&it.rank).filter(|it| it.interrupts_wait);
        let mut first_timeouts = FxHashMap::<usize, LocalTime>::default();
        for process in processes {
            if let Some(timeout) = timeout_of(process) {
                let first = first_timeouts.entry(process.log.clock()).or_insert(LocalTime::MAX);
                *first = timeout.before.now.min(*first);
            }
        }
        let latecomer = |process: &Process| {
            let time = *first_timeouts.get(&process.log.clock())?;
            if process.moved_at <= time || timeout_of(process).is_some() {
                return None;
            }
            Some((process.rank, process.log.snapshot_before(time, process.state, standstill_ns)?))
        };
        let latecomers = processes.par_iter().filter_map(latecomer).collect();
        Self { teardowns, latecomers, standstill_ns }
    }

    /// A teardown that ends a standstill is no progress.
    pub fn discount_teardowns(&self, processes: &mut [Process]) {
        for process in processes {
            if let Some(it) = self
                .teardowns
                .get(&process.rank)
                .filter(|it| it.follows_standstill && !it.is_inferred)
            {
                process.moved_at = process.as_of(&it.before).moved_at;
            }
        }
    }

    /// The hang that a teardown has ended, with the ranks as they stood in it.
    pub fn hang(
        &self,
        world: &WorldInfo,
        present: &[Process],
        deaths: &Deaths,
    ) -> Option<(Hang, Vec<RankState>)> {
        let rewound = |is_wanted: fn(&Process, &Teardown) -> bool| {
            let mut processes = Vec::from_iter(present.iter().map(|process| {
                let own = self.teardowns.get(&process.rank).filter(|it| is_wanted(process, it));
                let earlier =
                    self.latecomers.get(&process.rank).into_iter().chain(own.map(|it| &it.before));
                let earlier = earlier.min_by_key(|state| state.now);
                earlier.map_or_else(|| process.rebuilt(), |state| process.as_of(state))
            }));
            super::gpu_waits::doubt_early_ends(&mut processes);
            processes
        };
        let timed_out = |rank| self.teardowns.get(&rank).is_some_and(|it| it.is_timeout);
        if self.teardowns.values().any(|teardown| teardown.is_timeout) {
            let processes = rewound(|process, it| it.is_timeout || process.has_given_up_a_wait());
            let search = HangSearch::new(world, &processes);
            // NCCL can fail to report an operation's end, which must not spoil a job that finished.
            let has_finished = present.iter().all(|process| process.is_finished);
            let is_inferred = self.teardowns.values().any(|it| it.is_inferred);
            if let Some(hang) = search.hang_after(self.standstill_ns)
                && hang.waiters.iter().copied().any(timed_out)
                && !((has_finished || is_inferred)
                    && [Verdict::Stalled, Verdict::Unknown].contains(&hang.conclusion.verdict))
            {
                return Some((hang, states::of_ranks(&search.graph(0))));
            }
        }
        if deaths.first.is_empty() || self.teardowns.values().all(|it| it.is_inferred) {
            return None;
        }
        let processes = rewound(|process, _| !process.is_finished);
        let search = HangSearch::new(world, &processes);
        // A wait fails at once if its peer has closed its sockets, though that may live on.
        let has_given_up = |death: &Death| death.follows_a_failed_wait(present);
        let without_peer = || {
            let hang = deaths.first.iter().all(has_given_up).then(|| search.hang_after(0))??;
            matches!(hang.conclusion.verdict, Verdict::Absent | Verdict::Mismatch).then_some(hang)
        };
        let hang = search.hang_before_giving_up(deaths, u64::MAX).or_else(without_peer)?;
        Some((hang, states::of_ranks(&search.graph(0))))
    }
}
