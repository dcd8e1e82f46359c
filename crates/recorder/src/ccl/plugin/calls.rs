//! Gives a ticket to each call that hands NCCL work. Its operations name that ticket later.

use super::broadcasts::Counted;
use super::context::Context;
use super::handle::Handle;
use super::launches::Source;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::log::ThreadLane;
use crate::process::{Process, lock};
use crate::{ccl, thread};
use rankscope_format::activity::Issued;
use rankscope_format::functions::{Api, FunctionId, Pattern, Role, Slot};
use rankscope_format::rank::CommRank;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Nothing says when a graph is destroyed, or that a call will never be launched.
const MOST_ANNOUNCED: usize = 1 << 14;

#[derive(Default)]
pub struct State {
    composites: Mutex<FxHashMap<u64, Composite>>,
    announced: Mutex<VecDeque<(CallKey, Issued)>>,
    /// The last of them went into a graph.
    is_capturing: AtomicBool,
    /// Captured calls that no hook saw, and that have been counted at their first replay.
    pub replayed: Mutex<FxHashSet<u64>>,
}

/// A collective that NCCL carries out as sends and receives, as it does an all-to-all.
#[derive(Clone, Copy)]
pub struct Composite {
    pub function: FunctionId,
    pub root: CommRank,
    pub bytes: u64,
    pub parts: u32,
    /// How many of them the current launch has reached, and the operation that they belong to.
    pub enqueued: u32,
    pub operation: u64,
    pub source: Source,
}

/// What a call and its operation have in common, for version 4, which does not link the two.
#[derive(Clone, Copy, PartialEq)]
pub struct CallKey {
    pub role: Role,
    pub buffer: usize,
    pub peer: CommRank,
    pub bytes: u64,
}

impl State {
    /// Counts a part as enqueued. The first of each launch takes its operation from `begin`.
    pub fn next_part(
        &self,
        ticket: u64,
        begin: impl FnOnce() -> (u64, Source),
    ) -> Option<Composite> {
        let mut composites = lock(&self.composites);
        let composite = composites.get_mut(&ticket)?;
        composite.enqueued = composite.enqueued % composite.parts + 1;
        if composite.enqueued == 1 {
            (composite.operation, composite.source) = begin();
        }
        let is_over = composite.enqueued == composite.parts && !is_captured(ticket);
        if is_over { composites.remove(&ticket) } else { Some(*composite) }
    }

    /// The ticket of the oldest call like this that has yet to be launched. Failing that, this is
    /// a replay, and equal calls of a graph take turns.
    pub fn claim(&self, key: CallKey) -> Option<u64> {
        let mut announced = lock(&self.announced);
        let find = |captured| {
            announced.iter().position(|call| call.0 == key && call.1.captured == captured)
        };
        let place = find(false).or_else(|| find(true))?;
        let call = announced.remove(place)?;
        announced.extend(call.1.captured.then_some(call));
        Some(call.1.ticket)
    }

    pub fn is_capturing(&self) -> bool {
        self.is_capturing.load(Relaxed)
    }
}

/// A ticket is all that a launch knows of its call, so its lowest bit says whether this is a replay.
#[inline(always)]
fn ticket_for(serial: u64, captured: bool) -> u64 {
    serial << 1 | u64::from(captured)
}

#[inline(always)]
pub fn is_captured(ticket: u64) -> bool {
    ticket & 1 == 1
}

#[inline(always)]
fn new_ticket(state: &mut thread::State, stream: usize, captured: bool) -> Option<u64> {
    let ticket = ticket_for(state.ccl.plugin.serial(), captured);
    let issued = Issued { ticket, stream: stream as u64, captured };
    match open_call(state) {
        Some(_) => state.lane()?.activity_of_call(issued),
        None => state.lane()?.activity(issued),
    }
    Some(ticket)
}

#[inline(always)]
fn open_call(state: &mut thread::State) -> Option<(&mut Call, Role)> {
    let call = state.calls.get_mut(state.depth.wrapping_sub(1))?;
    let function = call.hook?.function;
    (function.api == Api::Ccl).then_some((call, function.role))
}

