//! Where each launch's stamps go.
//!
//! On a side stream they cost the program's stream next to nothing. But they then come a little late,
//! so they go into the program's stream where their exact order matters: on a communicator that has
//! graphs, and where the channels' times are checked against them.

use super::gpus::{Gpu, Gpus, QueueClaim};
use crate::process::{Process, lock};
use rankscope_format::event::CommId;
use rankscope_format::settings;
use rankscope_vendor::stamps::SideStream;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

const NO_ENDS: &str = "some NCCL operations have a start and no end. On a GPU before Hopper, timing an \
    end takes one of CUDA's hardware queues, and there were too few to spare. A larger \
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
    on_gpu: Option<Option<(&'static Gpu, Option<SideStream>)>>,
}

/// One launch's.
#[derive(Clone, Copy)]
pub struct Timer {
    gpu: &'static Gpu,
    side: Option<SideStream>,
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
        let new = || Comm { device: device(), has_graphs: false, on_gpu: None };
        let comm = comms.entry(comm).or_insert_with(new);
        comm.has_graphs |= is_captured;
        comm.has_graphs
    }

    /// Any claim must be kept until the launch has ended.
    pub fn for_launch(
        &self,
        process: &'static Process,
        id: CommId,
        is_captured: bool,
    ) -> Option<(Timer, Option<QueueClaim>)> {
        let comm = *lock(&self.comms).get(&id)?;
        let (gpu, side) =
            comm.on_gpu.unwrap_or_else(|| self.first_launch(process, id, comm.device?))?;
        let side = side.filter(|_| !comm.has_graphs);
        let needs_queue = !is_captured && gpu.stamper.blocks_in_stream();
        let claim = (side.is_some() || needs_queue).then(|| gpu.claim_queue(id)).flatten();
        let has_end = claim.is_some() || !needs_queue;
        if !has_end {
            process.note(NO_ENDS.into());
        }
        Some((Timer { gpu, side: side.filter(|_| claim.is_some()), has_end }, claim))
    }

    #[cold]
    fn first_launch(
        &self,
        process: &'static Process,
        id: CommId,
        device: u32,
    ) -> Option<(&'static Gpu, Option<SideStream>)> {
        let on_gpu = self.gpus.get(process, device).map(|gpu| {
            let wants_side =
                gpu.stamper.spare_queues() > 0 && std::env::var_os(settings::NCCL_DETAIL).is_none();
            (gpu, wants_side.then(|| gpu.take_side_stream()).flatten())
        });
        lock(&self.comms).entry(id).and_modify(|comm| comm.on_gpu = Some(on_gpu));
        on_gpu
    }

    pub fn leave(&self, comm: CommId) {
        let on_gpu = lock(&self.comms).remove(&comm).and_then(|comm| comm.on_gpu?);
        if let Some((gpu, Some(side))) = on_gpu {
            gpu.return_side_stream(side);
        }
    }
}

impl Timer {
    /// # Safety
    /// `stream` must be alive, and the program must be handing it to this timer's communicator.
    pub unsafe fn stamp(self, process: &Process, stream: usize, tag: u64) -> bool {
        // SAFETY: the caller's promise. A communicator that is being captured has no side stream.
        let outcome = unsafe { self.gpu.stamper.stamp(stream, self.side, tag) };
        let explain =
            |cause| process.note(format!("some NCCL operations have no GPU time: {cause}"));
        outcome.map_err(explain).is_ok()
    }
}
