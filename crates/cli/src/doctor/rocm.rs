//! ROCm: rocprofiler-sdk for `--gpu` and `--counters`, and AMD SMI for metrics.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rankscope_vendor::amd::sdk::{Sdk, Version};
use rankscope_vendor::amd::smi::Smi;
use rankscope_vendor::{Error, Library};

use super::check::{Check, Outcome, in_parallel};
use super::probe::{Probe, Prober};
use super::search::Installed;

const SUBJECT: &str = "rocm";

pub fn sdks(installed: &Installed) -> Vec<PathBuf> {
    installed.libraries(|name| name == "librocprofiler-sdk")
}

pub fn checks(installed: &Installed, prober: Prober) -> Vec<Check> {
    let sdks = sdks(installed);
    let runtime = installed.libraries(|name| name == "libamdhip64").into_iter().next();
    let Some(runtime) = runtime.or(sdks.first().cloned()) else {
        let next_step = "if your job uses AMD GPUs, load ROCm's module or set ROCM_PATH";
        return vec![Check::new(SUBJECT, Outcome::Absent, "no ROCm was found", next_step)];
    };
    let mut checks = in_parallel(sdks, |sdk| prober.ask(Probe::Rocm, &sdk));
    if checks.is_empty() {
        let text = "--gpu and --counters need rocprofiler-sdk; none was found";
        checks.push(Check::new(SUBJECT, Outcome::Absent, text, "install ROCm 6.3 or later"));
    }
    checks.extend(prober.ask(Probe::AmdSmi, &runtime));
    let text =
        "rankscope's ROCm support has been tested against stand-ins, and never on an AMD GPU";
    let next_step = "`cargo xtask rocm-test` tests it on yours";
    checks.push(Check::new(SUBJECT, Outcome::Limited, text, next_step));
    checks
}

pub fn examine_sdk(path: &Path) -> Result<Vec<Check>> {
    let library = Library::open(path)?;
    let version = Version::of(&library)?;
    Ok(vec![match Sdk::bind(library, version) {
        Ok(sdk) => Check::ok(SUBJECT, format!("{sdk}: kernels, copies, HIP calls and counters")),
        Err(error @ Error::UnknownSdk(_)) => {
            let text = format!("{}: {error}", path.display());
            let next_step = "record without --gpu, or with another ROCm";
            Check::new(SUBJECT, Outcome::Problem, text, next_step)
        }
        Err(error) => return Err(error.into()),
    }])
}

pub fn examine_smi(runtime: &Path) -> Result<Vec<Check>> {
    let count = Smi::load(runtime).and_then(|smi| smi.start().and_then(|()| smi.card_count()));
    let elsewhere = "if your job uses AMD GPUs, run this on a compute node";
    Ok(vec![match count {
        Ok(0) => Check::new(SUBJECT, Outcome::Absent, "AMD SMI shows no GPU", elsewhere),
        Ok(count) => Check::ok(SUBJECT, format!("AMD SMI: metrics of {count} GPUs")),
        Err(error) => {
            let text = format!("GPU metrics cannot be sampled: {error}");
            let is_missing = matches!(error, Error::Load(_));
            let next_step =
                if is_missing { "install amd-smi-lib, or set ROCM_PATH" } else { elsewhere };
            Check::new(SUBJECT, Outcome::Limited, text, next_step)
        }
    }])
}
