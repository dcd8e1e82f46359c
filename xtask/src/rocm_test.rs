//! Tests the ROCm support on this machine's AMD GPU.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::project;

pub fn run(sh: &Shell) -> Result<()> {
    let rocm = env::var_os("ROCM_PATH").map_or("/opt/rocm".into(), PathBuf::from);
    let hipcc = rocm.join("bin/hipcc");
    ensure!(hipcc.exists(), "there is no {}; set ROCM_PATH", hipcc.display());
    cmd!(sh, "cargo test --package rankscope-vendor amd")
        .env("RANKSCOPE_TEST_ROCM_INCLUDE", rocm.join("include"))
        .run()?;

    let (rankscope, folder) = (project::build_release(sh)?, project::output("rocm-test"));
    sh.remove_path(&folder)?;
    sh.create_dir(&folder)?;
    let rccl = rocm.join("include/rccl/rccl.h").exists().then_some("-lrccl");
    cmd!(sh, "{hipcc} -g xtask/rocm/job.hip {rccl...} -o {folder}/job").run()?;
    let run = cmd!(sh, "{rankscope} run -o {folder}/recording --counters SQ_WAVES -- {folder}/job");
    let done: Value = run.read()?.lines().last().context("the job printed nothing")?.parse()?;
    let report: Value = cmd!(sh, "{rankscope} report {folder}/recording --json").read()?.parse()?;

    let mut failures = 0;
    for (claim, holds) in claims(&done, &report) {
        println!(
            "{:8} {claim}",
            holds.map_or("skipped", |holds| if holds { "ok" } else { "FAILED" })
        );
        failures += usize::from(holds == Some(false));
    }
    ensure!(failures == 0, "{failures} failed; the recording is in {}", folder.display());
    Ok(())
}

/// None for one that this machine cannot test.
fn claims(done: &Value, report: &Value) -> [(&'static str, Option<bool>); 7] {
    let sum = |table: &str, name: &str, key: &str| -> u64 {
        let rows = report[table].as_array().into_iter().flatten();
        let named = rows.filter(|row| row["name"].as_str().is_some_and(|it| it.contains(name)));
        named.filter_map(|row| row[key].as_u64()).sum()
    };
    let rccl = done["rccl"].as_u64().unwrap_or(0);
    let gpu = |key: &str| report["gpus"][0][key].as_u64().unwrap_or(0);
    let timed = sum("gpu_operations", "AllReduce", "time_ns") as f64;
    let traced = sum("kernels", "[AllReduce]", "time_ns") as f64;
    [
        ("each kernel is recorded", Some(done["launches"] == sum("kernels", "scale", "count"))),
        (
            "the copy is recorded",
            Some(gpu("busy_ns") > gpu("compute_ns") + gpu("communication_ns")),
        ),
        ("SQ_WAVES is summed", Some(done["waves"] == sum("counters", "SQ_WAVES", "sum"))),
        ("AMD SMI gives the power", Some(sum("metrics", "gpu_power", "max") > 0)),
        (
            "RCCL's calls count once",
            (rccl > 0).then(|| sum("calls", "ncclAllReduce", "count") == 2),
        ),
        (
            "RCCL's kernels are labelled",
            (rccl > 0).then(|| sum("kernels", "[AllReduce]", "count") == 2),
        ),
        (
            "RCCL's operations take as long as its kernels, at least",
            (rccl > 0).then_some(timed >= 0.9 * traced && traced > 0.0),
        ),
    ]
}
