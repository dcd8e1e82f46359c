//! Builds the wheel, and tests both ways to install.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{demo, project, setup};

/// RHEL 8's.
const GLIBC: [u32; 2] = [2, 28];

pub fn wheel(sh: &Shell) -> Result<()> {
    println!("{}", build_wheel(sh, &project::output("wheels"), None)?.display());
    Ok(())
}

/// Zig links against an older glibc than this machine's. The recorder's build inherits that linker.
pub fn build_wheel(sh: &Shell, folder: &Path, target: Option<&str>) -> Result<PathBuf> {
    let tools = project::output("wheel-env");
    setup::python_environment(sh, &tools, "maturin[zig]>=1.8,<2\n")?;
    sh.remove_path(folder)?;
    let (policy, path) = (format!("manylinux_{}_{}", GLIBC[0], GLIBC[1]), sh.var("PATH")?);
    let compiler = target.map_or("cc".into(), |it| it.replace("-unknown", "") + "-gcc");
    let libgcc = cmd!(sh, "{compiler} -print-file-name=libgcc_s.so.1").read()?;
    cmd!(sh, "{tools}/bin/maturin build --release --zig --compatibility {policy} --out {folder}")
        .args(target.map(|target| format!("--target={target}")))
        .env("PATH", format!("{}/bin:{path}", tools.display()))
        .env("RANKSCOPE_LIBGCC_S", libgcc)
        .env("CARGO_TARGET_DIR", project::output("wheel-build"))
        .run()?;
    sh.read_dir(folder)?.pop().context("maturin made no wheel")
}

/// Installs what is committed, from a clone that is gone before anything runs.
pub fn test(sh: &Shell) -> Result<()> {
    let (mpi, scratch) = (demo::find_or_install_mpi(sh)?, sh.create_temp_dir()?);
    let (root, scratch) = (project::root(), scratch.path());
    cmd!(sh, "git clone --quiet {root} {scratch}/clone").run()?;
    sh.change_dir(scratch.join("clone"));
    let wheel = build_wheel(sh, &scratch.join("wheels"), None)?;
    sh.change_dir(scratch);
    cmd!(sh, "python3 -m venv pip").run()?;
    cmd!(sh, "pip/bin/pip install --quiet --no-index {wheel}").run()?;
    cmd!(sh, "cargo install --locked --git file://{scratch}/clone --root cargo rankscope").run()?;
    mpi.compile(sh, Path::new("clone/examples/solver/solver.c"), &["-lm"], Path::new("solver"))?;
    sh.remove_path("clone")?;

    for way in ["pip", "cargo"] {
        let (rankscope, launch) = (scratch.join(way).join("bin/rankscope"), mpi.launch(2));
        cmd!(sh, "{rankscope} run --quiet -o {way}-job -- {launch...} ./solver").run()?;
        let report: Value = cmd!(sh, "{rankscope} report {way}-job --json").read()?.parse()?;
        ensure!(
            report["traffic"].as_array().is_some_and(|pairs| pairs.len() == 2),
            "{way}: {report}"
        );
    }
    cmd!(sh, "pip/bin/python -c 'import rankscope.sql as sql; sql.text(\"profile\")'").run()?;
    let recorder = "cp \"$LD_PRELOAD\" recorder.so";
    cmd!(sh, "pip/bin/rankscope run --quiet -o empty -- sh -c {recorder}").run()?;
    let libraries = cmd!(sh, "readelf --dynamic recorder.so").read()?;
    ensure!(libraries.contains("libgcc_s.so.1"), "the recorder has an unwinder of its own");
    for file in ["pip/bin/rankscope", "recorder.so"] {
        let versions = cmd!(sh, "readelf --version-info {file}").read()?;
        let versions = versions.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
        let numbers = |text: &str| {
            Vec::from_iter(text.split('.').map(|part| part.parse().unwrap_or(u32::MAX)))
        };
        let newest = versions.map(numbers).max().context("readelf shows no versions")?;
        ensure!(newest[..] <= GLIBC[..], "{file} needs glibc {newest:?}");
    }
    println!("Both installations recorded and reported a job.");
    Ok(())
}
