//! Communicators, windows and files: from a handle to an identity that all members agree on.
//!
//! They need no message for it. Each hashes what it can see for itself: the parent, the members,
//! and how many such children the parent has had. All of them took part in making each of those,
//! in the same order, so they all arrive at the same key.

use super::Mpi;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::lifecycle;
use crate::lineage::{ChildCounter, hash, next_comm_id};
use crate::process::{Process, lock};
use crate::sizes::CommView;
use crate::slow_path;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::CommId;
use rankscope_format::functions::{Lineage, Slot};
use rankscope_format::members::Members;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::*};

type Handle = (CommKind, usize);

/// Each kind of object, and the slot through which one is made or freed.
const KINDS: [(CommKind, Slot); 3] = [
    (CommKind::Mpi, Slot::CommVariable),
    (CommKind::Window, Slot::WindowVariable),
    (CommKind::File, Slot::FileVariable),
];

/// What a call needs to know of its communicator.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub id: CommId,
    pub view: CommView,
}

struct Entry {
    known: Known,
    comm: Comm,
    children: ChildCounter,
}

#[derive(Default)]
pub struct Comms {
    live: Mutex<FxHashMap<Handle, Entry>>,
    orphans: Mutex<ChildCounter>,
}

/// Counts the times that a handle has changed its meaning.
static CHANGES: AtomicU64 = AtomicU64::new(1);

/// A thread's own copy, which spares it the lock.
#[derive(Default)]
pub struct CommCache {
    changes: u64,
    last_handle: Option<Handle>,
    last: Known,
    others: FxHashMap<Handle, Known>,
}

impl CommCache {
    /// That of the communicator which a call was last given.
    #[inline(always)]
    pub fn last_view(&self) -> &CommView {
        &self.last.view
    }
}

