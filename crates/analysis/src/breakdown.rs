//! A run's time by function, collective, size, region and kernel, and how evenly each was spent.

use crate::replay::Scenario;
use crate::waits::{Options, Waits};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, NameId, Tally, known_size};
use rankscope_format::functions::{self, Function, FunctionId, Role};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CallEnd, CallPoint, Observer, Operation, Region, Transfer, size_class, size_class_floor,
};
use rankscope_model::stream::StreamOptions;
use rankscope_model::work::Speedups;
use rankscope_model::{Model, Rank, RunningClock};
use rankscope_trace::kernel_name;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

const BINS: usize = 16;

pub struct Breakdown {
    pub subjects: BTreeMap<Subject, Series>,
    pub ranks: u64,
    /// The longest that a rank ran, outside pauses and MPI's start and end. Those two take what the
    /// launcher makes them take.
    pub run_ns: u64,
    /// For how long the whole job was suspended. That is in none of the other times.
    pub suspended_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Subject {
    pub kind: SubjectKind,
    pub name: String,
    /// The size of a collective's communicator.
    pub ranks: Option<u32>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SubjectKind {
    Work,
    Function,
    Collective,
    Size,
    Region,
    Kernel,
}

/// Over all ranks, in each equal part of the run.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub bins: [Bin; BINS],
    pub bytes: u128,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Bin {
    pub count: u128,
    pub time: u128,
}

/// A subject, in one rank's own terms.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Work(&'static str),
    Function(FunctionId),
    Collective(FunctionId, u32),
    Size(FunctionId, usize),
    Region(NameId),
    Kernel(NameId),
}

/// Sorts one rank's time by subject, as its log is read.
struct RankBreakdown<'a> {
    clock: RunningClock<'a>,
    bin_width: u64,
    /// The suspended time in MPI's start and end, and in pauses.
    suspended_outside_run: u64,
    paused_since: LocalTime,
    series: FxHashMap<Key, Series>,
    /// The transfers that the call under way has ended. They share its time.
    ended: Vec<(Transfer, u64)>,
    /// None before the first call.
    busy_until: Option<LocalTime>,
}

impl Breakdown {
    /// Reads the logs once, for both.
    pub(crate) fn with_waits(model: &Model, scenarios: &[Scenario]) -> (Self, Waits) {
        let suspensions = &model.suspensions;
        let clocks = || model.ranks.par_iter().map(|rank| RunningClock { rank, suspensions });
        let end = clocks().map(|clock| clock.at(clock.rank.ledger.latest)).max();
        let bin_width = end.unwrap_or_default().0 / BINS as u64 + 1;
        let observer = |rank| RankBreakdown::new(RunningClock { rank, suspensions }, bin_width);
        let work = |_: &Rank| Speedups::default();
        let stream = model.stream(observer, StreamOptions { work: Some(&work), on_message: None });
        let (waits, observers) =
            Waits::of(model, stream, Options { scenarios, ..Options::default() });
        let (subjects, run_ns) = observers
            .into_par_iter()
            .map(RankBreakdown::finish)
            .reduce(Default::default, |all, more| (merged(all.0, more.0), all.1.max(more.1)));
        let (ranks, suspended_ns) = (model.ranks.len() as u64, suspensions.total_ns());
        (Self { subjects, ranks, run_ns, suspended_ns }, waits)
    }
}

fn own_run_time(rank: &Rank) -> u64 {
    let ends = rank.ledger.sites().filter(|site| starts_or_ends(site.function));
    let paused = rank.ledger.activities.pauses.time_until(rank.last_seen());
    ends.fold(rank.wall_ns.saturating_sub(paused), |rest, site| rest.saturating_sub(site.time))
}

fn starts_or_ends(function: &Function) -> bool {
    matches!(function.role, Role::Init | Role::Finalize)
}

fn merged(
    mut all: BTreeMap<Subject, Series>,
    more: impl IntoIterator<Item = (Subject, Series)>,
) -> BTreeMap<Subject, Series> {
    for (subject, series) in more {
        let sum = all.entry(subject).or_default();
        sum.bytes += series.bytes;
        for (sum, bin) in sum.bins.iter_mut().zip(series.bins) {
            (sum.count, sum.time) = (sum.count + bin.count, sum.time + bin.time);
        }
    }
    all
}

impl Subject {
    /// Its time depends on how far apart the launcher happened to start and end the ranks.
    pub fn is_up_to_launcher(&self) -> bool {
        let function =
            (self.kind == SubjectKind::Function).then(|| functions::named(&self.name)).flatten();
        function.is_some_and(starts_or_ends)
    }
}

impl Series {
    pub fn count(&self) -> u128 {
        self.bins.iter().map(|bin| bin.count).sum()
    }

    pub fn time(&self) -> u128 {
        self.bins.iter().map(|bin| bin.time).sum()
    }
}

impl<'a> RankBreakdown<'a> {
    fn new(clock: RunningClock<'a>, bin_width: u64) -> Self {
        Self {
            clock,
            bin_width,
            suspended_outside_run: 0,
            paused_since: LocalTime::ZERO,
            series: FxHashMap::default(),
            ended: Vec::new(),
            busy_until: None,
        }
    }

    fn into_subjects(mut self) -> impl Iterator<Item = (Subject, Series)> {
        let series = std::mem::take(&mut self.series);
        series.into_iter().map(move |(key, series)| (self.subject(key), series))
    }

