//! What the ranks' GPUs did.

mod breakdown;
mod kernels;
mod operations;
mod probes;
pub(crate) mod unions;

pub use breakdown::GpuRow;
pub(crate) use breakdown::{is_partial, unmatched_communication};
pub use kernels::{Counter, CounterRow, KernelName, KernelRow, KernelSummary, Kernels, Sum};
pub use operations::{InFlightRow, Kind, Measured, OperationRow, Operations, State};
pub use probes::{ProbeRow, ProbeSums};

use crate::Times;
use crate::annotations::{NamedRow, NamedSummary};
use crate::survey::Survey;
use rankscope_trace::{GpuClock, History, Symbols, World};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeSet;

/// Rows are in the order of their first fields.
#[derive(Debug, Default, Serialize)]
pub struct GpuWork {
    pub gpus: Vec<GpuRow>,
    #[serde(flatten)]
    pub operations: Operations,
    #[serde(rename = "gpu_clocks")]
    pub clocks: Vec<ClockRow>,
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
pub struct ClockRow {
    pub rank: u32,
    pub device: u32,
    pub drift_ppm: Option<f64>,
    pub error_ns: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct CopyRow {
    pub rank: u32,
    pub device: u32,
    pub kind: &'static str,
    /// None where an imported trace has no sizes.
    pub bytes: Option<u128>,
    #[serde(flatten)]
    pub times: Times,
}

impl GpuWork {
    pub fn of(world: &World, histories: &[History], surveys: &[Survey], symbols: &Symbols) -> Self {
        let each = world.ranks.par_iter().zip(histories).zip(surveys);
        let has_work = surveys.iter().any(|survey| !survey.arrivals.is_empty());
        let suspensions = if has_work { world.suspensions() } else { Default::default() };
        let gpus = each.flat_map_iter(|((rank, history), survey)| {
            breakdown::rows(rank, history, survey, &suspensions)
        });
        let mut work = Self {
            gpus: gpus.collect(),
            operations: Operations::of(&world.ranks, histories, symbols),
            kernels: Kernels::of(&world.ranks, histories),
            probes: world
                .ranks
                .iter()
                .zip(histories)
                .flat_map(|(rank, history)| probes::rows(rank, history))
                .collect(),
            ..Self::default()
        };
        for (rank, history) in world.ranks.iter().map(|rank| rank.rank).zip(histories) {
            let (definitions, activities) =
                (&history.ledger.definitions, &history.ledger.activities);
            for &device in BTreeSet::from_iter(activities.clocks.keys()) {
                let clock = history.gpu_clocks().get(&device);
                let drift_ppm = clock.and_then(GpuClock::drift_ppm);
                let error_ns = clock.and_then(|clock| clock.error_ns);
                // Another tool has fitted an import's, with an error that it does not state.
                let is_ours = world.import().is_none();
                work.clocks.extend(is_ours.then_some(ClockRow {
                    rank,
                    device,
                    drift_ppm,
                    error_ns,
                }));
            }
            work.copies.extend(activities.copies.iter().map(
                |(&(device, kind), &(times, bytes))| CopyRow {
                    rank,
                    device,
                    kind: kind.name(),
                    bytes: (bytes > 0).then_some(bytes),
                    times: times.into(),
                },
            ));
            work.runtime_calls.extend(NamedRow::all(rank, &activities.runtime_calls, definitions));
        }
        work.copies.sort_by_key(|row| (row.rank, row.device, row.kind));
        work.runtime_call_summaries = NamedSummary::all(world, &work.runtime_calls);
        work
    }
}

fn known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}
