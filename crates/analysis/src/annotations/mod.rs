//! The regions, marks, steps and counters by which a program describes itself.

mod steps;
mod tree;

pub use steps::{StepRow, Steps};
pub use tree::TreeRow;

use crate::{Spread, Times};
use rankscope_format::event::NameId;
use rankscope_format::ledger::{Definitions, Durations, GaugeTotals};
use rankscope_trace::{History, World};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tree::Sums;

/// Stands for a name that is empty, or whose definition was lost.
pub(crate) const UNNAMED: &str = "(unnamed)";

#[derive(Debug, Default, Serialize)]
pub struct Annotations {
    /// By rank, then name.
    pub regions: Vec<RegionRow>,
    /// Over all ranks, costliest first.
    pub region_summaries: Vec<NamedSummary>,
    /// Each before those inside it, and the costliest first.
    pub region_tree: Vec<TreeRow>,
    pub marks: Vec<MarkRow>,
    pub user_counters: Vec<CounterRow>,
    #[serde(flatten)]
    pub steps: Steps,
}

#[derive(Debug, Serialize)]
pub struct RegionRow {
    #[serde(flatten)]
    pub named: NamedRow,
    pub self_ns: u128,
    pub in_calls_ns: u128,
}

#[derive(Debug, Serialize)]
pub struct CounterRow {
    pub rank: u32,
    pub name: String,
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
}

#[derive(Debug, Serialize)]
pub struct NamedRow {
    pub rank: u32,
    pub name: String,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Debug, Serialize)]
pub struct NamedSummary {
    pub name: String,
    #[serde(flatten)]
    pub times: Times,
    pub time_per_rank: Spread,
}

#[derive(Debug, Serialize)]
pub struct MarkRow {
    pub rank: u32,
    pub name: String,
    pub count: u128,
}

impl Annotations {
    pub fn of(world: &World, histories: &[History]) -> Self {
        let mut all = Self::default();
        for (rank, History { ledger, .. }) in world.ranks.iter().zip(histories) {
            let (rank, own) = (rank.rank, &ledger.activities);
            let name = |id| name(&ledger.definitions, id);

            let mut regions = BTreeMap::<_, Sums>::new();
            for (node, totals) in own.regions.tree().iter().filter(|it| it.1.durations.count > 0) {
                regions.entry(name(node.name)).or_default().add(totals);
            }
            all.regions.extend(regions.into_iter().map(|(name, sums)| {
                let Sums { times, self_ns, in_calls_ns } = sums;
                RegionRow {
                    named: NamedRow { rank, name: name.into(), times },
                    self_ns,
                    in_calls_ns,
                }
            }));

            let mut marks = BTreeMap::<_, u128>::new();
            for (&id, &count) in &own.regions.marks {
                *marks.entry(name(id)).or_default() += u128::from(count);
            }
            all.marks.extend(marks.into_iter().map(|(name, count)| MarkRow {
                rank,
                name: name.into(),
                count,
            }));

            let gauges =
                BTreeMap::from_iter(own.gauges.iter().map(|(&id, &totals)| (name(id), totals)));
            all.user_counters.extend(gauges.into_iter().map(|(name, totals)| {
                let GaugeTotals { count, min, max, sum, last } = totals;
                CounterRow {
                    rank,
                    name: name.into(),
                    count,
                    min,
                    mean: sum / count as f64,
                    max,
                    last,
                }
            }));
        }
        Self {
            region_summaries: NamedSummary::all(world, all.regions.iter().map(|row| &row.named)),
            region_tree: tree::rows(world, histories),
            steps: Steps::of(world, histories),
            ..all
        }
    }
}

impl NamedRow {
    /// In the order of their names. Several ids may have one name.
    pub(crate) fn all(
        rank: u32,
        totals: &FxHashMap<NameId, Durations>,
        definitions: &Definitions,
    ) -> impl Iterator<Item = Self> {
        let mut by_name = BTreeMap::<_, Times>::new();
        for (&id, &durations) in totals {
            by_name.entry(name(definitions, id)).or_default().add(durations);
        }
        by_name.into_iter().map(move |(name, times)| Self { rank, name: name.into(), times })
    }
}

impl NamedSummary {
    pub(crate) fn all<'a>(
        world: &World,
        rows: impl IntoIterator<Item = &'a NamedRow>,
    ) -> Vec<Self> {
        let ranks = Vec::from_iter(world.ranks.iter().map(|rank| rank.rank));
        let mut names = BTreeMap::<&str, (Times, Vec<_>)>::new();
        for row in rows {
            let (times, by_rank) = names.entry(&row.name).or_default();
            times.add(row.times);
            by_rank.push((row.rank, row.times.time_ns.try_into().unwrap_or(u64::MAX)));
        }
        let mut summaries = Vec::from_iter(names.into_iter().map(|(name, (times, by_rank))| {
            Self { name: name.into(), times, time_per_rank: Spread::of(&ranks, &by_rank) }
        }));
        summaries.sort_by_key(|row| Reverse(row.times.time_ns));
        summaries
    }
}

pub(crate) fn name(definitions: &Definitions, id: NameId) -> &str {
    Some(definitions.name(id)).filter(|name| !name.is_empty()).unwrap_or(UNNAMED)
}
