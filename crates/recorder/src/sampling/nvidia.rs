//! NVIDIA's GPUs. CUDA says which ones the process uses, and NVML how they are doing.

use super::gpu::{Gpus, Meter, TIME_TO_READ, TIME_TO_START, Vendor, start_library};
use super::guard;
use rankscope_format::activity::{Metric, Throttle};
use rankscope_format::definition::Device;
use rankscope_vendor::nvidia::driver::Driver;
use rankscope_vendor::nvidia::nvml::{self, Clock, Nvml, clock_event::*};
use rankscope_vendor::{Error, Result};

pub const VENDOR: Vendor = Vendor { driver: "libcuda.so", attach, cannot_capture: None };

struct Nvidia {
    driver: Driver,
    count: u32,
    /// Not loaded until a GPU is in use.
    nvml: Option<Result<Nvml>>,
}

fn attach(_: &str) -> Option<Box<dyn Gpus>> {
    let (count, driver) = guard::call_to_start(TIME_TO_READ, || {
        let driver = Driver::loaded()?;
        // This fails until the job has called `cuInit`.
        Some((driver.device_count().ok()?, driver))
    })?;
    Some(Box::new(Nvidia { driver, count, nvml: None }))
}

impl Gpus for Nvidia {
    fn count(&self) -> u32 {
        self.count
    }

    fn in_use(&self, number: u32) -> Option<Device> {
        let driver = &self.driver;
        guard::call_to_start(TIME_TO_READ, || {
            driver.has_primary_context(number).ok().filter(|&has| has)?;
            let (name, uuid) = (driver.device_name(number).ok()?, driver.device_uuid(number).ok()?);
            Some(Device { name, uuid })
        })
    }

    fn watch(&mut self, _: u32, device: &Device) -> Result<Option<Meter>> {
        let nvml = match start_library(&mut self.nvml, Nvml::load, Nvml::start) {
            Ok(Some(nvml)) => nvml,
            // A container that was not given the driver's utilities has none.
            Ok(None) | Err(Error::Load(_)) => return Ok(None),
            Err(error) => return Err(error),
        };
        guard::call(TIME_TO_START, || nvml.device_with(&device.uuid).map(meter)).transpose()
    }
}

/// A MIG instance has memory of its own, and shares the rest with its board.
fn meter(device: nvml::Device) -> Meter {
    let board = device.board();
    Box::new(move |metric| {
        let value = match metric {
            Metric::GpuUtilisation => device.utilisation().map(u64::from),
            Metric::GpuMemory => device.bytes_used(),
            Metric::GpuPower => board.milliwatts().map(u64::from),
            Metric::GpuTemperature => board.celsius().map(u64::from),
            Metric::GpuCoreClock => board.megahertz(Clock::Multiprocessors).map(u64::from),
            Metric::GpuMemoryClock => board.megahertz(Clock::Memory).map(u64::from),
            Metric::GpuThrottle => board.clock_events().map(throttle_reasons),
            _ => return None,
        };
        value.ok()
    })
}

fn throttle_reasons(events: u64) -> u64 {
    let reasons = [
        (Throttle::Power, POWER_CAP),
        (Throttle::Heat, SOFTWARE_THERMAL | HARDWARE_THERMAL),
        (Throttle::Hardware, HARDWARE_SLOWDOWN | POWER_BRAKE),
        (Throttle::Setting, APPLICATION_CLOCKS | SYNC_BOOST | DISPLAY_CLOCKS),
    ];
    reasons.iter().filter(|(_, bits)| events & bits != 0).map(|&(reason, _)| reason as u64).sum()
}
