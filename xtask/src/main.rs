//! The project's chores, run as `cargo xtask <task>`.

#![forbid(unsafe_code)]

mod arm;
mod bench;
mod demo;
mod dist;
mod fuzz;
mod gpu_test;
mod mpi;
mod project;
mod rocm_test;
mod setup;
mod test;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Record a small MPI solver and show its report
    Demo,
    /// Install what the tests need, then check formatting and lints and run every test
    Test,
    /// Check formatting, and run the tests that take seconds
    Quick,
    /// Only install what the tests need
    Setup,
    /// Measure what recording costs, and how fast large recordings are read
    Bench(bench::Options),
    /// Fuzz the reader of recordings and each importer
    Fuzz(fuzz::Options),
    /// Build target/gpu-test, a folder that tests real NCCL on a GPU machine without Rust
    GpuTest,
    /// Build the wheel for 64-bit Arm, and run the tests of MPI, kills and hangs with it under qemu
    ArmTest(arm::Options),
    /// Test the ROCm support on this machine's AMD GPU
    RocmTest,
    /// Build the Python wheel, for glibc 2.28 and later
    Wheel,
    /// Install the last commit with cargo and as a wheel, and record a job with each
    InstallTest,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(project::root());
    match task {
        Task::Demo => demo::run(&sh),
        Task::Test => test::run(&sh),
        Task::Quick => test::quick(&sh),
        Task::Setup => setup::rust_tools(&sh).and_then(|()| setup::for_tests(&sh)),
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Fuzz(options) => fuzz::run(&sh, &options),
        Task::GpuTest => gpu_test::bundle(&sh),
        Task::ArmTest(options) => arm::test(&sh, &options),
        Task::RocmTest => rocm_test::run(&sh),
        Task::Wheel => dist::wheel(&sh),
        Task::InstallTest => dist::test(&sh),
    }
}
