//! Jobs that run without the recorder, on threads and under tools that leave it little room.

use std::fs;
use std::path::{Path, PathBuf};

use rankscope_rig::job::{Job, include, program};
use rankscope_rig::ledger::assert_none;
use rankscope_rig::mpi::Mpi;
use rankscope_testkit::tools;

use crate::nccl::{NCCL, build_stand_in};

fn on_stand_in(job: &Job, source: &str, flags: &[&str]) -> PathBuf {
    build_stand_in(job, NCCL);
    let usual = [NCCL, "-Wl,-rpath,$ORIGIN", "-Wl,-z,now", "-lm", "-ldl", &include()];
    job.compile("cc", source, &[&usual, flags].concat())
}

fn check_fragile(way: &str, flags: &[&str], options: &[&str]) {
    let mut job = Job::new();
    let command = [on_stand_in(&job, "nccl/fragile.c", flags), way.into()];
    job.set("LD_BIND_NOW", "1").execute(&command).expect_success();
    job.record(options, &command).expect_success();
    let report = job.report();
    assert_eq!(report.ledger().calls[&(0, "ncclAllReduce".into())].count, 200_000);
    assert_eq!(report.ranks[0].end, "finished");
    assert!(report.warnings.iter().all(|it| !it.contains("internal")), "{:?}", report.warnings);
}

#[test]
fn a_thread_with_the_smallest_stack() {
    check_fragile("small_thread", &[], &[]);
}

#[test]
fn a_user_level_context_of_two_pages() {
    check_fragile("small_context", &[], &[]);
}

#[test]
fn a_cancellation_is_pending() {
    check_fragile("cancelled", &[], &[]);
}

#[test]
fn every_floating_point_exception_traps() {
    check_fragile("traps", &[], &["--sample"]);
}

#[test]
fn thread_local_variables_are_larger_than_our_stacks() {
    check_fragile("plain", &["-DHUGE_TLS"], &["--sample"]);
}

/// The checker must pass the clean program, and still find the fault in the other.
fn check_under(mpi: &Mpi, compiler: &str, flags: &[&str], checker: &[&str], fault: &str) {
    let Some(compiler) = tools::require(compiler) else { return };
    let mut job = mpi.job();
    job.set("OMPI_CC", &compiler).set("MPICH_CC", &compiler);
    // UCX patches `mmap`, which neither valgrind nor ThreadSanitizer survives.
    job.set("UCX_MEM_EVENTS", "no").set("UCX_ERROR_SIGNALS", "");
    let program = mpi.compile(&job, "checked.c", &[flags, &[&include()]].concat());
    let mut command = Vec::from_iter(checker.iter().map(PathBuf::from).chain([program]));
    let outcome = job.record(&["--quiet"], &mpi.launch(1, &command)).expect_success();
    let complaints = ["rankscope", "thread", "stack"];
    assert!(!complaints.iter().any(|it| outcome.stderr.contains(it)), "{}", outcome.stderr);
    job.assert_exact();

    command.push("faulty".into());
    let outcome = job.record(&["--quiet"], &mpi.launch(1, &command));
    assert!(!outcome.succeeded() && outcome.stderr.contains(fault), "{}", outcome.stderr);
}

on_mpis! { [mpich]:
    fn address_sanitizer(mpi) {
        check_under(mpi, "gcc", &["-fsanitize=address"], &[], "checked.c");
    }

    fn address_sanitizer_linked_statically(mpi) {
        check_under(mpi, "gcc", &["-fsanitize=address", "-static-libasan"], &[], "checked.c");
    }
}

on_mpis! { [openmpi]:
    fn thread_sanitizer(mpi) {
        check_under(mpi, "gcc", &["-fsanitize=thread"], &["setarch", "-R"], "unguarded");
    }

    fn clangs_thread_sanitizer(mpi) {
        check_under(mpi, "clang", &["-fsanitize=thread"], &["setarch", "-R"], "unguarded");
    }

    fn thread_sanitizer_reports_while_the_recorder_reads_the_loaders_list(mpi) {
        let Some(compiler) = tools::require("clang") else { return };
        let mut job = mpi.job();
        job.set("OMPI_CC", &compiler).set("TSAN_OPTIONS", "suppress_equal_stacks=0:exitcode=0");
        job.set("UCX_MEM_EVENTS", "no").set("UCX_ERROR_SIGNALS", "");
        let program = mpi.compile(&job, "races_while_looking_up.c", &["-fsanitize=thread"]);
        let command = mpi.launch(1, &["setarch".into(), "-R".into(), program]);
        let outcome = job.record(&["--quiet"], &command).expect_success();
        assert!(outcome.stderr.contains("unguarded"), "{}", outcome.stderr);
    }
}

