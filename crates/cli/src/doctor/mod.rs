//! `rankscope doctor`: what can be recorded here, why not, and what to do about it.
//!
//! Each module checks one subject. No library is loaded into this process: see [`probe`]. Before a
//! job starts, `run` has its tools and counters checked here in the same way.

mod ccl;
mod check;
mod clock;
pub mod counters;
mod folder;
mod gpu;
mod mpi;
mod permissions;
pub mod probe;
mod rocm;
mod sampling;
mod search;
#[allow(unsafe_code)]
mod sys;
pub mod tools;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use rankscope_vendor::nvidia::nvml;
use serde_json::json;

use self::check::Check;
use self::probe::{Probe, Prober};
use self::search::Installed;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rankscope doctor /scratch/me
  rankscope doctor --counters 'dram__*'")]
pub struct Options {
    /// The folder that you would record in
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// List the GPU's hardware counters, or those that match, such as 'dram__*'
    #[arg(long, value_name = "GLOBS", num_args = 0..=1, default_missing_value = "*")]
    counters: Option<String>,

    /// List this chip's counters, such as GA100 [default: that of the first GPU]
    #[arg(long, requires = "counters")]
    chip: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Give up on a library that has not answered after this long
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = crate::text::parse_duration)]
    timeout: Duration,
}

pub fn execute(options: Options) -> Result<ExitCode> {
    if let Some(globs) = &options.counters {
        return counters::list::execute(globs, options.chip.as_deref(), options.json);
    }
    let Some(dir) = options.dir.canonicalize().ok().filter(|dir| dir.is_dir()) else {
        let dir = options.dir.display();
        bail!("{dir} is not a folder\n  try: give the folder that will hold your recordings");
    };
    let prober = Prober { timeout: options.timeout };
    let installed = Installed::gather(prober);
    let subjects: [&(dyn Fn() -> Vec<Check> + Sync); _] = [
        &|| mpi::checks(&installed, prober),
        &|| ccl::checks(&installed, prober),
        &|| prober.ask(Probe::Gpu, nvml::NAME.as_ref()),
        &|| gpu::cupti_checks(&installed, prober),
        &|| prober.ask(Probe::Counters, "CUPTI's profiler".as_ref()),
        &|| rocm::checks(&installed, prober),
        &permissions::checks,
        &sampling::checks,
        &clock::checks,
        &|| folder::checks(&dir, prober),
    ];
    let found = check::in_parallel(subjects, |subject| subject());
    let checks = Vec::from_iter(installed.search_failures.into_iter().chain(found));

    let text = if options.json {
        format!("{:#}\n", json!({ "schema": 1, "checks": checks }))
    } else {
        checks.iter().map(Check::to_string).collect()
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
