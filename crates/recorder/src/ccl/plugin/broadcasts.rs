//! What broadcasts do to the channels' times.
//!
//! From 2.29, NCCL sets broadcasts aside in case it can fuse a group's into one kernel, and does
//! not list them as operations. Where it then fails to count them on the host, their communicator
//! is out of sync (see [`super::context`]).

use crate::ccl::driver::Driver;
use rankscope_format::rank::CommRank;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, Ordering::Relaxed};

/// NCCL's own. With 0, a broadcast is a collective like any other.
const FUSION: &str = "NCCL_ALLGATHERV_ENABLE";
const NO_ROOT: i32 = CommRank::NONE.0;

/// Which broadcasts the host counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    All,
    /// NCCL 2.29 and 2.30. They fuse those of a group that has several roots.
    UnlessFusedOrCaptured,
    /// Later releases, and RCCL, whose default differs.
    IfListed,
}

impl Counted {
    /// `newest` is the latest version of the interface that NCCL knows, and `spoken` that in use.
    pub fn by_release(newest: u32, spoken: u32) -> Self {
        let may_fuse = std::env::var_os(FUSION).map(|value| value != "0");
        match (newest, may_fuse) {
            (..6, _) | (_, Some(false)) => Self::All,
            (6, None) if Driver::is_amds() => Self::IfListed,
            // Version 4 does not say where a group begins.
            (6, _) if spoken > 4 => Self::UnlessFusedOrCaptured,
            _ => Self::IfListed,
        }
    }
}

#[derive(Default)]
pub struct State {
    /// For version 4, which does not name a call's communicator.
    pub of_any_comm: Listing,
    /// NCCL is no longer asked for any channel's times. Out of sync in this way, its proxy thread
    /// waits for times that no kernel writes, and `ncclCommDestroy` waits for that thread.
    pub has_ended_channel_times: AtomicBool,
}

/// Whether a broadcast has been made, and NCCL has yet to list any.
#[derive(Default)]
pub struct Listing(AtomicU8);

impl Listing {
    const NO_BROADCAST: u8 = 0;
    const AWAITED: u8 = 1;
    const SEEN: u8 = 2;

    pub fn expect(&self) {
        let _ = self.0.compare_exchange(Self::NO_BROADCAST, Self::AWAITED, Relaxed, Relaxed);
    }

    pub fn see(&self) {
        self.0.store(Self::SEEN, Relaxed);
    }

    #[inline(always)]
    pub fn is_awaited(&self) -> bool {
        self.0.load(Relaxed) == Self::AWAITED
    }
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
