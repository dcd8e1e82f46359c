//! Installs whatever is missing: system packages with apt, Python ones into a virtual environment,
//! and an S3 server from conda-forge.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::project;

const TEST_PACKAGES: &[&str] = &[
    "chromium",
    "clang",
    "curl",
    "g++",
    "gfortran",
    "hipcc",
    "hpcc",
    "iproute2",
    "lammps",
    "lammps-examples",
    "libamdhip64-dev",
    "libclang-rt-dev",
    "libmpich-dev",
    "libomp-dev",
    "libopenmpi-dev",
    "mpich",
    "munge",
    "nodejs",
    "openmpi-bin",
    "otf2-tools",
    "python3-venv",
    "slurm-client",
    "slurmctld",
    "slurmd",
    "valgrind",
];

pub fn for_tests(sh: &Shell) -> Result<()> {
    let java = (!succeeds(cmd!(sh, "java -version"))).then_some("default-jre-headless");
    system_packages(sh, &Vec::from_iter(TEST_PACKAGES.iter().copied().chain(java)))?;
    s3_server(sh)?;
    page_tools(sh)?;
    python_environment(sh, &test_environment(), include_str!("../requirements.txt"))?;
    // Its programs have the same names as MPICH's.
    python_environment(sh, &project::output("openmpi-env"), "openmpi>=5.0.11,<5.1\n")?;
    // It needs other versions of NVIDIA's libraries than those whose headers are tested.
    python_environment(sh, &project::output("torch-env"), "torch>=2.16,<2.17\nnumpy\n")
}

pub fn rust_tools(sh: &Shell) -> Result<()> {
    if !succeeds(cmd!(sh, "cargo fmt --version")) || !succeeds(cmd!(sh, "cargo clippy --version")) {
        cmd!(sh, "rustup component add rustfmt clippy").run()?;
    }
    Ok(())
}

/// The linter and the type checker of the HTML page's script.
fn page_tools(sh: &Shell) -> Result<()> {
    if !succeeds(cmd!(sh, "npm --version")) {
        system_packages(sh, &["npm"])?;
    }
    let folder = project::output("page-tools");
    let packages = ["@biomejs/biome@2.2.4", "typescript@5.9.3"];
    Ok(cmd!(sh, "npm install --silent --prefix {folder} {packages...}").run()?)
}

/// SeaweedFS, which Debian does not package.
fn s3_server(sh: &Shell) -> Result<()> {
    let folder = project::output("s3-env");
    if folder.join("bin/weed").exists() {
        return Ok(());
    }
    let mut managers = ["micromamba", "mamba", "conda"].into_iter();
    let manager = managers.find(|it| succeeds(cmd!(sh, "{it} --version"))).context(
        "the tests' S3 server comes from conda-forge; install micromamba, mamba or conda",
    )?;
    let channel = ["--override-channels", "--channel", "conda-forge"];
    Ok(cmd!(sh, "{manager} create --quiet --yes --prefix {folder} {channel...} seaweedfs=4.18")
        .run()?)
}

pub fn test_environment() -> PathBuf {
    project::output("test-env")
}

pub fn system_packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    if !succeeds(cmd!(sh, "dpkg-query --version")) {
        eprintln!("This is not Debian or Ubuntu. Assuming you have: {}", packages.join(" "));
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().filter(|package| !is_installed(sh, package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let as_root = if is_root(sh)? { "env" } else { "sudo" };
    let apt = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-oDPkg::Lock::Timeout=300"];
    cmd!(sh, "{as_root} {apt...} update").run()?;
    cmd!(sh, "{as_root} {apt...} install --yes --no-install-recommends {missing...}").run()?;
    Ok(())
}

/// Makes `folder` a virtual environment that meets `requirements`, unless it already is one.
pub fn python_environment(sh: &Shell, folder: &Path, requirements: &str) -> Result<()> {
    let (wanted, installed) = (folder.join("wanted.txt"), folder.join("installed.txt"));
    let python = folder.join("bin/python");
    if python.exists() && sh.read_file(&installed).is_ok_and(|text| text == requirements) {
        return Ok(());
    }
    cmd!(sh, "python3 -m venv {folder}").run().context(
        "could not make a Python environment; on Debian or Ubuntu, install python3-venv",
    )?;
    sh.write_file(&wanted, requirements)?;
    cmd!(sh, "{python} -m pip install --quiet --no-compile --requirement {wanted}").run()?;
    Ok(std::fs::rename(wanted, installed)?)
}

pub fn can_make_python_environments(sh: &Shell) -> bool {
    succeeds(cmd!(sh, "python3 -c 'import ensurepip, venv'"))
}

fn is_root(sh: &Shell) -> Result<bool> {
    Ok(cmd!(sh, "id -u").read()? == "0")
}

pub fn succeeds(command: xshell::Cmd) -> bool {
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let status = cmd!(sh, "dpkg-query --status {package}").ignore_stderr().read();
    status.is_ok_and(|status| status.contains("Status: install ok installed"))
}
