//! Who died when, and how.

use std::ffi::OsString;

use rankscope_rig::job::{Job, RECORDING, binary, eventually, shell_words};
use rankscope_rig::mpi::Mpi;
use rankscope_trace::{ExitCause, ProcessExit, Recording};

const RANKS: u32 = 3;

/// A launcher may return before the ranks that it has killed are dead.
fn exits(job: &Job) -> Vec<ProcessExit> {
    eventually("every rank has an exit", || {
        let recording = Recording::open(&job.path(RECORDING)).unwrap();
        recording.worlds[0].ranks.iter().map(|rank| rank.exit()).collect()
    })
}

fn assert_rank_1_was_first(job: &Job, cause: ExitCause) {
    let [before, first, after] = exits(job)[..] else { panic!("a rank is missing") };
    assert!(first.time <= before.time.min(after.time), "{before:?} {first:?} {after:?}");
    assert!(!first.from_outside);
    // An older kernel keeps no status once the parent has collected it.
    assert!(first.cause == Some(cause) || first.cause.is_none() && !keeps_statuses(), "{first:?}");
}

pub fn keeps_statuses() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    (numbers.next(), numbers.next()) >= (Some(Some(6)), Some(Some(15)))
}

fn check_from_outside(mpi: &Mpi, how: &str, cause: ExitCause) {
    let job = mpi.job();
    let program = mpi.compile(&job, "casualty.c", &[]);
    job.record(&[], &mpi.launch(RANKS, &[program, how.into()]));
    assert_rank_1_was_first(&job, cause);
}

on_mpis! { [openmpi, mpich]:
    fn a_kill(mpi) {
        check_from_outside(mpi, "sigkill", ExitCause::Signal(libc::SIGKILL));
    }

    fn an_early_exit(mpi) {
        check_from_outside(mpi, "exit", ExitCause::Exit(7));
    }

    fn an_exit_without_handlers(mpi) {
        check_from_outside(mpi, "_exit", ExitCause::Exit(7));
    }

    fn a_crash_inside_the_launcher_with_rings_elsewhere(mpi) {
        let job = mpi.job();
        mpi.compile(&job, "casualty.c", &[]);
        let run = [binary(), "run", "-o", RECORDING, "--ring-dir", ".", "./casualty", "segfault"];
        job.execute(&mpi.launch(RANKS, &run));
        assert_rank_1_was_first(&job, ExitCause::Signal(libc::SIGSEGV));
    }

    fn a_signal_to_run(mpi) {
        let job = mpi.job();
        let program = mpi.compile(&job, "casualty.c", &[]);
        let launch = shell_words(&mpi.launch(RANKS, &[program, "launcher".into()]));
        job.record(&[], &["sh", "-c", &format!("VICTIM=$PPID exec {launch}")].map(OsString::from));
        let exits = exits(&job);
        assert!(exits.iter().all(|exit| exit.from_outside), "{exits:?}");
    }
}