impl Mpi {
    #[inline(always)]
    pub(super) fn comm_of<'a>(
        &self,
        process: &Process,
        cache: &'a mut CommCache,
        arguments: Arguments,
    ) -> Option<&'a Known> {
        let handle = match arguments.word(Slot::Comm) {
            Some(word) => (CommKind::Mpi, self.abi.handle(word)),
            None => match arguments.word(Slot::Window) {
                Some(word) => (CommKind::Window, self.abi.handle(word)),
                None => (CommKind::File, arguments.word(Slot::File)?),
            },
        };
        if cache.last_handle != Some(handle) || cache.changes != CHANGES.load(Acquire) {
            self.refresh(process, cache, handle)?;
        }
        Some(&cache.last)
    }

    #[inline(never)]
    fn refresh(&self, process: &Process, cache: &mut CommCache, handle: Handle) -> Option<()> {
        let changes = CHANGES.load(Acquire);
        if std::mem::replace(&mut cache.changes, changes) != changes {
            cache.others.clear();
            cache.last_handle = None;
        }
        cache.last = match cache.others.get(&handle) {
            Some(&known) => known,
            None => {
                let known = lock(&self.comms.live).get(&handle).map(|entry| entry.known);
                let known = known.or_else(|| slow_path(|| self.define_unseen(process, handle)))?;
                *cache.others.entry(handle).or_insert(known)
            }
        };
        cache.last_handle = Some(handle);
        Some(())
    }

    /// In a spawned job. Its parent may wait on this communicator long before the job first uses it.
    pub(super) fn define_parent(&self, process: &Process, init: &Call) {
        let parent = self.queries.parent().map(|handle| (CommKind::Mpi, self.abi.handle(handle)));
        let is_new = |handle: &Handle| !lock(&self.comms.live).contains_key(handle);
        if let Some(known) = parent.filter(is_new).and_then(|it| self.define_unseen(process, it)) {
            process.define(&Definition::CommOrigin(known.id, init.as_origin()));
        }
    }

    /// Defines a communicator that we did not see being made: a predefined one, the parent of a
    /// spawned job, or the work of an extension.
    fn define_unseen(&self, process: &Process, handle: Handle) -> Option<Known> {
        if handle.0 != CommKind::Mpi || self.is_null(handle) {
            return None;
        }
        // SAFETY: the program is about to use it, and MPI would object to it just the same then.
        let (view, members, remote) = unsafe { self.describe(handle.1) }?;
        let is_world = handle.1 == self.abi.comm_world;
        // A forked child has its parent's MPI, but is no rank.
        if is_world && !lifecycle::was_forked() {
            self.take_rank(process);
        }
        let mut live = lock(&self.comms.live);
        let entry = live.entry(handle).or_insert_with(|| {
            let key = lock(&self.comms.orphans)
                .key(0, hash(&("found", is_world, both(&members, &remote))));
            define(process, CommKind::Mpi, key, view, members, remote)
        });
        Some(entry.known)
    }

    /// # Safety
    /// `comm` must be valid if MPI is running.
    unsafe fn describe(&self, comm: usize) -> Option<(CommView, Members, Members)> {
        let is_world = comm == self.abi.comm_world;
        if is_world && !self.queries.has_world() {
            return None;
        }
        let world = self.world_group()?;
        // SAFETY: MPI is running, and only an intercommunicator is asked for its remote group.
        unsafe {
            let view = self.queries.view(comm, &self.abi)?;
            let ranks = |remote| self.queries.group_of(comm, remote)?.ranks_in(&world);
            // Open MPI takes quadratic time to translate ranks.
            let members = if is_world { (0..view.size as i32).collect() } else { ranks(false)? };
            let remote = if view.remote_size.is_some() { ranks(true)? } else { Members::default() };
            Some((view, members, remote))
        }
    }

    pub(super) fn after_create(
        &self,
        process: &Process,
        arguments: Arguments,
        call: &Call,
        lineage: Lineage,
    ) {
        let Some(handle) = self.variable(arguments).filter(|&handle| !self.is_null(handle)) else {
            return;
        };
        let parent = arguments.word(Slot::Comm).map(|word| (CommKind::Mpi, self.abi.handle(word)));
        // A copy must not be asked anything: after `MPI_Comm_idup` it is not ready.
        let description = if lineage == Lineage::Copy {
            let live = lock(&self.comms.live);
            let parent = parent.and_then(|parent| live.get(&parent));
            parent.map(|parent| {
                (parent.known.view, parent.comm.members.clone(), parent.comm.remote.clone())
            })
        } else {
            // SAFETY: MPI has just made it.
            unsafe { self.describe(handle.1) }
        };
        let Some((view, members, remote)) = description else { return };
        let string_tag = arguments.word(Slot::StringTag).filter(|&text| text != 0);
        // SAFETY: MPI has accepted it as a string.
        let string_tag = string_tag.map(|text| unsafe { CStr::from_ptr(text as *const _) });
        let traits =
            hash(&(handle.0, arguments.int(Slot::Tag), string_tag, both(&members, &remote)));

        let mut live = lock(&self.comms.live);
        let parent = parent.filter(|_| lineage != Lineage::Orphan);
        let key = match parent.and_then(|parent| live.get_mut(&parent)) {
            Some(parent) => parent.children.key(parent.comm.key, traits),
            None => lock(&self.comms.orphans).key(0, traits),
        };
        let entry = define(process, handle.0, key, view, members, remote);
        process.define(&Definition::CommOrigin(entry.known.id, call.as_origin()));
        if let Some(stale) = live.insert(handle, entry) {
            process.define(&Definition::CommFreed(stale.known.id));
            CHANGES.fetch_add(1, Release);
        }
    }

    pub(super) fn before_free(&self, arguments: Arguments, call: &mut Call) {
        let handle = self.variable(arguments);
        call.freed = handle.map_or(0, |handle| handle.1);
        let known = handle.and_then(|handle| Some(lock(&self.comms.live).get(&handle)?.known));
        call.enter.comm = known.unwrap_or_default().id;
    }

    /// Not before: attribute callbacks use the communicator while it is being freed. By now
    /// another thread may have been given the same handle, which the id shows.
    pub(super) fn after_free(&self, process: &Process, arguments: Arguments, call: &Call) {
        let Some(handle) = self.variable(arguments).map(|(kind, _)| (kind, call.freed)) else {
            return;
        };
        let mut live = lock(&self.comms.live);
        if live.get(&handle).is_some_and(|entry| entry.known.id == call.enter.comm) {
            live.remove(&handle);
            process.define(&Definition::CommFreed(call.enter.comm));
            CHANGES.fetch_add(1, Release);
        }
    }

    /// The object in the variable that the call makes or frees.
    fn variable(&self, arguments: Arguments) -> Option<Handle> {
        KINDS.iter().find_map(|&(kind, slot)| Some((kind, self.handle_behind(arguments, slot)?)))
    }

    fn is_null(&self, (kind, handle): Handle) -> bool {
        let null = match kind {
            CommKind::Window => self.abi.window_null,
            CommKind::File => self.abi.file_null,
            _ => self.abi.comm_null,
        };
        handle == null || handle == 0
    }
}

pub(super) fn define_name(process: &Process, arguments: Arguments, call: &Call) {
    const LONGEST_NAME: usize = 128;
    if let Some(name) = arguments.word(Slot::Name).filter(|&text| text != 0) {
        // SAFETY: MPI has accepted it as a string.
        let name = unsafe { CStr::from_ptr(name as *const _) }.to_string_lossy();
        let name = name.trim().chars().take(LONGEST_NAME).collect();
        process.define(&Definition::CommName(call.enter.comm, name));
    }
}

/// The two groups, in an order that does not depend on which one is looking.
fn both<'a>(members: &'a Members, remote: &'a Members) -> [&'a Members; 2] {
    [members.min(remote), members.max(remote)]
}

fn define(
    process: &Process,
    kind: CommKind,
    key: u64,
    view: CommView,
    members: Members,
    remote: Members,
) -> Entry {
    let CommView { rank, size, .. } = view;
    let comm = Comm { kind, key, alias: None, rank, size, members, remote, device: None };
    let known = Known { id: next_comm_id(), view };
    process.define(&Definition::Comm(known.id, comm.clone()));
    Entry { known, comm, children: ChildCounter::default() }
}
