//! The tables that NCCL loads, and the functions in them.

use super::abi::{Communicator, Descriptor, Init, Logger, Table, Word, kind};
use super::broadcasts::Counted;
use super::context::Context;
use super::handle::Handle;
use super::{Mode, OF_CALLS_AND_LAUNCHES, abi, calls, launches};
use crate::ccl::comms;
use crate::isolation::Isolated;
use crate::process::Process;
use crate::thread;
use rankscope_format::definition::Definition;
use rankscope_format::rank::CommRank;
use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

#[unsafe(no_mangle)]
static ncclProfiler_v4: Table = table::<4>();
#[unsafe(no_mangle)]
static ncclProfiler_v5: Table = table::<5>();
#[unsafe(no_mangle)]
static ncclProfiler_v6: Table = table::<6>();
#[unsafe(no_mangle)]
static ncclProfiler_v7: Table = table::<7>();

const fn table<const V: u32>() -> Table {
    Table {
        // SAFETY: it points into a constant.
        name: unsafe { &*c"rankscope".as_ptr() },
        init: if V == 4 { Init { v4: Some(init_v4) } } else { Init { later: Some(init::<V>) } },
        start_event: Some(start_event::<V>),
        stop_event: Some(stop_event),
        record_event_state: Some(record_event_state),
        finalize: Some(finalize),
    }
}

unsafe extern "C" fn init_v4(
    context: *mut Word,
    mask: *mut c_int,
    name: *const c_char,
    hash: u64,
    nodes: c_int,
    size: c_int,
    rank: c_int,
    logger: Logger,
) -> c_int {
    // SAFETY: the same arguments, in another order.
    unsafe { init::<4>(context, hash, mask, name, nodes, size, rank, logger) }
}

unsafe extern "C" fn init<const VERSION: u32>(
    context: *mut Word,
    hash: u64,
    mask: *mut c_int,
    name: *const c_char,
    nodes: c_int,
    size: c_int,
    rank: c_int,
    logger: Logger,
) -> c_int {
    let process = Process::get();
    let plugin = &process.ccl.plugin;
    plugin.negotiation.finish();
    let joined = thread::with_state(|_| {
        let _isolated = Isolated::new();
        let mode = Mode::choose(VERSION, plugin.negotiation.newest_version().max(VERSION));
        let mode = *plugin.mode.get_or_init(|| mode);
        let (size, device) = (size as u32, mode.driver.current_device());
        let comm = comms::define_by_hash(process, hash, CommRank(rank), size, device);
        let context = Context::create(comm, CommRank(rank), size, process.ccl.comms.any());
        (context, process.log().map_or(0, |_| mode.mask))
    });
    let (ours, wanted): (Word, u64) = joined.unwrap_or_default();
    // SAFETY: NCCL's two pointers are valid, and the mask lives as long as NCCL does.
    unsafe {
        *context = ours;
        let comm = Communicator { hash, name, nodes, size, rank, logger };
        plugin.chain.init(VERSION, ours, comm, mask, wanted);
    }
    0
}

unsafe extern "C" fn start_event<const VERSION: u32>(
    context: Word,
    handle: *mut Word,
    event: *mut Descriptor,
) -> c_int {
    // SAFETY: NCCL's descriptor is valid for this call.
    let ours = |parent| unsafe { start_ours(context, (*event).kind(VERSION), parent, &*event) };
    // SAFETY: both pointers are NCCL's, and valid for this call.
    unsafe { *handle = Process::get().ccl.plugin.chain.start(VERSION, context, event, ours) };
    0
}

/// # Safety
/// The arguments must be from NCCL's call of `startEvent`.
#[inline(always)]
unsafe fn start_ours(context: Word, kind: u64, parent: Word, event: &Descriptor) -> Word {
    if kind & (kind::KERNEL_CH | kind::PROXY_OP | kind::PROXY_STEP) != 0 {
        return start_on_proxy(context, kind, parent.into(), event).map_or(0, Word::from);
    }
    // SAFETY: these are raised in the process whose communicator it is.
    let context = (kind & OF_CALLS_AND_LAUNCHES != 0).then(|| unsafe { Context::at(context) });
    let Some(context) = context.flatten() else { return 0 };
    match kind {
        kind::COLL_API => start_as::<{ kind::COLL_API }>(context, parent, event),
        kind::P2P_API => start_as::<{ kind::P2P_API }>(context, parent, event),
        kind::COLL => start_as::<{ kind::COLL }>(context, parent, event),
        kind::P2P => start_as::<{ kind::P2P }>(context, parent, event),
        kind::GROUP_API => {
            context.group_root.begin_group();
            0
        }
        kind::GROUP => {
            context.count_launch();
            if context.is_sync_at_risk() { Handle::Group.into() } else { 0 }
        }
        _ if !context.is_sync_at_risk() => 0,
        _ => start_as::<{ kind::KERNEL_LAUNCH }>(context, parent, event),
    }
}

/// Each kind gets code of its own, which is short and has few branches.
#[inline(never)]
fn start_as<const KIND: u64>(context: &Context, parent: Word, event: &Descriptor) -> Word {
    let handle = thread::with_state(
        #[inline(always)]
        |state| start(state, context, KIND, parent.into(), event).map_or(0, Word::from),
    );
    handle.unwrap_or(0)
}