    /// Returns the rank's run time too.
    fn finish(mut self) -> (BTreeMap<Subject, Series>, u64) {
        let clock = self.clock;
        let (start, end) = (clock.rank.started(), clock.rank.last_seen());
        if clock.rank.ledger.activities.pauses.is_on() {
            self.leave_out(self.paused_since, end);
        } else if let Some(last) = self.busy_until {
            self.add(Key::Work("after the last call"), last, 1, clock.between(last, end), 0);
        }
        let suspended = clock.suspended(start, end).saturating_sub(self.suspended_outside_run);
        let run_time = own_run_time(clock.rank).saturating_sub(suspended);
        (merged(BTreeMap::new(), self.into_subjects()), run_time)
    }

    fn subject(&self, key: Key) -> Subject {
        let named =
            |kind, name| Subject { kind, name, ranks: None, min_bytes: None, max_bytes: None };
        let of = |kind, id: FunctionId| named(kind, id.function().name.to_string());
        let text = |id| self.clock.rank.definitions().name(id);
        match key {
            Key::Work(name) => named(SubjectKind::Work, name.into()),
            Key::Function(id) => of(SubjectKind::Function, id),
            Key::Collective(id, ranks) => {
                Subject { ranks: Some(ranks), ..of(SubjectKind::Collective, id) }
            }
            Key::Size(id, class) => {
                let least = size_class_floor(class);
                let most = least + least.saturating_sub(1);
                Subject {
                    min_bytes: Some(least),
                    max_bytes: Some(most),
                    ..of(SubjectKind::Size, id)
                }
            }
            Key::Region(name) => named(SubjectKind::Region, text(name).into()),
            Key::Kernel(name) => named(SubjectKind::Kernel, kernel_name(text(name))),
        }
    }

    fn add(&mut self, key: Key, start: LocalTime, count: u64, time: u64, bytes: u64) {
        let series = self.series.entry(key).or_default();
        let bin = self.clock.at(start).0 / self.bin_width;
        let bin = &mut series.bins[(bin as usize).min(BINS - 1)];
        (bin.count, bin.time) = (bin.count + u128::from(count), bin.time + u128::from(time));
        series.bytes += u128::from(bytes);
    }

    fn transfer(&mut self, id: FunctionId, comm: CommId, start: LocalTime, time: u64, bytes: u64) {
        let known = known_size(bytes);
        if matches!(id.function().role, Role::Collective(_))
            && let Some(comm) = self.clock.rank.definitions().comm(comm)
        {
            self.add(Key::Collective(id, comm.size), start, 1, time, known.unwrap_or(0));
        }
        if let Some(bytes) = known {
            self.add(Key::Size(id, size_class(bytes)), start, 1, time, bytes);
        }
    }

    fn leave_out(&mut self, start: LocalTime, end: LocalTime) {
        let suspended = self.clock.suspended(start, end);
        self.suspended_outside_run = self.suspended_outside_run.saturating_add(suspended);
    }

    /// Counts the time since the last call as work, up to `end`. From `begin` on, `inside` of it was
    /// spent in calls.
    fn work_before(&mut self, [begin, end]: [LocalTime; 2], inside: u64, is_counted: bool) {
        let (name, since) = match self.busy_until {
            Some(since) => ("between calls", since),
            None => ("before the first call", self.clock.rank.started()),
        };
        self.busy_until = Some(since.max(end));
        if is_counted {
            let around = self.clock.between(begin.max(since), end).saturating_sub(inside);
            let work = self.clock.between(since, begin).saturating_add(around);
            self.add(Key::Work(name), since, 1, work, 0);
        }
    }
}

impl Observer for RankBreakdown<'_> {
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        let (function, bytes) =
            (transfer.function.function(), transfer.sent.max(transfer.received));
        let moves = bytes > 0
            || transfer.to.rank != CommRank::NONE
            || matches!(function.role, Role::Collective(_));
        // A transfer on a GPU takes its time there, as an operation.
        if completed.is_some() && moves && !function.api.runs_on_gpu() {
            self.ended.push((*transfer, bytes));
        }
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: CallEnd) {
        let (start, time) = (call.enter.time, self.clock.between(call.enter.time, ending.time()));
        if starts_or_ends(call.function) && !call.is_paused {
            self.leave_out(start, ending.time());
        }
        self.work_before([start, ending.time()], time, !call.is_paused);
        if call.is_paused {
            return self.ended.clear();
        }
        self.add(Key::Function(call.function.id), start, 1, time, 0);
        let share = time / self.ended.len().max(1) as u64;
        while let Some((transfer, bytes)) = self.ended.pop() {
            self.transfer(transfer.function, transfer.comm, start, share, bytes);
        }
    }

    fn tally(&mut self, _: &Thread, tally: &Tally) {
        let time = tally.time.min(self.clock.between(tally.first, tally.last));
        self.work_before([tally.first, tally.last], time, true);
        self.add(Key::Function(tally.function), tally.first, tally.calls, time, 0);
    }

    fn operation(&mut self, operation: &Operation) {
        if let Some(time) = operation.duration().filter(|_| !operation.is_paused) {
            let (what, start) =
                (operation.what, operation.end.map_or(LocalTime::ZERO, |end| end.host - time));
            let time = self.clock.between(start, start + time);
            self.transfer(what.function, what.comm, operation.enqueued, time, what.bytes);
        }
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        let time = self.clock.between(region.start, end);
        self.add(Key::Region(region.name), region.start, 1, time, 0);
    }

    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        match activity {
            Activity::Kernel(it) => {
                let time = self.clock.between(it.start, it.start + it.duration);
                self.add(Key::Kernel(it.name), it.start, 1, time, 0);
            }
            Activity::Paused(_) => self.paused_since = time,
            Activity::Resumed(_) => {
                self.leave_out(self.paused_since, time);
                self.busy_until = Some(time);
            }
            _ => {}
        }
    }
}
