//! How often something happened, and how long it took.

use crate::spread::{Spread, TimeByRank};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Durations;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Times {
    pub count: u128,
    pub time_ns: u128,
    pub shortest_ns: u64,
    pub longest_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct NamedRow {
    pub rank: WorldRank,
    pub name: String,
    #[serde(flatten)]
    pub times: Times,
}

/// Over all ranks.
#[derive(Debug, Serialize)]
pub struct NamedSummary<Name = String> {
    pub name: Name,
    #[serde(flatten)]
    pub times: Times,
    pub time_per_rank: Spread,
}

impl NamedRow {
    pub(crate) fn parts(&self) -> (WorldRank, &String, Times) {
        (self.rank, &self.name, self.times)
    }
}

impl<'a, Name: Clone + Ord + 'a> NamedSummary<Name> {
    /// Costliest first. `rows` must be in the order of `ranks`.
    pub(crate) fn all(
        ranks: impl ExactSizeIterator<Item = WorldRank> + Clone,
        rows: impl Iterator<Item = (WorldRank, &'a Name, Times)>,
    ) -> Vec<Self> {
        let mut names = BTreeMap::<_, (Times, TimeByRank)>::new();
        for (rank, name, own) in rows {
            let (times, by_rank) = names.entry(name).or_default();
            times.add(own);
            by_rank.add(rank, own.time_ns);
        }
        let mut summaries = Vec::from_iter(names.into_iter().map(|(name, (times, by_rank))| {
            Self { name: name.clone(), times, time_per_rank: by_rank.spread(ranks.clone()) }
        }));
        summaries.sort_by_key(|row| Reverse(row.times.time_ns));
        summaries
    }
}

impl Times {
    pub fn add(&mut self, other: impl Into<Self>) {
        let other = other.into();
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            self.count += other.count;
            self.time_ns += other.time_ns;
            self.shortest_ns = self.shortest_ns.min(other.shortest_ns);
            self.longest_ns = self.longest_ns.max(other.longest_ns);
        }
    }

    pub fn mean_ns(&self) -> u128 {
        self.time_ns / self.count.max(1)
    }
}

impl From<Durations> for Times {
    fn from(durations: Durations) -> Self {
        let Durations { count, time, shortest: shortest_ns, longest: longest_ns } = durations;
        Self { count: count.into(), time_ns: time.into(), shortest_ns, longest_ns }
    }
}