#[inline(always)]
pub fn issue(state: &mut thread::State, stream: usize, captured: bool) -> Option<Handle> {
    let ticket = new_ticket(state, stream, captured)?;
    Some(match open_call(state) {
        Some(_) => Handle::Call(ticket),
        None => Handle::UnseenCall(ticket),
    })
}

#[inline(always)]
pub fn issue_p2p(
    state: &mut thread::State,
    context: &Context,
    stream: usize,
    captured: bool,
) -> Option<Handle> {
    let call = open_call(state).map(|(call, role)| (call.enter.peer, role));
    if call.is_none_or(|(peer, _)| peer == CommRank::NONE || peer == context.rank) {
        context.risk_sync();
    }
    match call {
        Some((_, Role::Collective(_))) => {
            issue_part(state, context, stream, captured).map(Handle::Part)
        }
        _ => issue(state, stream, captured),
    }
}

#[inline(never)]
fn issue_part(
    state: &mut thread::State,
    context: &Context,
    stream: usize,
    captured: bool,
) -> Option<u64> {
    let calls = &state.process.ccl.plugin.calls;
    let ticket = match open_call(state)?.0.ticket {
        0 => new_ticket(state, stream, captured)?,
        ticket => ticket,
    };
    let (call, role) = open_call(state)?;
    call.ticket = ticket;
    let (sent, received) = (call.enter.sent, call.enter.received);
    let bytes = match role {
        Role::Collective(Pattern::Gather) => sent.saturating_mul(context.size.into()),
        Role::Collective(Pattern::Scatter) => received.saturating_mul(context.size.into()),
        _ => sent.max(received),
    };
    let (function, root) = (call.enter.function, call.enter.peer);
    let source = Source::None;
    let first = Composite { function, root, bytes, parts: 0, enqueued: 0, operation: 0, source };
    lock(&calls.composites).entry(ticket).or_insert(first).parts += 1;
    Some(ticket)
}

/// For the hooks, once they have recorded a call's entry.
#[inline(always)]
pub fn announce(
    process: &Process,
    local: &mut ccl::Local,
    lane: &mut ThreadLane,
    arguments: Arguments,
    call: &Call,
) {
    let plugin = &process.ccl.plugin;
    plugin.chain.refresh_mask();
    lane.prefetch();
    if plugin.mode.get().is_some_and(|mode| mode.version == 4) {
        announce_to_v4(process, local.plugin.serial(), lane, arguments, call);
    }
}

#[inline(never)]
fn announce_to_v4(
    process: &Process,
    serial: u64,
    lane: &mut ThreadLane,
    arguments: Arguments,
    call: &Call,
) {
    use Pattern::*;
    let (plugin, role) = (&process.ccl.plugin, arguments.hook().function.role);
    let bytes = call.enter.sent.max(call.enter.received);
    let peer = match role {
        Role::Send | Role::Recv => call.enter.peer,
        Role::Collective(AllReduce | AllGather | ReduceScatter | Broadcast | Reduce)
            if bytes > 0 =>
        {
            CommRank::NONE
        }
        _ => return,
    };
    let may_go_uncounted = |mode: &super::Mode| mode.counted_broadcasts != Counted::All;
    if role == Role::Collective(Broadcast) && plugin.mode.get().is_some_and(may_go_uncounted) {
        plugin.broadcasts.of_any_comm.expect();
    }
    let buffer = arguments.word(Slot::SendBuffer).or(arguments.word(Slot::RecvBuffer)).unwrap_or(0);
    let stream = arguments.word(Slot::Stream).unwrap_or(0);
    let captured = plugin.mode.get().is_some_and(|mode| mode.driver.is_capturing(stream));
    plugin.calls.is_capturing.store(captured, Relaxed);
    let issued = Issued { ticket: ticket_for(serial, captured), stream: stream as u64, captured };
    lane.activity_of_call(issued);
    let mut announced = lock(&plugin.calls.announced);
    if announced.len() == MOST_ANNOUNCED {
        announced.pop_front();
    }
    announced.push_back((CallKey { role, buffer, peer, bytes }, issued));
}
