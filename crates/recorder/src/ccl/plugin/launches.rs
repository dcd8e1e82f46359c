//! Records an operation when NCCL launches it: once for a call, and once for each replay.

use super::Mode;
use super::abi::{Coll, P2p};
use super::calls::{CallKey, Composite, is_captured};
use super::context::Context;
use super::event_timer::TimedLaunch;
use super::handle::Handle;
use crate::process::lock;
use crate::sizes::{self, Buffer, CommView};
use crate::thread;
use rankscope_format::activity::Enqueued;
use rankscope_format::event::Enter;
use rankscope_format::functions::{FunctionId, Pattern, Role};
use rankscope_format::rank::CommRank;

const SEND: FunctionId = FunctionId::of(b"ncclSend");
const RECV: FunctionId = FunctionId::of(b"ncclRecv");
/// A message is dealt out to its channels in multiples of this. One that gets none says nothing.
const P2P_GRAIN: u64 = 4096;

/// Where an operation's times will come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Channels,
    Events,
    None,
}

impl Source {
    #[inline(never)]
    fn of(state: &thread::State, mode: Mode, context: &Context, ticket: u64) -> Self {
        if !mode.has_timing() || context.size == 1 {
            return Self::None;
        }
        // The host counts a replay's work only while the communicator's latest call is a capture.
        let is_capturing = match mode.version {
            4 => state.process.ccl.plugin.calls.is_capturing(),
            _ => context.is_capturing(),
        };
        if is_captured(ticket) != is_capturing {
            context.lose_sync();
        }
        if context.is_in_sync() && !state.process.ccl.plugin.broadcasts.of_any_comm.is_awaited() {
            return Self::Channels;
        }
        let timed = state.ccl.plugin.timed.as_ref();
        let timed = timed.filter(|timed| timed.is_of(context) && !is_captured(ticket));
        if !timed.is_some_and(TimedLaunch::has_timed_end) {
            context.explain_missing_times(state.process);
        }
        if timed.is_some() { Self::Events } else { Self::None }
    }

    #[inline(always)]
    fn handle(self, operation: u64) -> Handle {
        match self {
            Self::Channels => Handle::Operation(operation),
            _ => Handle::MutedOperation(operation),
        }
    }

    /// Waits for an operation's times, or for those of one more of its parts.
    #[inline(always)]
    fn expect(
        self,
        state: &mut thread::State,
        context: &Context,
        operation: u64,
        channels: u32,
        is_last_part: bool,
    ) -> Option<()> {
        let reports = match self {
            Self::Channels => channels,
            Self::Events => state.ccl.plugin.timed.as_mut()?.include(operation).into(),
            Self::None => return None,
        };
        let in_flight = &state.process.ccl.plugin.in_flight;
        in_flight.expect(state.lane()?, context, operation, reports, is_last_part);
        Some(())
    }
}

struct Launch {
    /// Here `is_timed` says whether there is anything to time.
    what: Enqueued,
    key: CallKey,
    /// How many channels will report, or 0 if that is unknown.
    reporting: u32,
    /// The input and the output of its call.
    sizes: (u64, u64),
}

