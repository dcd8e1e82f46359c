//! `rankscope export`.

use std::process::ExitCode;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Options {}

pub fn execute(_options: Options) -> Result<ExitCode> {
    bail!("`export` is not written yet")
}
