//! Passes events on to a plugin of the user's, just as NCCL would have sent them.
//!
//! NCCL keeps one handle for each event, so with two plugins that is the number of a pair. None of
//! our locks is held while theirs runs.

use super::abi::{Communicator, Descriptor, Table, Word, kind::*};
use crate::process::lock;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::replace;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::*};
use std::sync::{Mutex, OnceLock};

/// These are named as parents after they have stopped, and nothing says for how long.
const OUTLIVING: u64 = GROUP_API | COLL_API | P2P_API | COLL | P2P | CE;
const MOST_STOPPED: usize = 1 << 17;

#[derive(Default)]
pub struct Chain {
    /// Their table, of the version that NCCL has settled on. Null if there is no such plugin.
    next: AtomicPtr<Table>,
    /// NCCL's mask, and the events that we want in it.
    mask: OnceLock<(&'static AtomicI32, c_int)>,
    /// Those that we have ceased to want.
    withdrawn: AtomicI32,
    /// What they take for NCCL's mask. They may change it at any time.
    their_mask: AtomicI32,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    contexts: FxHashMap<Word, Word>,
    last_pair: Word,
    pairs: FxHashMap<Word, Pair>,
    stopped: VecDeque<Word>,
}

#[derive(Clone, Copy, Default)]
struct Pair {
    ours: Word,
    theirs: Word,
    kind: u64,
    /// Every replay of the graph will name it.
    is_captured: bool,
}

/// The bits of a mask for which NCCL sends an event: its own, and its descendants'.
fn brought_by(kind: u64) -> u64 {
    const IN_OPERATION: u64 = PROXY_OP | PROXY_STEP | NET_PLUGIN | KERNEL_CH | LATER;
    kind | match kind {
        GROUP_API => !PROXY_CTRL,
        COLL_API => COLL | IN_OPERATION | CE,
        P2P_API => P2P | IN_OPERATION,
        GROUP => COLL | P2P | IN_OPERATION,
        COLL | P2P => IN_OPERATION,
        PROXY_OP => PROXY_STEP | NET_PLUGIN,
        PROXY_STEP => NET_PLUGIN,
        KERNEL_CH => LATER,
        PROXY_CTRL | NET_PLUGIN | KERNEL_LAUNCH => 0,
        // We ask for none of the others, so NCCL sends them for their sake.
        _ => !0,
    }
}

impl Chain {
    /// # Safety
    /// `table` must be null, or a plugin's that stays loaded while NCCL uses ours.
    pub unsafe fn follow_with(&self, table: *mut Table) {
        self.next.store(table, Release);
    }

    pub fn is_next(&self, table: usize) -> bool {
        self.next.load(Acquire).addr() == table
    }

