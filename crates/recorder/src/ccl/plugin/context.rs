//! A communicator as the plugin knows it, and whether its channels' times can be believed.
//!
//! NCCL finds a channel's times by counting its pieces of work, once on the GPU and once on the
//! host. Some pieces it counts on the GPU alone. From then on, each operation is reported with the
//! times of an earlier one, and as finished before it has begun.

use super::abi::Word;
use super::broadcasts::{GroupRoot, Listing};
use super::stopwatch::Stopwatch;
use crate::process::Process;
use rankscope_format::event::CommId;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

/// Never freed, since NCCL's threads need not stop in any order.
pub struct Context {
    pub comm: CommId,
    pub rank: i32,
    pub size: u32,
    /// False where NCCL is linked statically, and no hook sees its calls.
    pub is_hooked: bool,
    launches: AtomicU64,
    /// Its latest call went into a graph.
    is_capturing: AtomicBool,
    is_in_doubt: AtomicBool,
    is_out_of_step: AtomicBool,
    pub broadcast_listing: Listing,
    pub group_root: GroupRoot,
    pub stopwatch: OnceLock<Option<&'static Stopwatch>>,
    explained: Once,
}

impl Context {
    pub fn create(comm: CommId, rank: i32, size: u32, is_hooked: bool) -> Word {
        let (launches, is_capturing, is_in_doubt, is_out_of_step, stopwatch) = Default::default();
        let explained = Once::new();
        Box::into_raw(Box::new(Self {
            comm,
            rank,
            size,
            is_hooked,
            launches,
            is_capturing,
            is_in_doubt,
            is_out_of_step,
            broadcast_listing: Listing::default(),
            group_root: GroupRoot::default(),
            stopwatch,
            explained,
        })) as Word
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

    /// For a call that may put it out of step. NCCL says what it launched only afterwards, when
    /// it is too late to start a stopwatch.
    #[inline(always)]
    pub fn doubt(&self) {
        self.is_in_doubt.store(self.size > 1, Relaxed);
    }

    #[inline(always)]
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Relaxed) || self.broadcast_listing.is_awaited() && self.size > 1
    }

    #[inline(always)]
    pub fn fall_out_of_step(&self) {
        self.doubt();
        self.is_out_of_step.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn is_in_step(&self) -> bool {
        !self.is_out_of_step.load(Relaxed) && !self.broadcast_listing.is_awaited()
    }

    pub fn explain_missing_times(&self, process: &Process) {
        self.explained.call_once(|| {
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
