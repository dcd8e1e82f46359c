//! Finds who set the key in a store, or the flag in memory, that a call has waited for.

use super::Posting;
use rustc_hash::FxHashMap;

/// A wait ends soon after its key is set, so only the latest need be kept.
const KEPT: usize = 1 << 14;

pub struct KeyMatcher<M> {
    /// The latest setting of each key, by its hash.
    newer: FxHashMap<u64, Posting<M>>,
    older: FxHashMap<u64, Posting<M>>,
}

impl<M> KeyMatcher<M> {
    pub fn new() -> Self {
        Self { newer: FxHashMap::default(), older: FxHashMap::default() }
    }

    pub fn set(&mut self, key: u64, posting: Posting<M>) {
        if self.newer.len() >= KEPT {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, posting);
    }

    pub fn setter(&self, key: u64) -> Option<&Posting<M>> {
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }
}
