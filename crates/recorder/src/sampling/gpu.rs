//! The thread that samples GPUs, and what it asks of a vendor.

use super::gpu_capture::GpuCapture;
use super::{amd, capture, guard, nvidia, record};
use crate::loader::{Module, after_fork};
use crate::process::Process;
use crate::{background, descriptor};
use rankscope_format::activity::Metric;
use rankscope_format::capture::Kind;
use rankscope_format::definition::{Definition, Device};
use rankscope_vendor::Result;
use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const VENDORS: &[Vendor] = &[nvidia::VENDOR, amd::VENDOR];

/// How long the job may wait for a healthy library: to start or find a GPU, and to read a value.
pub const TIME_TO_START: Duration = Duration::from_secs(2);
pub const TIME_TO_READ: Duration = Duration::from_millis(250);
const STUCK_AFTER: Duration = Duration::from_secs(10);

pub struct Vendor {
    /// How the file name of its driver's library begins. Until the job loads that, nothing is done.
    pub driver: &'static str,
    /// Takes that library's path. None until the job has initialised the driver.
    pub attach: fn(&str) -> Option<Box<dyn Gpus>>,
    /// Why its kernels cannot be traced in a process that is running already.
    pub cannot_capture: Option<&'static str>,
}

/// A vendor's GPUs, by the numbers that the process knows them by. It calls through the [`guard`].
pub trait Gpus {
    fn count(&self) -> u32;
    /// None unless the process uses it. This must not make it do so.
    fn in_use(&self, number: u32) -> Option<Device>;
    /// An error is for the report. Without one, None means that there is nothing to ask.
    fn watch(&mut self, number: u32, device: &Device) -> Result<Option<Meter>>;
}

/// Reads one of a GPU's metrics, if that GPU has it.
pub type Meter = Box<dyn Fn(Metric) -> Option<u64>>;

/// Loads and starts a vendor's monitoring library on first use, and keeps the outcome in `library`.
/// None if the job is exiting.
pub fn start_library<T>(
    library: &mut Option<Result<T>>,
    load: impl FnOnce() -> Result<T>,
    start: fn(&T) -> Result<()>,
) -> Result<Option<&T>> {
    if library.is_none()
        && let Some(loaded) = guard::call_to_start(TIME_TO_START, || Some(load()))
    {
        let started = || Some(loaded.and_then(|it| start(&it).map(|()| it)));
        *library = guard::call_to_start(TIME_TO_START, started);
    }
    match library {
        None => Ok(None),
        Some(Err(error)) => Err(error.clone()),
        Some(Ok(library)) => Ok(Some(library)),
    }
}

/// The host sampler's end of the thread. Dropping it ends the thread, and does not wait for that.
#[derive(Default)]
pub struct Watcher {
    /// Each has the request for a capture that is in force.
    requests: Option<SyncSender<Option<u64>>>,
    declined: Option<u64>,
}

impl Watcher {
    pub fn ask_for_samples(&mut self, capture: Option<u64>) {
        self.requests = self.requests.take().or_else(spawn);
        if let (Some(request), None) = (capture, &self.requests)
            && capture != self.declined
        {
            self.declined = capture;
            capture::decline(
                request,
                Kind::Gpu,
                "it has loaded no GPU's driver that rankscope can call",
            );
        }
        let capture = capture.filter(|_| capture != self.declined);
        // A request is dropped while the one before it is still waiting.
        let _ = self.requests.as_ref().map(|requests| requests.try_send(capture));
        if guard::overdue() > STUCK_AFTER {
            Process::get()
                .note("GPU metrics have a gap: the driver did not answer for 10 s".into());
        }
    }
}

fn spawn() -> Option<SyncSender<Option<u64>>> {
    if !descriptor::shares_the_jobs_table() || !after_fork::can_load() {
        return None;
    }
    let loaded = |vendor: &'static Vendor| {
        let mut driver = Module::matching(|image| {
            let mut parts = image.name.to_bytes().rsplit(|&byte| byte == b'/');
            parts.next().is_some_and(|file| file.starts_with(vendor.driver.as_bytes()))
        });
        Some((vendor, driver.pop()?.path))
    };
    let (vendor, driver) = guard::call(TIME_TO_READ, || VENDORS.iter().find_map(loaded))??;
    let (requests, requested) = mpsc::sync_channel(1);
    let work = move || drop(catch_unwind(|| run(vendor, &driver, requested)));
    background::spawn("rankscope-gpu", work).ok()?;
    Some(requests)
}

fn run(vendor: &Vendor, driver: &str, requested: Receiver<Option<u64>>) {
    let (mut gpus, mut meters) = (None, BTreeMap::new());
    let mut capture = GpuCapture::default();
    for request in requested {
        gpus = gpus.or_else(|| (vendor.attach)(driver));
        capture.follow(
            request,
            vendor.cannot_capture.or(gpus.is_none().then_some("it has not used a GPU yet")),
        );
        let Some(gpus) = &mut gpus else { continue };
        for number in 0..gpus.count() {
            if !meters.contains_key(&number)
                && let Some(device) = gpus.in_use(number)
            {
                meters.insert(number, start_reading(&mut **gpus, number, device));
            }
            if let Some(Some(meter)) = meters.get(&number) {
                let metrics = Metric::ALL.iter().filter(|metric| metric.is_of_gpu());
                let read = |&metric| Some((metric, guard::call(TIME_TO_READ, || meter(metric))??));
                record(number, Vec::from_iter(metrics.filter_map(read)));
            }
        }
    }
}

fn start_reading(gpus: &mut dyn Gpus, number: u32, device: Device) -> Option<Meter> {
    let process = Process::get();
    process.define(&Definition::Device(number, device.clone()));
    let failed = |error| process.note(format!("GPU metrics are not sampled: {error}"));
    gpus.watch(number, &device).map_err(failed).ok()?
}
