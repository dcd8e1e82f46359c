//! The regions and marks by which a program describes itself.

use crate::{Spread, Times};
use rankscope_format::event::NameId;
use rankscope_format::ledger::{Definitions, Durations};
use rankscope_trace::{History, World};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Stands for a name that is empty, or whose definition was lost.
pub(crate) const UNNAMED: &str = "(unnamed)";

#[derive(Debug, Default, Serialize)]
pub struct Annotations {
    /// By rank, then name.
    pub regions: Vec<NamedRow>,
    /// Over all ranks, costliest first.
    pub region_summaries: Vec<NamedSummary>,
    pub marks: Vec<MarkRow>,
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
        let (mut regions, mut marks) = (Vec::new(), BTreeMap::<_, u128>::new());
        for (rank, History { ledger, .. }) in world.ranks.iter().zip(histories) {
            let own = &ledger.activities.regions;
            regions.extend(NamedRow::all(rank.rank, &own.totals, &ledger.definitions));
            for (&id, &count) in &own.marks {
                *marks.entry((rank.rank, name(&ledger.definitions, id))).or_default() +=
                    u128::from(count);
            }
        }
        let mark =
            |((rank, name), count): ((_, &str), _)| MarkRow { rank, name: name.into(), count };
        let marks = marks.into_iter().map(mark).collect();
        Self { region_summaries: NamedSummary::all(world, &regions), regions, marks }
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
    pub(crate) fn all(world: &World, rows: &[NamedRow]) -> Vec<Self> {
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
