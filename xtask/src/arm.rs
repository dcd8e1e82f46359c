//! Builds for 64-bit Arm on an x86-64 machine, and tests the result under qemu.
//!
//! The jobs run in a folder that has Debian's Arm packages, with the `rankscope` of the Arm wheel. The
//! tests' own program is this machine's. Only a namespace of ours hands Arm's programs to qemu.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::{dist, project, setup, test};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: (&str, &str) =
    ("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
/// Those with code for each processor.
const CRATES: [&str; 3] = ["-prankscope-recorder", "-prankscope-stacks", "-prankscope-sdk"];

const ROOT_PACKAGES: &str = "bash,coreutils,dash,g++,gcc,gfortran,grep,gzip,libc-bin,libmpich-dev,\
    libopenmpi-dev,mpich,openmpi-bin,procps,sed";
/// What the packages' own scripts would have made.
const FINISH_ROOT: &str = "cd /usr/bin && ln -sf gcc cc && ln -sf g++ c++ && \
    ln -sf libmpi.so.40 /usr/lib/aarch64-linux-gnu/libmpi.so && /sbin/ldconfig";

const JOB_TESTS: [&str; 5] = ["mpi_calls::", "languages::", "kills::", "hangs::", "nccl::"];
/// Each list of tests comes with the reason why it cannot run there.
const LEFT_OUT: [(&str, &[&str]); 4] = [
    ("they need Python's packages for Arm", &["python", "mpi4py", "pytorch", "standard_abi"]),
    (
        "qemu has no robust futexes, by which a death is seen",
        &[
            "once_the_job_is_killed",
            "a_healthy_job_is_killed",
            "::endings::",
            "late_and_empty_statuses",
        ],
    ),
    ("a stack that is read from outside is qemu's own", &["with_native_stacks", "stacks_outlive"]),
    ("they need a network namespace of their own", &["a_spawned_worker"]),
];
/// With larger pages, qemu cannot run the MPIs themselves.
const TESTS_OF_PAGE_SIZES: &str = "nccl::";
const LARGEST_PAGE: u64 = 1 << 16;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests of jobs whose names have one of these
    filters: Vec<String>,
}

/// What CI does: it shows that the code for Arm is accepted, assembled and linked.
pub fn compile(sh: &Shell) -> Result<()> {
    install_compiler(sh)?;
    cmd!(
        sh,
        "cargo clippy --locked --target {TARGET} {CRATES...} --all-targets -- --deny warnings"
    )
    .run()?;
    let unoptimised = "--config=profile.dev.opt-level=0";
    cmd!(sh, "cargo build --locked --target {TARGET} -prankscope-recorder {unoptimised}")
        .env(LINKER.0, LINKER.1)
        .run()?;
    Ok(())
}

pub fn test(sh: &Shell, options: &Options) -> Result<()> {
    install_compiler(sh)?;
    setup::system_packages(sh, &["mmdebstrap", "qemu-user-static", "unzip"])?;
    let root = Root::make(sh)?;
    let wheel = dist::build_wheel(sh, &project::output("arm/wheels"), Some(TARGET))?;
    let folder = project::output("arm/bin");
    cmd!(sh, "unzip -joq {wheel} *.data/scripts/rankscope -d {folder}").run()?;
    let rankscope = folder.join("rankscope");

    let cross =
        cmd!(sh, "cargo test --locked --target {TARGET} {CRATES...}").env(LINKER.0, LINKER.1);
    for (_, program) in test_programs(cross)? {
        root.run(sh).arg(program).arg("--quiet").run()?;
    }
    let own = test_programs(test::cargo_test(sh))?;
    let suite = |name: &str| {
        let (_, program) = own.iter().find(|it| it.0 == name).context("a suite is missing")?;
        anyhow::Ok(root.run(sh).arg(program).env("CARGO_BIN_EXE_rankscope", &rankscope))
    };
    let mut left_out = Vec::new();
    for (reason, tests) in LEFT_OUT {
        println!("Skipped, since {reason}: {}", tests.join(", "));
        left_out.extend(tests.iter().map(|test| format!("--skip={test}")));
    }
    if !options.filters.is_empty() {
        return Ok(suite("jobs")?.args(&options.filters).args(&left_out).run()?);
    }
    suite("jobs")?.args(JOB_TESTS).args(&left_out).run()?;
    for page_size in ["16384", "65536"] {
        suite("jobs")?
            .arg(TESTS_OF_PAGE_SIZES)
            .args(&left_out)
            .env("QEMU_PAGESIZE", page_size)
            .run()?;
    }
    // It reads recordings that a release has made on x86-64.
    suite("report")?.arg("versions::each_is_read").run()?;
    both_read_a_recording_alike(sh, &root, &rankscope)?;
    println!("{}", wheel.display());
    Ok(())
}

