//! Hardware counters: whether they can be read here, which there are, and whether a job's exist.

pub mod list;
pub mod vet;

use std::path::Path;
use std::time::Duration;

use rankscope_vendor::Error;
use rankscope_vendor::nvidia::counters::{Catalogue, Profiler, explain};
use rankscope_vendor::nvidia::cupti::Cupti;
use rankscope_vendor::nvidia::driver::Driver;

use super::check::{Check, Outcome};
use super::gpu::{ANY_DRIVER, named_cupti};
use super::probe::Prober;
use super::search::Installed;
use crate::text;

const SUBJECT: &str = "counters";
const PROBER: Prober = Prober { timeout: Duration::from_secs(30) };

/// CUPTI's profiler, loaded into this process.
struct LocalProfiler {
    profiler: Profiler,
    /// The chips of this machine's GPUs, each once, or why the profiler cannot tell.
    chips: Result<Vec<String>, Error>,
}

impl LocalProfiler {
    fn load(named: Option<&Path>) -> Result<Self, Error> {
        let driver = Driver::start();
        let version = driver.as_ref().ok().and_then(|it| it.version().ok()).unwrap_or(ANY_DRIVER);
        let cupti = Cupti::find(version, named).or_else(|error| {
            let wheels = Installed::gather(PROBER).cuptis_of_wheels();
            let mut found = wheels.iter().filter_map(|it| Cupti::find(version, Some(it)).ok());
            named.is_none().then(|| found.next()).flatten().ok_or(error)
        })?;
        let profiler = Profiler::bind(&cupti)?;
        let started = profiler.initialise();
        let mut chips = match driver.and_then(|driver| driver.device_count()) {
            Ok(count) => started.and_then(|()| (0..count).map(|gpu| profiler.chip(gpu)).collect()),
            Err(_) => Ok(Vec::new()),
        };
        if let Ok(chips) = &mut chips {
            chips.dedup();
        }
        Ok(Self { profiler, chips })
    }
}

fn has_rocm() -> bool {
    !super::rocm::sdks(&Installed::gather(PROBER)).is_empty()
}

/// It takes no GPU's counters, which a running job may be using.
pub fn examine() -> Vec<Check> {
    let catalogues = |local: LocalProfiler| -> Result<Vec<_>, Error> {
        let describe = |chip: &String| {
            let count = Catalogue::open(&local.profiler, chip)?.names()?.len() as u64;
            let count = text::count(count);
            Ok(Check::ok(SUBJECT, format!("{count} on {chip}; `doctor --counters` lists them")))
        };
        local.chips.clone()?.iter().map(describe).collect()
    };
    // The checks of the driver and of CUPTI tell if either is missing.
    let Ok(_driver) = Driver::start() else { return Vec::new() };
    match LocalProfiler::load(named_cupti().as_deref()).and_then(catalogues) {
        Ok(checks) => checks,
        Err(Error::NoCupti { .. } | Error::WrongCupti { .. }) => Vec::new(),
        Err(error) => {
            let (cause, fix) = explain(&error);
            let fix = fix.unwrap_or("ncu --query-metrics, to see if NVIDIA's own tool can");
            vec![Check::new(SUBJECT, Outcome::Limited, format!("not readable: {cause}"), fix)]
        }
    }
}
