//! A communicator as the plugin knows it, and whether its channels' times can be believed.
//!
//! NCCL finds a channel's times by counting its pieces of work, once on the GPU and once on the
//! host. Some pieces it counts on the GPU alone. From then on, each operation is reported with the
//! times of an earlier one, and as finished before it has begun.

use super::abi::Word;
use super::broadcasts::{GroupRoot, Listing};
use super::event_timer::EventTimer;
use crate::process::Process;
use rankscope_format::event::CommId;
use rankscope_format::rank::CommRank;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Never freed, since NCCL's threads need not stop in any order.
#[derive(Default)]
pub struct Context {
    pub comm: CommId,
    pub rank: CommRank,
    pub size: u32,
    /// False where NCCL is linked statically, and no hook sees its calls.
    pub is_hooked: bool,
    launches: AtomicU64,
    /// Its latest call went into a graph.
    is_capturing: AtomicBool,
    is_sync_at_risk: AtomicBool,
    is_out_of_sync: AtomicBool,
    pub broadcast_listing: Listing,
    pub group_root: GroupRoot,
    pub timer: OnceLock<Option<&'static EventTimer>>,
    explained: OnceLock<()>,
}

impl Context {
    pub fn create(comm: CommId, rank: CommRank, size: u32, is_hooked: bool) -> Word {
        Box::into_raw(Box::new(Self { comm, rank, size, is_hooked, ..Self::default() })) as Word
    }

    /// # Safety
    /// `word` must be 0 or from this process's [`Context::create`]. With PXN, a proxy's events
    /// come with another process's.
    #[inline(always)]
    pub unsafe fn at(word: Word) -> Option<&'static Self> {
        // SAFETY: the caller's promise.
        unsafe { (word as *const Self).as_ref() }
    }

    /// NCCL lists a communicator's launches one at a time, so this needs no locked instruction.
    #[inline(always)]
    pub fn count_launch(&self) {
        self.launches.store(self.launches() + 1, Relaxed);
    }

    #[inline(always)]
    pub fn launches(&self) -> u64 {
        self.launches.load(Relaxed)
    }

    #[inline(always)]
    pub fn set_capturing(&self, is_capturing: bool) {
        self.is_capturing.store(is_capturing, Relaxed);
    }

    #[inline(always)]
    pub fn is_capturing(&self) -> bool {
        self.is_capturing.load(Relaxed)
    }

    /// For a call that may put the two counts out of sync. NCCL says what it launched only
    /// afterwards, when it is too late to start an event timer.
    #[inline(always)]
    pub fn risk_sync(&self) {
        self.is_sync_at_risk.store(self.size > 1, Relaxed);
    }

    #[inline(always)]
    pub fn is_sync_at_risk(&self) -> bool {
        self.is_sync_at_risk.load(Relaxed) || self.broadcast_listing.is_awaited() && self.size > 1
    }

    #[inline(always)]
    pub fn lose_sync(&self) {
        self.risk_sync();
        self.is_out_of_sync.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn is_in_sync(&self) -> bool {
        !self.is_out_of_sync.load(Relaxed) && !self.broadcast_listing.is_awaited()
    }

    pub fn explain_missing_times(&self, process: &Process) {
        self.explained.get_or_init(|| {
            process.note(
                "some NCCL operations have no GPU time. NCCL's own times are wrong once a \
                 communicator has sent to itself, as in an all-to-all, has mixed graph replays \
                 with plain calls, or has made a broadcast that NCCL does not count. CUDA events \
                 stand in for them, but not around graphs, before NCCL 2.28, or with \
                 CUDA_DEVICE_MAX_CONNECTIONS below 8. --gpu shows NCCL's kernels"
                    .into(),
            );
        });
    }
}
