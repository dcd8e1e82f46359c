//! How a time differs between ranks.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Spread {
    pub min_ns: u64,
    pub min_rank: u32,
    pub mean_ns: u64,
    pub max_ns: u64,
    pub max_rank: u32,
}

impl Spread {
    /// `ranks` is all ranks, and `times` is for those of them that have one; both are in order.
    /// The others count as 0: a call that one rank alone makes is as uneven as can be.
    pub fn of(ranks: &[u32], times: &[(u32, u64)]) -> Self {
        let first_without =
            (0..ranks.len()).find(|&at| times.get(at).is_none_or(|time| time.0 != ranks[at]));
        let all = || times.iter().copied().chain(first_without.map(|at| (ranks[at], 0)));
        let (min_rank, min_ns) = all().min_by_key(|&(rank, time)| (time, rank)).unwrap_or_default();
        let (max_rank, max_ns) =
            all().max_by_key(|&(rank, time)| (time, !rank)).unwrap_or_default();
        let sum: u128 = times.iter().map(|&(_, time)| u128::from(time)).sum();
        let mean_ns = sum.checked_div(ranks.len() as u128).unwrap_or(0) as u64;
        Self { min_ns, min_rank, mean_ns, max_ns, max_rank }
    }

    /// The distance from least to most, as a share of the most: 0 when even, 1 at worst.
    pub fn relative(&self) -> f64 {
        (self.max_ns - self.min_ns) as f64 / self.max_ns.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_never_called_is_the_minimum() {
        let spread = Spread::of(&[0, 1, 4, 5], &[(0, 30), (1, 60), (5, 30)]);
        assert_eq!(spread, Spread { min_ns: 0, min_rank: 4, mean_ns: 30, max_ns: 60, max_rank: 1 });
    }
}
