//! Who died when, and how.

use std::ffi::OsString;

use rankscope_trace::{Cause, Departure, Recording};

use crate::rig::job::{Job, RANKSCOPE, RECORDING, eventually, shell_words};
use crate::rig::mpi::Mpi;

const RANKS: u32 = 3;

/// A launcher may return before the ranks that it has killed are dead.
fn departures(job: &Job) -> Vec<Departure> {
    eventually("every rank has a departure", || {
        let recording = Recording::open(&job.path(RECORDING)).unwrap();
        recording.worlds[0].ranks.iter().map(|rank| rank.departure()).collect()
    })
}

fn assert_rank_1_was_first(job: &Job, cause: Cause) {
    let [before, first, after] = departures(job)[..] else { panic!("a rank is missing") };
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

fn check_from_outside(mpi: &Mpi, how: &str, cause: Cause) {
    let job = mpi.job();
    let program = mpi.compile(&job, "casualty.c", &[]);
    job.record(&[], &mpi.launch(RANKS, &[program, how.into()]));
    assert_rank_1_was_first(&job, cause);
}

on_mpis! { [openmpi, mpich]:
    fn a_kill(mpi) {
        check_from_outside(mpi, "sigkill", Cause::Signal(libc::SIGKILL));
    }

    fn an_early_exit(mpi) {
        check_from_outside(mpi, "exit", Cause::Exit(7));
    }

    fn an_exit_without_handlers(mpi) {
        check_from_outside(mpi, "_exit", Cause::Exit(7));
    }

    fn a_crash_inside_the_launcher_with_rings_elsewhere(mpi) {
        let job = mpi.job();
        mpi.compile(&job, "casualty.c", &[]);
        let run = [RANKSCOPE, "run", "-o", RECORDING, "--ring-dir", ".", "./casualty", "segfault"];
        job.execute(&mpi.launch(RANKS, &run));
        assert_rank_1_was_first(&job, Cause::Signal(libc::SIGSEGV));
    }

    fn a_signal_to_run(mpi) {
        let job = mpi.job();
        let program = mpi.compile(&job, "casualty.c", &[]);
        let launch = shell_words(&mpi.launch(RANKS, &[program, "launcher".into()]));
        job.record(&[], &["sh", "-c", &format!("VICTIM=$PPID exec {launch}")].map(OsString::from));
        let departures = departures(&job);
        assert!(departures.iter().all(|departure| departure.from_outside), "{departures:?}");
    }
}
