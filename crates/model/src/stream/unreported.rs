//! Finds the NCCL calls for which NCCL has reported no operation.
//!
//! An operation is reported when its call or its group ends, or on a nonblocking communicator a
//! little later. So a call is pending until it has one, or a later launch on its communicator has.

use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, Enter};
use rankscope_format::functions::{FunctionId, Mode, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, Operation};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Nor is it pending for more calls outside groups, and replays, than this.
const MOST_WAITED: u64 = 256;

#[derive(Default)]
pub struct Unreported {
    /// By their numbers among all calls.
    pending: BTreeMap<u64, Pending>,
    /// Those that have been found, for the caller to take.
    pub found: Vec<Pending>,
    /// For each communicator, the number of the last of those.
    last_found: FxHashMap<CommId, u64>,
    /// The number of the call that began the latest group, or was the latest outside one.
    launch: u64,
    calls_and_replays: u64,
    /// Each thread's latest call.
    latest: FxHashMap<u32, u64>,
    /// How many calls went into graphs, and those of which some have been replayed.
    captured: FxHashMap<(CommId, FunctionId), u64>,
    replayed: FxHashSet<(CommId, FunctionId)>,
}

#[derive(Clone, Copy)]
pub struct Pending {
    pub id: u64,
    pub number: u64,
    pub enter: Enter,
    pub collective: Option<u64>,
    pub is_paused: bool,
    launch: u64,
    calls_and_replays: u64,
}

impl Unreported {
    /// The time of the oldest call that may yet be found.
    pub fn pending_since(&self) -> Option<LocalTime> {
        self.pending.values().next().map(|call| call.enter.time)
    }

    /// Call it for every call. `id` is kept with it.
    #[inline]
    pub fn entered(&mut self, thread: &Thread, call: &Call, id: u64) {
        let function = call.function;
        let is_outside = call.group_depth == 0 && function.role != Role::GroupEnd;
        if is_outside && function.mode != Mode::Poll && function.role != Role::Query {
            self.age();
        }
        if !function.api.runs_on_gpu() {
            return;
        }
        let &Call { number, enter, collective, is_paused, .. } = call;
        let is_exchange = function.enqueues_operation();
        if is_outside && (is_exchange || function.role == Role::GroupStart) {
            self.launch = number;
        }
        self.latest.insert(thread.id, number);
        // NCCL does nothing for an empty one.
        if is_exchange && (enter.sent, enter.received) != (0, 0) {
            let (launch, calls_and_replays) = (self.launch, self.calls_and_replays);
            let pending =
                Pending { id, number, enter, collective, is_paused, launch, calls_and_replays };
            self.pending.insert(number, pending);
        }
    }

    pub fn failed(&mut self, call: &Call) {
        self.pending.remove(&call.number);
    }

    /// The thread's open call has gone into a graph.
    pub fn captured(&mut self, thread: &Thread) {
        let call = self.latest.get(&thread.id).and_then(|number| self.pending.remove(number));
        if let Some(Pending { enter, .. }) = call {
            *self.captured.entry((enter.comm, enter.function)).or_default() += 1;
        }
    }

    /// Returns whether the operation comes too late, after its call was taken to have none.
    pub fn reported(&mut self, operation: &Operation) -> bool {
        let Some(origin) = operation.origin else {
            // Older versions report a collective's sends and receives without naming its call.
            if !operation.what.function.function().is_collective() {
                let is_collective = |_: &u64, call: &mut Pending| call.collective.is_some();
                self.pending.extract_if(self.launch.., is_collective).for_each(drop);
            }
            return false;
        };
        let own = self.pending.remove(&origin.call);
        if operation.is_replay {
            self.replayed.insert((origin.comm, origin.function));
            self.age();
            return false;
        }
        let Some(own) = own else {
            return self.last_found.get(&origin.comm).is_some_and(|&last| origin.call <= last);
        };
        let is_beside = |_: &u64, call: &mut Pending| call.enter.comm == origin.comm;
        let earlier = Vec::from_iter(self.pending.extract_if(..own.launch, is_beside));
        earlier.into_iter().for_each(|(number, call)| self.find(number, call));
        false
    }

    /// Where the log ends. A job that is running, or was killed, may not have got to its last launch.
    pub fn finish(&mut self, has_finished: bool) {
        for (number, call) in std::mem::take(&mut self.pending) {
            if has_finished || call.launch != self.launch {
                self.find(number, call);
            }
        }
    }

    /// Calls in graphs, of a function of which their communicator has reported no replay.
    pub fn never_replayed(&self) -> u64 {
        let silent = self.captured.iter().filter(|(kind, _)| !self.replayed.contains(kind));
        silent.map(|(_, calls)| calls).sum()
    }

    #[inline]
    fn age(&mut self) {
        self.calls_and_replays += 1;
        while let Some(oldest) = self.pending.first_entry()
            && oldest.get().calls_and_replays + MOST_WAITED < self.calls_and_replays
        {
            let (number, call) = oldest.remove_entry();
            self.find(number, call);
        }
    }

    fn find(&mut self, number: u64, call: Pending) {
        self.last_found.insert(call.enter.comm, number);
        self.found.push(call);
    }
}
