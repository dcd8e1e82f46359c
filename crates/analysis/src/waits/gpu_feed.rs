//! Turns one rank's NCCL operations into steps. A GPU arrives when its kernel starts.

use super::queue::Queue;
use super::roster::{Glossary, Seat};
use super::step::{Blocked, Exchange, Kind, SiteIndex, Step};
use rankscope_format::activity::GpuTime;
use rankscope_format::event::SiteId;
use rankscope_format::ledger::{Operation, Seen};
use rankscope_trace::{GpuClock, History, Rank};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Well above the error of a GPU clock's fit, and below most work between two operations.
const SLACK_NS: u64 = 200_000;

pub struct GpuFeed<'a> {
    pub queue: Queue,
    rank: &'a Rank,
    glossary: &'a Glossary,
    clocks: &'a BTreeMap<u32, GpuClock>,
    slack: u64,
    last_id: u64,
    open: FxHashMap<u64, Open<'a>>,
}

#[derive(Clone, Copy)]
struct Open<'a> {
    exchange: Exchange,
    seat: &'a Seat,
    site: SiteIndex,
    /// Its start, on the GPU and in the world.
    posted: Option<(GpuTime, u64)>,
}

impl<'a> GpuFeed<'a> {
    pub fn new(rank: &'a Rank, history: &'a History, glossary: &'a Glossary, slack: u64) -> Self {
        let clocks = history.gpu_clocks();
        let (queue, last_id, open) = Default::default();
        Self { queue, rank, glossary, clocks, slack: slack + SLACK_NS, last_id, open }
    }

    pub fn has_times(&self) -> bool {
        !self.clocks.is_empty()
    }

    fn world_time(&self, seat: &Seat, time: GpuTime) -> Option<u64> {
        Some(self.rank.world_time(self.clocks.get(&seat.device)?.host_time(time)))
    }

    fn push(&mut self, open: Open, time: u64, kind: Kind) {
        let (party, site) = (open.seat.party, open.site);
        self.queue.push(Step { time, overhead: 0, party, site, on_gpu: true, kind }, self.slack);
    }

    pub fn enqueued(&mut self, operation: &Operation) {
        let Some(seat) = self.glossary.seats.get(&operation.what.comm) else { return };
        self.last_id += 1;
        let exchange = seat.in_operation(self.last_id, operation);
        let call = operation
            .origin
            .map_or((SiteId(0), operation.what.function), |call| (call.site, call.function));
        let site = self.glossary.sites.get(&call).copied().unwrap_or(0);
        self.open.insert(operation.what.operation, Open { exchange, seat, site, posted: None });
    }

    pub fn started(&mut self, operation: u64, start: GpuTime) {
        let Some(&open) = self.open.get(&operation).filter(|open| open.posted.is_none()) else {
            return;
        };
        if let Some(time) = self.world_time(open.seat, start) {
            self.push(open, time, Kind::Post(open.exchange));
            self.open.insert(operation, Open { posted: Some((start, time)), ..open });
        }
    }

    pub fn ended(&mut self, operation: &Operation) {
        let Some(open) = self.open.remove(&operation.what.operation) else { return };
        let fitted = |seen: Option<Seen>| match (seen?.gpu, open.posted) {
            (time, Some((start, known))) if time == start => Some(known),
            (time, _) => self.world_time(open.seat, time),
        };
        // One without times still holds its place in the order, and cannot have come any sooner.
        let enqueued = || [self.rank.world_time(operation.enqueued); 2].into();
        let (since, end) =
            fitted(operation.start).zip(fitted(operation.end)).unwrap_or_else(enqueued);
        if operation.what.is_timed && operation.end.is_none() {
            return;
        }
        if open.posted.is_none() {
            self.push(open, since, Kind::Post(open.exchange));
        }
        let blocked = Blocked { since, inside: end.saturating_sub(since) };
        self.push(open, end, Kind::Done(open.exchange));
        self.push(open, end, Kind::Return(blocked));
    }
}
