//! Legal programs that a recorder could hang, break or misread.

use std::fs;

use rankscope_rig::job::Job;
use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;

fn record(mpi: &Mpi, job: Job, what: &str) -> Job {
    let program = mpi.compile(&job, "awkward.c", &["-ldl"]);
    job.record(&[], &mpi.launch(2, &[program, what.into()])).expect_success();
    job
}

on_mpis! { [openmpi, mpich]:
    fn main_ends_with_pthread_exit(mpi) {
        let job = record(mpi, mpi.job(), "pthread_exit");
        job.assert_exact();
        job.assert_files_of(2);
    }

    fn dlerror_survives_a_call(mpi) {
        record(mpi, mpi.job(), "dlerror").assert_exact();
    }

    fn a_constructor_waits_for_a_call(mpi) {
        let job = mpi.job();
        let library = mpi.compile(&job, "constructor.c", &["-shared", "-fPIC"]);
        fs::rename(library, job.path("constructor.so")).unwrap();
        record(mpi, job, "./constructor.so").assert_exact();
    }

    fn a_forked_child_is_no_rank(mpi) {
        let job = record(mpi, mpi.job(), "fork");
        let mut report = job.report();
        report.assert_warns_of("forked children");
        report.warnings.clear();
        report.assert_exact(&job.ledger());
    }

    fn thousands_of_requests(mpi) {
        record(mpi, mpi.job(), "lists").assert_exact();
    }

    fn a_new_tag_for_every_message(mpi) {
        record(mpi, mpi.job(), "tags").assert_exact();
    }

    fn a_full_disk_keeps_the_counts(mpi) {
        let job = record(mpi, mpi.job(), "full");
        let report = job.report();
        report.assert_warns_of("could not be written");
        assert_none(&job.ledger().call_differences(&report.ledger()));
        for rank in report.ranks {
            let is_plausible = rank.wall_ns < 3600 * 1_000_000_000;
            assert!(rank.lost_events > 0 && rank.end == "finished" && is_plausible, "{rank:?}");
        }
    }
}
