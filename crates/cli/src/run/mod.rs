//! `rankscope run`: starts a job with the recorder preloaded, and stays out of its way.

mod agent;
mod ending;
mod environment;
pub mod folder;
pub mod keep;
pub mod library;
pub mod load_path;
mod options;
pub mod private;
mod program;
mod sentry;
mod settings;
mod signal_probe;
mod supervisor;
#[allow(unsafe_code)]
pub mod sys;
pub mod tools;
mod unrecorded;
mod values;
mod witness;

use std::ffi::OsStr;
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nix::unistd::gethostname;
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_format::settings::RING_DIR;

use self::agent::Agent;
use self::ending::Summary;
use self::environment::Environment;
use self::folder::Folder;
use self::library::Library;
pub use self::options::Options;
use self::program::Program;
use self::sentry::{Duty, EXIT_KILLED_STUCK, Sentry};
use self::supervisor::Supervisor;
use self::witness::Witness;
use crate::{complain, doctor};

pub fn execute(options: Options) -> Result<ExitCode> {
    let (mut settings, command) = options.resolve()?;
    if let Some(list) = &settings.counters {
        doctor::counters::vet::before_job(list, settings.cupti.as_deref())?;
    }
    if let Some(ring_dir) = &settings.ring_dir {
        // We and the keeper look for rings by the recorder's own rule, which reads this.
        sys::set_variable(RING_DIR, ring_dir.as_os_str());
    }
    let launch = place_in_launch(&command[0]);
    let inside_launcher = launch.rank.is_some();
    let program = Program::find(&command, inside_launcher)?;
    let load_paths = (!inside_launcher).then(|| settings.use_load_paths()).transpose()?;

    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let run_id =
        (!inside_launcher).then(|| format!("{:x}-{:x}", started.as_nanos(), process::id()));
    let supervisor = Supervisor::take_over_signals()?;
    keep::clear_leftovers();
    let do_without = |recording: Option<&Path>, error: anyhow::Error| {
        unrecorded::run(&supervisor, &program, recording, error.downcast()?)
    };
    let mut folder = match Folder::create(settings.output.as_deref(), &launch) {
        Ok(folder) => folder,
        Err(error) => return do_without(None, error),
    };
    let library = match Library::unpack((!inside_launcher).then_some(folder.path())) {
        Ok(library) => library,
        Err(error) => return do_without(Some(folder.path()), error),
    };
    let environment = Environment {
        settings: &settings,
        output: folder.path(),
        library: &library,
        run_id: run_id.clone(),
    };
    let agent = match if inside_launcher { Ok(None) } else { Agent::write(&environment) } {
        Ok(agent) => agent,
        Err(error) => return do_without(Some(folder.path()), error),
    };

    let mut command = program.command();
    environment.apply(&mut command);
    if let Some(agent) = &agent {
        agent.apply(&mut command);
    }
    keep::start(folder.path());
    let witness = Witness::summon(folder.path(), run_id.as_deref(), &launch);
    let job = supervisor.spawn(command).map_err(|error| program.cannot_start(&error))?;
    folder.retain();

    let host = gethostname().unwrap_or_default();
    let is_ours = |process: &Identity| match &run_id {
        Some(id) => process.run == *id,
        None => *process.host == host && u128::from(process.unix_ns) >= started.as_nanos(),
    };
    let sentry = settings.stuck_after.and_then(|stuck_after| {
        Sentry::post(&Duty {
            dir: folder.path(),
            command: job,
            launch: &launch,
            is_ours: &is_ours,
            witness: &witness,
            stuck_after,
            may_kill: settings.kill_stuck,
        })
    });
    let mut was_interrupted = false;
    let status = supervisor.wait_for(job, |signal, time| {
        witness.note_interruption(signal, time);
        was_interrupted = true;
    });
    let was_killed_stuck = sentry.is_some_and(Sentry::relieve);
    drop((witness, agent, library, load_paths));

    let summary = if settings.quiet || was_killed_stuck {
        Summary::None
    } else if status.success() && !was_interrupted {
        Summary::Profile
    } else {
        Summary::Diagnosis { stuck_after: settings.stuck_after }
    };
    let speaks_for_the_job = launch.rank.is_none_or(|rank| rank == 0);
    supervisor.run_apart(|allow_interruption| {
        keep::rescue(folder.path());
        allow_interruption();
        if speaks_for_the_job && let Err(error) = ending::conclude(folder.path(), is_ours, summary)
        {
            complain(format_args!("{error:#}"));
        }
    });
    Ok(if was_killed_stuck { EXIT_KILLED_STUCK.into() } else { supervisor::end_like(status) })
}

/// A shell from `srun --pty`, or a pod with `RANK` set, looks like a rank. But a command that is
/// itself an MPI launcher is about to start the real ones.
fn place_in_launch(program: &OsStr) -> Launch {
    let name = Path::new(program).file_stem().unwrap_or_default();
    let is_launcher = ["mpirun", "mpiexec", "orterun", "prterun", "srun"]
        .iter()
        .any(|launcher| name == *launcher);
    if is_launcher { Launch::default() } else { Launch::detect() }
}
