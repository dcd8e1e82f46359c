//! Turns one rank's NCCL operations into steps. A GPU arrives when its kernel starts.
//!
//! An operation without GPU times, or a call that NCCL has reported nothing for, arrives at the
//! earliest that it can have started: once it was called, and those before it had ended.

use super::blind_spots::Counts;
use super::queue::Queue;
use super::roster::{Glossary, Seat};
use super::step::{Blocked, Exchange, Kind, Part, Series, SiteIndex, Step};
use super::unreported::{Pending, Unreported};
use crate::running_time::RunningTime;
use rankscope_format::activity::GpuTime;
use rankscope_format::definition::Thread;
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rankscope_format::ledger::{Call, Operation, Seen};
use rankscope_trace::{End, GpuClock, History};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Well above the error of a GPU clock's fit, and below most work between two operations.
const SLACK_NS: u64 = 200_000;
/// The log hears of a GPU's moment late by up to this much.
const LAG_NS: u64 = 100_000_000;
/// No GPU's queue holds more launches, so the operation before these has ended unseen.
const MOST_QUEUED: usize = 1 << 14;

pub struct GpuFeed<'a> {
    pub timed: Queue,
    /// These become known at other moments than the timed ones, so they are in an order of their own.
    pub untimed: Queue,
    pub unreported: Unreported,
    pub counts: Counts,
    clock: RunningTime<'a>,
    glossary: &'a Glossary,
    timers: &'a BTreeMap<u32, GpuClock>,
    slack: u64,
    last_id: u64,
    open: FxHashMap<u64, Open<'a>>,
    /// By communicator.
    backlogs: FxHashMap<u64, Backlog<'a>>,
}

#[derive(Clone, Copy)]
struct Open<'a> {
    exchange: Exchange,
    seat: &'a Seat,
    site: SiteIndex,
    /// Its start, on the GPU's timer and on the job's clock.
    posted: Option<(GpuTime, u64)>,
}

/// A communicator carries out its operations in order.
#[derive(Default)]
struct Backlog<'a> {
    /// The ids of those that have yet to end, and should have times.
    timed: BTreeSet<u64>,
    last_end: u64,
    /// Those without times that wait for their turn, and when they were called.
    untimed: VecDeque<(Open<'a>, u64)>,
}

impl<'a> GpuFeed<'a> {
    pub fn new(
        clock: RunningTime<'a>,
        history: &'a History,
        glossary: &'a Glossary,
        slack: u64,
    ) -> Self {
        Self {
            timed: Queue::default(),
            untimed: Queue::default(),
            unreported: Unreported::default(),
            counts: Counts::default(),
            clock,
            glossary,
            timers: history.gpu_clocks(),
            slack: slack + SLACK_NS,
            last_id: 0,
            open: FxHashMap::default(),
            backlogs: FxHashMap::default(),
        }
    }

    /// A time before which it has no further steps, once the log is read up to `latest`.
    pub fn reached(&self, latest: u64) -> u64 {
        let pending = self.unreported.pending_since().map_or(latest, |since| since.min(latest));
        let lag = if self.timers.is_empty() { 0 } else { LAG_NS };
        self.clock.at(pending).saturating_sub(lag)
    }

    fn fitted(&self, seat: &Seat, time: GpuTime) -> Option<u64> {
        Some(self.clock.at(self.timers.get(&seat.device)?.host_time(time)))
    }

    fn site(&self, site: SiteId, function: FunctionId) -> SiteIndex {
        self.glossary.sites.get(&(site, function)).copied().unwrap_or(0)
    }

    fn push(&mut self, open: Open, time: u64, kind: Kind) {
        self.timed.push(open.step(time, kind), self.slack);
    }

    /// Must hear of every call, and not only of NCCL's.
    #[inline]
    pub fn entered(&mut self, thread: &Thread, call: &Call) {
        self.last_id += 1;
        self.unreported.entered(thread, call, self.last_id);
        if !self.unreported.found.is_empty() {
            self.take_unreported();
        }
    }

    fn take_unreported(&mut self) {
        for call in std::mem::take(&mut self.unreported.found) {
            let Pending { id, enter, collective, is_paused, .. } = call;
            let Some(seat) = self.glossary.seats.get(&enter.comm) else {
                self.counts.unplaced += 1;
                continue;
            };
            if !seat.is_alone_in(enter.function, enter.peer) {
                let number = collective.map(|number| Series::Calls.number(number));
                let bytes = enter.sent.max(enter.received);
                let exchange = seat.on_gpu(id, enter.function, enter.peer, bytes, number);
                let site = self.site(enter.site, enter.function);
                self.counts.unreported += u64::from(!is_paused);
                let called = self.clock.at(enter.time);
                self.line_up(Open { exchange, seat, site, posted: None }, called);
            }
        }
    }

