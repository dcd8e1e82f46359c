//! Who waited for whom, and whose fault that was.
//!
//! It is one [`pass`] over the model's stream, for every API alike. [`blind_spots`] says what that could not see.

mod account;
mod accounts;
mod blind_spots;
mod booking;
mod call_paths;
mod causes;
mod comparisons;
mod critical_path;
mod estimates;
mod finder;
mod lateness;
mod links;
mod over_time;
mod pass;
mod path;
mod roles;
mod rows;
mod starvation;

pub(crate) use account::GroupTotals;
pub use blind_spots::BlindSpots;
pub(crate) use blind_spots::WRONG_CLOCKS;
pub use booking::BookedWait;
pub use call_paths::PathRow;
pub(crate) use links::Links;
pub use over_time::{Moment, OverTime};
pub use path::{PathActivity, PathSegment};
pub use rows::{CriticalPath, Efficiency, WaitRows};

use crate::replay::{Prediction, ReplayedWait, Scenario};
use crate::suspended::SuspendedTime;
use blind_spots::Missing;
use pass::Pass;
use rankscope_ledger::Observer;
use rankscope_model::stream::{CallSite, LocationGroup, Stream};
use rankscope_model::{JobSuspensions, JobTime, Model, RunningClock, RunningTime};
use serde::Serialize;

#[derive(Default)]
pub struct Options<'a> {
    /// The critical path is kept segment by segment from then on, in memory that grows with it.
    pub path_from: Option<JobTime>,
    /// To replay on the way. The stream must have events of work.
    pub scenarios: &'a [Scenario],
    /// Is shown all that goes into the groups' waiting, and each blocked stretch that had none.
    pub on_wait: Option<&'a mut (dyn FnMut(BookedWait) + Send)>,
    pub on_replayed: Option<&'a mut dyn FnMut(ReplayedWait)>,
    /// Whether to look for an exchange that would deadlock without MPI's buffering.
    pub checks_buffering: bool,
}

pub struct Waits {
    pub groups: Vec<LocationGroup>,
    pub sites: Vec<CallSite>,
    pub blind_spots: BlindSpots,
    /// For each rank, its time in a wait that has not ended. That is in none of the other figures.
    pub unended_ns: Vec<u64>,
    /// In words: an exchange that would deadlock without MPI's buffering.
    pub(crate) unsafe_exchange: Option<String>,
    /// For each rank, its time in waits that are idle by design.
    pub(crate) idle_ns: Vec<u64>,
    /// The run's length, and what each scenario makes of it.
    pub measured_ns: u64,
    pub(crate) predictions: Vec<Prediction>,
    pub(crate) suspended: SuspendedTime,
    /// By the group's index. None for one that never communicated.
    pub(crate) totals: Vec<Option<GroupTotals>>,
    /// By the site's index.
    pub(crate) site_totals: Vec<SiteTotals>,
    /// With the most waiting first.
    pub(crate) paths: Vec<PathRow>,
    pub(crate) links: Links,
    pub(crate) period: Period,
    /// All groups' time, added up.
    pub(crate) whole: u128,
    suspensions: JobSuspensions,
    path: path::Totals,
    clock_violations: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitState {
    LateSender,
    LateReceiver,
    Collective,
}

/// Time spent communicating.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeSplit {
    pub transfer_ns: u64,
    pub late_sender_ns: u64,
    pub late_receiver_ns: u64,
    pub collective_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct SiteTotals {
    pub split: TimeSplit,
    /// Its postings, on all ranks.
    pub pace: TimeBins,
}

/// The stretch of running time that all logs cover.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period {
    pub start: RunningTime,
    /// Of each of a [`TimeBins`]'s bins.
    pub width: u64,
}

/// An amount for each equal part of the [`Period`].
#[derive(Clone, Debug)]
pub(crate) struct TimeBins(pub [u64; TimeBins::BINS]);

