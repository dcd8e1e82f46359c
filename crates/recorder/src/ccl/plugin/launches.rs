//! Records an operation when NCCL launches it: once for a call, and once for each replay.

use super::Mode;
use super::abi::{Coll, P2p, Text};
use super::calls::Likeness;
use super::handle::{Context, Handle};
use crate::process::lock;
use crate::sizes::{self, Buffer, Seat};
use crate::thread;
use rankscope_format::activity::Enqueued;
use rankscope_format::event::{Enter, NO_PEER};
use rankscope_format::functions::{FunctionId, Pattern, Role};
use rustc_hash::FxHashSet;
use std::sync::Mutex;

const SEND: FunctionId = FunctionId::of(b"ncclSend");
const RECV: FunctionId = FunctionId::of(b"ncclRecv");
/// A message is dealt out to its channels in multiples of this. One that gets none says nothing.
const P2P_GRAIN: u64 = 4096;

#[derive(Default)]
pub struct State {
    /// Captured calls that no hook saw, and that have been counted at their first replay.
    replayed: Mutex<FxHashSet<u64>>,
}

struct Launch {
    what: Enqueued,
    likeness: Likeness,
    /// How many channels will report, or 0 if that is unknown.
    reporting: u32,
    /// The input and the output of its call.
    sizes: (u64, u64),
}

#[inline(never)]
pub fn collective(
    state: &mut thread::State,
    mode: Mode,
    context: Context,
    parent: Handle,
    rank: i32,
    event: &Coll,
) -> Option<Handle> {
    let pattern = match event.function.bytes() {
        b"AllReduce" => Pattern::AllReduce,
        b"AllGather" => Pattern::AllGather,
        b"ReduceScatter" => Pattern::ReduceScatter,
        b"Broadcast" => Pattern::Broadcast,
        b"Reduce" => Pattern::Reduce,
        b"AlltoAll" => Pattern::AllToAll,
        b"Gather" => Pattern::Gather,
        b"Scatter" => Pattern::Scatter,
        _ => return None,
    };
    let function = FunctionId::of(b"nccl").then(event.function.bytes());
    let block = Block(size_of_data(event.count, event.datatype));
    let seat = Seat { rank: rank as u32, size: context.size, ..Seat::default() };
    let sizes = sizes::of_collective(pattern, &seat, event.root, &block, &block);
    let is_rooted = matches!(pattern, Pattern::Broadcast | Pattern::Reduce);
    // Kernels for symmetric memory have no channels. Collectives in the network have uncounted ones.
    let algorithm = event.algorithm.bytes();
    let has_channels =
        event.channels > 0 || algorithm.starts_with(b"COLLNET") || algorithm.starts_with(b"NVLS");
    let what = Enqueued {
        function,
        comm: context.comm,
        peer: if is_rooted { event.root } else { NO_PEER },
        bytes: sizes.0.max(sizes.1),
        algorithm: state.ccl.plugin.name(state.process, algorithm),
        protocol: state.ccl.plugin.name(state.process, event.protocol.bytes()),
        channels: event.channels.into(),
        is_timed: mode.has_timing() && has_channels,
        ..Enqueued::default()
    };
    let likeness = Likeness {
        role: Role::Collective(pattern),
        buffer: event.send_buffer,
        peer: NO_PEER,
        bytes: what.bytes,
    };
    enqueue(state, context, parent, Launch { what, likeness, reporting: what.channels, sizes })
}

