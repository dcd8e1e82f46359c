//! NCCL's operations as the GPU ran them.

use super::non_empty;
use crate::Times;
use rankscope_format::event::known_size;
use rankscope_format::functions::{Pattern, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Operation;
use rankscope_model::{JobTime, Model, Rank};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Operations {
    /// By rank, then kind.
    #[serde(rename = "gpu_operations")]
    pub rows: Vec<OperationRow>,
    /// Over all ranks, costliest first.
    #[serde(rename = "gpu_operation_summaries")]
    pub summaries: Vec<OperationTimes>,
    /// By rank, in the order in which they were enqueued.
    #[serde(rename = "gpu_operations_in_flight")]
    pub in_flight: Vec<InFlightRow>,
}

#[derive(Debug, Serialize)]
pub struct OperationRow {
    pub rank: WorldRank,
    #[serde(flatten)]
    pub times: OperationTimes,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct OperationKind {
    pub name: &'static str,
    /// The size of the communicator.
    pub ranks: Option<u32>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub algorithm: Option<String>,
    pub protocol: Option<String>,
    pub channels: Option<u32>,
}

/// All after `timed` is of the operations that were seen to start and to end.
#[derive(Debug, Serialize)]
pub struct OperationTimes {
    #[serde(flatten)]
    pub kind: OperationKind,
    pub count: u128,
    pub replays: u128,
    pub timed: u128,
    pub time_ns: Option<u128>,
    pub shortest_ns: Option<u64>,
    pub longest_ns: Option<u64>,
    /// These two are in GB/s.
    pub algorithm_bandwidth: Option<f64>,
    pub bus_bandwidth: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct InFlightRow {
    pub rank: WorldRank,
    pub device: Option<u32>,
    pub name: &'static str,
    pub ranks: Option<u32>,
    pub bytes: Option<u64>,
    /// Its place among its communicator's collectives, from 0.
    pub sequence: Option<u64>,
    pub state: OperationState,
    pub enqueued_ns: JobTime,
    #[serde(rename = "where")]
    pub place: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Enqueued,
    Started,
}

#[derive(Clone, Copy, Default)]
struct OperationSums {
    count: u128,
    replays: u128,
    timed: Times,
    timed_bytes: u128,
    bus_factor: Option<f64>,
}

impl Operations {
    pub(super) fn of(model: &Model) -> Self {
        let (mut rows, mut in_flight) = (Vec::new(), Vec::new());
        let mut overall = BTreeMap::<OperationKind, OperationSums>::new();
        for rank in &model.ranks {
            for (kind, sums) in sums_by_kind(rank) {
                overall.entry(kind.clone()).or_default().add(&sums);
                rows.push(OperationRow { rank: rank.id, times: sums.into_times(kind) });
            }
            let mut own = Vec::from_iter(rank.ledger.activities.operations.in_flight());
            own.sort_by_key(|operation| operation.what.operation);
            in_flight.extend(own.into_iter().map(|it| InFlightRow::of(model, rank, it)));
        }
        let mut summaries =
            Vec::from_iter(overall.into_iter().map(|(kind, it)| it.into_times(kind)));
        summaries.sort_by_key(|row| Reverse((row.time_ns, row.count)));
        Self { rows, summaries, in_flight }
    }
}

fn sums_by_kind(Rank { ledger, .. }: &Rank) -> BTreeMap<OperationKind, OperationSums> {
    let mut kinds = BTreeMap::<OperationKind, OperationSums>::new();
    for (kind, totals) in &ledger.activities.operations.totals {
        let function = kind.function.function();
        let named = OperationKind {
            name: &function.name,
            ranks: (kind.ranks > 0).then_some(kind.ranks),
            min_bytes: known_size(kind.min_bytes),
            max_bytes: known_size(kind.max_bytes),
            algorithm: non_empty(ledger.definitions.name(kind.algorithm)),
            protocol: non_empty(ledger.definitions.name(kind.protocol)),
            channels: (kind.channels > 0).then_some(kind.channels),
        };
        kinds.entry(named).or_default().add(&OperationSums {
            count: totals.enqueued.into(),
            replays: totals.replays.into(),
            timed: totals.timed.into(),
            timed_bytes: totals.timed_bytes,
            bus_factor: bus_factor(function.role, kind.ranks),
        });
    }
    kinds
}

/// What nccl-tests multiplies an algorithm's bandwidth by, so that it can be held against a link's.
fn bus_factor(role: Role, ranks: u32) -> Option<f64> {
    use Pattern::*;
    let remote_share = || Some(f64::from(ranks.checked_sub(1)?) / f64::from(ranks));
    match role {
        Role::Collective(AllReduce) => Some(2.0 * remote_share()?),
        Role::Collective(AllGather | ReduceScatter | AllToAll | Gather | Scatter) => remote_share(),
        Role::Collective(Broadcast | Reduce) | Role::Send | Role::Recv => Some(1.0),
        _ => None,
    }
}

impl OperationSums {
    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.replays += other.replays;
        self.timed.add(other.timed);
        self.timed_bytes = self.timed_bytes.saturating_add(other.timed_bytes);
        self.bus_factor = other.bus_factor;
    }

    fn into_times(self, kind: OperationKind) -> OperationTimes {
        let Self { count, replays, timed, timed_bytes, bus_factor } = self;
        let times = Some(timed).filter(|timed| timed.count > 0);
        // A byte a nanosecond is a GB/s.
        let is_known = timed.time_ns > 0 && kind.min_bytes.is_some();
        let bandwidth = is_known.then(|| timed_bytes as f64 / timed.time_ns as f64);
        OperationTimes {
            kind,
            count,
            replays,
            timed: timed.count,
            time_ns: times.map(|times| times.time_ns),
            shortest_ns: times.map(|times| times.shortest_ns),
            longest_ns: times.map(|times| times.longest_ns),
            algorithm_bandwidth: bandwidth,
            bus_bandwidth: bandwidth.zip(bus_factor).map(|(bandwidth, factor)| bandwidth * factor),
        }
    }
}

impl InFlightRow {
    fn of(model: &Model, rank: &Rank, operation: &Operation) -> Self {
        let definitions = rank.definitions();
        let comm = definitions.comm(operation.what.comm);
        let place = operation.origin.map(|call| model.symbols.place(definitions, call.site));
        Self {
            rank: rank.id,
            device: comm.and_then(|comm| comm.device),
            name: &operation.what.function.function().name,
            ranks: comm.map(|comm| comm.size),
            bytes: known_size(operation.what.bytes),
            sequence: operation.sequence,
            state: operation.start.map_or(OperationState::Enqueued, |_| OperationState::Started),
            enqueued_ns: rank.job_time(operation.enqueued),
            place: place.map(|place| place.to_string()),
        }
    }
}
