//! The life of a job, from its set-up to its exit code.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nix::unistd::gethostname;
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_format::rank::WorldRank;
use rankscope_format::settings::RING_DIR;
use rankscope_trace::Recording;

use crate::agent::Agent;
use crate::ending::{self, Summary};
use crate::environment::Environment;
use crate::exit_monitor::ExitMonitor;
use crate::folder::Folder;
use crate::hang_watchdog::{EXIT_KILLED_STUCK, HangCheck, HangWatchdog};
use crate::job_processes::JobProcesses;
use crate::library::{EmbeddedRecorder, Library};
use crate::program::Program;
use crate::settings::Settings;
use crate::slowdown_watchdog::SlowdownWatchdog;
use crate::supervisor::{self, Supervisor};
use crate::uploader::{UploadedJob, Uploader};
use crate::watched_job::WatchedJob;
use crate::{Frontend, ring_rescuer, sys, unrecorded};

/// Runs `command`, which must not be empty, and returns the code to exit with. If a signal kills the
/// job, this process dies of the same.
///
/// It takes the process over: it blocks all signals, forks, and reaps every child. So there must be
/// no other thread. The executable must answer to [`ring_rescuer::SUBCOMMAND`].
pub fn run(
    mut settings: Settings,
    command: &[OsString],
    recorder: &EmbeddedRecorder,
    frontend: &impl Frontend,
) -> Result<ExitCode> {
    if let Some(ring_dir) = &settings.ring_dir {
        // We and the ring rescuer look for rings by the recorder's own rule, which reads this.
        sys::set_variable(RING_DIR, ring_dir.as_os_str());
    }
    let launch = place_in_launch(&command[0]);
    let inside_launcher = launch.rank.is_some();
    let program = Program::find(command, inside_launcher)?;
    let load_paths = (!inside_launcher).then(|| settings.use_load_paths()).transpose()?;

    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let run_id =
        (!inside_launcher).then(|| format!("{:x}-{:x}", started.as_nanos(), process::id()));
    let run_id = run_id.as_deref();
    let supervisor = Supervisor::take_over_signals()?;
    ring_rescuer::clear_leftovers();
    let run_unrecorded = |recording: Option<&Path>, error: anyhow::Error| {
        unrecorded::run(&supervisor, &program, recording, error.downcast()?, frontend)
    };
    let mut folder = match Folder::create(settings.output.as_deref(), &launch) {
        Ok(folder) => folder,
        Err(error) => return run_unrecorded(None, error),
    };
    let library = match Library::unpack(recorder, (!inside_launcher).then_some(folder.path())) {
        Ok(library) => library,
        Err(error) => return run_unrecorded(Some(folder.path()), error),
    };
    let environment =
        Environment { settings: &settings, output: folder.path(), library: &library, run_id };
    let agent = match if inside_launcher { Ok(None) } else { Agent::write(&environment) } {
        Ok(agent) => agent,
        Err(error) => return run_unrecorded(Some(folder.path()), error),
    };

    let mut command = program.command();
    environment.apply(&mut command);
    if let Some(agent) = &agent {
        agent.apply(&mut command);
    }
    let warn = |what: &str, error: &io::Error| frontend.complain(format_args!("{what}: {error}"));
    if let Err(error) = ring_rescuer::start(folder.path()) {
        warn("if this job is killed, its last second may be lost", &error);
    }
    let mut exit_monitor = ExitMonitor::new(folder.path(), run_id);
    if let Err(error) = exit_monitor.start(&launch) {
        warn("if ranks die, it may not be known which was first", &error);
    }
    let host = gethostname().unwrap_or_default();
    let processes = JobProcesses { run_id, host: &host, since_ns: started.as_nanos() as u64 };
    let is_ours = |process: &Identity| processes.contains(process);
    let uploader = settings.upload.as_ref().and_then(|url| {
        let job = UploadedJob { dir: folder.path(), url, processes };
        Uploader::connect(job, frontend).inspect_err(|error| warn("cannot upload", error)).ok()
    });
    let job = supervisor.spawn(command).map_err(|error| program.cannot_start(&error))?;
    folder.retain();

    let speaks_for_the_job = launch.rank.is_none_or(|rank| rank == WorldRank(0));
    let needs_watchdog = speaks_for_the_job || settings.kill_stuck;
    let watched = WatchedJob {
        dir: folder.path(),
        command: job,
        launch: &launch,
        is_ours: &is_ours,
        frontend,
    };
    let slowdown_watchdog =
        settings.on_slow.as_deref().filter(|_| speaks_for_the_job).and_then(|command| {
            let started = SlowdownWatchdog::start(&watched, command);
            started.inspect_err(|error| warn("cannot watch the job's speed", error)).ok()
        });
    let watchdog = settings.stuck_after.filter(|_| needs_watchdog).and_then(|stuck_after| {
        let started = HangWatchdog::start(&HangCheck {
            job: &watched,
            exit_monitor: &exit_monitor,
            on_stuck: settings.on_stuck.as_deref(),
            stuck_after,
            diagnoses: speaks_for_the_job,
            may_kill: settings.kill_stuck,
        });
        started.inspect_err(|error| warn("cannot watch the job", error)).ok()
    });
    let mut was_interrupted = false;
    let status = supervisor.wait_for(job, |signal, time| {
        exit_monitor.note_interruption(signal, time);
        was_interrupted = true;
    });
    let was_killed_stuck = watchdog.is_some_and(HangWatchdog::stop);
    drop((slowdown_watchdog, exit_monitor, agent, library, load_paths));

    if uploader.is_some_and(|uploader| !uploader.finish()) {
        let dir = folder.path().display();
        frontend.complain(format_args!(
            "the store is too slow, and may lack the job's end; all of it is in {dir}"
        ));
    }

    let summary = if settings.quiet || was_killed_stuck {
        Summary::None
    } else if status.success() && !was_interrupted {
        Summary::Profile
    } else {
        Summary::Diagnosis { stuck_after: settings.stuck_after }
    };
    let conclude = || {
        let recording = match summary {
            Summary::None => Recording::open(folder.path())?,
            _ => ending::wait_for_ranks(folder.path(), is_ours)?,
        };
        let mut worlds = ending::worlds_of(&recording, is_ours);
        // The last is the one that is summed up.
        worlds.sort_by_key(|&number| !recording.worlds[number].info.is_helper);
        frontend.conclude(recording, worlds, summary)
    };
    let finished = supervisor.run_in_child(|allow_interruption| {
        if let Err(error) = ring_rescuer::rescue(folder.path()) {
            warn("cannot save the last calls of ranks that died", &error);
        }
        allow_interruption();
        if speaks_for_the_job && let Err(error) = conclude() {
            frontend.complain(format_args!("{error:#}"));
        }
    });
    if let Err(error) = finished {
        warn("cannot finish the recording", &error);
    }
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
