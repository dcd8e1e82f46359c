//! OpenMP's parallel regions, and POP's efficiencies for a rank's threads.

use super::Usage;
use crate::findings::COSTLY;
use rankscope_format::activity::ParallelRegion;
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
pub struct ParallelRegionRow {
    pub rank: WorldRank,
    #[serde(rename = "where")]
    pub place: String,
    pub threads: u32,
    pub count: u64,
    pub time_ns: u64,
    /// Outside barriers: the average thread's time, and that of each run's busiest. None if the region
    /// makes tasks, which threads run inside barriers.
    pub mean_busy_ns: Option<u64>,
    pub most_busy_ns: Option<u64>,
}

/// From 0 to 1, over the ranks that have parallel regions.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ThreadEfficiency {
    /// The share of the ranks' work that is outside parallel regions.
    pub serial_share: f64,
    /// Within those regions.
    pub load_balance: f64,
    /// The share of the ranks' work in which the average thread was busy.
    pub openmp: f64,
    /// That, times the parallel efficiency of the ranks. None where that is not known.
    pub hybrid: Option<f64>,
}

impl ParallelRegionRow {
    /// With the most idle time first.
    pub(crate) fn of(model: &Model, rank: &Rank) -> Vec<Self> {
        let regions = rank.ledger.activities.threads.parallel_regions.values();
        let place =
            |it: &ParallelRegion| model.symbols.place(rank.definitions(), it.site).to_string();
        let mut regions = Vec::from_iter(regions.map(|region| (place(region), region)));
        regions.sort_by_cached_key(|(place, it)| {
            (Reverse(it.duration.saturating_sub(it.mean_busy)), place.clone())
        });
        Vec::from_iter(regions.into_iter().map(|(place, region)| Self {
            rank: rank.id,
            place,
            threads: region.threads,
            count: region.runs,
            time_ns: region.duration,
            mean_busy_ns: (region.with_tasks == 0).then_some(region.mean_busy),
            most_busy_ns: (region.with_tasks == 0).then_some(region.most_busy),
        }))
    }

    pub fn load_balance(&self) -> Option<f64> {
        Some(self.mean_busy_ns? as f64 / self.most_busy_ns?.max(1) as f64)
    }
}

/// The most that any of a rank's regions had, or 1.
pub fn threads_of(rank: &Rank) -> u32 {
    rank.ledger.activities.threads.parallel_regions.values().map(|it| it.threads).fold(1, u32::max)
}

/// Whether tasks fill so much of some rank's work that idle threads there could be a finding.
pub fn tasks_hide_idle_threads(model: &Model, usage: &Usage) -> bool {
    model.ranks.iter().zip(&usage.0).any(|(rank, usage)| {
        let regions = rank.ledger.activities.threads.parallel_regions.values();
        regions.map(|it| it.with_tasks as f64).sum::<f64>() > COSTLY * usage.work.duration as f64
    })
}

impl ThreadEfficiency {
    pub(crate) fn of(model: &Model, usage: &Usage, of_ranks: Option<f64>) -> Option<Self> {
        let [mut work, mut serial, mut busy, mut mean_busy, mut most_busy] = [0.0; 5];
        for (rank, usage) in
            model.ranks.iter().zip(&usage.0).filter(|(rank, _)| threads_of(rank) > 1)
        {
            let outside = usage.work.duration.saturating_sub(usage.work.parallel) as f64;
            let inside = usage.work.parallel.saturating_sub(usage.work.threads_idle) as f64;
            (work, serial) = (work + usage.work.duration as f64, serial + outside);
            busy += inside + outside / f64::from(threads_of(rank));
            for region in rank.ledger.activities.threads.parallel_regions.values() {
                (mean_busy, most_busy) =
                    (mean_busy + region.mean_busy as f64, most_busy + region.most_busy as f64);
            }
        }
        (work > 0.0 && most_busy > 0.0 && !tasks_hide_idle_threads(model, usage)).then(|| Self {
            serial_share: serial / work,
            load_balance: mean_busy / most_busy,
            openmp: busy / work,
            hybrid: of_ranks.map(|parallel| parallel * busy / work),
        })
    }
}
