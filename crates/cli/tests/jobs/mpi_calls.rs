//! Every family of MPI calls from C, on each ABI.

use rankscope_rig::mpi::Mpi;

/// Checks a program that needs `function`, where the MPI has it.
fn check_if_present(mpi: &Mpi, function: &str, source: &str, flags: &[&str], ranks: u32) {
    if mpi.has(function) {
        mpi.record(source, flags, ranks).assert_exact();
    }
}

on_mpis! { [openmpi, mpich, standard_abi]:
    fn blocking_messages(mpi) {
        let job = mpi.record("blocking.c", &[], 2);
        job.assert_exact();
        job.assert_files_of(2);
    }

    fn derived_types(mpi) {
        mpi.record("datatypes.c", &[], 2).assert_exact();
    }

    fn nonblocking_messages(mpi) {
        mpi.record("nonblocking.c", &[], 3).assert_exact();
    }

    fn persistent_messages(mpi) {
        mpi.record("persistent.c", &[], 2).assert_exact();
    }

    fn probes(mpi) {
        mpi.record("probes.c", &[], 2).assert_exact();
    }

    fn folded_polls(mpi) {
        mpi.record("polls.c", &[], 2).assert_exact();
    }

    fn blocking_collectives(mpi) {
        mpi.record("collectives.c", &[], 3).assert_exact();
    }

    fn nonblocking_collectives(mpi) {
        mpi.record("collectives.c", &["-DNONBLOCKING"], 3).assert_exact();
    }

    fn communicators(mpi) {
        mpi.record("communicators.c", &[], 4).assert_exact();
    }

    fn threads(mpi) {
        mpi.record("threads.c", &[], 2).assert_exact();
    }

    fn one_sided(mpi) {
        mpi.record("one_sided.c", &[], 2).assert_exact();
    }

    fn files(mpi) {
        mpi.record("files.c", &[], 2).assert_exact();
    }

    fn calls_from_callbacks(mpi) {
        mpi.record("callbacks.c", &[], 2).assert_exact();
    }
}

on_mpis! { [mpi_4, standard_abi]:
    fn sessions(mpi) {
        check_if_present(mpi, "MPI_Session_init", "sessions.c", &[], 2);
    }

    fn isendrecv(mpi) {
        if mpi.has("MPI_Isendrecv") {
            let job = mpi.record("isendrecv.c", &[], 2);
            let mut report = job.report();
            report.warnings.retain(|warning| !warning.contains("gives MPI_Isendrecv no status"));
            report.assert_exact(&job.ledger());
        }
    }

    fn partitioned_messages(mpi) {
        check_if_present(mpi, "MPI_Psend_init", "partitioned.c", &[], 2);
    }

    fn persistent_collectives(mpi) {
        check_if_present(mpi, "MPI_Bcast_init", "collectives.c", &["-DPERSISTENT"], 3);
    }

    fn large_count_messages(mpi) {
        check_if_present(mpi, "MPI_Send_c", "large_count.c", &[], 2);
    }

    fn large_count_collectives(mpi) {
        check_if_present(mpi, "MPI_Bcast_c", "collectives.c", &["-DLARGE_COUNT"], 3);
    }

    fn large_count_nonblocking_collectives(mpi) {
        let flags = ["-DLARGE_COUNT", "-DNONBLOCKING"];
        check_if_present(mpi, "MPI_Ibcast_c", "collectives.c", &flags, 3);
    }
}
