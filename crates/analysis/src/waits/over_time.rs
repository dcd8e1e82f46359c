//! When the waiting happened, for pictures of it.

use super::{TimeBins, Waits};
use rankscope_format::rank::WorldRank;
use rankscope_model::JobTime;
use std::cmp::Reverse;

/// The run in equal parts, without its suspensions.
pub struct OverTime<'a> {
    pub start_ns: u64,
    pub width_ns: u64,
    /// How long each group waited in each part, in the order of [`super::WaitRows::waits`].
    pub waited: Vec<&'a [u64]>,
}

impl Waits {
    pub fn over_time(&self) -> OverTime<'_> {
        let waited = self.active().map(|(_, totals)| &totals.waited.0[..]).collect();
        OverTime { start_ns: self.period.start.0, width_ns: self.period.width, waited }
    }

    /// A moment at which `rank` was causing waits at its usual rate, or else the middle of the
    /// communication. With it come all ranks, first those that waited most around then.
    pub fn typical_moment(&self, rank: WorldRank) -> (JobTime, Vec<WorldRank>) {
        let own = self.active().filter(|&(index, _)| self.groups[index].rank == rank);
        let caused = own.map(|(_, totals)| &totals.caused).max_by_key(|caused| caused.total());
        let paces = self.site_totals.iter().map(|site| &site.pace).max_by_key(|pace| pace.total());
        let halfway = caused.and_then(TimeBins::halfway).or(paces.and_then(TimeBins::halfway));
        let bin = halfway.unwrap_or(TimeBins::BINS / 2);
        let mut waiters = Vec::from_iter(self.active());
        waiters.sort_by_key(|(_, totals)| Reverse(totals.waited.0[bin]));
        let moment = self.period.time_of(bin) + self.period.width / 2;
        let ranks = waiters.into_iter().map(|(index, _)| self.groups[index].rank);
        (self.job_time(moment), ranks.collect())
    }
}

impl TimeBins {
    /// The bin by which half of the total has been reached. None if it is empty.
    fn halfway(&self) -> Option<usize> {
        (0..Self::BINS).find(|&bin| self.sum(0..bin + 1) > self.total() / 2)
    }
}
