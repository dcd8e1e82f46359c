//! The recorder as NCCL's profiler plugin, which is how it learns what the GPU does with a call.
//!
//! NCCL reports the call ([`calls`]), each launch of its work ([`launches`]), and from a proxy
//! thread each channel's start and end ([`in_flight`]). Where those are wrong ([`context`]), an
//! [`event_timer`] stands in. A plugin of the user's own sits behind ours ([`chain`]).
//!
//! Events can come from a CUDA host callback, so only `init` and a kernel's launch may call CUDA.

mod abi;
mod broadcasts;
mod calls;
mod chain;
mod context;
mod entry;
mod event_timer;
mod handle;
mod in_flight;
mod launches;
mod local;
pub mod negotiation;
mod proxy;

use super::driver::Driver;
use crate::process::Process;
use abi::kind;
use broadcasts::Counted;
use context::Context;
use rankscope_format::activity::GpuTime;
use rankscope_format::rank::CommRank;
use rankscope_format::settings;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

pub use calls::announce;
pub use local::Local;

const OF_CALLS_AND_LAUNCHES: u64 = kind::GROUP_API
    | kind::COLL_API
    | kind::P2P_API
    | kind::COLL
    | kind::P2P
    | kind::KERNEL_LAUNCH
    | kind::GROUP;

#[derive(Default)]
pub struct State {
    /// Set once NCCL has taken us for its plugin.
    mode: OnceLock<Mode>,
    calls: calls::State,
    broadcasts: broadcasts::State,
    in_flight: in_flight::InFlight,
    timers: event_timer::EventTimers,
    proxy: proxy::Steps,
    chain: chain::Chain,
    negotiation: negotiation::Negotiation,
}

#[derive(Clone, Copy)]
struct Mode {
    version: u32,
    mask: u64,
    counted_broadcasts: Counted,
    driver: Driver,
    /// NCCL's times are in nanoseconds, and RCCL's in ticks.
    tick_ns: u64,
}

impl Mode {
    fn choose(version: u32, newest_version: u32) -> Self {
        let is_set = |name| std::env::var_os(name).is_some();
        let launches = if version > 4 { kind::KERNEL_LAUNCH } else { 0 };
        let driver = Driver::find();
        let tick_ns = driver.tick_ns();
        if tick_ns.is_none() {
            let note =
                "RCCL's operations have no GPU times: HIP did not give the rate of its timer";
            Process::get().note(note.into());
        }
        let is_timed = tick_ns.is_some() && !is_set(settings::NO_GPU_TIMING);
        let timing = if is_timed { kind::KERNEL_CH | launches } else { 0 };
        let detail = if is_set(settings::NCCL_DETAIL) { kind::PROXY_STEP } else { 0 };
        Self {
            version,
            mask: kind::COLL | kind::P2P | timing | detail,
            counted_broadcasts: Counted::by_release(newest_version, version),
            driver,
            tick_ns: tick_ns.unwrap_or(1),
        }
    }

    fn has_timing(self) -> bool {
        self.mask & kind::KERNEL_CH != 0
    }

    fn has_detail(self) -> bool {
        self.mask & kind::PROXY_STEP != 0
    }
}

impl State {
    fn gpu_time(&self, ticks: u64) -> GpuTime {
        GpuTime(ticks.wrapping_mul(self.mode.get().map_or(1, |mode| mode.tick_ns)))
    }

    #[inline(never)]
    fn note_broadcast(&self, mode: Mode, context: &Context, root: CommRank, is_captured: bool) {
        match mode.counted_broadcasts {
            Counted::All => {}
            Counted::IfListed => context.broadcast_listing.expect(),
            Counted::UnlessFusedOrCaptured => {
                if context.group_root.add(root) || is_captured {
                    context.lose_sync();
                    self.broadcasts.has_ended_channel_times.store(true, Relaxed);
                    self.chain.withdraw(kind::KERNEL_CH);
                }
            }
        }
    }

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
