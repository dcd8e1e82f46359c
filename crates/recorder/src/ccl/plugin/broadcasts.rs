//! Broadcasts after which NCCL must not be asked for its channels' times.
//!
//! NCCL 2.29 and 2.30 fuse those of a group that has several roots, and set aside those in a graph,
//! without counting them on the host. Their proxy thread then waits for times that no kernel writes,
//! and `ncclCommDestroy` waits for that thread.

use crate::ccl::driver::Driver;
use rankscope_format::rank::CommRank;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// NCCL's own. With 0, a broadcast is a collective like any other.
const FUSION: &str = "NCCL_ALLGATHERV_ENABLE";
const NO_ROOT: i32 = CommRank::NONE.0;

/// `newest` is the latest version of the interface that NCCL knows. RCCL fuses none unless told to.
pub fn may_be_miscounted(newest: u32) -> bool {
    newest == 6 && std::env::var_os(FUSION).map_or_else(|| !Driver::is_amds(), |value| value != "0")
}

/// The root of a communicator's latest broadcast in the current group.
pub struct GroupRoot(AtomicI32);

impl Default for GroupRoot {
    fn default() -> Self {
        Self(NO_ROOT.into())
    }
}

impl GroupRoot {
    #[inline(always)]
    pub fn begin_group(&self) {
        self.0.store(NO_ROOT, Relaxed);
    }

    /// Returns whether the group now has several roots.
    pub fn add(&self, CommRank(root): CommRank) -> bool {
        ![NO_ROOT, root].contains(&self.0.swap(root, Relaxed))
    }
}