    #[inline(always)]
    fn next(&self) -> Option<&Table> {
        // SAFETY: the promise of `follow_with`.
        unsafe { self.next.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn refresh_mask(&self) {
        if let (Some(_), Some(&(mask, ours))) = (self.next(), self.mask.get()) {
            self.store_mask(mask, ours);
        }
    }

    /// Takes events out of our part of the mask, for all later calls on any communicator.
    pub fn withdraw(&self, kinds: u64) {
        self.withdrawn.fetch_or(kinds as c_int, Relaxed);
        self.mask.get().inspect(|&&(mask, ours)| self.store_mask(mask, ours));
    }

    #[inline(always)]
    fn store_mask(&self, mask: &AtomicI32, ours: c_int) {
        mask.store(ours & !self.withdrawn.load(Relaxed) | self.their_mask.load(Relaxed), Relaxed);
    }

    /// # Safety
    /// `comm` and `mask` must be from NCCL's call of `init` in this version.
    pub unsafe fn init(
        &self,
        version: u32,
        context: Word,
        comm: Communicator,
        mask: *mut c_int,
        wanted: u64,
    ) {
        // SAFETY: it is a static variable, which NCCL reads atomically.
        let mask = unsafe { AtomicI32::from_ptr(mask) };
        if let Some(next) = self.next() {
            let Communicator { hash, name, nodes, size, rank, logger } = comm;
            let (mut theirs, bits) = (0, self.their_mask.as_ptr());
            // SAFETY: their table is of this version, and both pointers outlive their uses.
            let result =
                unsafe {
                    match version {
                        4 => next.init.v4.map(|init| {
                            init(&mut theirs, bits, name, hash, nodes, size, rank, logger)
                        }),
                        _ => next.init.later.map(|init| {
                            init(&mut theirs, hash, bits, name, nodes, size, rank, logger)
                        }),
                    }
                };
            if result == Some(0) {
                lock(&self.links).contexts.insert(context, theirs);
            }
        }
        self.mask.get_or_init(|| (mask, wanted as c_int));
        self.store_mask(mask, wanted as c_int);
    }

    /// Returns the handle for NCCL. `ours` is given our handle of the parent.
    ///
    /// # Safety
    /// `event` must be from NCCL's call of `startEvent` in this version.
    #[inline(always)]
    pub unsafe fn start(
        &self,
        version: u32,
        context: Word,
        event: *mut Descriptor,
        ours: impl Fn(Word) -> Word,
    ) -> Word {
        // SAFETY: the caller's promise.
        unsafe {
            match self.next() {
                None => ours((*event).parent),
                Some(next) => self.start_both(next, version, context, event, &ours),
            }
        }
    }

    /// # Safety
    /// As for [`Chain::start`].
    #[inline(never)]
    unsafe fn start_both(
        &self,
        next: &Table,
        version: u32,
        context: Word,
        event: *mut Descriptor,
        ours: &dyn Fn(Word) -> Word,
    ) -> Word {
        self.refresh_mask();
        // SAFETY: the caller's promise. The kind says which member of the union there is, and the
        // descriptor is NCCL's local variable, which is put back as it was.
        unsafe {
            let kind = (*event).kind(version);
            let mut no_group = 0;
            let group: *mut Word = match kind {
                COLL if version > 4 => (&raw mut (*event).of.coll.group).cast(),
                P2P if version > 4 => (&raw mut (*event).of.p2p.group).cast(),
                _ => &mut no_group,
            };
            let is_captured = match kind {
                COLL_API => (*event).of.coll_api.captured != 0,
                P2P_API => (*event).of.p2p_api.captured != 0,
                _ => false,
            };
            let is_foreign =
                kind == PROXY_OP && (*event).of.proxy_op.pid as u32 != std::process::id();
            let (parent, their_group, their_context) = {
                let links = lock(&self.links);
                let pair = |number| links.pairs.get(&number).copied().unwrap_or_default();
                let parent = if is_foreign { Pair::default() } else { pair((*event).parent) };
                (parent, pair(*group).theirs, links.contexts.get(&context).copied())
            };

            let mut pair = Pair { ours: ours(parent.ours), theirs: 0, kind, is_captured };
            let is_wanted = u64::from(self.their_mask.load(Relaxed) as u32) & brought_by(kind) != 0;
            if let (true, Some(context), Some(start)) = (is_wanted, their_context, next.start_event)
            {
                let saved =
                    (replace(&mut (*event).parent, parent.theirs), group.replace(their_group));
                start(context, &mut pair.theirs, event);
                ((*event).parent, *group) = saved;
            }
            if pair.ours == 0 && pair.theirs == 0 { 0 } else { lock(&self.links).add(pair) }
        }
    }

    /// Returns our handle.
    ///
    /// # Safety
    /// The arguments must be those of NCCL's call of `recordEventState`.
    #[inline(always)]
    pub unsafe fn record(&self, handle: Word, state: c_int, argument: *mut u64) -> Word {
        let Some(next) = self.next() else { return handle };
        let pair = lock(&self.links).pairs.get(&handle).copied().unwrap_or_default();
        if let Some(record) = next.record_event_state.filter(|_| pair.theirs != 0) {
            // SAFETY: it is their own handle, and NCCL's argument.
            unsafe { record(pair.theirs, state, argument) };
        }
        pair.ours
    }

    /// Returns our handle.
    #[inline(always)]
    pub fn stop(&self, handle: Word) -> Word {
        let Some(next) = self.next() else { return handle };
        let pair = lock(&self.links).stop(handle).unwrap_or_default();
        if let Some(stop) = next.stop_event.filter(|_| pair.theirs != 0) {
            // SAFETY: it is their own handle.
            unsafe { stop(pair.theirs) };
        }
        pair.ours
    }

    pub fn finalize(&self, context: Word) {
        let theirs = lock(&self.links).contexts.remove(&context).filter(|&theirs| theirs != 0);
        if let Some((finalize, theirs)) = self.next().and_then(|next| next.finalize).zip(theirs) {
            // SAFETY: it is their own context.
            unsafe { finalize(theirs) };
        }
    }
}

impl Links {
    fn add(&mut self, pair: Pair) -> Word {
        self.last_pair += 1;
        self.pairs.insert(self.last_pair, pair);
        self.last_pair
    }

    fn stop(&mut self, number: Word) -> Option<Pair> {
        let pair = *self.pairs.get(&number)?;
        let forgotten = match pair {
            Pair { is_captured: true, .. } => None,
            _ if pair.kind & OUTLIVING == 0 => Some(number),
            _ => {
                self.stopped.push_back(number);
                (self.stopped.len() > MOST_STOPPED).then(|| self.stopped.pop_front()).flatten()
            }
        };
        forgotten.and_then(|number| self.pairs.remove(&number));
        Some(pair)
    }
}
