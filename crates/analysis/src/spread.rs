//! How a time differs between ranks.

use rankscope_format::rank::WorldRank;
use rankscope_model::Model;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spread {
    pub min_ns: u64,
    pub min_rank: WorldRank,
    pub mean_ns: u64,
    pub max_ns: u64,
    pub max_rank: WorldRank,
}

/// The time in one thing, of each rank that spent any.
#[derive(Default)]
pub struct TimeByRank(Vec<(WorldRank, u64)>);

impl Spread {
    /// The distance from least to most, as a share of the most: 0 when even, 1 at worst.
    pub fn relative(&self) -> f64 {
        (self.max_ns - self.min_ns) as f64 / self.max_ns.max(1) as f64
    }
}

impl TimeByRank {
    /// Ranks must come in order.
    pub fn add(&mut self, rank: WorldRank, time: impl TryInto<u64>) {
        let earlier = self.0.pop_if(|last| last.0 == rank).map_or(0, |(_, time)| time);
        self.0.push((rank, earlier.saturating_add(time.try_into().unwrap_or(u64::MAX))));
    }

    /// Those of `ranks` that have no time count as 0: a call that one rank alone makes is as uneven
    /// as can be.
    pub fn spread(&self, ranks: impl ExactSizeIterator<Item = WorldRank>) -> Spread {
        let sum: u128 = self.0.iter().map(|&(_, time)| u128::from(time)).sum();
        let mean_ns = sum.checked_div(ranks.len() as u128).unwrap_or(0) as u64;
        let mut with_time = self.0.iter().map(|&(rank, _)| rank);
        let first_without = ranks.into_iter().find(|&rank| with_time.next() != Some(rank));
        let all = || self.0.iter().copied().chain(first_without.map(|rank| (rank, 0)));
        let (min_rank, min_ns) = all().min_by_key(|&(rank, time)| (time, rank)).unwrap_or_default();
        let (max_rank, max_ns) =
            all().max_by_key(|&(rank, time)| (time, Reverse(rank))).unwrap_or_default();
        Spread { min_ns, min_rank, mean_ns, max_ns, max_rank }
    }
}

pub fn all_ranks(model: &Model) -> impl ExactSizeIterator<Item = WorldRank> + Clone {
    model.ranks.iter().map(|rank| rank.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_never_called_is_the_minimum() {
        let times = [(0, 30), (1, 60), (5, 30)].map(|(rank, time)| (WorldRank(rank), time));
        let spread = TimeByRank(times.into()).spread([0, 1, 4, 5].map(WorldRank).into_iter());
        let (min_rank, max_rank) = (WorldRank(4), WorldRank(1));
        assert_eq!(spread, Spread { min_ns: 0, min_rank, mean_ns: 30, max_ns: 60, max_rank });
    }
}
