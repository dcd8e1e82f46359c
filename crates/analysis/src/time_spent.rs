//! Where all ranks' time went, in parts that add up to it.

use crate::causes::{RankUsage, Usage};
use crate::waits::Waits;
use rankscope_format::functions::Role;
use rankscope_model::stream::is_collective_file_access;
use rankscope_model::{Model, Rank, RunningClock};
use rankscope_trace::End;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeSpent {
    pub compute_ns: u64,
    /// With the waits that have not ended.
    pub waiting_ns: u64,
    pub transfer_ns: u64,
    /// In calls on files, but for the waiting in MPI's collective ones.
    pub io_ns: u64,
    /// Ready to work or to transfer, and without a core.
    pub no_core_ns: u64,
    /// Before a rank's part in the run, and after it.
    pub startup_ns: u64,
    /// Paused, suspended, trimmed, lost or idle by design, or in which it may have been waiting.
    pub unseen_ns: u64,
}

impl TimeSpent {
    /// Of all ranks together, and of each.
    pub(crate) fn of(model: &Model, waits: &Waits, usage: &Usage) -> (Self, Vec<Self>) {
        let (mut all, mut each) = (Self::default(), Vec::new());
        for (index, rank) in model.ranks.iter().enumerate() {
            let own = Self::of_rank(model, waits, index, rank, &usage.0[index]);
            each.push(own);
            for (sum, part) in all.parts_mut().into_iter().zip(own.parts()) {
                *sum = sum.saturating_add(part.1);
            }
        }
        (all, each)
    }

    /// A rank with several GPUs counts once, with the one that communicated most.
    fn of_rank(model: &Model, waits: &Waits, index: usize, rank: &Rank, usage: &RankUsage) -> Self {
        let groups = model.global_defs().local_ids(index).groups.clone();
        let totals = groups.filter_map(|group| waits.totals[group as usize].as_ref());
        let Some(totals) = totals.max_by_key(|it| it.split.total()) else {
            let waiting_ns = waits.unended_ns[index].min(rank.wall_ns);
            return Self { waiting_ns, unseen_ns: rank.wall_ns - waiting_ns, ..Self::default() };
        };
        let clock = RunningClock { rank, suspensions: &model.suspensions };
        let before = if waits.period.start.0 == 0 {
            totals.begin.since(clock.at(rank.started()))
        } else {
            0
        };
        let since_last_exchange = clock.at(rank.last_seen()).since(totals.end);
        let has_shut_down = rank.log.end == End::Finished || rank.log.has_finalized();
        let after = if has_shut_down { since_last_exchange } else { 0 };
        let unended =
            if has_shut_down { 0 } else { waits.unended_ns[index].min(since_last_exchange) };
        let startup_ns = before.saturating_add(after);

        let in_files = |is_own| {
            let sites = rank.ledger.sites().filter(|it| {
                let is_access = matches!(it.function.role, Role::Read | Role::Write);
                it.function.is_on_file()
                    && (is_access && !is_collective_file_access(it.function)) == is_own
            });
            sites.fold(0, |sum, it| it.time.saturating_add(sum))
        };
        let work =
            if waits.blind_spots.is_filtered { 0 } else { totals.useful() - totals.unseen_work() };
        let work = work.saturating_sub(waits.idle_ns[index]);
        // The usage has MPI's own reads and writes too, where the recording has any usage.
        let own_io = in_files(true).max(usage.work.io).min(work);
        let transfer = totals.split.transfer_ns.saturating_sub(totals.unseen.with_unseen_partners);
        let shared_io = in_files(false).min(transfer);
        let no_core_ns =
            usage.work.no_core.saturating_add(totals.no_core_in_calls).min(work - own_io);
        let mut seen = Self {
            compute_ns: work - own_io - no_core_ns,
            no_core_ns,
            waiting_ns: totals.split.waiting().saturating_add(unended),
            transfer_ns: transfer - shared_io,
            io_ns: own_io + shared_io,
            startup_ns,
            unseen_ns: 0,
        };
        // The fit between the clocks may stretch a rank's life a little.
        let mut left = rank.wall_ns;
        for part in seen.parts_mut() {
            *part = left.min(*part);
            left -= *part;
        }
        Self { unseen_ns: left, ..seen }
    }

    /// Each with its name.
    pub fn parts(mut self) -> [(&'static str, u64); 7] {
        let names = [
            "waiting",
            "transfer",
            "I/O",
            "without a core",
            "compute",
            "start-up and shutdown",
            "not seen",
        ];
        let parts = self.parts_mut();
        std::array::from_fn(|index| (names[index], *parts[index]))
    }

    fn parts_mut(&mut self) -> [&mut u64; 7] {
        let Self { compute_ns, waiting_ns, transfer_ns, io_ns, no_core_ns, startup_ns, unseen_ns } =
            self;
        [waiting_ns, transfer_ns, io_ns, no_core_ns, compute_ns, startup_ns, unseen_ns]
    }
}