impl Waits {
    /// Runs the model's `stream`, and gives back its ranks' observers, in order.
    pub fn of<'a, O: Observer + Send>(
        model: &'a Model,
        stream: Stream<O>,
        options: Options<'a>,
    ) -> (Self, Vec<O>) {
        let (defs, suspensions) = (model.global_defs(), &model.suspensions);
        let Pass { period, suspended, outcome, links, accounts, path, replay, unbuffered, .. } =
            Pass::run(model, stream, options, true);
        let totals = accounts.totals;
        let span = |(group, it): (usize, &Option<GroupTotals>)| {
            it.as_ref().map(|it| (group, it.begin, it.end, it.paused))
        };
        let spans = Vec::from_iter(totals.iter().enumerate().filter_map(span));
        let (measured_ns, predictions) = replay.finish(&spans);

        let waits = Self {
            unsafe_exchange: unbuffered.and_then(|replay| replay.finish()),
            idle_ns: outcome.ranks.iter().map(|it| it.counts.idle_ns).collect(),
            unended_ns: crate::hang::unended_waits_ns(model),
            measured_ns,
            predictions,
            groups: defs.groups.clone(),
            sites: defs.sites.clone(),
            blind_spots: BlindSpots::default(),
            suspended,
            whole: totals.iter().flatten().map(|totals| u128::from(totals.span())).sum(),
            totals,
            site_totals: accounts.sites,
            paths: call_paths::rows(model, accounts.call_paths),
            links,
            period,
            suspensions: suspensions.clone(),
            path,
            clock_violations: outcome.clock_violations,
        };
        let missing = Missing {
            counts: outcome.ranks.iter().map(|it| (it.rank.id, it.counts)).collect(),
            dropped: outcome.dropped,
            comparisons: accounts.dropped_comparisons,
            causeless_ns: accounts.causeless_ns,
        };
        let waits = Self { blind_spots: BlindSpots::of(&waits, model, &missing), ..waits };
        (waits, outcome.ranks.into_iter().map(|it| it.observer).collect())
    }

    pub(crate) fn job_time(&self, time: RunningTime) -> JobTime {
        self.suspensions.job_time(time)
    }

    /// Those that communicated, each with its index.
    pub(crate) fn active(&self) -> impl Iterator<Item = (usize, &GroupTotals)> + Clone {
        self.totals.iter().enumerate().filter_map(|(group, totals)| Some((group, totals.as_ref()?)))
    }

    /// From the first group's beginning to the last one's end, less its pauses.
    pub(crate) fn runtime(&self) -> u64 {
        let begin = self.active().map(|(_, totals)| totals.begin).min().unwrap_or_default();
        self.active().map(|(_, totals)| totals.end.since(begin) - totals.paused).max().unwrap_or(0)
    }
}

/// Only shows each wait to the `options`' callbacks, which takes less time than [`Waits::of`]. Returns
/// the critical path from the time that was asked for, in order. It may begin earlier.
pub fn for_each<'a>(
    model: &'a Model,
    stream: Stream<()>,
    options: Options<'a>,
) -> Vec<PathSegment<JobTime>> {
    Pass::run(model, stream, options, false).segments
}

impl TimeSplit {
    pub fn waiting(&self) -> u64 {
        self.late_sender_ns.saturating_add(self.late_receiver_ns).saturating_add(self.collective_ns)
    }

    pub fn total(&self) -> u64 {
        self.waiting().saturating_add(self.transfer_ns)
    }

    fn add(&mut self, state: WaitState, wait: u64, transfer: u64) {
        let waited = match state {
            WaitState::LateSender => &mut self.late_sender_ns,
            WaitState::LateReceiver => &mut self.late_receiver_ns,
            WaitState::Collective => &mut self.collective_ns,
        };
        (*waited, self.transfer_ns) =
            (waited.saturating_add(wait), self.transfer_ns.saturating_add(transfer));
    }
}

impl Period {
    fn from(start: RunningTime, model: &Model) -> Self {
        let clock = |rank| RunningClock { rank, suspensions: &model.suspensions };
        let end = model.ranks.iter().map(|rank| clock(rank).at(rank.ledger.latest)).max();
        Self { start, width: end.unwrap_or_default().since(start) / TimeBins::BINS as u64 + 1 }
    }

    pub fn has(self, time: RunningTime) -> bool {
        time >= self.start
    }

    pub fn bin_of(self, time: RunningTime) -> usize {
        ((time.since(self.start) / self.width) as usize).min(TimeBins::BINS - 1)
    }

    /// When a bin begins.
    pub fn time_of(self, bin: usize) -> RunningTime {
        self.start + self.width.saturating_mul(bin as u64)
    }
}

impl TimeBins {
    pub const BINS: usize = 64;

    fn add(&mut self, period: Period, time: RunningTime, amount: u64) {
        let bin = &mut self.0[period.bin_of(time)];
        *bin = bin.saturating_add(amount);
    }

    /// Adds a stretch of time that lasted until `end` to each bin that it lies in.
    fn spread(&mut self, period: Period, mut end: RunningTime, mut length: u64) {
        while length > 0 && end > period.start {
            let bin = period.bin_of(end - 1);
            let inside = length.min(end.since(period.time_of(bin)));
            self.0[bin] = self.0[bin].saturating_add(inside);
            (end, length) = (end - inside, length - inside);
        }
    }

    pub fn sum(&self, bins: std::ops::Range<usize>) -> u64 {
        self.0[bins].iter().fold(0, |sum, &amount| amount.saturating_add(sum))
    }

    pub fn total(&self) -> u64 {
        self.sum(0..Self::BINS)
    }
}

impl Default for TimeBins {
    fn default() -> Self {
        Self([0; Self::BINS])
    }
}
