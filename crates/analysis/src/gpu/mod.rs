//! What the ranks' GPUs did.

mod devices;
mod kernels;
mod operations;
mod probes;

pub use devices::GpuRow;
pub(crate) use devices::{DeviceSweeps, device_sweeps, untraced_spans};
pub use kernels::{Counter, CounterRow, KernelName, KernelRow, Kernels, Sum};
pub use operations::{
    InFlightRow, OperationKind, OperationRow, OperationState, OperationTimes, Operations,
};
pub use probes::{ProbeRow, ProbeSums};

use crate::annotations::name;
use crate::spread::all_ranks;
use crate::{NamedRow, NamedSummary, Times};
use rankscope_format::rank::WorldRank;
use rankscope_model::clocks::GpuClock;
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Rows are in the order of their first fields.
#[derive(Debug, Default, Serialize)]
pub struct GpuWork {
    pub gpus: Vec<GpuRow>,
    #[serde(flatten)]
    pub operations: Operations,
    #[serde(rename = "gpu_clocks")]
    pub clocks: Vec<GpuClockRow>,
    #[serde(flatten)]
    pub kernels: Kernels,
    pub copies: Vec<CopyRow>,
    pub probes: Vec<ProbeRow>,
    pub runtime_calls: Vec<NamedRow>,
    /// Over all ranks, costliest first.
    pub runtime_call_summaries: Vec<NamedSummary>,
}

/// How a GPU's timer was fitted to its host's clock.
#[derive(Debug, Serialize)]
pub struct GpuClockRow {
    pub rank: WorldRank,
    pub device: u32,
    pub drift_ppm: Option<f64>,
    pub error_ns: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct CopyRow {
    pub rank: WorldRank,
    pub device: u32,
    pub kind: &'static str,
    /// None where an imported trace has no sizes.
    pub bytes: Option<u128>,
    #[serde(flatten)]
    pub times: Times,
}

impl GpuWork {
    pub(crate) fn of(model: &Model, gpus: Vec<GpuRow>) -> Self {
        let runtime_calls = Vec::from_iter(model.ranks.iter().flat_map(runtime_calls));
        let calls = runtime_calls.iter().map(NamedRow::parts);
        // Another tool has fitted an import's clocks, with an error that it does not state.
        let fitted = model.ranks.iter().filter(|_| model.world.import.is_none());
        Self {
            gpus,
            operations: Operations::of(model),
            clocks: fitted.flat_map(clocks).collect(),
            kernels: Kernels::of(model),
            copies: model.ranks.iter().flat_map(copies).collect(),
            probes: model.ranks.iter().flat_map(probes::rows).collect(),
            runtime_call_summaries: NamedSummary::all(all_ranks(model), calls),
            runtime_calls,
        }
    }
}

fn clocks(rank: &Rank) -> impl Iterator<Item = GpuClockRow> {
    BTreeSet::from_iter(rank.ledger.activities.clocks.keys()).into_iter().map(|&device| {
        let clock = rank.gpu_clocks().get(&device);
        let drift_ppm = clock.and_then(GpuClock::drift_ppm);
        GpuClockRow { rank: rank.id, device, drift_ppm, error_ns: clock.and_then(|it| it.error_ns) }
    })
}

fn copies(rank: &Rank) -> Vec<CopyRow> {
    let totals = rank.ledger.activities.copies.iter();
    let mut rows = Vec::from_iter(totals.map(|(&(device, kind), &(times, bytes))| {
        let bytes = (bytes > 0).then_some(bytes);
        CopyRow { rank: rank.id, device, kind: kind.name(), bytes, times: times.into() }
    }));
    rows.sort_by_key(|row| (row.device, row.kind));
    rows
}

fn runtime_calls(rank: &Rank) -> impl Iterator<Item = NamedRow> {
    // Several ids may have one name.
    let mut by_name = BTreeMap::<_, Times>::new();
    for (&id, &durations) in &rank.ledger.activities.runtime_calls {
        by_name.entry(name(rank.definitions(), id)).or_default().add(durations);
    }
    by_name.into_iter().map(|(name, times)| NamedRow { rank: rank.id, name: name.into(), times })
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
