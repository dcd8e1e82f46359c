//! NCCL's events for a call, and later for each launch of its work.

use super::abi::{Coll, CollApi, P2p, P2pApi};
use super::context::Context;
use super::handle::Handle;
use crate::call::Call;
use crate::ccl::launching::operation_of;
use crate::ccl::operations::{Issue, Outcome, Record, Schedule};
use crate::process::Process;
use crate::sizes::{self, Buffer};
use crate::thread::State;
use rankscope_format::activity::Enqueued;
use rankscope_format::event::NameId;
use rankscope_format::functions::{Api, FunctionId, Pattern};
use rankscope_format::rank::CommRank;

#[derive(Default)]
pub struct Local {
    /// The ticket of the last hooked call that NCCL has told of.
    last_ticket: u64,
    /// NCCL has about ten algorithms and protocols, and this spares a lock.
    names: Vec<(Box<[u8]>, NameId)>,
}

impl Local {
    fn name(&mut self, process: &Process, name: &[u8]) -> NameId {
        let known = self.names.iter().find(|known| *known.0 == *name).map(|known| known.1);
        known.unwrap_or_else(|| {
            let id = process.name(name);
            self.names.push((name.into(), id));
            id
        })
    }
}

/// A collective, send or receive in NCCL's words.
#[derive(Clone, Copy)]
struct Exchange<'a> {
    name: &'a [u8],
    count: usize,
    datatype: &'a [u8],
    /// Or the root.
    peer: CommRank,
}

pub fn hooked_call(state: &State) -> Option<&Call> {
    let call = state.calls.get(state.depth.wrapping_sub(1))?;
    (call.hook?.function.api == Api::Ccl).then_some(call)
}

/// # Safety
/// NCCL must be starting `event`.
pub unsafe fn collective_called(
    state: &mut State,
    context: &Context,
    event: &CollApi,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let (name, datatype) = unsafe { (event.function.bytes(), event.datatype.bytes()) };
    let exchange = Exchange { name, count: event.count, datatype, peer: CommRank(event.root) };
    called(state, context, exchange, event.stream, event.captured != 0)
}

/// # Safety
/// NCCL must be starting `event`.
pub unsafe fn message_called(
    state: &mut State,
    context: &Context,
    event: &P2pApi,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let (name, datatype) = unsafe { (event.function.bytes(), event.datatype.bytes()) };
    let exchange = Exchange { name, count: event.count, datatype, peer: CommRank::NONE };
    called(state, context, exchange, event.stream, event.captured != 0)
}

fn called(
    state: &mut State,
    context: &Context,
    exchange: Exchange,
    stream: usize,
    is_captured: bool,
) -> Option<Handle> {
    let operations = &state.process.ccl.operations;
    let Some(&Call { ticket, enter, .. }) = hooked_call(state) else {
        let issue = Issue { is_captured, ..exchange.unseen(state.process, context)? };
        let issued = operations.issue(&mut state.ccl.launches, issue, stream, || context.device);
        state.lane()?.activity(issued);
        return Some(Handle::Call(issued.ticket));
    };
    (ticket != 0).then_some(())?;
    context.hooked_as.get_or_init(|| enter.comm);
    if std::mem::replace(&mut state.ccl.plugin.last_ticket, ticket) == ticket {
        return Some(Handle::Part(ticket));
    }
    if is_captured && let Some(issued) = operations.set_captured(&mut state.ccl.launches, ticket) {
        state.lane()?.activity_of_call(issued);
    }
    Some(Handle::Call(ticket))
}

/// # Safety
/// NCCL must be about to launch a kernel for `context`.
pub unsafe fn launching(state: &mut State, context: &Context) {
    if let (None, Some(&comm)) = (hooked_call(state), context.defined_as.get()) {
        let (process, launches) = (state.process, &mut state.ccl.launches);
        // SAFETY: the caller's promise.
        unsafe { process.ccl.operations.start(process, launches, |other| other == comm) };
    }
}

/// # Safety
/// NCCL must be ending a call or a group that no hook has seen.
pub unsafe fn unseen_group_ended(state: &mut State) -> Option<()> {
    state.lane()?;
    let State { process, ccl, lane: Some(lane), .. } = state else { return None };
    let mut record = |record: Record| record.write(lane);
    // SAFETY: NCCL has the streams until its call returns.
    unsafe {
        process.ccl.operations.finish(process, &mut ccl.launches, Outcome::Launched, &mut record)
    };
    process.ccl.operations.read_stamps_if_due(lane);
    Some(())
}

