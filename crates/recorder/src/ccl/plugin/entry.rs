//! The tables that NCCL loads, and the functions in them.

use super::abi::{Communicator, Descriptor, Init, Logger, Table, Word, kind};
use super::context::Context;
use super::handle::Handle;
use super::{Mode, abi, calls};
use crate::isolation::Isolated;
use crate::process::Process;
use crate::thread;
use rankscope_format::definition::Definition;
use rankscope_format::rank::CommRank;
use std::ffi::{c_char, c_int};

const OF_CALLS_AND_LAUNCHES: u64 =
    kind::GROUP_API | kind::COLL_API | kind::P2P_API | kind::COLL | kind::P2P | kind::KERNEL_LAUNCH;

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
        if mode.has_channels() {
            process.ccl.operations.channels.turn_on();
        }
        let context = Context::create(process, hash, CommRank(rank), size as u32);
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
    // SAFETY: the caller's promise.
    let handle =
        thread::with_state(|state| unsafe { start(state, context, kind, parent.into(), event) });
    handle.flatten().map_or(0, Word::from)
}

/// # Safety
/// As for [`start_ours`].
unsafe fn start(
    state: &mut thread::State,
    context: &Context,
    kind: u64,
    parent: Handle,
    event: &Descriptor,
) -> Option<Handle> {
    let plugin = &state.process.ccl.plugin;
    let mode = *plugin.mode.get()?;
    // SAFETY: the event's kind says which member of the union it has, and NCCL raises a launch's
    // event just before it.
    unsafe {
        match kind {
            kind::GROUP_API => {
                context.group_root.begin_group();
                calls::hooked_call(state).is_none().then_some(Handle::UnseenGroup)
            }
            kind::COLL_API => {
                let call = &event.of.coll_api;
                if mode.may_miscount_broadcasts
                    && call.function.bytes() == b"Broadcast"
                    && (context.group_root.add(CommRank(call.root)) || call.captured != 0)
                {
                    plugin.chain.withdraw(kind::KERNEL_CH);
                }
                calls::collective_called(state, context, call)
            }
            kind::P2P_API => calls::message_called(state, context, &event.of.p2p_api),
            kind::COLL => calls::collective(state, context, parent, &event.of.coll),
            kind::P2P => calls::message(state, context, parent, &event.of.p2p),
            _ => {
                calls::launching(state, context);
                None
            }
        }
    }
}

#[inline(never)]
fn start_on_proxy(context: Word, kind: u64, parent: Handle, event: &Descriptor) -> Option<Handle> {
    let ccl = &Process::get().ccl;
    let (plugin, mode) = (&ccl.plugin, ccl.plugin.mode.get().filter(|mode| mode.has_detail())?);
    // SAFETY: the event's kind says which member of the union it has. The context is used only if it
    // is this process's.
    thread::with_state(|_| unsafe {
        match (kind, parent) {
            (kind::KERNEL_CH, Handle::Operation(ticket) | Handle::DeferredOperation(ticket))
                if mode.has_channels() =>
            {
                let (comm, abi::KernelCh { channel, timer }) =
                    (Context::at(context)?.comm()?, event.of.kernel_ch);
                Some(Handle::Channel(ccl.operations.channels.start(
                    ticket,
                    comm,
                    channel,
                    plugin.gpu_time(timer),
                )))
            }
            // With PXN, this process forwards for another, whose operations it does not know.
            (kind::PROXY_OP, Handle::Operation(_) | Handle::DeferredOperation(_))
                if event.of.proxy_op.pid as u32 == std::process::id() =>
            {
                let operation =
                    if let Handle::Operation(operation) = parent { operation } else { 0 };
                let comm = Context::at(context)?.comm()?;
                Some(plugin.proxy.start_transfer(comm, operation, &event.of.proxy_op))
            }
            (kind::PROXY_STEP, Handle::Proxy(transfer)) => {
                plugin.proxy.start_step(transfer, event.of.proxy_step as u32)
            }
            _ => None,
        }
    })?
}

unsafe extern "C" fn record_event_state(handle: Word, state: c_int, argument: *mut u64) -> c_int {
    let plugin = &Process::get().ccl.plugin;
    // SAFETY: the argument is null, or valid for this call.
    let (ours, value) =
        unsafe { (plugin.chain.record(handle, state, argument), argument.as_ref()) };
    match (Handle::from(ours), value) {
        (Handle::Channel(id), Some(&timer)) if state == abi::state::KERNEL_CH_STOP => {
            thread::record(|process, lane| {
                process.ccl.operations.channels.stop(lane, id, plugin.gpu_time(timer))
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
    let plugin = &Process::get().ccl.plugin;
    match plugin.chain.stop(handle).into() {
        Handle::UnseenGroup => {
            // SAFETY: NCCL stops a group's event last, before its call returns.
            thread::with_state(|state| unsafe { calls::unseen_group_ended(state) });
        }
        Handle::Proxy(id) => _ = thread::record(|_, lane| plugin.proxy.stop(lane, id)),
        _ => {}
    }
    0
}

extern "C" fn finalize(context: Word) -> c_int {
    Process::get().ccl.plugin.chain.finalize(context);
    // SAFETY: NCCL finalises in the process where it initialised.
    if let Some(&comm) = unsafe { Context::at(context) }.and_then(|it| it.defined_as.get()) {
        thread::record(|process, lane| {
            let _isolated = Isolated::new();
            process.ccl.operations.close(lane, comm);
            process.define(&Definition::CommFreed(comm));
        });
    }
    0
}
