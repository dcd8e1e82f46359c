//! `--only` and `--skip`.

use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;

fn check_filter(mpi: &Mpi, options: &[&str], chosen: impl Fn(&str) -> bool) {
    let job = mpi.job();
    let program = mpi.compile(&job, "stream.c", &[]);
    job.record(options, &mpi.launch(2, &[program, "25".into()])).expect_success();

    let report = job.report();
    let expected = job.ledger().keeping(|_, name| chosen(name));
    assert_none(&expected.call_differences(&report.ledger()));
    assert!(report.ranks.iter().all(|rank| rank.end == "finished"), "{:?}", report.ranks);
    report.assert_warns_of(options[0]);
}

on_mpis! { [openmpi, mpich]:
    fn only(mpi) {
        let chosen = ["MPI_Send", "MPI_Ssend", "MPI_Barrier"];
        check_filter(mpi, &["--only", "MPI_S*,MPI_Barrier"], |name| chosen.contains(&name));
    }

    fn skip(mpi) {
        let skipped = ["MPI_Recv", "MPI_Comm_split"];
        check_filter(mpi, &["--skip", "MPI_Recv,MPI_Comm_*"], |name| !skipped.contains(&name));
    }

    fn skip_narrows_only(mpi) {
        check_filter(mpi, &["--only", "MPI_S*", "--skip", "*ssend"], |name| name == "MPI_Send");
    }
}
