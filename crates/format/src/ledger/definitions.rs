//! The definitions that are in force.

use crate::definition::{Comm, CommKind, Definition, Location, Module};
use crate::event::{CommId, ModuleId, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Definitions {
    pub modules: FxHashMap<ModuleId, Module>,
    pub sites: FxHashMap<SiteId, Location>,
    pub comms: FxHashMap<CommId, CommEntry>,
    pub notes: BTreeSet<String>,
    freed: Vec<CommId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommEntry {
    pub comm: Comm,
    /// How many collectives this process has begun on it.
    pub collectives: u64,
}

impl Definitions {
    pub(super) fn add(&mut self, definition: &Definition) {
        match definition.clone() {
            Definition::Module(id, module) => drop(self.modules.insert(id, module)),
            Definition::Site(id, location) => drop(self.sites.insert(id, location)),
            Definition::Comm(id, comm) => {
                let collectives = self.comms.get(&id).map_or(0, |known| known.collectives);
                self.comms.insert(id, CommEntry { comm, collectives });
            }
            Definition::CommFreed(id) => self.freed.push(id),
            Definition::Note(note) => drop(self.notes.insert(note)),
            Definition::Thread(_) => {}
        }
    }

    /// Counts collectives on a communicator, and returns the number of the first, from 0.
    pub(super) fn begin_collectives(&mut self, comm: CommId, count: u64) -> Option<u64> {
        let entry = self.comms.get_mut(&comm)?;
        entry.collectives = entry.collectives.wrapping_add(count);
        Some(entry.collectives.wrapping_sub(count))
    }

    /// Takes back the communicators that a later checkpoint has retired.
    pub fn recall(&mut self, earlier: Self) {
        for (id, entry) in earlier.comms {
            self.comms.entry(id).or_insert(entry);
        }
    }

    pub(super) fn freed(&self) -> usize {
        self.freed.len()
    }

    /// NCCL's are never retired: their members are known only by their definitions.
    pub(super) fn retire_freed(&mut self, in_use: &FxHashSet<CommId>) -> FxHashMap<CommId, Comm> {
        let idle = self.freed.extract_if(.., |id| !in_use.contains(id));
        let retire = |id| {
            let is_mpi = self.comms.get(&id)?.comm.kind != CommKind::Ccl;
            Some((id, is_mpi.then(|| self.comms.remove(&id))??.comm))
        };
        idle.filter_map(retire).collect()
    }
}
