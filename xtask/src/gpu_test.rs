//! Packs the tests that need a GPU into a folder that runs without Rust or a network.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::project;

pub fn bundle(sh: &Shell) -> Result<()> {
    let rankscope = project::build_release(sh)?;
    let bundle = project::output("gpu-test");
    sh.remove_path(&bundle)?;
    sh.create_dir(&bundle)?;

    cmd!(sh, "strip {rankscope} -o {bundle}/rankscope").run()?;
    for shared in ["ledger.py", "nccl/profiler.h", "nccl/event_logger.c"] {
        sh.copy_file(format!("crates/cli/tests/programs/{shared}"), &bundle)?;
    }
    let link_tests = link_tests(sh)?;
    cmd!(sh, "strip {link_tests} -o {bundle}/link_tests").run()?;
    for public in [
        "include/rankscope.h",
        "include/rankscope_probes.h",
        "include/rankscope_tool.h",
        "examples/probes/smooth.cu",
    ] {
        sh.copy_file(public, &bundle)?;
    }
    let package = sh.create_dir(bundle.join("python/rankscope"))?;
    for module in sh.read_dir("python/rankscope")?.iter().filter(|path| path.is_file()) {
        sh.copy_file(module, &package)?;
    }
    for script in sh.read_dir("xtask/gpu")?.iter().filter(|path| path.is_file()) {
        sh.copy_file(script, &bundle)?;
    }
    println!("Copy {} to a machine with a GPU, and run: python3 gpu-test/run.py", bundle.display());
    Ok(())
}

/// Builds the tests of the send/recv kernel, and returns their program's path.
fn link_tests(sh: &Shell) -> Result<String> {
    let build = "test --package rankscope-link --test on_gpu --no-run --message-format json";
    let messages = cmd!(sh, "cargo").args(build.split(' ')).read()?;
    let mut messages = messages.lines().filter_map(|line| line.parse::<Value>().ok());
    let program = messages.find_map(|message| Some(message["executable"].as_str()?.into()));
    program.context("cargo built no test")
}