/// # Safety
/// NCCL must be starting `event`.
#[inline(always)]
pub unsafe fn collective(
    state: &mut thread::State,
    mode: Mode,
    context: &Context,
    parent: Handle,
    event: &Coll,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let (name, datatype, algorithm, protocol) = unsafe {
        let Coll { function, datatype, algorithm, protocol, .. } = event;
        (function.bytes(), datatype.bytes(), algorithm.bytes(), protocol.bytes())
    };
    let pattern = match name {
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
    if pattern == Pattern::Broadcast {
        context.broadcast_listing.see();
        state.process.ccl.plugin.broadcasts.of_any_comm.see();
    }
    let function = FunctionId::of(b"nccl").then(name);
    let block = Block(size_of_data(event.count, datatype));
    let root = CommRank(event.root);
    let view = CommView { rank: context.rank, size: context.size, ..CommView::default() };
    let sizes = sizes::of_collective(pattern, &view, root, &block, &block);
    let is_rooted = matches!(pattern, Pattern::Broadcast | Pattern::Reduce);
    // Kernels for symmetric memory have no channels. Collectives in the network have uncounted ones.
    let has_channels =
        event.channels > 0 || algorithm.starts_with(b"COLLNET") || algorithm.starts_with(b"NVLS");
    let what = Enqueued {
        function,
        comm: context.comm,
        peer: if is_rooted { root } else { CommRank::NONE },
        bytes: sizes.0.max(sizes.1),
        algorithm: state.ccl.plugin.name(state.process, algorithm),
        protocol: state.ccl.plugin.name(state.process, protocol),
        channels: event.channels.into(),
        is_timed: has_channels,
        ..Enqueued::default()
    };
    let (role, buffer) = (Role::Collective(pattern), event.send_buffer);
    let key = CallKey { role, buffer, peer: CommRank::NONE, bytes: what.bytes };
    enqueue(state, mode, context, parent, Launch { what, key, reporting: what.channels, sizes })
}

/// # Safety
/// NCCL must be starting `event`.
#[inline(always)]
pub unsafe fn p2p(
    state: &mut thread::State,
    mode: Mode,
    context: &Context,
    parent: Handle,
    event: &P2p,
) -> Option<Handle> {
    // SAFETY: by the caller's promise.
    let (name, datatype) = unsafe { (event.function.bytes(), event.datatype.bytes()) };
    let (bytes, peer) = (size_of_data(event.count, datatype), CommRank(event.peer));
    // A message to oneself is a plain copy, which the host does not count among a channel's work.
    // Nor does it count a channel that is left without data.
    let is_timed = peer != context.rank;
    let reporting = if is_timed { channels_with_data(bytes, event.channels) } else { 0 };
    if !is_timed || reporting < event.channels.into() {
        context.lose_sync();
    }
    if let Handle::Part(ticket) = parent {
        let (source, operation) = enqueue_part(state, mode, context, ticket, reporting)?;
        return Some(source.handle(operation));
    }
    let (function, role, sizes) = match name {
        b"Send" => (SEND, Role::Send, (bytes, 0)),
        _ => (RECV, Role::Recv, (0, bytes)),
    };
    let (comm, channels) = (context.comm, event.channels.into());
    let what = Enqueued { function, comm, peer, bytes, channels, is_timed, ..Enqueued::default() };
    let key = CallKey { role, buffer: event.buffer, peer, bytes };
    enqueue(state, mode, context, parent, Launch { what, key, reporting, sizes })
}

#[inline(always)]
fn enqueue(
    state: &mut thread::State,
    mode: Mode,
    context: &Context,
    parent: Handle,
    Launch { what, key, reporting, sizes }: Launch,
) -> Option<Handle> {
    let (process, depth) = (state.process, state.depth as u8);
    let plugin = &process.ccl.plugin;
    let (ticket, is_unseen) = match parent {
        Handle::Call(ticket) => (ticket, false),
        Handle::UnseenCall(ticket) => {
            (ticket, !is_captured(ticket) || lock(&plugin.calls.replayed).insert(ticket))
        }
        _ => (plugin.calls.claim(key).unwrap_or(0), !context.is_hooked),
    };
    let source =
        if what.is_timed { Source::of(state, mode, context, ticket) } else { Source::None };
    let (operation, is_timed) = (state.ccl.plugin.serial(), source != Source::None);
    let what = Enqueued { operation, ticket, is_timed, ..what };
    let lane = state.lane()?;
    if is_unseen && process.selection.includes(what.function.function()) {
        let (Enqueued { function, comm, peer, .. }, (sent, received)) = (what, sizes);
        let enter = Enter { function, depth, comm, peer, sent, received, ..Enter::default() };
        lane.unseen_call(enter, what);
    } else if depth > 0 && !what.is_timed {
        lane.activity_of_call(what);
    } else {
        lane.activity(what);
    }
    source.expect(state, context, operation, reporting, true);
    Some(source.handle(operation))
}

#[inline(never)]
fn enqueue_part(
    state: &mut thread::State,
    mode: Mode,
    context: &Context,
    ticket: u64,
    reporting: u32,
) -> Option<(Source, u64)> {
    let plugin = &state.process.ccl.plugin;
    let source = Source::of(state, mode, context, ticket);
    let whole = plugin.calls.next_part(ticket, || (state.ccl.plugin.serial(), source))?;
    let (lane, comm, operation) = (state.lane()?, context.comm, whole.operation);
    let is_timed = source != Source::None;
    if whole.enqueued == 1 {
        let Composite { function, root: peer, bytes, .. } = whole;
        let what = Enqueued { function, comm, peer, bytes, ..Enqueued::default() };
        lane.activity(Enqueued { operation, ticket, is_timed, ..what });
    }
    if source != whole.source {
        plugin.in_flight.give_up(lane, operation);
        return Some((Source::None, operation));
    }
    source.expect(state, context, operation, reporting, whole.enqueued == whole.parts);
    Some((source, operation))
}

/// NCCL has no name for `ncclUint8`, and RCCL has its own for the other types of one byte.
#[inline(always)]
fn size_of_data(count: usize, datatype: &[u8]) -> u64 {
    let size = match datatype {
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
    fn block(&self, _: u32) -> u64 {
        self.0
    }

    fn blocks(&self, count: u32) -> u64 {
        self.0.saturating_mul(count.into())
    }
}
