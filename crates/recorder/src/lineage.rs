//! Keys for communicators, on which processes agree without communicating.

use crate::process::Process;
use rankscope_format::definition::{Comm, Definition};
use rankscope_format::event::CommId;
use rankscope_format::process::RankSource;
use rankscope_format::rank::WorldRank;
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

/// Defines a communicator of a library that has no world. The largest of them gives the process its rank.
pub fn define_without_members(process: &Process, id: CommId, comm: &Comm) {
    process.define(&Definition::Comm(id, comm.clone()));
    let Some(log) = process.log() else { return };
    log.update_rank_info(|rank_info| {
        if rank_info.source <= RankSource::Ccl {
            (rank_info.source, rank_info.closed) = (RankSource::Ccl, false);
            if comm.size > rank_info.size {
                (rank_info.rank, rank_info.size) = (WorldRank(comm.rank.0 as u32), comm.size);
            }
        }
    });
}
