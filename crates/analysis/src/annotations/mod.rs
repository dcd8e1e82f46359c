//! The regions, marks, steps and counters by which a program describes itself.

mod steps;
mod tree;

pub(crate) use steps::TimedSteps;
pub use steps::{StepRow, Steps};
pub(crate) use steps::{StepTable, StepTimes};
pub use tree::TreeRow;

use crate::spread::all_ranks;
use crate::{NamedRow, NamedSummary};
use rankscope_format::event::NameId;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Definitions, GaugeTotals};
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::collections::BTreeMap;
use tree::RegionTimes;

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
    pub user_counters: Vec<UserCounterRow>,
    /// Only those that the program has marked.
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
pub struct UserCounterRow {
    pub rank: WorldRank,
    pub name: String,
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
}

#[derive(Debug, Serialize)]
pub struct MarkRow {
    pub rank: WorldRank,
    pub name: String,
    pub count: u128,
}

impl Annotations {
    pub(crate) fn of(model: &Model, steps: Steps) -> Self {
        let mut all = Self::default();
        for &Rank { id: rank, ref ledger, .. } in &model.ranks {
            let own = &ledger.activities;
            let name = |id| name(&ledger.definitions, id);

            let mut regions = BTreeMap::<_, RegionTimes>::new();
            for (node, totals) in own.regions.tree().iter().filter(|it| it.1.durations.count > 0) {
                regions.entry(name(node.name)).or_default().add(totals);
            }
            for (name, RegionTimes { times, self_ns, in_calls_ns }) in regions {
                let named = NamedRow { rank, name: name.into(), times };
                all.regions.push(RegionRow { named, self_ns, in_calls_ns });
            }

            let mut marks = BTreeMap::<_, u128>::new();
            for (&id, &count) in &own.regions.marks {
                *marks.entry(name(id)).or_default() += u128::from(count);
            }
            for (name, count) in marks {
                all.marks.push(MarkRow { rank, name: name.into(), count });
            }

            let gauges = BTreeMap::from_iter(own.gauges.iter().map(|(&id, &it)| (name(id), it)));
            for (name, GaugeTotals { count, min, max, sum, last }) in gauges {
                let (name, mean) = (name.into(), sum / count as f64);
                all.user_counters.push(UserCounterRow { rank, name, count, min, mean, max, last });
            }
        }
        let regions = all.regions.iter().map(|row| row.named.parts());
        let region_summaries = NamedSummary::all(all_ranks(model), regions);
        Self { region_summaries, region_tree: tree::rows(model), steps, ..all }
    }
}

pub(crate) fn name(definitions: &Definitions, id: NameId) -> &str {
    Some(definitions.name(id)).filter(|name| !name.is_empty()).unwrap_or(UNNAMED)
}
