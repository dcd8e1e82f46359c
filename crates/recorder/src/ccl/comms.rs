//! NCCL's communicators: from a handle to an identity that all members agree on.
//!
//! A communicator's key comes from the unique id that its members share, or else from its parent.
//! It is defined before the call that makes it, so a job that hangs there shows who is missing.

use super::{Ccl, UniqueId};
use crate::arguments::Arguments;
use crate::call::Call;
use crate::lineage::{ChildCounter, define_without_members, hash, next_comm_id};
use crate::process::{Process, lock};
use crate::sizes::CommView;
use crate::slow_path;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::CommId;
use rankscope_format::functions::{Lineage, Role, Slot, Type};
use rankscope_format::members::Members;
use rankscope_format::process::RankSource;
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const NO_COLOR: i32 = -1;

/// What a call needs to know of its communicator.
type Known = (CommId, CommView);

#[derive(Default)]
pub struct State {
    table: Mutex<Table>,
    /// Counts the calls that make or free communicators, after which a handle may mean another.
    changes: AtomicU64,
    /// False only if no communicator is on its way.
    has_expected: AtomicBool,
}

/// The communicator that a thread used last, which spares it the lock.
#[derive(Default)]
pub struct LastComm {
    handle: usize,
    changes: u64,
    known: Known,
}

#[derive(Default)]
struct Table {
    live: FxHashMap<usize, Entry>,
    /// Communicators on their way, by the variable in which the handle will appear.
    expected: Vec<Expected>,
    by_unique_id: ChildCounter,
}

struct Expected {
    variable: usize,
    /// Until the call has returned, the variable holds whatever it held before.
    has_returned: bool,
    entry: Entry,
}

struct Entry {
    id: CommId,
    /// Its size is 0 until NCCL can be asked.
    comm: Comm,
    is_described: bool,
    children: ChildCounter,
}

impl Entry {
    fn new(key: u64, rank: CommRank, size: u32) -> Self {
        let (kind, members, remote) = (CommKind::Ccl, Members::default(), Members::default());
        let comm = Comm { kind, key, alias: None, rank, size, members, remote, device: None };
        Self { id: next_comm_id(), comm, is_described: false, children: ChildCounter::default() }
    }

    fn define(&self, process: &Process) {
        define_without_members(process, self.id, &self.comm);
    }

    fn known(&self) -> Known {
        (self.id, CommView { rank: self.comm.rank, size: self.comm.size, ..CommView::default() })
    }
}

/// Defines a communicator as NCCL describes it to a plugin: by a hash, and without its handle.
pub fn define_by_hash(
    process: &Process,
    hash: u64,
    rank: CommRank,
    size: u32,
    device: Option<u32>,
) -> CommId {
    let mut entry = Entry::new(hash, rank, size);
    entry.comm.device = device;
    entry.define(process);
    entry.id
}

/// Defines the group of one device's collective kernels of a library, whose other members are unknown.
pub fn define_for_kernels(process: &Process, library: &str, device: u32) -> CommId {
    let Entry { id, comm, .. } = Entry::new(private_key(), CommRank(0), 0);
    process.define(&Definition::Comm(
        id,
        Comm { kind: CommKind::Kernels, device: Some(device), ..comm },
    ));
    process.define(&Definition::CommName(id, library.into()));
    id
}

impl State {
    /// Whether the hooks know of any communicator, made or in the making.
    pub(super) fn any(&self) -> bool {
        let table = lock(&self.table);
        !table.live.is_empty() || !table.expected.is_empty()
    }

    pub(super) fn device_of(&self, comm: CommId) -> Option<u32> {
        lock(&self.table).live.values().find(|entry| entry.id == comm)?.comm.device
    }

    #[inline(always)]
    pub(super) fn comm_of(
        &self,
        ccl: &Ccl,
        process: &Process,
        arguments: Arguments,
        last: &mut LastComm,
    ) -> Option<Known> {
        let handle = arguments.word(Slot::Comm).filter(|&handle| handle != 0)?;
        if (last.handle, last.changes) == (handle, self.changes.load(Relaxed)) {
            return Some(last.known);
        }
        self.look_up(ccl, process, arguments, handle, last)
    }

