//! A communicator's last collectives. The rank that got one wrong has often left it by the time
//! that anybody hangs.

use rankscope_format::functions::FunctionId;
use rankscope_format::rank::CommRank;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

const MOST_RUNS: usize = 16;

/// What a communicator's members must agree on, for each of its collectives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CollectiveSignature {
    pub function: FunctionId,
    pub root: CommRank,
    pub sent: u64,
    pub received: u64,
}

/// Equal collectives in a row take one place, with the range of their numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentCollectives {
    pub(crate) runs: VecDeque<(Range<u64>, CollectiveSignature)>,
}

impl RecentCollectives {
    #[inline(always)]
    pub(crate) fn add(&mut self, number: u64, entered: CollectiveSignature) {
        let end = number.wrapping_add(1);
        match self.runs.back_mut() {
            Some((numbers, last)) if numbers.end == number && *last == entered => numbers.end = end,
            _ => {
                if self.runs.len() >= MOST_RUNS {
                    self.runs.pop_front();
                }
                self.runs.push_back((number..end, entered));
            }
        }
    }

    /// Oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &(Range<u64>, CollectiveSignature)> {
        self.runs.iter()
    }
}
