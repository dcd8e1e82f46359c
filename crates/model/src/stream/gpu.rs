//! Makes the stream's events of one rank's NCCL operations. A GPU arrives when its kernel starts.
//!
//! An operation without GPU times, or a call that NCCL has reported nothing for, arrives at the
//! earliest that it can have started: once it was called, and those before it had ended.

use super::comm_view::CommView;
use super::definitions::LocalIdMap;
use super::event::{
    Blocked, Blocking, Event, EventKind, Exchange, Location, Part, Series, SiteIndex, Waiter,
};
use super::unreported::{Pending, Unreported};
use crate::{RunningClock, RunningTime};
use rankscope_format::activity::GpuTime;
use rankscope_format::definition::Thread;
use rankscope_format::event::{FrameId, SiteId};
use rankscope_ledger::{Call, GpuObservation, Operation};
use rankscope_trace::End;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeSet, VecDeque};

/// No GPU's queue holds more launches, so the operation before these has ended unseen.
const MOST_QUEUED: usize = 1 << 14;

/// Of one rank, outside its pauses.
#[derive(Clone, Copy, Debug, Default)]
pub struct OperationCounts {
    /// NCCL's operations with GPU times, and without.
    pub timed: u64,
    pub untimed: u64,
    /// Calls for which NCCL has reported no operation.
    pub unreported: u64,
    /// Calls in graphs whose replays, if there were any, NCCL has not reported.
    pub never_replayed: u64,
    /// Exchanges on a communicator whose members are not known.
    pub unplaced: u64,
    /// The time in waits that are idle by design, on the host or a GPU.
    pub idle_ns: u64,
    /// The time in calls on the host that failed, or of which another tool's trace has no partner.
    pub partnerless_ns: u64,
}

impl OperationCounts {
    pub(super) fn add_idle(&mut self, ns: u64) {
        self.idle_ns = self.idle_ns.saturating_add(ns);
    }
}

pub struct GpuEvents<'a> {
    pub timed: VecDeque<Event>,
    /// These become known at other moments than the timed ones, so they are in an order of their own.
    pub untimed: VecDeque<Event>,
    pub unreported: Unreported,
    pub counts: OperationCounts,
    /// The numbers of the calls whose operations wait by design, until those are enqueued.
    pub idle_calls: FxHashSet<u64>,
    clock: RunningClock<'a>,
    ids: &'a LocalIdMap,
    /// From the program's handle for each to its number.
    streams: FxHashMap<u64, u32>,
    last_id: u64,
    open: FxHashMap<u64, OpenOperation<'a>>,
    /// By communicator.
    backlogs: FxHashMap<u64, Backlog<'a>>,
}

#[derive(Clone, Copy)]
struct OpenOperation<'a> {
    exchange: Exchange,
    view: &'a CommView,
    location: Location,
    site: SiteIndex,
    waiter: Waiter,
    is_idle: bool,
    /// Its start, on the GPU's timer and on the job's clock.
    posted: Option<(GpuTime, RunningTime)>,
}

/// A communicator carries out its operations in order.
#[derive(Default)]
struct Backlog<'a> {
    /// The ids of those that have yet to end, and should have times.
    timed: BTreeSet<u64>,
    last_end: RunningTime,
    /// Those without times that wait for their turn, and when they were called.
    untimed: VecDeque<(OpenOperation<'a>, RunningTime)>,
}

impl<'a> GpuEvents<'a> {
    pub fn new(clock: RunningClock<'a>, ids: &'a LocalIdMap) -> Self {
        Self {
            timed: VecDeque::new(),
            untimed: VecDeque::new(),
            unreported: Unreported::default(),
            counts: OperationCounts::default(),
            idle_calls: FxHashSet::default(),
            clock,
            ids,
            streams: FxHashMap::from_iter([(0, 0)]),
            last_id: 0,
            open: FxHashMap::default(),
            backlogs: FxHashMap::default(),
        }
    }

    fn fitted(&self, view: &CommView, time: GpuTime) -> Option<RunningTime> {
        Some(self.clock.at(self.clock.rank.time_on_gpu(view.device, time)?))
    }

    fn stream(&mut self, handle: u64) -> Location {
        let next = self.streams.len() as u32;
        Location::Stream(*self.streams.entry(handle).or_insert(next))
    }

    fn push(&mut self, open: OpenOperation, time: RunningTime, kind: EventKind) {
        self.timed.push_back(open.event(time, kind));
    }

