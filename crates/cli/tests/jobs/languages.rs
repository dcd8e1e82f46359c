//! Each call counts once and belongs to the user's line, whatever binding it passed through.

use rankscope_rig::job::program;
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools;

fn check_fortran(mpi: &Mpi, binding: &str) {
    if tools::require("gfortran").is_some() {
        let flags = [binding, "-ffree-line-length-none", "-fallow-argument-mismatch"];
        mpi.record("bindings.F90", &flags, 2).assert_exact();
    }
}

on_mpis! { [openmpi, mpich]:
    fn cpp_with_exceptions(mpi) {
        let job = mpi.record("exceptions.cpp", &[], 2);
        job.assert_exact();
        let report = job.report();
        let site = report.sites.iter().find(|site| site.name == "MPI_Bcast").unwrap();
        assert!(site.place.starts_with("physics::Field::broadcast ("), "{}", site.place);
    }

    fn a_probe_note_is_no_build_id(mpi) {
        let note = program("probe_note.s");
        mpi.record("blocking.c", &["-Wl,--build-id=none", note.to_str().unwrap()], 2).assert_exact();
    }

    fn fortran_mpif_h(mpi) {
        check_fortran(mpi, "-DMPIF_H");
    }

    fn fortran_use_mpi(mpi) {
        check_fortran(mpi, "-DUSE_MPI");
    }

    fn fortran_use_mpi_f08(mpi) {
        check_fortran(mpi, "-DUSE_MPI_F08");
    }
}

on_mpis! { [openmpi, mpich_wheel]:
    fn mpi4py(mpi) {
        let Some(python) = tools::python() else { return };
        let job = mpi.job();
        job.record(&[], &mpi.launch(2, &[python, program("mpi/buffers.py")])).expect_success();

        // mpi4py takes the large-count form of a function wherever the library has one.
        let mut report = job.report();
        let in_calls = report.calls.iter_mut().map(|row| &mut row.name);
        for name in in_calls.chain(report.sites.iter_mut().map(|row| &mut row.name)) {
            name.truncate(name.trim_end_matches("_c").len());
        }
        report.assert_exact(&job.ledger());
    }
}
