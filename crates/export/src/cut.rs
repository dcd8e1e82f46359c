//! The part of a job that is exported.

use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, Model, Rank, RankSet};

/// What reaches into `from..=to` is shown whole.
pub struct Cut {
    /// None is all of them.
    pub ranks: Option<RankSet>,
    pub from: JobTime,
    pub to: JobTime,
}

impl Cut {
    pub const ALL: Self = Self { ranks: None, from: JobTime::ZERO, to: JobTime::MAX };

    pub fn includes(&self, rank: WorldRank) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank))
    }

    pub fn ranks_of<'a>(&self, model: &'a Model) -> Vec<&'a Rank> {
        model.ranks.iter().filter(|rank| self.includes(rank.id)).collect()
    }

    #[inline]
    pub(crate) fn shows(&self, begin: JobTime, end: JobTime) -> bool {
        self.from <= end.max(begin) && begin <= self.to
    }
}
