//! Where each communicator's stamps go.
//!
//! On a side stream they cost the program's stream next to nothing. But they then come a little late,
//! so they go into the program's stream where their exact order matters: on a communicator that has
//! graphs, and where the channels' times are checked against them.

use super::reader::Reader;
use crate::ccl::driver::Driver;
use crate::loader::Module;
use crate::process::{Process, lock};
use rankscope_format::event::CommId;
use rankscope_format::settings;
use rankscope_vendor::stamps::{CudaStamper, HipStamper, Ring, SideStream, Stamper};
use rankscope_vendor::{Library, amd::hip, nvidia};
use rustc_hash::FxHashMap;
use std::error::Error;
use std::sync::Mutex;

#[derive(Default)]
pub struct Timers {
    comms: Mutex<FxHashMap<CommId, Comm>>,
    /// By device. None where the kernel could not be loaded.
    gpus: Mutex<FxHashMap<u32, Option<&'static Gpu>>>,
}

struct Gpu {
    stamper: Box<dyn Stamper>,
    /// None is ever destroyed, since one thread may abort a communicator while another launches on it.
    spare_streams: Mutex<Vec<SideStream>>,
}

#[derive(Clone, Copy)]
struct Comm {
    device: Option<u32>,
    has_graphs: bool,
    /// Set at its first launch.
    timer: Option<Option<Timer>>,
}

#[derive(Clone, Copy)]
pub struct Timer {
    gpu: &'static Gpu,
    side: Option<SideStream>,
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
        let new = || Comm { device: device(), has_graphs: false, timer: None };
        let comm = comms.entry(comm).or_insert_with(new);
        comm.has_graphs |= is_captured;
        comm.has_graphs
    }

    /// Loading a kernel can wait for all that run on its GPU. That is done before the first launch
    /// there, so none of NCCL's is among them.
    pub fn of(&self, process: &Process, id: CommId, reader: &'static Reader) -> Option<Timer> {
        let comm = *lock(&self.comms).get(&id)?;
        let timer = comm.timer.unwrap_or_else(|| {
            let timer = comm.device.and_then(|device| self.create(process, device, reader));
            lock(&self.comms).entry(id).and_modify(|comm| comm.timer = Some(timer));
            timer
        })?;
        Some(Timer { side: timer.side.filter(|_| !comm.has_graphs), ..timer })
    }

    #[cold]
    fn create(&self, process: &Process, device: u32, reader: &'static Reader) -> Option<Timer> {
        let is_set = |name| std::env::var_os(name).is_some();
        if is_set(settings::NO_GPU_TIMING) {
            return None;
        }
        let explain = |cause| {
            process.note(format!(
                "NCCL's operations have no GPU times, since rankscope could not load its kernel: {cause}"
            ))
        };
        let mut gpus = lock(&self.gpus);
        let known =
            gpus.get(&device).copied().filter(|it| it.is_none_or(|it| it.stamper.is_loaded()));
        let gpu = known.unwrap_or_else(|| load(device, reader).map_err(explain).ok());
        gpus.insert(device, gpu);
        drop(gpus);
        let gpu = gpu?;
        if gpu.stamper.blocks_other_streams() {
            process.note(
                "NCCL's operations outside graphs have a start and no end. On a GPU before Hopper with \
                 CUDA_DEVICE_MAX_CONNECTIONS below 8, timing their ends would keep other kernels from \
                 running beside them. --gpu shows NCCL's kernels"
                    .into(),
            );
        }
        let take_side_stream = || {
            let spare = lock(&gpu.spare_streams).pop();
            spare.or_else(|| gpu.stamper.create_side_stream())
        };
        Some(Timer { gpu, side: (!is_set(settings::NCCL_DETAIL)).then(take_side_stream).flatten() })
    }

    pub fn leave(&self, comm: CommId) {
        let timer = lock(&self.comms).remove(&comm).and_then(|comm| comm.timer?);
        timer.inspect(|timer| lock(&timer.gpu.spare_streams).extend(timer.side));
    }
}

fn load(device: u32, reader: &'static Reader) -> Result<&'static Gpu, Box<dyn Error>> {
    let tick_ns = Driver::find().tick_ns().ok_or("HIP did not give the rate of its timer")?;
    let ring = Ring::new()?;
    let stamper: Box<dyn Stamper> = if Driver::is_amds() {
        let all = Module::matching(|_| true);
        let runtime = all.iter().find(|module| module.file_name().starts_with(hip::NAME));
        let runtime = runtime.and_then(|module| Library::loaded(&module.path));
        Box::new(HipStamper::load(&runtime.ok_or("HIP's runtime is not loaded")?, device, ring)?)
    } else {
        let driver = nvidia::driver::Driver::loaded().ok_or("CUDA's driver is not loaded")?;
        Box::new(CudaStamper::load(driver, device, ring)?)
    };
    reader.add(device, ring, tick_ns)?;
    Ok(Box::leak(Box::new(Gpu { stamper, spare_streams: Mutex::default() })))
}

impl Timer {
    pub fn can_stamp_ends(self) -> bool {
        !self.gpu.stamper.blocks_other_streams()
    }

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
