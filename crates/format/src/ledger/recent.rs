//! A communicator's last collectives. The rank that got one wrong has often left it by the time
//! that anybody hangs.

use crate::functions::FunctionId;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

const MOST_RUNS: usize = 16;

/// What a communicator's members must agree on, for each of its collectives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entered {
    pub function: FunctionId,
    pub root: i32,
    pub sent: u64,
    pub received: u64,
}

/// Equal collectives in a row take one place, with the range of their numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent(VecDeque<(Range<u64>, Entered)>);

impl Recent {
    #[inline(always)]
    pub(super) fn add(&mut self, number: u64, entered: Entered) {
        let end = number.wrapping_add(1);
        match self.0.back_mut() {
            Some((numbers, last)) if numbers.end == number && *last == entered => numbers.end = end,
            _ => {
                if self.0.len() >= MOST_RUNS {
                    self.0.pop_front();
                }
                self.0.push_back((number..end, entered));
            }
        }
    }

    /// Oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &(Range<u64>, Entered)> {
        self.0.iter()
    }
}