fn install_compiler(sh: &Shell) -> Result<()> {
    setup::system_packages(sh, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    Ok(cmd!(sh, "rustup target add {TARGET}").run()?)
}

/// Builds them. Each comes with the name of its suite.
fn test_programs(cargo_test: Cmd) -> Result<Vec<(String, PathBuf)>> {
    let messages =
        cargo_test.args(["--no-run", "--message-format=json-render-diagnostics"]).read()?;
    let program = |line: &str| {
        let built = line.parse::<Value>().ok().filter(|it| it["profile"]["test"] == true)?;
        Some((built["target"]["name"].as_str()?.into(), built["executable"].as_str()?.into()))
    };
    Ok(messages.lines().filter_map(program).collect())
}

fn both_read_a_recording_alike(sh: &Shell, root: &Root, on_arm: &Path) -> Result<()> {
    let (solver, recording) = (project::output("arm/solver"), project::output("arm/recording"));
    sh.remove_path(&recording)?;
    root.run(sh)
        .args(["mpicc.mpich", "-g", "examples/solver/solver.c", "-lm", "-o"])
        .arg(&solver)
        .run()?;
    let launch = "-- mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n 2".split(' ');
    let record = root.run(sh).arg(on_arm).args(["run", "--quiet", "-o"]).arg(&recording);
    record.args(launch).arg(solver).env("UCX_TLS", "self,sm").run()?;
    let there = root.run(sh).arg(on_arm).args(["report", "--json"]).arg(&recording).read()?;
    let on_x86 = project::output("debug/rankscope");
    let here = cmd!(sh, "{on_x86} report --json {recording}").read()?;
    ensure!(
        here.contains("MPI_Allreduce") && here == there,
        "the reports of {} differ",
        recording.display()
    );
    Ok(())
}

/// A folder with Debian's packages for Arm, of this machine's release.
struct Root(PathBuf);

impl Root {
    fn make(sh: &Shell) -> Result<Self> {
        let root = Self(project::output("arm/root"));
        if !root.0.join("etc/ld.so.cache").exists() {
            let (folder, script) = (&root.0, ". /etc/os-release && echo $VERSION_CODENAME");
            let release = cmd!(sh, "sh -c {script}").read()?;
            sh.remove_path(folder)?;
            sh.create_dir(folder)?;
            cmd!(sh, "mmdebstrap --variant=extract --arch=arm64 --include={ROOT_PACKAGES} {release} {folder}").run()?;
            root.pad_loader(sh)?;
            root.run(sh).args(["sh", "-c", FINISH_ROOT]).run()?;
        }
        Ok(root)
    }

    /// The dynamic loader allocates from the rest of its last page, of which qemu maps only 4 KiB.
    fn pad_loader(&self, sh: &Shell) -> Result<()> {
        // In a 64-bit ELF file: where the second program header has its address, and its size in memory.
        const FIELDS: [usize; 2] = [136, 160];
        let path = self.0.join("lib/aarch64-linux-gnu/ld-linux-aarch64.so.1");
        let mut elf = sh.read_binary_file(&path)?;
        let field = |at: usize| elf[at..].first_chunk().copied().map(u64::from_le_bytes);
        let [Some(start), Some(size)] = FIELDS.map(field) else { bail!("the loader is cut off") };
        let padded = (start + size).next_multiple_of(LARGEST_PAGE) - start;
        elf[FIELDS[1]..][..8].copy_from_slice(&padded.to_le_bytes());
        Ok(sh.write_file(path, elf)?)
    }

    /// It takes the words of a command.
    fn run<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        let (script, folder) = (project::root().join("xtask/arm_root.sh"), &self.0);
        cmd!(sh, "unshare --map-root-user --mount sh {script} {folder}")
    }
}
