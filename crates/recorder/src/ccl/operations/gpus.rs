//! The GPUs on which the stamps' kernel is loaded.

use crate::ccl::driver::Driver;
use crate::loader::Module;
use crate::process::{Process, lock};
use crate::slow_path;
use rankscope_format::settings;
use rankscope_vendor::stamps::{CudaStamper, HipStamper, Ring, Stamper};
use rankscope_vendor::{Library, amd::hip, nvidia};
use rustc_hash::{FxHashMap, FxHashSet};
use std::error::Error;
use std::sync::Mutex;

/// By device. None where the kernel could not be loaded.
#[derive(Default)]
pub struct Gpus(Mutex<FxHashMap<u32, Option<&'static Gpu>>>);

pub struct Gpu {
    pub stamper: Box<dyn Stamper>,
    /// Those that NCCL has been given, where their number matters.
    streams: Mutex<FxHashSet<usize>>,
}

impl Gpus {
    /// Loads the kernel, unless it is there. That can wait for all kernels that run on the GPU.
    pub fn get(&self, process: &'static Process, device: u32) -> Option<&'static Gpu> {
        if std::env::var_os(settings::NO_GPU_TIMING).is_some() {
            return None;
        }
        let known = lock(&self.0).get(&device).copied();
        known.filter(|it| it.is_none_or(|it| it.stamper.is_loaded())).unwrap_or_else(|| {
            let explain = |cause| {
                process.note(format!(
                    "NCCL's operations have no GPU times, since rankscope could not load its kernel: {cause}"
                ))
            };
            let gpu = Gpu::load(process, device).map_err(explain).ok();
            lock(&self.0).insert(device, gpu);
            gpu
        })
    }
}

enum Runtime {
    Cuda(nvidia::driver::Driver),
    Hip(Library),
}

impl Runtime {
    /// With the length of its timer's tick.
    fn find() -> Result<(Self, u64), &'static str> {
        let tick_ns = Driver::find().tick_ns().ok_or("HIP did not give the rate of its timer")?;
        if !Driver::is_amds() {
            let driver = nvidia::driver::Driver::loaded().ok_or("CUDA's driver is not loaded")?;
            return Ok((Self::Cuda(driver), tick_ns));
        }
        let all = Module::matching(|_| true);
        let module = all.iter().find(|module| module.file_name().starts_with(hip::NAME));
        let library = module.and_then(|module| Library::loaded(&module.path));
        Ok((Self::Hip(library.ok_or("HIP's runtime is not loaded")?), tick_ns))
    }
}

impl Gpu {
    fn load(process: &'static Process, device: u32) -> Result<&'static Self, Box<dyn Error>> {
        let ((runtime, tick_ns), ring) = (slow_path(Runtime::find)?, Ring::new()?);
        // The compilers get the job's stack, which is larger than ours.
        let stamper: Box<dyn Stamper> = match runtime {
            Runtime::Cuda(driver) => Box::new(CudaStamper::load(driver, device, ring)?),
            Runtime::Hip(library) => Box::new(HipStamper::load(&library, device, ring)?),
        };
        slow_path(|| process.ccl.operations.reader.add(device, ring, tick_ns))?;
        Ok(Box::leak(Box::new(Self { stamper, streams: Mutex::default() })))
    }

    /// False once streams may have to share a hardware queue. A send could then be behind the stamp of a
    /// receive that waits for the answer to it.
    pub fn can_stamp_end(&self, stream: usize) -> bool {
        let Some(spare) = self.stamper.spare_queues() else { return true };
        let mut streams = lock(&self.streams);
        if streams.len() <= spare {
            streams.insert(stream);
        }
        streams.len() <= spare
    }
}