#[inline(always)]
fn start(
    state: &mut thread::State,
    context: &Context,
    kind: u64,
    parent: Handle,
    event: &Descriptor,
) -> Option<Handle> {
    let plugin = &state.process.ccl.plugin;
    let mode = *plugin.mode.get()?;
    let mut begin_call = |captured: u8| {
        // One is left over when NCCL lists a launch's operations from a host callback.
        if state.ccl.plugin.timed.is_some() {
            state.ccl.plugin.timed = None;
        }
        if plugin.broadcasts.has_ended_channel_times.load(Relaxed) {
            context.lose_sync();
        }
        context.set_capturing(captured != 0);
        captured != 0
    };
    // SAFETY: the event's kind says which member of the union it has, and NCCL raises a launch's
    // event just before it.
    unsafe {
        match kind {
            kind::COLL_API => {
                let call = &event.of.coll_api;
                let captured = begin_call(call.captured);
                if mode.counted_broadcasts != Counted::All && call.function.bytes() == b"Broadcast"
                {
                    plugin.note_broadcast(mode, context, CommRank(call.root), captured);
                }
                calls::issue(state, call.stream, captured)
            }
            kind::P2P_API => {
                let captured = begin_call(event.of.p2p_api.captured);
                calls::issue_p2p(state, context, event.of.p2p_api.stream, captured)
            }
            kind::COLL => launches::collective(state, mode, context, parent, &event.of.coll),
            kind::P2P => launches::p2p(state, mode, context, parent, &event.of.p2p),
            kind::KERNEL_LAUNCH if mode.has_timing() && !context.is_capturing() => {
                state.ccl.plugin.timed = plugin.timers.start(context, event.of.kernel_launch);
                Some(Handle::Launch)
            }
            _ => None,
        }
    }
}

#[inline(never)]
fn start_on_proxy(context: Word, kind: u64, parent: Handle, event: &Descriptor) -> Option<Handle> {
    thread::record(|process, lane| {
        let plugin = &process.ccl.plugin;
        // SAFETY: the event's kind says which member of the union it has. The context is used only
        // if it is this process's.
        unsafe {
            match (kind, parent) {
                (kind::KERNEL_CH, Handle::Operation(operation)) => {
                    let abi::KernelCh { channel, timer } = event.of.kernel_ch;
                    plugin.in_flight.start(lane, operation, channel, plugin.gpu_time(timer))
                }
                // With PXN, this process forwards for another, whose operations it does not know.
                (
                    kind::PROXY_OP,
                    Handle::Operation(operation) | Handle::MutedOperation(operation),
                ) if plugin.mode.get()?.has_detail()
                    && event.of.proxy_op.pid as u32 == std::process::id() =>
                {
                    let comm = Context::at(context)?.comm;
                    Some(plugin.proxy.start_transfer(comm, operation, &event.of.proxy_op))
                }
                (kind::PROXY_STEP, Handle::Proxy(transfer)) => {
                    plugin.proxy.start_step(transfer, event.of.proxy_step as u32)
                }
                _ => None,
            }
        }
    })?
}

unsafe extern "C" fn record_event_state(handle: Word, state: c_int, argument: *mut u64) -> c_int {
    let plugin = &Process::get().ccl.plugin;
    // SAFETY: the argument is null, or valid for this call.
    let (ours, value) =
        unsafe { (plugin.chain.record(handle, state, argument), argument.as_ref()) };
    match (Handle::from(ours), value) {
        (Handle::Channel(operation, channel), Some(&timer))
            if state == abi::state::KERNEL_CH_STOP =>
        {
            let has_detail = plugin.mode.get().is_some_and(|mode| mode.has_detail());
            thread::record(|_, lane| {
                plugin.in_flight.stop(lane, operation, channel, plugin.gpu_time(timer), has_detail)
            });
        }
        (Handle::Proxy(step), Some(&bytes)) => {
            thread::with_state(|_| plugin.proxy.advance(step, state, bytes));
        }
        _ => {}
    }
    0
}

extern "C" fn stop_event(handle: Word) -> c_int {
    let handle = Process::get().ccl.plugin.chain.stop(handle).into();
    if let Handle::Proxy(_) | Handle::Launch | Handle::Group = handle {
        stop(handle);
    }
    0
}

#[inline(never)]
fn stop(handle: Handle) {
    thread::with_state(|state| {
        let (plugin, timed) = (&state.process.ccl.plugin, &mut state.ccl.plugin.timed);
        match handle {
            // SAFETY: NCCL stops the event just after the launch.
            Handle::Launch => *timed = unsafe { timed.take()?.stop() },
            Handle::Group => timed.take()?.submit(),
            Handle::Proxy(id) => plugin.proxy.stop(state.lane()?, id),
            _ => {}
        }
        Some(())
    });
}

extern "C" fn finalize(context: Word) -> c_int {
    let process = Process::get();
    let plugin = &process.ccl.plugin;
    plugin.chain.finalize(context);
    // SAFETY: NCCL finalises in the process where it initialised.
    if let Some(context) = unsafe { Context::at(context) } {
        thread::with_state(|state| {
            let _isolated = Isolated::new();
            plugin.timers.leave(context);
            for finished in plugin.in_flight.forget(context.comm) {
                state.lane().into_iter().for_each(|lane| lane.activity(finished));
            }
            process.define(&Definition::CommFreed(context.comm));
        });
    }
    0
}
