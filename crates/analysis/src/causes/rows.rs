//! The evidence of causes, as tables.

use super::{FileRow, ParallelRegionRow, RankUsage, ThreadEfficiency, Usage};
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Debug, Serialize)]
pub struct CauseRows {
    pub thread_times: Vec<ThreadTimeRow>,
    pub placements: Vec<PlacementRow>,
    pub files: Vec<FileRow>,
    pub parallel_regions: Vec<ParallelRegionRow>,
    pub thread_efficiency: Option<ThreadEfficiency>,
}

/// A rank's principal thread, outside its calls but for the last two times.
#[derive(Debug, Serialize)]
pub struct ThreadTimeRow {
    pub rank: WorldRank,
    pub user_ns: u64,
    pub kernel_ns: u64,
    pub no_core_ns: u64,
    pub io_ns: u64,
    pub asleep_ns: u64,
    pub gc_ns: u64,
    pub page_faults: u64,
    pub collections: u64,
    pub in_calls_ns: u64,
    pub no_core_in_calls_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct PlacementRow {
    pub rank: WorldRank,
    pub cpus: Vec<u32>,
    pub numa_nodes: Vec<u32>,
    pub threads: u32,
    pub busy_threads: u32,
    pub quota_cores: Option<f64>,
    /// Their UUIDs.
    pub gpus: BTreeSet<String>,
}

impl CauseRows {
    /// `of_ranks` is the ranks' own parallel efficiency.
    pub(crate) fn of(model: &Model, usage: &Usage, of_ranks: Option<f64>) -> Self {
        let measured =
            model.ranks.iter().zip(&usage.0).filter(|(_, usage)| usage.all().duration > 0);
        Self {
            thread_times: measured.map(|(rank, usage)| ThreadTimeRow::of(rank, usage)).collect(),
            placements: model.ranks.iter().filter_map(PlacementRow::of).collect(),
            files: FileRow::of(&model.ranks),
            parallel_regions: model
                .ranks
                .iter()
                .flat_map(|it| ParallelRegionRow::of(model, it))
                .collect(),
            thread_efficiency: ThreadEfficiency::of(model, usage, of_ranks),
        }
    }
}

impl ThreadTimeRow {
    fn of(rank: &Rank, RankUsage { work, in_calls, .. }: &RankUsage) -> Self {
        Self {
            rank: rank.id,
            user_ns: work.user(),
            kernel_ns: work.kernel,
            no_core_ns: work.no_core,
            io_ns: work.io,
            asleep_ns: work.asleep,
            gc_ns: work.gc,
            page_faults: work.faults,
            collections: rank.ledger.activities.threads.collections.count,
            in_calls_ns: in_calls.duration,
            no_core_in_calls_ns: in_calls.no_core,
        }
    }
}

impl PlacementRow {
    fn of(rank: &Rank) -> Option<Self> {
        let placement = rank.definitions().placement.clone()?;
        Some(Self {
            rank: rank.id,
            cpus: placement.cpus,
            numa_nodes: placement.numa_nodes,
            threads: placement.threads,
            busy_threads: placement.busy_threads,
            quota_cores: placement.quota.map(|it| f64::from(it) / 1000.0),
            gpus: rank.definitions().devices.values().map(|it| it.uuid.clone()).collect(),
        })
    }
}
