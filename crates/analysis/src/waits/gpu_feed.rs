//! Turns one rank's NCCL operations into steps. A GPU arrives when its kernel starts.

use super::feed::Queue;
use super::roster::{Glossary, Seat};
use super::step::{Blocked, Exchange, Kind, SiteIndex, Step};
use rankscope_format::activity::GpuTime;
use rankscope_format::event::SiteId;
use rankscope_format::ledger::Operation;
use rankscope_trace::{GpuClock, History, Rank};
use rustc_hash::FxHashMap;

/// Well above the error of a GPU clock's fit, and below most work between two operations.
const SLACK_NS: u64 = 200_000;

pub struct GpuFeed<'a> {
    pub queue: Queue,
    rank: &'a Rank,
    glossary: &'a Glossary,
    clocks: FxHashMap<u32, GpuClock>,
    slack: u64,
    last_id: u64,
    open: FxHashMap<u64, Open<'a>>,
}

#[derive(Clone, Copy)]
struct Open<'a> {
    exchange: Exchange,
    seat: &'a Seat,
    site: SiteIndex,
    is_posted: bool,
}

impl<'a> GpuFeed<'a> {
    pub fn new(rank: &'a Rank, history: &History, glossary: &'a Glossary, slack: u64) -> Self {
        let devices = history.ledger.activities.clocks.keys();
        let clocks =
            devices.filter_map(|&device| Some((device, history.gpu_clock(device)?))).collect();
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
        self.queue
            .push(Step { turn: 0, time, overhead: 0, party, site, on_gpu: true, kind }, self.slack);
    }

    pub fn enqueued(&mut self, operation: &Operation) {
        let Some(seat) = self.glossary.seats.get(&operation.what.comm) else { return };
        self.last_id += 1;
        let exchange = seat.in_operation(self.last_id, operation);
        let call = operation
            .origin
            .map_or((SiteId(0), operation.what.function), |call| (call.site, call.function));
        let site = self.glossary.sites.get(&call).copied().unwrap_or(0);
        self.open.insert(operation.what.operation, Open { exchange, seat, site, is_posted: false });
    }

    pub fn started(&mut self, operation: u64, start: GpuTime) {
        let Some(&open) = self.open.get(&operation).filter(|open| !open.is_posted) else { return };
        if let Some(time) = self.world_time(open.seat, start) {
            self.push(open, time, Kind::Post(open.exchange));
            self.open.insert(operation, Open { is_posted: true, ..open });
        }
    }

    pub fn ended(&mut self, operation: &Operation) {
        let Some(open) = self.open.remove(&operation.what.operation) else { return };
        let fitted =
            |seen: Option<rankscope_format::ledger::Seen>| self.world_time(open.seat, seen?.gpu);
        // One without times still holds its place in the order, and cannot have come any sooner.
        let enqueued = self.rank.world_time(operation.enqueued);
        let (since, end) =
            fitted(operation.start).zip(fitted(operation.end)).unwrap_or((enqueued, enqueued));
        if operation.what.is_timed && operation.end.is_none() {
            return;
        }
        if !open.is_posted {
            self.push(open, since, Kind::Post(open.exchange));
        }
        let blocked = Blocked { since, inside: end.saturating_sub(since) };
        self.push(open, end, Kind::Done(open.exchange, Some(blocked)));
    }
}
