//! A run's time by function, collective, size, region and kernel, and how evenly each was spent.

use crate::running_time::RunningTime;
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, NO_PEER, NameId, Tally, UNKNOWN_SIZE};
use rankscope_format::functions::{self, Api, Function, FunctionId, Role};
use rankscope_format::ledger::{
    Call, Ending, Moment, Observer, Operation, Region, Transfer, size_class, size_class_floor,
};
use rankscope_trace::{History, Rank, World, kernel_name};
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
    pub kind: Kind,
    pub name: String,
    /// The size of a collective's communicator.
    pub ranks: Option<u32>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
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

struct Sorter<'a> {
    clock: RunningTime<'a>,
    /// The suspended time in MPI's start and end, and in pauses.
    suspended_outside_run: u64,
    paused_since: u64,
    history: &'a History,
    bin_width: u64,
    series: FxHashMap<Key, Series>,
    /// The transfers that the call under way has ended. They share its time.
    ended: Vec<(Transfer, u64)>,
    /// None before the first call.
    busy_until: Option<u64>,
}

impl Breakdown {
    pub fn of(world: &World, histories: &[History]) -> Self {
        let each = || world.ranks.par_iter().zip(histories);
        let suspensions = &world.suspensions();
        let clock = |rank| RunningTime { rank, suspensions };
        let end = each().map(|(rank, history)| clock(rank).at(history.ledger.latest)).max();
        let bin_width = end.unwrap_or(0) / BINS as u64 + 1;
        let (subjects, run_ns) = each()
            .map(|(rank, history)| Sorter::read(clock(rank), history, bin_width))
            .reduce(Default::default, |all, more| (merged(all.0, more.0), all.1.max(more.1)));
        let suspended_ns = suspensions.within(0..u64::MAX);
        Self { subjects, ranks: world.ranks.len() as u64, run_ns, suspended_ns }
    }
}

