//! Packs the tests that need a GPU into a folder that runs without Rust or a network.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::project;

pub fn bundle(sh: &Shell) -> Result<()> {
    let rankscope = project::build_release(sh)?;
    let bundle = project::output("gpu-test");
    sh.remove_path(&bundle)?;
    sh.create_dir(&bundle)?;

    cmd!(sh, "strip {rankscope} -o {bundle}/rankscope").run()?;
    for shared in ["ledger.py", "nccl/profiler.h", "nccl/scribe.c"] {
        sh.copy_file(format!("crates/cli/tests/programs/{shared}"), &bundle)?;
    }
    for script in sh.read_dir("xtask/gpu")?.iter().filter(|path| path.is_file()) {
        sh.copy_file(script, &bundle)?;
    }
    println!("Copy {} to a machine with a GPU, and run: python3 gpu-test/run.py", bundle.display());
    Ok(())
}