on_mpis! { [mpich_wheel]:
    fn valgrind(mpi) {
        if tools::require("valgrind").is_some() {
            let known = format!("--suppressions={}", program("mpi/checked.supp").display());
            let valgrind = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=9", &known];
            check_under(mpi, "gcc", &[], &valgrind, "checked.c");
        }
    }
}

fn check_forked_child(job: &Job, library: Option<&str>) {
    let program = on_stand_in(job, "nccl/forks_in_loader.c", &[]);
    let command = Vec::from_iter([program].into_iter().chain(library.map(PathBuf::from)));
    job.record(&[], &command).expect_success();
    assert_none(&job.ledger().call_differences(&job.report().ledger()));
}

#[test]
fn a_child_inherits_the_loader_locked() {
    check_forked_child(&Job::new(), None);
}

#[test]
fn a_child_inherits_half_a_dlopen() {
    let job = Job::new();
    let script = "cc -shared -xc /dev/null -o pipe.so &&
                  cc -shared -Wl,--no-as-needed ./pipe.so -o needs_pipe.so &&
                  rm pipe.so && mkfifo pipe.so";
    job.execute(&["sh", "-c", script]).expect_success();
    check_forked_child(&job, Some("./needs_pipe.so"));
}

/// Records a job that keeps closing every descriptor, where these system calls fail.
fn close_descriptors_without(calls: &[&str]) -> Job {
    let job = Job::new();
    let deny = |call: &&str| {
        let denier = job.compile("cc", "without_syscall.c", &[&format!("-DDENIED=SYS_{call}")]);
        fs::rename(denier, job.path(call)).unwrap();
        job.path(call)
    };
    let mut command = Vec::from_iter(calls.iter().map(deny));
    command.push(on_stand_in(&job, "nccl/descriptors.c", &[]));
    job.record(&["--segment-size", "20k"], &command).expect_success();
    job
}

#[test]
fn the_job_closes_every_descriptor() {
    close_descriptors_without(&[]).assert_exact();
}

#[test]
fn the_job_closes_every_descriptor_on_an_old_kernel() {
    close_descriptors_without(&["close_range"]).assert_exact();
}

#[test]
fn the_job_closes_every_descriptor_in_a_container_on_an_old_kernel() {
    let job = close_descriptors_without(&["close_range", "unshare"]);
    let report = job.report();
    assert_none(&job.ledger().call_differences(&report.ledger()));
    report.assert_warns_of("could not be written");
}

#[test]
fn python_reuses_the_addresses_of_its_code() {
    let Some(python) = tools::python() else { return };
    let job = Job::new();
    let library = build_stand_in(&job, NCCL);
    let script = program("nccl/generated.py");
    job.record(&[], &[python, script, library]).expect_success();
    assert_none(&job.ledger().call_differences(&job.report().ledger()));
}

#[test]
fn a_parallel_region_runs_in_the_libgomp_that_its_code_is_bound_to() {
    let job = Job::new();
    let copy_with_another_libgomp = |from: &Path, to: &str| {
        let mut bytes = fs::read(from).unwrap();
        while let Some(at) = bytes.windows(12).position(|it| it == b"libgomp.so.1") {
            bytes[at..][..12].copy_from_slice(b"libgomq.so.1");
        }
        fs::write(job.path(to), bytes).unwrap();
    };
    let libgomp = job.execute(&["cc", "-print-file-name=libgomp.so"]).stdout;
    copy_with_another_libgomp(Path::new(libgomp.trim()), "libgomq.so.1");
    let flags = ["-fopenmp", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN"];
    copy_with_another_libgomp(&job.compile("cc", "two_libgomps.c", &flags), "plugin.so");
    let program = job.compile("cc", "two_libgomps.c", &["-ldl"]);
    for order in ["before", "after"] {
        let command = [program.to_str().unwrap(), "./plugin.so", order];
        job.execute(&command).expect_success();
        job.record(&[], &command).expect_success();
    }
}
