//! Keys for communicators, on which processes agree without communicating.

use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The same in every process that runs this build of the recorder.
pub fn hash(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// How many children of each description a parent has had.
#[derive(Default)]
pub struct ChildCounter(FxHashMap<u64, u64>);

impl ChildCounter {
    /// The key of the next child with these traits.
    pub fn key(&mut self, parent: u64, traits: u64) -> u64 {
        hash(&(parent, traits, self.count(traits)))
    }

    /// Counts a child with these traits, and returns how many that makes.
    pub fn count(&mut self, traits: u64) -> u64 {
        let count = self.0.entry(traits).or_default();
        *count += 1;
        *count
    }
}

pub fn next_comm_id() -> CommId {
    static LAST: AtomicU32 = AtomicU32::new(0);
    CommId(LAST.fetch_add(1, Relaxed).wrapping_add(1))
}
