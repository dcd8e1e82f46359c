//! Which GPU stamps each launch, and whether its end can be stamped.

use super::gpus::{Gpu, Gpus};
use crate::process::{Process, lock};
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

const NO_ENDS: &str = "some NCCL operations have a start and no end. On a GPU before Hopper, timing an \
    end takes one of CUDA's hardware queues, and the job has too many streams for that. A larger \
    CUDA_DEVICE_MAX_CONNECTIONS gives more, and --gpu shows NCCL's kernels";

#[derive(Default)]
pub struct Timers {
    comms: Mutex<FxHashMap<CommId, Comm>>,
    pub gpus: Gpus,
}

#[derive(Clone, Copy)]
struct Comm {
    device: Option<u32>,
    has_graphs: bool,
    /// Set at its first launch.
    gpu: Option<Option<&'static Gpu>>,
}

/// One launch's.
#[derive(Clone, Copy)]
pub struct Timer {
    gpu: &'static Gpu,
    pub has_end: bool,
}

impl Timers {
    /// For each call. Returns whether the communicator has graphs.
    pub fn join(
        &self,
        comm: CommId,
        is_captured: bool,
        device: impl FnOnce() -> Option<u32>,
    ) -> bool {
        let mut comms = lock(&self.comms);
        let new = || Comm { device: device(), has_graphs: false, gpu: None };
        let comm = comms.entry(comm).or_insert_with(new);
        comm.has_graphs |= is_captured;
        comm.has_graphs
    }

    pub fn for_launch(
        &self,
        process: &'static Process,
        id: CommId,
        stream: usize,
        is_captured: bool,
    ) -> Option<Timer> {
        let comm = *lock(&self.comms).get(&id)?;
        let gpu = comm.gpu.unwrap_or_else(|| self.first_launch(process, id, comm.device?))?;
        let has_end = is_captured || gpu.can_stamp_end(stream);
        if !has_end {
            process.note(NO_ENDS.into());
        }
        Some(Timer { gpu, has_end })
    }

    #[cold]
    fn first_launch(
        &self,
        process: &'static Process,
        id: CommId,
        device: u32,
    ) -> Option<&'static Gpu> {
        let gpu = self.gpus.get(process, device);
        lock(&self.comms).entry(id).and_modify(|comm| comm.gpu = Some(gpu));
        gpu
    }

    pub fn leave(&self, comm: CommId) {
        lock(&self.comms).remove(&comm);
    }
}

impl Timer {
    /// # Safety
    /// `stream` must be alive, and the program must be handing it to this timer's communicator.
    pub unsafe fn stamp(self, process: &Process, stream: usize, tag: u64) -> bool {
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.gpu.stamper.stamp(stream, tag) };
        let explain =
            |cause| process.note(format!("some NCCL operations have no GPU time: {cause}"));
        outcome.map_err(explain).is_ok()
    }
}
