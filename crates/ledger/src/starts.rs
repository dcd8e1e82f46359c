//! How often each of a communicator's persistent collectives has been started.
//!
//! Members make their requests in one order, among their other collectives, and may start them in
//! any. So a request is known by its `_init` call's number, and a start by its count.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

/// A rank may free a request that its peers are still waiting in.
const FREED_KEPT: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Starts {
    counts: BTreeMap<u64, u64>,
    freed: VecDeque<u64>,
}

impl Starts {
    /// None if the collective with this number is not persistent, or was freed long ago.
    pub fn of(&self, number: u64) -> Option<u64> {
        self.counts.get(&number).copied()
    }

    pub(crate) fn set(&mut self, number: u64, count: u64) {
        self.counts.insert(number, count);
    }

    pub(crate) fn free(&mut self, number: u64) {
        self.freed.push_back(number);
        if self.freed.len() > FREED_KEPT
            && let Some(oldest) = self.freed.pop_front()
        {
            self.counts.remove(&oldest);
        }
    }
}
