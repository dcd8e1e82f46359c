//! Builds the recorder library, which `rankscope` carries inside itself.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = "librankscope_recorder.so";

/// Names a library to embed as it is, for packagers who build it against an older glibc.
const PREBUILT: &str = "RANKSCOPE_RECORDER_LIBRARY";

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let out_dir = PathBuf::from(from_cargo("OUT_DIR"));

    let library = if cfg!(clippy) {
        // Clippy links nothing, and Cargo keeps its output apart from that of real builds.
        Vec::new()
    } else {
        let path = prebuilt().unwrap_or_else(|| build(&out_dir));
        fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    };

    let mut hasher = DefaultHasher::new();
    hasher.write(&library);
    println!("cargo::rustc-env=RECORDER_HASH={:016x}", hasher.finish());
    fs::write(out_dir.join(LIBRARY), library).expect("OUT_DIR is writable");
}

fn prebuilt() -> Option<PathBuf> {
    let path = workspace().join(env::var_os(PREBUILT).filter(|path| !path.is_empty())?);
    println!("cargo::rerun-if-changed={}", path.display());
    Some(path)
}

fn build(out_dir: &Path) -> PathBuf {
    let crates = ["recorder", "format", "ledger", "sdk", "stacks", "vendor"]
        .map(|name| format!("crates/{name}"));
    for input in crates.iter().map(String::as_str).chain(["Cargo.toml", "Cargo.lock"]) {
        println!("cargo::rerun-if-changed={}", workspace().join(input).display());
    }
    let target = from_cargo("TARGET");
    let target_dir = nested_target_dir(out_dir);
    let status = Command::new(from_cargo("CARGO"))
        .current_dir(workspace())
        .args(["build", "--locked", "--package", "rankscope-recorder", "--profile", "recorder"])
        .args(["--target", &target, "--target-dir"])
        .arg(&target_dir)
        // Flags meant for this binary, such as coverage or target-cpu, must not reach the job.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the recorder did not build");
    target_dir.join(target).join("recorder").join(LIBRARY)
}

/// The recorder has one profile, so debug and release builds share a folder for it. It cannot be
/// the outer build's own, which that build has locked.
fn nested_target_dir(out_dir: &Path) -> PathBuf {
    let is_target_dir = |dir: &&Path| {
        ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|marker| dir.join(marker).exists())
    };
    out_dir.ancestors().find(is_target_dir).unwrap_or(out_dir).join("embedded")
}

fn workspace() -> PathBuf {
    Path::new(&from_cargo("CARGO_MANIFEST_DIR")).join("../..")
}

fn from_cargo(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|error| panic!("{variable}: {error}"))
}
