//! Where things are in the checkout.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A folder of ours under `target/`. It ignores `CARGO_TARGET_DIR`, so that tests and people can
/// find it from the checkout alone.
pub fn output(name: &str) -> PathBuf {
    root().join("target").join(name)
}

/// Builds the release binary and returns its path.
pub fn build_release(sh: &Shell) -> Result<PathBuf> {
    build(sh, "release")
}

/// The same in any profile of the workspace's own.
pub fn build(sh: &Shell, profile: &str) -> Result<PathBuf> {
    cmd!(sh, "cargo build --profile {profile} --package rankscope").run()?;
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    Ok(root().join(target).join(profile).join("rankscope"))
}
