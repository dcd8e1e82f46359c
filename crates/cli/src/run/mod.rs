//! `rankscope run`: starts a job with the recorder preloaded, and stays out of its way.

mod agent;
mod environment;
mod folder;
pub mod keep;
mod library;
mod options;
mod private;
mod program;
mod supervisor;
#[allow(unsafe_code)]
pub mod sys;

use std::process::{self, ExitCode};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rankscope_format::launch::Launch;
use rankscope_format::settings::RING_DIR;

use self::agent::Agent;
use self::environment::Environment;
use self::folder::Folder;
use self::library::Library;
pub use self::options::Options;
use self::program::Program;
use self::supervisor::Supervisor;
use crate::{complain, report};

pub fn execute(options: Options) -> Result<ExitCode> {
    let (settings, command) = options.resolve()?;
    if let Some(ring_dir) = &settings.ring_dir {
        // We and the keeper look for rings by the recorder's own rule, which reads this.
        sys::set_variable(RING_DIR, ring_dir.as_os_str());
    }
    let launch = Launch::detect();
    let inside_launcher = launch.rank.is_some();
    let program = Program::find(&command, inside_launcher)?;

    let supervisor = Supervisor::take_over_signals()?;
    let mut folder = Folder::create(settings.output.as_deref(), &launch)?;
    let library = Library::unpack((!inside_launcher).then_some(folder.path()))?;
    let environment = Environment {
        settings: &settings,
        output: folder.path(),
        library: library.path(),
        run_id: (!inside_launcher).then(unique_id),
    };
    let agent = if inside_launcher { None } else { Agent::write(&environment)? };

    let mut command = program.command();
    environment.apply(&mut command);
    if let Some(agent) = &agent {
        agent.apply(&mut command);
    }
    keep::start(folder.path());
    let job = supervisor.spawn(command).map_err(|error| program.cannot_start(&error))?;
    folder.retain();

    let status = supervisor.wait_for(job);
    drop((agent, library));

    let speaks_for_the_job = launch.rank.is_none_or(|rank| rank == 0);
    supervisor.run_apart(|allow_interruption| {
        keep::rescue(folder.path());
        allow_interruption();
        if speaks_for_the_job && let Err(error) = report::conclude(folder.path(), settings.quiet) {
            complain(format_args!("{error:#}"));
        }
    });
    Ok(supervisor::end_like(status))
}

fn unique_id() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{:x}-{:x}", now.as_nanos(), process::id())
}