#[inline(always)]
pub fn p2p(
    state: &mut thread::State,
    mode: Mode,
    context: Context,
    parent: Handle,
    rank: i32,
    event: &P2p,
) -> Option<Handle> {
    let (bytes, peer) = (size_of_data(event.count, event.datatype), event.peer);
    // A message to oneself is a plain copy.
    let is_timed = mode.has_timing() && peer != rank;
    let reporting = if is_timed { channels_with_data(bytes, event.channels) } else { 0 };
    if let Handle::Part(ticket) = parent {
        return enqueue_part(state, mode, context, ticket, reporting);
    }
    let (function, role, sizes) = match event.function.bytes() {
        b"Send" => (SEND, Role::Send, (bytes, 0)),
        _ => (RECV, Role::Recv, (0, bytes)),
    };
    let (comm, channels) = (context.comm, event.channels.into());
    let what = Enqueued { function, comm, peer, bytes, channels, is_timed, ..Enqueued::default() };
    let likeness = Likeness { role, buffer: event.buffer, peer, bytes };
    enqueue(state, context, parent, Launch { what, likeness, reporting, sizes })
}

#[inline(always)]
fn enqueue(
    state: &mut thread::State,
    context: Context,
    parent: Handle,
    Launch { what, likeness, reporting, sizes }: Launch,
) -> Option<Handle> {
    let (process, depth) = (state.process, state.depth as u8);
    let plugin = &process.ccl.plugin;
    let (ticket, is_unseen) = match parent {
        Handle::Call(ticket) => (ticket, false),
        Handle::UnseenCall(ticket) => (ticket, true),
        Handle::UnseenCapture(ticket) => (ticket, lock(&plugin.launches.replayed).insert(ticket)),
        _ => (plugin.calls.claim(likeness).unwrap_or(0), !context.is_hooked),
    };
    let what = Enqueued { operation: state.ccl.plugin.serial(), ticket, ..what };
    let journal = state.journal()?;
    if is_unseen && process.selection.includes(what.function.function()) {
        let (Enqueued { function, comm, peer, .. }, (sent, received)) = (what, sizes);
        let enter = Enter { function, depth, comm, peer, sent, received, ..Enter::default() };
        journal.unseen_call(enter, what);
    } else if depth > 0 && !what.is_timed {
        journal.activity_of_call(what);
    } else {
        journal.activity(what);
    }
    if what.is_timed {
        plugin.flights.expect(journal, what.comm, what.operation, reporting, true);
    }
    Some(Handle::Operation(what.operation))
}

#[inline(never)]
fn enqueue_part(
    state: &mut thread::State,
    mode: Mode,
    Context { comm, size, .. }: Context,
    ticket: u64,
    reporting: u32,
) -> Option<Handle> {
    let plugin = &state.process.ccl.plugin;
    let whole = plugin.calls.next_part(ticket, || state.ccl.plugin.serial())?;
    let (journal, operation) = (state.journal()?, whole.operation);
    let is_timed = mode.has_timing() && size > 1;
    if whole.enqueued == 1 {
        let (function, peer, bytes) = (whole.function, whole.root, whole.bytes);
        let blank = Enqueued::default();
        journal.activity(Enqueued {
            operation,
            ticket,
            function,
            comm,
            peer,
            bytes,
            is_timed,
            ..blank
        });
    }
    if is_timed {
        plugin.flights.expect(journal, comm, operation, reporting, whole.enqueued == whole.parts);
    }
    Some(Handle::Operation(operation))
}

/// NCCL has no name for `ncclUint8`, and RCCL has its own for the other types of one byte.
#[inline(always)]
fn size_of_data(count: usize, datatype: Text) -> u64 {
    let size = match datatype.bytes() {
        [.., b'1', b'6'] => 2,
        [.., b'3', b'2'] => 4,
        [.., b'6', b'4'] => 8,
        _ => 1,
    };
    (count as u64).saturating_mul(size)
}

fn channels_with_data(bytes: u64, channels: u8) -> u32 {
    match channels {
        0 | 1 => channels.into(),
        _ => {
            let share = bytes.div_ceil(channels.into()).max(1).next_multiple_of(P2P_GRAIN);
            bytes.div_ceil(share).max(1) as u32
        }
    }
}

struct Block(u64);

impl Buffer for Block {
    fn is_in_place(&self) -> bool {
        false
    }

    fn block(&self, _: u32) -> u64 {
        self.0
    }

    fn blocks(&self, count: u32) -> u64 {
        self.0.saturating_mul(count.into())
    }
}
