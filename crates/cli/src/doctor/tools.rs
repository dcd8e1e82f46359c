//! Refuses a tool that the ranks could not load. A child tries it, since loading runs its code.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rankscope_vendor::Library;

use super::probe::Prober;
use super::sys;
use crate::Failure;

const PROBER: Prober = Prober { timeout: Duration::from_secs(60) };
const REBUILD: &str =
    "build it with this release's rankscope_tool.h and RANKSCOPE_TOOL, or its rankscope-sdk";
const FIND: &str = "check the path. If it needs libraries that only the nodes have, put `rankscope run` after the launcher";

#[derive(clap::Args)]
pub struct Options {
    tool: PathBuf,
}

/// Gives each tool's absolute path, once.
pub fn vet(tools: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let mut vetted = Vec::new();
    for tool in tools {
        let ask = || -> Result<PathBuf> {
            let mut command = Command::new(env::current_exe()?);
            let output = PROBER.output(command.args(["vet-tool", "--"]).arg(tool));
            let output = output.map_err(|error| anyhow!("{error}\n  try: {REBUILD}"))?;
            let answer: Result<PathBuf, String> =
                serde_json::from_str(output.lines().last().unwrap_or_default()).map_err(|_| {
                    anyhow!("it ended the process that loaded it\n  try: {REBUILD}")
                })?;
            answer.map_err(anyhow::Error::msg)
        };
        let path = ask().map_err(|error| {
            Failure::usage(format!("cannot use the tool {}: {error}", tool.display()))
        })?;
        if !vetted.contains(&path) {
            vetted.push(path);
        }
    }
    Ok(vetted)
}

/// The child's side.
pub fn execute(Options { tool }: Options) -> Result<ExitCode> {
    let answer = load(&tool).map_err(|error| error.to_string());
    println!("\n{}", serde_json::to_string(&answer)?);
    Ok(ExitCode::SUCCESS)
}

/// A bare name that is not in the current folder is looked for on the loader's path.
fn load(tool: &Path) -> Result<PathBuf> {
    let library = Library::open(fs::canonicalize(tool).unwrap_or(tool.into()));
    let library = library.map_err(|error| anyhow!("{error}\n  try: {FIND}"))?;
    if let Err(cause) = sys::check_tool(&library) {
        bail!("{cause}\n  try: {REBUILD}");
    }
    let path = fs::canonicalize(library.path()).context("it has gone")?;
    let is_listable = path.to_str().is_some_and(|path| !path.contains(':'));
    ensure!(is_listable, "its path has a colon, or is not text\n  try: move it");
    Ok(path)
}
