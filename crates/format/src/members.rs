//! A communicator's members, as ranges: most are a few strides through the world.

use crate::rank::WorldRank;
use serde::{Deserialize, Serialize};

/// Stands for a process of another world, as across `MPI_Comm_spawn`.
pub const OUTSIDER: i32 = -1;

/// No more of a communicator are ever listed. The size that a program gives to `ncclCommInitRank`
/// may be garbage, and so may a file's.
pub const MOST_MEMBERS: u32 = 1 << 22;

/// World ranks, in the order of their ranks in a communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Members(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Run {
    /// The position of `first` in the whole list.
    start: u32,
    len: u32,
    first: i32,
    stride: i32,
}

impl Run {
    fn at(&self, step: u32) -> i32 {
        self.first.wrapping_add(self.stride.wrapping_mul(step as i32))
    }
}

impl Members {
    pub fn len(&self) -> u32 {
        self.0.last().map_or(0, |run| run.start.saturating_add(run.len).min(MOST_MEMBERS))
    }

    /// None for a member of another world.
    pub fn iter(&self) -> impl Iterator<Item = Option<WorldRank>> {
        (0..self.len()).map(|position| self.get(position))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_outsider(&self) -> bool {
        self.0.iter().any(|run| run.first < 0 || run.at(run.len.saturating_sub(1)) < 0)
    }

    /// The same members, where their world's ranks are numbered from `first`.
    pub fn renumbered(&self, first: u32) -> Self {
        let shift = |rank: i32| rank.wrapping_add(first as i32);
        match self.has_outsider() {
            true => {
                self.iter().map(|rank| rank.map_or(OUTSIDER, |it| shift(it.0 as i32))).collect()
            }
            false => {
                Self(self.0.iter().map(|&run| Run { first: shift(run.first), ..run }).collect())
            }
        }
    }

    /// The world rank of the member at `position`, unless it is an outsider.
    pub fn get(&self, position: u32) -> Option<WorldRank> {
        let run = self.0[..self.0.partition_point(|run| run.start <= position)].last()?;
        let step = position.checked_sub(run.start).filter(|&step| step < run.len)?;
        run.at(step).try_into().ok().map(WorldRank)
    }
}

impl FromIterator<i32> for Members {
    fn from_iter<I: IntoIterator<Item = i32>>(ranks: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (start, rank) in (0..).zip(ranks) {
            match runs.last_mut() {
                Some(run) if run.len == 1 => (run.stride, run.len) = (rank - run.first, 2),
                Some(run) if run.at(run.len) == rank => run.len += 1,
                _ => runs.push(Run { start, len: 1, first: rank, stride: 0 }),
            }
        }
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_stride_is_one_run() {
        assert_eq!((0..100_000).step_by(8).collect::<Members>().0.len(), 1);
    }

    #[test]
    fn a_few_bytes_cannot_claim_billions_of_members() {
        let ranks = Members(vec![Run { start: 0, len: u32::MAX, first: 0, stride: 1 }]);
        assert_eq!(ranks.iter().size_hint().0, MOST_MEMBERS as usize);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_member_is_found_again(members in prop::collection::vec(OUTSIDER..6, 0..40)) {
            let ranks: Members = members.iter().copied().collect();
            prop_assert_eq!(ranks.len() as usize, members.len());
            for position in 0..=ranks.len() {
                let member = members.get(position as usize).and_then(|&rank| rank.try_into().ok());
                prop_assert_eq!(ranks.get(position), member.map(WorldRank));
            }
        }
    }
}