    /// Call it for every call, and not only of NCCL's.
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
            let Some(view) = self.ids.comms.get(&enter.comm) else {
                self.counts.unplaced += 1;
                continue;
            };
            if !view.is_alone_in(enter.function, enter.peer) {
                let number = collective.map(|number| Series::Calls.number(number));
                let bytes = enter.sent.max(enter.received);
                let exchange = view.in_operation(id, enter.function, enter.peer, bytes, number);
                let site = self.ids.site(enter.site, enter.function);
                self.counts.unreported += u64::from(!is_paused);
                let called = self.clock.at(enter.time);
                let location = self.stream(0);
                let waiter = Waiter::Call(call.number);
                let is_idle = self.idle_calls.remove(&call.number);
                let open =
                    OpenOperation { exchange, view, location, site, waiter, is_idle, posted: None };
                self.hold_back(open, called);
            }
        }
    }

    pub fn enqueued(&mut self, operation: &Operation) {
        let (what, is_late) = (&operation.what, self.unreported.reported(operation));
        self.take_unreported();
        let Some(view) = self.ids.comms.get(&what.comm) else {
            return self.counts.unplaced += 1;
        };
        self.last_id += 1;
        let (id, number) = (self.last_id, operation.sequence);
        let mut exchange = view.in_operation(id, what.function, what.peer, what.bytes, number);
        if is_late {
            self.counts.unreported = self.counts.unreported.saturating_sub(1);
            // Its call has taken its place among the messages.
            exchange.part = exchange.part.envelope().map_or(exchange.part, |_| Part::Unmatched);
        }
        let site = match operation.origin {
            Some(call) => self.ids.site(call.site, call.function),
            None => self.ids.site(SiteId(0), what.function),
        };
        if what.is_timed {
            self.backlogs.entry(view.comm).or_default().timed.insert(exchange.id);
        }
        let location = self.stream(operation.stream);
        let waiter = Waiter::Operation(what.operation);
        let is_idle = operation.origin.is_some_and(|call| match operation.is_replay {
            true => self.idle_calls.contains(&call.call),
            false => !self.idle_calls.is_empty() && self.idle_calls.remove(&call.call),
        });
        let open = OpenOperation { exchange, view, location, site, waiter, is_idle, posted: None };
        self.open.insert(what.operation, open);
    }

    pub fn started(&mut self, operation: u64, start: GpuTime) {
        let Some(&open) = self.open.get(&operation).filter(|open| open.posted.is_none()) else {
            return;
        };
        if let Some(time) = self.fitted(open.view, start) {
            self.push(open, time, EventKind::Post(open.exchange));
            self.open.insert(operation, OpenOperation { posted: Some((start, time)), ..open });
        }
    }

    pub fn ended(&mut self, operation: &Operation) {
        let Some(open) = self.open.remove(&operation.what.operation) else { return };
        let time_of = |seen: Option<GpuObservation>| match (seen?.gpu, open.posted) {
            (time, Some((start, known))) if time == start => Some(known),
            (time, _) => self.fitted(open.view, time),
        };
        let times = time_of(operation.start).zip(time_of(operation.end));
        let backlog = self.backlogs.entry(open.view.comm).or_default();
        backlog.timed.remove(&open.exchange.id);
        if let Some((since, end)) = times {
            backlog.last_end = backlog.last_end.max(end);
            self.counts.timed += u64::from(!operation.is_paused);
            if open.posted.is_none() {
                self.push(open, since, EventKind::Post(open.exchange));
            }
            if open.is_idle && !operation.is_paused {
                self.counts.add_idle(end.since(since));
            }
            let blocked = open.blocked(since, end);
            self.push(open, end, EventKind::Done(open.exchange));
            self.push(open, end, EventKind::Return(blocked));
        } else {
            self.ended_untimed(open, operation);
        }
        self.release(open.view.comm);
    }

    fn ended_untimed(&mut self, open: OpenOperation<'a>, operation: &Operation) {
        let call = operation.origin.filter(|_| !operation.is_replay);
        let called = self.clock.at(call.map_or(operation.enqueued, |call| call.entered));
        let is_alone = open.view.is_alone_in(operation.what.function, operation.what.peer);
        self.counts.untimed += u64::from(!operation.is_paused && !is_alone);
        match open.posted {
            Some((_, start)) => {
                self.push(open, start, EventKind::NextUntimed(open.waiter));
                self.push(open, start, EventKind::Untimed(open.exchange));
            }
            None if is_alone => self.untimed.push_back(open.event(called, EventKind::Tick)),
            None => self.hold_back(open, called),
        }
    }

    fn hold_back(&mut self, open: OpenOperation<'a>, called: RunningTime) {
        self.backlogs.entry(open.view.comm).or_default().untimed.push_back((open, called));
        self.release(open.view.comm);
    }

    /// Makes events of the untimed operations whose turn has come.
    fn release(&mut self, comm: u64) {
        let Some(Backlog { timed, last_end, untimed }) = self.backlogs.get_mut(&comm) else {
            return;
        };
        while let Some(&(open, called)) = untimed.front()
            && (timed.first().is_none_or(|&id| id > open.exchange.id)
                || untimed.len() > MOST_QUEUED)
        {
            untimed.pop_front();
            let time = called.max(*last_end);
            let ending = match open.is_idle {
                true => {
                    [EventKind::Done(open.exchange), EventKind::Return(open.blocked(time, time))]
                }
                false => [EventKind::NextUntimed(open.waiter), EventKind::Untimed(open.exchange)],
            };
            for kind in [EventKind::Post(open.exchange)].into_iter().chain(ending) {
                self.untimed.push_back(open.event(time, kind));
            }
        }
    }

    /// Where the log ends.
    pub fn finish(&mut self) {
        self.unreported.finish(self.clock.rank.log.end == End::Finished);
        self.take_unreported();
        self.counts.untimed += self.open.len() as u64;
        self.counts.never_replayed = self.unreported.never_replayed();
    }
}

impl OpenOperation<'_> {
    fn blocked(&self, start: RunningTime, end: RunningTime) -> Blocked {
        let (since, how) =
            if self.is_idle { (end, Blocking::Listens) } else { (start, Blocking::Waits) };
        let (Waiter::Call(number) | Waiter::Operation(number)) = self.waiter;
        Blocked {
            since,
            inside: end.since(since),
            how,
            number,
            no_core: 0,
            has_unseen_partner: !self.view.unrecorded.is_empty()
                && self.exchange.part.envelope().is_none(),
            path: FrameId::default(),
        }
    }

    fn event(&self, time: RunningTime, kind: EventKind) -> Event {
        let &Self { view, site, location, .. } = self;
        Event { time, overhead: 0, group: view.group, site, location, kind }
    }
}
