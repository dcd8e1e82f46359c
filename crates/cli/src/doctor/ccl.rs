//! NCCL and RCCL, and whether they will take rankscope as their plugin.

use std::env;
use std::path::Path;

use anyhow::Result;
use rankscope_format::layout::RECORDER_NAME;
use rankscope_vendor::Library;

use super::check::{Check, Outcome, in_parallel};
use super::probe::{Probe, Prober};
use super::search::Installed;
use super::sys;

const SUBJECT: &str = "nccl";
const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

/// The first release with version 4 of the profiler interface.
const FIRST_WITH_PLUGIN: (u32, u32) = (2, 27);

pub fn checks(installed: &Installed, prober: Prober) -> Vec<Check> {
    let libraries = installed.libraries(|name| matches!(name, "libnccl" | "librccl"));
    let mut checks = in_parallel(libraries, |library| prober.ask(Probe::Nccl, &library));
    if checks.is_empty() {
        let next_step = "if your job uses one, activate its Python environment or load its module";
        checks.push(Check::new(SUBJECT, Outcome::Absent, "no NCCL or RCCL was found", next_step));
    }
    checks.extend(other_plugin());
    checks
}

fn other_plugin() -> Option<Check> {
    let plugin =
        env::var(PLUGIN).ok().filter(|it| !it.is_empty() && !it.contains(RECORDER_NAME))?;
    Some(if plugin.eq_ignore_ascii_case("none") {
        let text = format!("{PLUGIN}={plugin} leaves operations without their algorithms");
        Check::new(SUBJECT, Outcome::Limited, text, &format!("unset {PLUGIN}"))
    } else {
        let outcome = "it keeps its events, and algorithms are recorded only if NCCL can load it";
        Check::ok(SUBJECT, format!("{PLUGIN}={plugin}: {outcome}"))
    })
}

pub fn examine(path: &Path) -> Result<Vec<Check>> {
    let (major, minor, patch) = split_version(sys::nccl_version(&Library::open(path)?)?);
    let is_amd = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("librccl"));
    let name = if is_amd { "RCCL" } else { "NCCL" };
    let found = |gives| format!("{name} {major}.{minor}.{patch}: {gives} ({})", path.display());
    let gives = match (major, minor) >= FIRST_WITH_PLUGIN {
        true => "calls and GPU times",
        false => "calls and GPU times, but no algorithms or --nccl-detail",
    };
    Ok(vec![Check::ok(SUBJECT, found(gives))])
}

/// Up to 2.8, the minor version had one digit.
fn split_version(code: u32) -> (u32, u32, u32) {
    let scale = if code < 10_000 { 1_000 } else { 10_000 };
    (code / scale, code % scale / 100, code % 100)
}
