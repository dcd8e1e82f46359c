//! Records `examples/solver`, shows the report, and names the slow rank.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::mpi::Mpi;
use crate::{project, setup};

/// Enough for sampled stacks to show the slow function.
const STEPS: &str = "10000";

pub fn run(sh: &Shell) -> Result<()> {
    let mpi = find_or_install_mpi(sh)?;
    let rankscope = project::build(sh, "unoptimised")?;

    let folder = project::output("demo");
    sh.remove_path(&folder)?;
    sh.create_dir(&folder)?;
    let (solver, recording) = (Path::new("target/demo/solver"), Path::new("target/demo/recording"));
    mpi.compile(sh, Path::new("examples/solver/solver.c"), &["-lm"], solver)?;

    // MPI spins while it waits, so ranks that share a core would mostly measure the scheduler.
    let ranks = if std::thread::available_parallelism()?.get() >= 4 { 4 } else { 2 };
    let launch = mpi.launch(ranks);
    cmd!(sh, "{rankscope} run --quiet -o {recording} -- {launch...} {solver} {STEPS}").run()?;
    cmd!(sh, "{rankscope} report {recording}").run()?;

    println!("\nFor a timeline, open the result of this at https://ui.perfetto.dev:");
    println!(
        "  {} export {} --format perfetto -o solver.pftrace",
        rankscope.display(),
        recording.display()
    );

    println!("\nThe solver gives rank {} twice the rows, so the report should name it.", ranks - 1);
    Ok(())
}

pub fn find_or_install_mpi(sh: &Shell) -> Result<Mpi> {
    if setup::succeeds(cmd!(sh, "mpicc --version"))
        && setup::succeeds(cmd!(sh, "mpiexec --version"))
    {
        return Mpi::new(sh, "mpicc", Path::new("mpiexec"));
    }
    if !setup::can_make_python_environments(sh) {
        eprintln!("No MPI found, and no Python to fetch one with. Installing the system's MPICH.");
        setup::system_packages(sh, &["mpich", "libmpich-dev"])?;
        return Mpi::new(sh, "mpicc.mpich", Path::new("mpiexec.mpich"));
    }
    let environment = project::output("demo-env");
    eprintln!("No MPI found. Using PyPI's MPICH in {}.", environment.display());
    setup::python_environment(sh, &environment, "mpich>=5,<6\n")?;
    Mpi::new(sh, environment.join("bin/mpicc"), &environment.join("bin/mpiexec"))
}
