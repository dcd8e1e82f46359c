//! The recorder as NCCL's profiler plugin, which is how it learns what the GPU does with a call.
//!
//! NCCL reports the call ([`calls`]), each launch of its work ([`launches`]), and from a proxy
//! thread each channel's start and end ([`flights`]). A plugin of the user's own sits behind ours
//! ([`chain`]). Events can come from a CUDA host callback, so nothing here may call CUDA but `init`.

mod abi;
mod calls;
mod chain;
pub mod choice;
mod flights;
mod handle;
mod launches;
mod local;
mod proxy;

use super::comms;
use super::driver::Driver;
use crate::process::Process;
use crate::thread::{self, Thread};
use abi::{Communicator, Descriptor, Init, Logger, Table, Word, kind};
use handle::{Context, Handle};
use rankscope_format::activity::GpuTime;
use rankscope_format::definition::Definition;
use rankscope_format::settings;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

pub use calls::announce;
pub use local::Local;

#[derive(Default)]
pub struct State {
    /// Set once NCCL has taken us for its plugin.
    mode: OnceLock<Mode>,
    calls: calls::State,
    launches: launches::State,
    flights: flights::Flights,
    proxy: proxy::Steps,
    chain: chain::Chain,
}

#[derive(Clone, Copy)]
struct Mode {
    version: u32,
    mask: u64,
    driver: Driver,
}

impl Mode {
    fn choose(version: u32) -> Self {
        let is_set = |name| std::env::var_os(name).is_some();
        let timing = if is_set(settings::NO_GPU_TIMING) { 0 } else { kind::KERNEL_CH };
        let detail = if is_set(settings::NCCL_DETAIL) { kind::PROXY_STEP } else { 0 };
        Self { version, mask: kind::COLL | kind::P2P | timing | detail, driver: Driver::find() }
    }

    fn has_timing(self) -> bool {
        self.mask & kind::KERNEL_CH != 0
    }

    fn has_detail(self) -> bool {
        self.mask & kind::PROXY_STEP != 0
    }
}

impl State {
    /// Says why GPU times will be missing, if NCCL has made a communicator without us.
    pub fn check_loaded(&self, process: &Process) {
        if self.mode.get().is_none() && Driver::find().is_loaded() {
            process.note(
                "NCCL did not load rankscope as its profiler plugin, so its operations have no GPU \
                 times. That takes NCCL 2.27 or later, and an NCCL_PROFILER_PLUGIN that is unset or \
                 names a plugin that exists"
                    .into(),
            );
        }
    }
}

macro_rules! export {
    ($($name:ident = $version:literal, $init:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static $name: Table = Table {
            // SAFETY: it points into a constant.
            name: unsafe { &*c"rankscope".as_ptr() },
            init: $init,
            start_event: Some(start_event::<$version>),
            stop_event: Some(stop_event),
            record_event_state: Some(record_event_state),
            finalize: Some(finalize),
        };
    )*};
}

export! {
    ncclProfiler_v4 = 4, Init { v4: Some(init_v4) };
    ncclProfiler_v5 = 5, Init { later: Some(init::<5>) };
    ncclProfiler_v6 = 6, Init { later: Some(init::<6>) };
    ncclProfiler_v7 = 7, Init { later: Some(init::<7>) };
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
    let joined = Thread::current().step(|_| {
        let mode = Mode::choose(VERSION);
        let mode = *plugin.mode.get_or_init(|| mode);
        let (rank, size) = (rank as u32, size as u32);
        let comm = comms::define_by_hash(process, hash, rank, size, mode.driver.current_device());
        let is_hooked = process.ccl.comms.any();
        (Context { comm, size, is_hooked }.into(), process.log().map_or(0, |_| mode.mask))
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
    let start = |parent: Word| {
        // SAFETY: NCCL's descriptor is valid for this call.
        let (event, context) = (unsafe { &*event }, Context::from(context));
        if event.kind(VERSION) & (kind::GROUP | kind::GROUP_API) != 0 {
            return 0;
        }
        let step = |state: &mut _| start(state, context, event.kind(VERSION), parent.into(), event);
        Thread::current().step(step).flatten().map_or(0, Word::from)
    };
    // SAFETY: both pointers are NCCL's, and valid for this call.
    unsafe { *handle = Process::get().ccl.plugin.chain.start(VERSION, context, event, start) };
    0
}

#[inline(always)]
fn start(
    state: &mut thread::State,
    context: Context,
    kind: u64,
    parent: Handle,
    event: &Descriptor,
) -> Option<Handle> {
    let plugin = &state.process.ccl.plugin;
    let mode = *plugin.mode.get()?;
    // SAFETY: the event's kind says which member of the union it has.
    unsafe {
        match (kind, parent) {
            (kind::COLL_API, _) => {
                calls::issue(state, event.of.coll_api.stream, event.of.coll_api.captured != 0)
            }
            (kind::P2P_API, _) => calls::issue_p2p(
                state,
                context,
                event.of.p2p_api.stream,
                event.of.p2p_api.captured != 0,
            ),
            (kind::COLL, _) => {
                launches::collective(state, mode, context, parent, event.rank, &event.of.coll)
            }
            (kind::P2P, _) => {
                launches::p2p(state, mode, context, parent, event.rank, &event.of.p2p)
            }
            (kind::KERNEL_CH, Handle::Operation(operation)) if mode.has_timing() => {
                let abi::KernelCh { channel, timer } = event.of.kernel_ch;
                plugin.flights.start(state.journal()?, operation, channel, GpuTime(timer))
            }
            (kind::PROXY_OP, Handle::Operation(operation)) if mode.has_detail() => {
                plugin.proxy.start_transfer(context.comm, operation, &event.of.proxy_op)
            }
            (kind::PROXY_STEP, Handle::Proxy(transfer)) => {
                plugin.proxy.start_step(transfer, event.of.proxy_step as u32)
            }
            _ => None,
        }
    }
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
            thread::record(|_, journal| {
                plugin.flights.stop(journal, operation, channel, GpuTime(timer), has_detail)
            });
        }
        (Handle::Proxy(step), Some(&bytes)) => {
            Thread::current().step(|_| plugin.proxy.advance(step, state, bytes));
        }
        _ => {}
    }
    0
}

extern "C" fn stop_event(handle: Word) -> c_int {
    let plugin = &Process::get().ccl.plugin;
    if let Handle::Proxy(id) = plugin.chain.stop(handle).into() {
        thread::record(|_, journal| plugin.proxy.stop(journal, id));
    }
    0
}

extern "C" fn finalize(context: Word) -> c_int {
    let process = Process::get();
    process.ccl.plugin.chain.finalize(context);
    Thread::current().step(|_| {
        let comm = Context::from(context).comm;
        process.ccl.plugin.flights.forget(comm);
        process.define(&Definition::CommFreed(comm));
    });
    0
}
