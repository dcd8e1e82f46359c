//! NVIDIA's driver, its GPUs, and CUPTI. CUDA is never initialised here.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_format::settings;
use rankscope_launch::settings::variable;
use rankscope_vendor::nvidia::cupti::Cupti;
use rankscope_vendor::nvidia::driver::{Driver, Version};
use rankscope_vendor::nvidia::nvml::{self, Nvml};
use rankscope_vendor::{Error, Library};

use super::check::{Check, Outcome, in_parallel};
use super::probe::{Probe, Prober};
use super::search::Installed;

const CUDA: &str = "libcuda.so.1";
/// In place of a path: the one that the recorder's own search finds.
const ANY_CUPTI: &str = "libcupti";
/// With no driver, as on a login node, any CUPTI may suit the compute nodes.
pub const ANY_DRIVER: Version = Version { major: u32::MAX, minor: 0 };

pub fn examine_driver() -> Result<Vec<Check>> {
    let absent = |text| {
        let next_step = "if your job uses NVIDIA GPUs, run this on a compute node";
        Ok(vec![Check::new("gpu", Outcome::Absent, text, next_step)])
    };
    let nvml = match (Nvml::load(), cuda_version()) {
        (Ok(nvml), _) => nvml,
        (Err(Error::Load(_)), None) => return absent("no NVIDIA driver was found"),
        (Err(error), _) => {
            let text = format!("GPU metrics cannot be sampled: {error}");
            let next_step = "install the driver's NVML; in a container, allow `utility` in \
                             NVIDIA_DRIVER_CAPABILITIES";
            return Ok(vec![Check::new("gpu", Outcome::Limited, text, next_step)]);
        }
    };
    match nvml.start() {
        Err(Error::Call { code: nvml::DRIVER_NOT_LOADED, .. }) => {
            return absent("NVIDIA's driver is installed, but not running");
        }
        started => started?,
    }
    let count = nvml.device_count()?;
    if count == 0 {
        return absent("NVIDIA's driver shows no GPU");
    }
    let cuda = cuda_version().map(|version| format!(", for CUDA {version}")).unwrap_or_default();
    let driver = Check::ok("gpu", format!("driver {}{cuda}", nvml.driver_version()?));
    Ok([driver].into_iter().chain((0..count).map(|index| examine_device(&nvml, index))).collect())
}

fn examine_device(nvml: &Nvml, index: u32) -> Check {
    let describe = || {
        let device = nvml.device_at(index)?;
        Ok::<_, Error>(format!("{index}: {} ({})", device.name()?, device.uuid()?))
    };
    match describe() {
        Ok(text) => Check::ok("gpu", text),
        Err(error) => {
            let next_step = format!("nvidia-smi -q -i {index}");
            Check::new("gpu", Outcome::Problem, format!("{index}: {error}"), &next_step)
        }
    }
}

fn cuda_version() -> Option<Version> {
    Library::open(CUDA).ok()?;
    Driver::loaded()?.version().ok()
}

pub fn named_cupti() -> Option<PathBuf> {
    variable(settings::CUPTI).map(PathBuf::from)
}

pub fn cupti_checks(installed: &Installed, prober: Prober) -> Vec<Check> {
    let mut libraries = vec![named_cupti().unwrap_or(ANY_CUPTI.into())];
    // A job finds these beside its own CUDA libraries, which this process lacks.
    libraries.extend(installed.cuptis_of_wheels());
    let mut checks = in_parallel(libraries, |library| prober.ask(Probe::Cupti, &library));
    checks.dedup();
    if checks.len() > 1 {
        checks.retain(|check| check.status != Outcome::Absent);
    }
    checks
}

pub fn examine_cupti(path: &Path) -> Result<Vec<Check>> {
    let named = (path != Path::new(ANY_CUPTI)).then_some(path);
    let driver = cuda_version().unwrap_or(ANY_DRIVER);
    let lacking = |status, text: String| {
        let next_step = "install the CUDA toolkit, or name a library with `rankscope run --cupti`";
        Check::new("cupti", status, text, next_step)
    };
    Ok(vec![match Cupti::find(driver, named) {
        Ok(cupti) => Check::ok("cupti", cupti),
        Err(Error::NoCupti { wanted, .. }) => {
            lacking(Outcome::Absent, format!("--gpu needs CUPTI for CUDA {wanted}; none was found"))
        }
        Err(error @ Error::WrongCupti { .. }) => lacking(Outcome::Problem, error.to_string()),
        Err(error) => return Err(error.into()),
    }])
}