fn own_run_time(rank: &Rank, History { ledger, wall_ns, .. }: &History) -> u64 {
    let ends = ledger.sites().filter(|site| starts_or_ends(site.function));
    let end = rank.identity.started.ns.saturating_add(*wall_ns);
    let recorded = wall_ns.saturating_sub(ledger.activities.pauses.time_until(end));
    ends.fold(recorded, |rest, site| rest.saturating_sub(site.time))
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
            (self.kind == Kind::Function).then(|| functions::named(&self.name)).flatten();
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

impl<'a> Sorter<'a> {
    /// Returns the rank's run time too.
    fn read(
        clock: RunningTime<'a>,
        history: &'a History,
        bin_width: u64,
    ) -> (BTreeMap<Subject, Series>, u64) {
        let (suspended_outside_run, paused_since, series, ended, busy_until) = Default::default();
        let mut sorter = Self {
            clock,
            suspended_outside_run,
            paused_since,
            history,
            bin_width,
            series,
            ended,
            busy_until,
        };
        clock.rank.replay(&mut sorter);
        let start = clock.rank.identity.started.ns;
        let end = start.saturating_add(history.wall_ns);
        if let Some(last) = sorter.busy_until.filter(|_| !history.ledger.activities.pauses.is_on())
        {
            sorter.add(Key::Work("after the last call"), last, 1, clock.between(last, end), 0);
        }
        if history.ledger.activities.pauses.is_on() {
            sorter.leave_out(sorter.paused_since, end);
        }
        let suspended = clock.suspended(start, end).saturating_sub(sorter.suspended_outside_run);
        let series = std::mem::take(&mut sorter.series);
        let subjects = series.into_iter().map(|(key, series)| (sorter.subject(key), series));
        let run_time = own_run_time(clock.rank, history).saturating_sub(suspended);
        (merged(BTreeMap::new(), subjects), run_time)
    }

    fn subject(&self, key: Key) -> Subject {
        let named = |kind, name: &str| Subject {
            kind,
            name: name.into(),
            ranks: None,
            min_bytes: None,
            max_bytes: None,
        };
        let (of, text) = (
            |kind, id: FunctionId| named(kind, &id.function().name),
            |id| self.history.ledger.definitions.name(id),
        );
        match key {
            Key::Work(name) => named(Kind::Work, name),
            Key::Function(id) => of(Kind::Function, id),
            Key::Collective(id, ranks) => {
                Subject { ranks: Some(ranks), ..of(Kind::Collective, id) }
            }
            Key::Size(id, class) => {
                let least = size_class_floor(class);
                Subject {
                    min_bytes: Some(least),
                    max_bytes: Some(least + least.saturating_sub(1)),
                    ..of(Kind::Size, id)
                }
            }
            Key::Region(name) => named(Kind::Region, text(name)),
            Key::Kernel(name) => named(Kind::Kernel, &kernel_name(text(name))),
        }
    }

    fn add(&mut self, key: Key, start: u64, count: u64, time: u64, bytes: u64) {
        let (series, bin) =
            (self.series.entry(key).or_default(), self.clock.at(start) / self.bin_width);
        let bin = &mut series.bins[(bin as usize).min(BINS - 1)];
        (bin.count, bin.time) = (bin.count + u128::from(count), bin.time + u128::from(time));
        series.bytes += u128::from(bytes);
    }

    fn transfer(&mut self, function: FunctionId, comm: CommId, start: u64, time: u64, bytes: u64) {
        let comm = || self.history.ledger.definitions.comms.get(&comm);
        let is_collective = matches!(function.function().role, Role::Collective(_));
        let known = Some(bytes).filter(|&bytes| bytes != UNKNOWN_SIZE);
        if let Some(entry) = is_collective.then(comm).flatten() {
            self.add(
                Key::Collective(function, entry.comm.size),
                start,
                1,
                time,
                known.unwrap_or(0),
            );
        }
        if let Some(bytes) = known {
            self.add(Key::Size(function, size_class(bytes)), start, 1, time, bytes);
        }
    }

    fn leave_out(&mut self, start: u64, end: u64) {
        let suspended = self.clock.suspended(start, end);
        self.suspended_outside_run = self.suspended_outside_run.saturating_add(suspended);
    }

    /// Takes the time since the last call for work. `inside` of the stretch itself was not.
    fn work_before(&mut self, [begin, end]: [u64; 2], inside: u64, is_shown: bool) {
        let (name, since) = match self.busy_until {
            Some(since) => ("between calls", since),
            None => ("before the first call", self.clock.rank.identity.started.ns),
        };
        self.busy_until = Some(since.max(end));
        if is_shown {
            let around = self.clock.between(begin.max(since), end).saturating_sub(inside);
            let work = self.clock.between(since, begin).saturating_add(around);
            self.add(Key::Work(name), since, 1, work, 0);
        }
    }
}

impl Observer for Sorter<'_> {
    fn settled(&mut self, transfer: &Transfer, completed: Option<Moment>) {
        let (function, bytes) =
            (transfer.function.function(), transfer.sent.max(transfer.received));
        let moves = bytes > 0
            || transfer.to.peer != NO_PEER
            || matches!(function.role, Role::Collective(_));
        if completed.is_some() && moves && function.api == Api::Mpi {
            self.ended.push((*transfer, bytes));
        }
    }

    fn call(&mut self, _: &Thread, call: &Call, ending: Ending) {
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
            let (what, end) = (operation.what, operation.end.map_or(0, |end| end.host));
            let time = self.clock.between(end.saturating_sub(time), end.max(time));
            self.transfer(what.function, what.comm, operation.enqueued, time, what.bytes);
        }
    }

    fn region(&mut self, region: &Region, end: u64) {
        self.add(
            Key::Region(region.name),
            region.start,
            1,
            self.clock.between(region.start, end),
            0,
        );
    }

    fn activity(&mut self, _: &Thread, time: u64, activity: &Activity) {
        match activity {
            Activity::Kernel(it) => {
                let time = self.clock.between(it.start, it.start.saturating_add(it.duration));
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