    pub fn enqueued(&mut self, operation: &Operation) {
        let (what, is_late) = (&operation.what, self.unreported.reported(operation));
        self.take_unreported();
        let Some(seat) = self.glossary.seats.get(&what.comm) else {
            return self.counts.unplaced += 1;
        };
        self.last_id += 1;
        let mut exchange =
            seat.on_gpu(self.last_id, what.function, what.peer, what.bytes, operation.sequence);
        if is_late {
            self.counts.unreported = self.counts.unreported.saturating_sub(1);
            // Its call has taken its place among the messages.
            exchange.part = exchange.part.envelope().map_or(exchange.part, |_| Part::Unseen);
        }
        let site = match operation.origin {
            Some(call) => self.site(call.site, call.function),
            None => self.site(SiteId(0), what.function),
        };
        if what.is_timed {
            self.backlogs.entry(seat.comm).or_default().timed.insert(exchange.id);
        }
        self.open.insert(what.operation, Open { exchange, seat, site, posted: None });
    }

    pub fn started(&mut self, operation: u64, start: GpuTime) {
        let Some(&open) = self.open.get(&operation).filter(|open| open.posted.is_none()) else {
            return;
        };
        if let Some(time) = self.fitted(open.seat, start) {
            self.push(open, time, Kind::Post(open.exchange));
            self.open.insert(operation, Open { posted: Some((start, time)), ..open });
        }
    }

    pub fn ended(&mut self, operation: &Operation) {
        let Some(open) = self.open.remove(&operation.what.operation) else { return };
        let time_of = |seen: Option<Seen>| match (seen?.gpu, open.posted) {
            (time, Some((start, known))) if time == start => Some(known),
            (time, _) => self.fitted(open.seat, time),
        };
        let times = time_of(operation.start).zip(time_of(operation.end));
        let backlog = self.backlogs.entry(open.seat.comm).or_default();
        backlog.timed.remove(&open.exchange.id);
        if let Some((since, end)) = times {
            backlog.last_end = backlog.last_end.max(end);
            self.counts.timed += u64::from(!operation.is_paused);
            if open.posted.is_none() {
                self.push(open, since, Kind::Post(open.exchange));
            }
            let blocked = Blocked { since, inside: end.saturating_sub(since) };
            self.push(open, end, Kind::Done(open.exchange));
            self.push(open, end, Kind::Return(blocked));
        } else {
            self.ended_untimed(open, operation);
        }
        self.release(open.seat.comm);
    }

    fn ended_untimed(&mut self, open: Open<'a>, operation: &Operation) {
        let call = operation.origin.filter(|_| !operation.is_replay);
        let called = self.clock.at(call.map_or(operation.enqueued, |call| call.entered));
        let is_alone = open.seat.is_alone_in(operation.what.function, operation.what.peer);
        self.counts.untimed += u64::from(!operation.is_paused && !is_alone);
        match open.posted {
            Some((_, start)) => self.push(open, start, Kind::Untimed(open.exchange)),
            None if is_alone => self.untimed.push(open.step(called, Kind::Tick), self.slack),
            None => self.line_up(open, called),
        }
    }

    fn line_up(&mut self, open: Open<'a>, called: u64) {
        self.backlogs.entry(open.seat.comm).or_default().untimed.push_back((open, called));
        self.release(open.seat.comm);
    }

    /// Makes steps of the untimed operations whose turn has come.
    fn release(&mut self, comm: u64) {
        let Some(Backlog { timed, last_end, untimed }) = self.backlogs.get_mut(&comm) else {
            return;
        };
        while let Some(&(open, called)) = untimed.front()
            && (timed.first().is_none_or(|&id| id > open.exchange.id)
                || untimed.len() > MOST_QUEUED)
        {
            untimed.pop_front();
            for kind in [Kind::Post(open.exchange), Kind::Untimed(open.exchange)] {
                self.untimed.push(open.step(called.max(*last_end), kind), self.slack);
            }
        }
    }

    /// Where the log ends.
    pub fn finish(&mut self) {
        self.unreported.finish(self.clock.rank.end == End::Finished);
        self.take_unreported();
        self.counts.untimed += self.open.len() as u64;
        self.counts.never_replayed = self.unreported.never_replayed();
    }
}

impl Open<'_> {
    fn step(&self, time: u64, kind: Kind) -> Step {
        Step { time, overhead: 0, party: self.seat.party, site: self.site, on_gpu: true, kind }
    }
}
