//! Sharing a process with other tools, with symbol look-ups, and with fork and exec.

use rankscope_rig::job::Job;
use rankscope_rig::mpi::Mpi;

on_mpis! { [openmpi, mpich, standard_abi]:
    fn another_pmpi_tool(mpi) {
        let mut job = mpi.job();
        let tool = mpi.compile(&job, "other_tool.c", &["-shared", "-fPIC"]);
        let program = mpi.compile(&job, "stream.c", &[]);
        job.set("LD_PRELOAD", tool);

        let outcome = job.record(&[], &mpi.launch(2, &[program, "25".into()])).expect_success();
        assert_eq!(outcome.stdout, "the other tool saw 25 sends\n");
        job.assert_exact();
    }

    fn dlsym_finds_what_the_library_has(mpi) {
        let mut job = mpi.job();
        let command = mpi.launch(2, &[mpi.compile(&job, "lookup.c", &["-ldl"])]);
        let recorded = job.record(&[], &command).expect_success();
        job.assert_exact();

        let bare = job.set("LEDGER", "/dev/null").execute(&command).expect_success();
        assert_eq!(recorded.stdout, bare.stdout);
    }

    fn fork_and_exec(mpi) {
        let job = mpi.record("children.c", &[], 2);
        job.assert_exact();
        assert_eq!(job.logs().len(), 2, "only the ranks made traced calls");
    }
}

#[test]
fn dlsym_finds_nothing_without_a_library() {
    let job = Job::new();
    let program = job.compile("cc", "no_libraries.c", &["-ldl"]);
    job.record(&[], &[program, "dlsym".into()]).expect_success();
    job.assert_files_of(0);
}

#[test]
fn weak_references_stay_null_without_a_library() {
    let job = Job::new();
    let program = job.compile("cc", "no_libraries.c", &["-ldl", "-fPIC"]);
    let outcome = job.record(&["--quiet"], &[program, "weak".into()]).expect_success();
    assert_eq!(outcome.stderr, "");
}

#[test]
fn a_call_without_a_library_fails_politely() {
    let job = Job::new();
    let program = job.compile("cc", "no_libraries.c", &["-ldl", "-fPIC"]);
    let outcome = job.record(&["--quiet"], &[program, "call".into()]).expect_success();
    assert!(outcome.stderr.contains("MPI_Finalize"), "no warning: {}", outcome.stderr);
}
