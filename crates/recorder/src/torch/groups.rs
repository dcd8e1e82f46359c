//! Gloo's process groups: from an object to an identity that all members agree on.
//!
//! A group's members find each other under a prefix of the store's keys that is theirs alone. So that
//! prefix is its key, and is known before the call that makes the group.

use super::objects::word;
use crate::lineage::{ChildCounter, define_without_members, hash, next_comm_id};
use crate::process::Process;
use rankscope_format::definition::{Comm, CommKind, CommOrigin, Definition};
use rankscope_format::event::CommId;
use rankscope_format::members::Members;
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;

/// PyTorch's description of a group that has none.
const UNDESCRIBED: &[u8] = b"undefined";

/// From the outermost store's to the innermost's.
type Prefixes = Vec<Vec<u8>>;

/// Nothing is removed. An object that is made at a dead one's address takes its place.
#[derive(Default)]
pub struct Groups {
    /// With each one's table of methods, since a store of another class may have come to lie there.
    prefix_stores: FxHashMap<usize, (usize, Prefixes)>,
    by_object: FxHashMap<usize, Group>,
    by_prefixes: ChildCounter,
    /// The `ProcessGroup` that was named last, and the prefix that its name makes.
    named: (usize, Vec<u8>),
    /// By `ProcessGroup`.
    descriptions: FxHashMap<usize, String>,
}

struct Group {
    id: CommId,
    rank: CommRank,
    prefixes: Prefixes,
    is_described: bool,
}

impl Groups {
    /// # Safety
    /// `store` must be null, or point to a store.
    pub unsafe fn prefixes_of(&self, store: usize) -> Prefixes {
        // SAFETY: the caller's promise. Null is no key.
        let is_it = |(methods, _): &&(usize, _)| *methods == unsafe { word(store) };
        self.prefix_stores.get(&store).filter(is_it).map(|it| it.1.clone()).unwrap_or_default()
    }

    /// # Safety
    /// `store` must point to a `PrefixStore`.
    pub unsafe fn add_prefix_store(&mut self, store: usize, prefixes: Prefixes) {
        // SAFETY: the caller's promise.
        self.prefix_stores.insert(store, (unsafe { word(store) }, prefixes));
    }

    pub fn add(
        &mut self,
        process: &Process,
        object: usize,
        prefixes: Prefixes,
        (rank, size): (CommRank, u32),
        origin: CommOrigin,
    ) -> CommId {
        let (id, key) = (next_comm_id(), self.by_prefixes.key(0, hash(&(&prefixes, size))));
        let (kind, members, remote) = (CommKind::Gloo, Members::default(), Members::default());
        let comm = Comm { kind, key, alias: None, rank, size, members, remote, device: None };
        define_without_members(process, id, &comm);
        process.define(&Definition::CommOrigin(id, origin));
        self.by_object.insert(object, Group { id, rank, prefixes, is_described: false });
        id
    }

    /// With this process's rank in it.
    pub fn get(&self, object: usize) -> Option<(CommId, CommRank)> {
        self.by_object.get(&object).map(|group| (group.id, group.rank))
    }

    /// A name is only a number or a hash. What users know a group by is its description, which follows.
    pub fn set_name(&mut self, process_group: usize, name: &[u8]) {
        self.descriptions.remove(&process_group);
        self.named = (process_group, [name, b"/"].concat());
    }

    pub fn describe(&mut self, process: &Process, process_group: usize, description: &[u8]) {
        let description =
            (description != UNDESCRIBED).then(|| String::from_utf8_lossy(description));
        self.descriptions.extend(description.iter().map(|it| (process_group, it.to_string())));
        let (named, prefix) = &self.named;
        let is_its = |group: &&mut Group| !group.is_described && group.prefixes.contains(prefix);
        for group in self.by_object.values_mut().filter(|_| *named == process_group).filter(is_its)
        {
            group.is_described = true;
            if let Some(name) = &description {
                process.define(&Definition::CommName(group.id, name.to_string()));
            }
        }
    }

    pub fn description_of(&self, process_group: usize) -> Option<String> {
        self.descriptions.get(&process_group).cloned()
    }
}