/// # Safety
/// NCCL must be starting `event`.
pub unsafe fn collective(
    state: &mut State,
    context: &Context,
    parent: Handle,
    event: &Coll,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let [name, datatype, algorithm, protocol] =
        [&event.function, &event.datatype, &event.algorithm, &event.protocol]
            .map(|it| unsafe { it.bytes() });
    let [algorithm, protocol] =
        [algorithm, protocol].map(|it| state.ccl.plugin.name(state.process, it));
    let schedule = Schedule::Collective { algorithm, protocol, channels: event.channels.into() };
    let exchange = Exchange { name, count: event.count, datatype, peer: CommRank(event.root) };
    scheduled(state, context, parent, exchange, schedule)
}

/// # Safety
/// NCCL must be starting `event`.
pub unsafe fn message(
    state: &mut State,
    context: &Context,
    parent: Handle,
    event: &P2p,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let (name, datatype) = unsafe { (event.function.bytes(), event.datatype.bytes()) };
    let peer = CommRank(event.peer);
    let schedule = Schedule::Message { peer, channels: event.channels.into() };
    scheduled(
        state,
        context,
        parent,
        Exchange { name, count: event.count, datatype, peer },
        schedule,
    )
}

fn scheduled(
    state: &mut State,
    context: &Context,
    parent: Handle,
    exchange: Exchange,
    schedule: Schedule,
) -> Option<Handle> {
    let (process, operations) = (state.process, &state.process.ccl.operations);
    let (ticket, schedule) = match parent {
        Handle::Call(ticket) => (ticket, Some(schedule)),
        Handle::Part(ticket) => (ticket, None),
        _ if process.ccl.plugin.names_calls() => return None,
        // Version 4 has no events for calls.
        _ if context.is_hooked => {
            let (what, _) = exchange.as_operation(context)?;
            let (ticket, comm) = operations.find_open(&state.ccl.launches, what)?;
            context.hooked_as.get_or_init(|| comm);
            (ticket, Some(schedule))
        }
        _ => {
            let issue = exchange.unseen(process, context)?;
            return Some(Handle::Operation(operations.list_unstamped(
                state.lane()?,
                issue,
                schedule,
            )));
        }
    };
    Some(match operations.describe(state.lane()?, ticket, schedule) {
        true => Handle::Operation(ticket),
        false => Handle::DeferredOperation(ticket),
    })
}

impl Exchange<'_> {
    /// With its call's bytes sent and received.
    fn as_operation(self, context: &Context) -> Option<(Enqueued, (u64, u64))> {
        let (function, block) = (FunctionId::of(b"nccl").then(self.name), Block(self.bytes()));
        let message = Enqueued { function, peer: self.peer, bytes: block.0, ..Enqueued::default() };
        let (pattern, peer) = match self.name {
            b"Send" => return Some((message, (block.0, 0))),
            b"Recv" => return Some((message, (0, block.0))),
            b"AllReduce" => (Pattern::AllReduce, CommRank::NONE),
            b"AllGather" => (Pattern::AllGather, CommRank::NONE),
            b"ReduceScatter" => (Pattern::ReduceScatter, CommRank::NONE),
            b"AlltoAll" => (Pattern::AllToAll, CommRank::NONE),
            b"Broadcast" => (Pattern::Broadcast, self.peer),
            b"Reduce" => (Pattern::Reduce, self.peer),
            b"Gather" => (Pattern::Gather, self.peer),
            b"Scatter" => (Pattern::Scatter, self.peer),
            _ => return None,
        };
        let sizes = sizes::of_collective(pattern, &context.view, self.peer, &block, &block);
        let (function, bytes) = operation_of(pattern, function, sizes, context.view.size);
        Some((Enqueued { function, peer, bytes, ..message }, sizes))
    }

    fn unseen(self, process: &Process, context: &Context) -> Option<Issue> {
        let (what, sizes) = self.as_operation(context)?;
        let what = Enqueued { comm: context.define(process), ..what };
        Some(Issue { what, is_captured: false, unseen: Some(sizes) })
    }

    /// NCCL has no name for `ncclUint8`, and RCCL has its own for the other types of one byte.
    fn bytes(self) -> u64 {
        let size = match self.datatype {
            [.., b'1', b'6'] => 2,
            [.., b'3', b'2'] => 4,
            [.., b'6', b'4'] => 8,
            _ => 1,
        };
        (self.count as u64).saturating_mul(size)
    }
}

struct Block(u64);

impl Buffer for Block {
    fn block(&self, _: u32) -> u64 {
        self.0
    }

    fn blocks(&self, count: u32) -> u64 {
        self.0.saturating_mul(count.into())
    }
}
