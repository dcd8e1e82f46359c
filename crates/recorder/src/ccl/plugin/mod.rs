//! The recorder as NCCL's profiler plugin, for what only NCCL knows.
//!
//! It tells how an operation is carried out, and of calls that no hook sees, as where it is linked
//! statically ([`calls`]). With `--nccl-detail` it also tells of each channel and of its [`proxy`]'s
//! steps. A plugin of the user's own sits behind ours ([`chain`]).
//!
//! Events can come from a CUDA host callback, so only those of a call itself may call CUDA.

mod abi;
mod broadcasts;
mod calls;
mod chain;
mod context;
mod entry;
mod handle;
pub mod negotiation;
pub(super) mod proxy;

use super::driver::Driver;
use crate::process::Process;
use abi::kind;
use rankscope_format::activity::GpuTime;
use rankscope_format::settings;
use std::sync::OnceLock;

pub use calls::Local;

#[derive(Default)]
pub struct State {
    /// Set once NCCL has taken us for its plugin.
    mode: OnceLock<Mode>,
    pub(super) proxy: proxy::Steps,
    chain: chain::Chain,
    negotiation: negotiation::Negotiation,
}

#[derive(Clone, Copy)]
struct Mode {
    version: u32,
    mask: u64,
    may_miscount_broadcasts: bool,
    /// NCCL's times are in nanoseconds, and RCCL's in ticks.
    tick_ns: u64,
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some()
}

impl Mode {
    fn choose(version: u32, newest_version: u32) -> Self {
        let (tick_ns, has_detail) = (Driver::find().tick_ns(), is_set(settings::NCCL_DETAIL));
        let may_miscount_broadcasts = broadcasts::may_be_miscounted(newest_version);
        // Asking for the channels adds host nodes to graphs, and can make NCCL's proxy spin. Version 4
        // does not say which broadcasts are in one group.
        let has_channels = has_detail
            && tick_ns.is_some()
            && !is_set(settings::NO_GPU_TIMING)
            && (version > 4 || !may_miscount_broadcasts);
        let wishes = [
            (kind::COLL | kind::P2P, true),
            (kind::KERNEL_LAUNCH, version > 4),
            (kind::PROXY_STEP, has_detail),
            (kind::KERNEL_CH, has_channels),
        ];
        let mask = wishes.iter().filter(|(_, is_wanted)| *is_wanted).map(|(kinds, _)| kinds).sum();
        Self { version, mask, may_miscount_broadcasts, tick_ns: tick_ns.unwrap_or(1) }
    }

    fn has_channels(self) -> bool {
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

    /// Whether NCCL says which call each operation is of.
    pub(super) fn names_calls(&self) -> bool {
        self.mode.get().is_some_and(|mode| mode.version > 4)
    }

    /// The user's own plugin may change its wishes at any time.
    #[inline(always)]
    pub(super) fn refresh_mask(&self) {
        self.chain.refresh_mask();
    }

    /// Call it when NCCL has made a communicator.
    pub fn check_loaded(&self, process: &Process) {
        if self.mode.get().is_none() && is_set(settings::NCCL_DETAIL) {
            process.note(
                "--nccl-detail had no effect, since NCCL did not load rankscope as its profiler \
                 plugin. That takes NCCL 2.27 or later, and an NCCL_PROFILER_PLUGIN that is unset or \
                 names a plugin that exists"
                    .into(),
            );
        }
    }
}