    #[inline(never)]
    fn look_up(
        &self,
        ccl: &Ccl,
        process: &Process,
        arguments: Arguments,
        handle: usize,
        last: &mut LastComm,
    ) -> Option<Known> {
        // Other calls are allowed on a communicator that is half made, or half gone.
        let is_in_use = matches!(
            arguments.hook().function.role,
            Role::Collective(_) | Role::Send | Role::Recv | Role::Put | Role::Create(_)
        );
        let mut table = lock(&self.table);
        if !table.live.contains_key(&handle) {
            table.collect_expected();
        }
        let entry = table.live.get(&handle);
        if let Some(entry) = entry.filter(|entry| entry.is_described) {
            *last = LastComm { handle, changes: self.changes.load(Relaxed), known: entry.known() };
            return Some(last.known);
        }
        if !is_in_use {
            return entry.map(Entry::known);
        }
        drop(table);
        // SAFETY: the program is about to use it.
        slow_path(|| unsafe { self.describe(ccl, process, handle) })
    }

    /// Completes a definition with NCCL's own answers.
    ///
    /// # Safety
    /// `handle` must be valid.
    unsafe fn describe(&self, ccl: &Ccl, process: &Process, handle: usize) -> Option<Known> {
        // SAFETY: the caller's promise.
        let description = unsafe { ccl.describe(handle) };
        if description.is_some() {
            process.ccl.plugin.check_loaded(process);
        }
        let mut table = lock(&self.table);
        let Some((rank, size, device)) = description else {
            return table.live.get(&handle).map(Entry::known);
        };
        let Table { live, expected, .. } = &mut *table;
        let entry = live.entry(handle).or_insert_with(|| match expected[..] {
            // Its variable could not be read, or has been reused already.
            [Expected { has_returned: true, .. }] => expected.remove(0).entry,
            _ => {
                process.note("an NCCL communicator was made out of rankscope's sight, so its members are unknown".into());
                Entry::new(private_key(), rank, size)
            }
        });
        (entry.comm.rank, entry.comm.size, entry.comm.device) = (rank, size, device);
        entry.is_described = true;
        entry.define(process);
        Some(entry.known())
    }

    pub(super) fn before_create(&self, process: &Process, arguments: Arguments, call: &mut Call) {
        let Some(variable) = arguments.word(Slot::CommVariable).filter(|&variable| variable != 0)
        else {
            return;
        };
        let mut table = lock(&self.table);
        let entries = table.pending_comms(arguments);
        self.has_expected.store(true, Relaxed);
        let origin = call.as_origin();
        if call.enter.comm == CommId::NONE {
            call.enter.comm = entries.first().map(|entry| entry.id).unwrap_or_default();
        }
        for (variable, entry) in (variable..).step_by(size_of::<usize>()).zip(entries) {
            entry.define(process);
            process.define(&Definition::CommOrigin(entry.id, origin));
            table.expected.retain(|expected| expected.variable != variable);
            table.expected.push(Expected { variable, has_returned: false, entry });
        }
    }

    pub(super) fn after_create(&self, arguments: Arguments, result: i32) {
        let first = arguments.word(Slot::CommVariable).unwrap_or(0);
        let is_single = arguments.has(Slot::Comm);
        let count = if is_single { 1 } else { arguments.int(Slot::ListLength).unwrap_or(1) };
        let variables = first..first + count.max(0) as usize * size_of::<usize>();
        let mut table = lock(&self.table);
        self.changes.fetch_add(1, Relaxed);
        let is_made = |expected: &mut Expected| variables.contains(&expected.variable);
        let made: Vec<_> = table.expected.extract_if(.., is_made).collect();
        if !arguments.hook().function.succeeded(result) {
            return;
        }
        for expected in made {
            // SAFETY: the call has just written the handle there, or null if it is yet to come.
            match unsafe { *(expected.variable as *const usize) } {
                0 => table.expected.push(Expected { has_returned: true, ..expected }),
                handle => drop(table.live.insert(handle, expected.entry)),
            }
        }
    }

    /// At the end of a group, which is when communicators that were split inside it appear.
    #[inline]
    pub(super) fn collect_expected(&self) {
        if self.has_expected.load(Relaxed) {
            let mut table = lock(&self.table);
            table.collect_expected();
            self.has_expected.store(!table.expected.is_empty(), Relaxed);
        }
    }

