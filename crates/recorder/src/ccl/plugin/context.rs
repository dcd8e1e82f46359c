//! A communicator as the plugin knows it: by a hash, and without its handle.

use super::abi::Word;
use super::broadcasts::GroupRoot;
use crate::ccl::comms;
use crate::process::Process;
use crate::sizes::CommView;
use rankscope_format::event::CommId;
use rankscope_format::rank::CommRank;
use std::sync::OnceLock;

/// Never freed, since NCCL's threads need not stop in any order.
pub struct Context {
    hash: u64,
    pub view: CommView,
    pub device: Option<u32>,
    /// False where NCCL is linked statically, and no hook sees its calls.
    pub is_hooked: bool,
    /// What the hooks call it, once one of its calls has shown that.
    pub hooked_as: OnceLock<CommId>,
    /// Its own definition, which only calls that no hook sees need.
    pub defined_as: OnceLock<CommId>,
    pub group_root: GroupRoot,
}

impl Context {
    pub fn create(process: &'static Process, hash: u64, rank: CommRank, size: u32) -> Word {
        let context = Self {
            hash,
            view: CommView { rank, size, ..CommView::default() },
            device: crate::ccl::Driver::find().current_device(),
            is_hooked: process.ccl.comms.any(),
            hooked_as: OnceLock::new(),
            defined_as: OnceLock::new(),
            group_root: GroupRoot::default(),
        };
        if !context.is_hooked {
            context.define(process);
            context.device.inspect(|&it| process.ccl.operations.load_kernel(process, it));
        }
        Box::into_raw(Box::new(context)) as Word
    }

    /// # Safety
    /// `word` must be 0 or from this process's [`Context::create`]. With PXN, a proxy's events
    /// come with another process's.
    #[inline(always)]
    pub unsafe fn at(word: Word) -> Option<&'static Self> {
        // SAFETY: the caller's promise.
        unsafe { (word as *const Self).as_ref() }
    }

    pub fn define(&self, process: &Process) -> CommId {
        let CommView { rank, size, .. } = self.view;
        *self
            .defined_as
            .get_or_init(|| comms::define_by_hash(process, self.hash, rank, size, self.device))
    }

    pub fn comm(&self) -> Option<CommId> {
        self.hooked_as.get().or(self.defined_as.get()).copied()
    }
}
