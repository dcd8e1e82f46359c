//! Nothing is lost when a rank ends badly, not even the call that it was in.

use rankscope_rig::job::Job;
use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;

fn record_failure(mpi: &Mpi, source: &str, ranks: u32, argument: &str) -> Job {
    let job = mpi.job();
    let program = mpi.compile(&job, source, &[]);
    let outcome = job.record(&[], &mpi.launch(ranks, &[program, argument.into()]));
    assert!(!outcome.succeeded(), "{}", outcome.stderr);
    job
}

fn assert_nothing_lost(job: &Job) {
    let report = job.report();
    assert_none(&job.ledger().call_differences(&report.ledger()));
    for rank in &report.ranks {
        assert_eq!((rank.end.as_str(), rank.lost_events), ("unfinished", 0), "{rank:?}");
    }
}

on_mpis! { [openmpi, mpich]:
    fn sigkill(mpi) {
        assert_nothing_lost(&record_failure(mpi, "endings.c", 2, "sigkill"));
    }

    fn segfault(mpi) {
        assert_nothing_lost(&record_failure(mpi, "endings.c", 2, "segfault"));
    }

    fn mpi_abort(mpi) {
        assert_nothing_lost(&record_failure(mpi, "endings.c", 2, "abort"));
    }

    fn underscore_exit(mpi) {
        assert_nothing_lost(&record_failure(mpi, "endings.c", 2, "_exit"));
    }

    fn sigkill_while_polling(mpi) {
        assert_nothing_lost(&record_failure(mpi, "killed_while_polling.c", 1, "sigkill"));
    }
}
