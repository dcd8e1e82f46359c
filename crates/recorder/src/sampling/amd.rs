//! AMD's GPUs. HIP says which ones the process uses, and AMD SMI how they are doing.

use super::gpu::{Gpus, Meter, TIME_TO_READ, TIME_TO_START, Vendor, start_library};
use super::guard;
use crate::gpu::amd_device;
use crate::process::Process;
use rankscope_format::activity::Metric;
use rankscope_format::definition::Device;
use rankscope_vendor::amd::hip::{self, Hip};
use rankscope_vendor::amd::smi::{self, Clock, Smi};
use rankscope_vendor::{Library, Result};
use std::fs;
use std::path::PathBuf;

pub const VENDOR: Vendor = Vendor {
    driver: hip::NAME,
    attach,
    cannot_capture: Some("ROCm takes a tool only as it starts; run the job with --gpu"),
};

struct Amd {
    hip: Hip,
    runtime: PathBuf,
    count: u32,
    /// Not loaded until a GPU is in use.
    smi: Option<Result<Smi>>,
}

fn attach(driver: &str) -> Option<Box<dyn Gpus>> {
    has_chosen_its_gpus().then_some(())?;
    let (count, hip) = guard::call_to_start(TIME_TO_READ, || {
        let hip = Hip::bind(&Library::loaded(driver)?).ok()?;
        Some((hip.device_count()?, hip))
    })?;
    Some(Box::new(Amd { hip, runtime: driver.into(), count, smi: None }))
}

/// HIP starts at its first call, even one of ours. A job may yet mean to set `HIP_VISIBLE_DEVICES`,
/// or to fork. The kernel's list of queues goes by the host's process ids, so a container has none.
fn has_chosen_its_gpus() -> bool {
    let process = Process::get();
    let has_queue = || {
        let queues = fs::read_dir(format!("/sys/class/kfd/kfd/proc/{}/queues", std::process::id()));
        queues.is_ok_and(|mut queues| queues.next().is_some())
    };
    process.rocm.has_used_a_gpu() || process.ccl.has_communicator() || has_queue()
}

impl Gpus for Amd {
    fn count(&self) -> u32 {
        self.count
    }

    fn in_use(&self, number: u32) -> Option<Device> {
        let hip = &self.hip;
        guard::call_to_start(TIME_TO_READ, || {
            hip.is_in_use(number).then_some(())?;
            Some(amd_device(hip.name(number)?, hip.address(number)?))
        })
    }

    fn watch(&mut self, number: u32, _: &Device) -> Result<Option<Meter>> {
        let Some(smi) = start_library(&mut self.smi, || Smi::load(&self.runtime), Smi::start)?
        else {
            return Ok(None);
        };
        let find = || Some(smi.device_at(self.hip.address(number)?).map(meter));
        guard::call(TIME_TO_START, find).flatten().transpose()
    }
}

fn meter(device: smi::Device) -> Meter {
    Box::new(move |metric| match metric {
        Metric::GpuUtilisation => device.utilisation().map(u64::from),
        Metric::GpuMemory => device.bytes_used(),
        Metric::GpuPower => device.watts().map(|watts| u64::from(watts) * 1000),
        Metric::GpuTemperature => device.celsius().map(u64::from),
        Metric::GpuCoreClock => device.megahertz(Clock::Shaders).map(u64::from),
        Metric::GpuMemoryClock => device.megahertz(Clock::Memory).map(u64::from),
        _ => None,
    })
}
