//! When the waiting happened, for pictures of it.

use super::{Period, TimeBins, Waits};
use crate::findings::Finding;
use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, Model, RunningClock, RunningTime};
use std::cmp::Reverse;
use std::ops::Range;

/// The run in equal parts, without its suspensions. It goes on to the end of the waits that never ended.
pub struct OverTime<'a> {
    pub start_ns: u64,
    pub width_ns: u64,
    waits: &'a Waits,
    model: &'a Model,
}

pub struct Moment {
    pub time: JobTime,
    /// All ranks, first those that waited most around then.
    pub waiters: Vec<WorldRank>,
}

impl Waits {
    pub fn over_time<'a>(&'a self, model: &'a Model) -> OverTime<'a> {
        let Period { start, width } = self.period;
        let ends = (0..model.ranks.len())
            .filter_map(|rank| self.unended_wait(model, rank))
            .map(|it| it.end);
        let longest = ends.max().map_or(0, |end| end.since(start) / TimeBins::BINS as u64 + 1);
        OverTime { start_ns: start.0, width_ns: width.max(longest), waits: self, model }
    }

    fn unended_wait(&self, model: &Model, index: usize) -> Option<Range<RunningTime>> {
        let rank = &model.ranks[index];
        let end = RunningClock { rank, suspensions: &model.suspensions }.at(rank.last_seen());
        Some(end - self.unended_ns[index]..end).filter(|it| !it.is_empty())
    }

    /// For each finding a moment that shows it, and where it can, not that of an earlier one. A job
    /// without findings gets the middle of its communication.
    pub fn moments(&self, findings: &[Finding]) -> Vec<Moment> {
        let mut taken = Vec::new();
        let mut moment = |finding: Option<&Finding>| {
            let time = finding.and_then(|it| it.moment).unwrap_or_else(|| {
                let bin = self.activity(finding).and_then(|it| it.typical(&taken));
                self.period.time_of(bin.unwrap_or(TimeBins::BINS / 2)) + self.period.width / 2
            });
            let bin = self.period.bin_of(time);
            taken.push(bin);
            let mut waiters = Vec::from_iter(self.active());
            waiters.sort_by_key(|(_, totals)| Reverse(totals.waited.0[bin]));
            let waiters = waiters.into_iter().map(|(index, _)| self.groups[index].rank).collect();
            Moment { time: self.job_time(time), waiters }
        };
        if findings.is_empty() {
            vec![moment(None)]
        } else {
            findings.iter().map(Some).map(moment).collect()
        }
    }

    /// The waiting that a finding's rank caused, or else the calls at its site or at the busiest.
    fn activity(&self, finding: Option<&Finding>) -> Option<&TimeBins> {
        let culprit = finding.filter(|it| !it.ranks.is_empty()).map(|it| it.rank);
        let own = self.active().filter(|&(index, _)| Some(self.groups[index].rank) == culprit);
        let caused = own.map(|(_, totals)| &totals.caused).max_by_key(|caused| caused.total());
        let sites = self.sites.iter().zip(&self.site_totals).filter(|it| it.1.pace.total() > 0);
        let is_its = |place: &String| finding.is_some_and(|it| it.place == *place);
        let site = sites.max_by_key(|(site, totals)| (is_its(&site.place), totals.pace.total()));
        caused.filter(|it| it.total() > 0).or(site.map(|(_, totals)| &totals.pace))
    }
}

impl OverTime<'_> {
    /// How long the rank with this index waited in each part, on the host or the GPU that waited most.
    pub fn waited(&self, rank: usize) -> impl Iterator<Item = u64> + use<> {
        let (Self { waits, model, .. }, mut parts) = (self, TimeBins::default());
        let (own, period) = (waits.period, Period { width: self.width_ns, ..waits.period });
        let groups = model.global_defs().local_ids(rank).groups.clone();
        let waited = groups.filter_map(|it| Some(&waits.totals[it as usize].as_ref()?.waited));
        for (bin, &time) in
            waited.max_by_key(|it| it.total()).iter().flat_map(|it| it.0.iter().enumerate())
        {
            parts.add(period, own.time_of(bin) + own.width / 2, time);
        }
        if let Some(wait) = waits.unended_wait(model, rank) {
            parts.spread(period, wait.end, wait.end.since(wait.start));
        }
        parts.0.into_iter()
    }
}

impl TimeBins {
    /// The bin by which half of the total has been reached, or the nearest like it that is clear of
    /// those `taken`. None if all are empty.
    fn typical(&self, taken: &[usize]) -> Option<usize> {
        let halfway = (0..Self::BINS).find(|&bin| self.sum(0..bin + 1) > self.total() / 2)?;
        let is_clear = |bin: usize| taken.iter().all(|it| it.abs_diff(bin) >= Self::BINS / 16);
        let alike = (0..Self::BINS)
            .filter(|&bin| self.0[bin] >= self.0[halfway].div_ceil(2) && is_clear(bin));
        Some(alike.min_by_key(|bin| bin.abs_diff(halfway)).unwrap_or(halfway))
    }
}
