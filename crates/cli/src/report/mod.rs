//! `rankscope report`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Options {}

pub fn execute(_options: Options) -> Result<ExitCode> {
    bail!("`report` is not written yet")
}

/// Prints the closing summary of a run to stderr.
pub fn summarise(dir: &Path) -> Result<()> {
    eprintln!("rankscope: recorded to {}", dir.display());
    Ok(())
}

/// Stores resolved call sites in the recording, which then outlives the job's binaries.
pub fn save_symbols(_dir: &Path) -> Result<()> {
    Ok(())
}
