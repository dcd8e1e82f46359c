//! Records real programs, exports them, and reads the result with each format's own tools.
//!
//! `cargo xtask setup` installs the tools. A test whose tool is missing is skipped, as
//! [`rankscope_testkit::skip`] describes.

mod annotations;
mod calls;
mod disk;
mod disorder;
mod escapes;
mod gpu;
mod otf2;
mod probes;
mod prometheus;
mod script;
mod tables;
mod viewer;
mod waiting;

use rankscope_rig::job::Job;
use rankscope_rig::mpi::Mpi;

fn record(source: &str) -> Option<Job> {
    Some(Mpi::openmpi()?.record(source, &[], 2))
}

fn record_with(options: &[&str], source: &str, arguments: &[&str]) -> Option<Job> {
    let mpi = Mpi::openmpi()?;
    let job = mpi.job();
    let mut command = vec![mpi.compile(&job, source, &[])];
    command.extend(arguments.iter().map(Into::into));
    job.record(options, &mpi.launch(2, &command));
    Some(job)
}