    pub(super) fn after_free(&self, process: &Process, arguments: Arguments, call: &Call) {
        let handle = arguments.word(Slot::Comm).unwrap_or(0);
        let mut table = lock(&self.table);
        if table.live.get(&handle).is_some_and(|entry| entry.id == call.enter.comm) {
            table.live.remove(&handle);
            self.changes.fetch_add(1, Relaxed);
            process.define(&Definition::CommFreed(call.enter.comm));
        }
        if let Some(log) = process.log().filter(|_| table.live.is_empty()) {
            log.update_rank_info(|rank_info| {
                rank_info.closed |= rank_info.source == RankSource::Ccl
            });
        }
    }
}

impl Table {
    /// The communicators that a call is about to make, as far as its arguments describe them.
    fn pending_comms(&mut self, arguments: Arguments) -> Vec<Entry> {
        let number = |slot| arguments.int(slot).map_or(0, |number| number.max(0) as u32);
        let (rank, size, length) =
            (number(Slot::Rank), number(Slot::Size), number(Slot::ListLength));
        // SAFETY: the list holds `length` `int`s.
        let listed = |index: u32| unsafe { arguments.element::<c_int>(Slot::List, index as usize) };
        // Each rank counts its own uses of an id: one process may hold several ranks.
        let mut key_of =
            |id: u64, rank: u32| hash(&(id, self.by_unique_id.count(hash(&(id, rank)))));
        let parent = arguments.word(Slot::Comm).and_then(|parent| self.live.get_mut(&parent));

        match (parent, unique_id(arguments)) {
            (None, Some(id)) => vec![Entry::new(key_of(id, rank), CommRank(rank as i32), size)],
            (None, None) if arguments.has(Slot::Comm) => Vec::new(),
            // `ncclCommInitAll`
            (None, None) => {
                let key = private_key();
                (0..length).map(|rank| Entry::new(key, CommRank(rank as i32), length)).collect()
            }
            (Some(parent), _) if arguments.hook().function.role == Role::Create(Lineage::Child) => {
                // Every member counts every split, whatever colour it chose.
                let (split, color) =
                    (parent.children.key(parent.comm.key, 0), arguments.int(Slot::Color));
                let child = || Entry::new(hash(&(split, color)), CommRank(0), 0);
                Vec::from_iter((color != Some(NO_COLOR)).then(child))
            }
            // `ncclCommShrink` or `ncclCommGrow`. Newcomers know a grown one by its id alone.
            (Some(parent), id) => {
                let mut excluded: Vec<_> = (0..length).map(listed).collect();
                excluded.sort();
                let key = parent.children.key(parent.comm.key, hash(&(excluded, size)));
                let mut entry = Entry::new(key, CommRank(0), 0);
                entry.comm.alias = id.map(|id| key_of(id, u32::MAX));
                vec![entry]
            }
        }
    }

    fn collect_expected(&mut self) {
        for expected in std::mem::take(&mut self.expected) {
            let handle = expected.has_returned.then(|| read_if_mapped(expected.variable)).flatten();
            match handle.filter(|handle| *handle != 0 && !self.live.contains_key(handle)) {
                Some(handle) => drop(self.live.insert(handle, expected.entry)),
                None => self.expected.push(expected),
            }
        }
    }
}

/// The hash of the unique id that the call was given, or of the first of several.
fn unique_id(arguments: Arguments) -> Option<u64> {
    let by_value = arguments.places().find(|(ty, _)| *ty == Type::UniqueId);
    // SAFETY: the table says that an id lies there, or that the argument points to one.
    let id: UniqueId = unsafe {
        by_value.map(|(_, place)| *place.cast()).or_else(|| arguments.element(Slot::UniqueId, 0))?
    };
    Some(hash(&id))
}

/// For a communicator that no other process is known to share.
fn private_key() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// NCCL fills in a nonblocking communicator's variable from a thread of its own. We look later,
/// when the variable may be gone, so the kernel does the reading.
fn read_if_mapped(variable: usize) -> Option<usize> {
    let mut value = 0usize;
    let local = libc::iovec { iov_base: (&raw mut value).cast(), iov_len: size_of::<usize>() };
    let remote = libc::iovec { iov_base: variable as *mut _, ..local };
    // SAFETY: `local` is valid, and the kernel checks `remote`.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    (read > 0).then_some(value)
}
