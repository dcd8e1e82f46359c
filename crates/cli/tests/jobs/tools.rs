//! `--tool`, with the tools of `programs/tools` and of the examples.

use std::fmt::Write;
use std::fs;

use rankscope_rig::job::{Job, RECORDING, in_project, include, rust_examples};
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_sdk::abi;

use crate::nccl::{NCCL, build_stand_in};

fn build(job: &Job, source: &str, name: &str, flags: &[&str]) {
    let built = job.compile("cc", source, &[&["-shared", "-fPIC", &include()], flags].concat());
    fs::rename(built, job.path(name)).unwrap();
}

on_mpis! { [openmpi, mpich]:
    fn callbacks_buffers_and_the_recording_agree(mpi) {
        let job = mpi.job();
        for name in ["a", "b"] {
            let flags = ["-shared", "-fPIC", &include(), &format!("-DNAME={name:?}")];
            let built = mpi.compile(&job, "../tools/checker.c", &flags);
            fs::rename(built, job.path(format!("lib{name}.so"))).unwrap();
        }
        let command = mpi.launch(2, &[mpi.compile(&job, "threads.c", &[])]);
        job.record(&["--tool", "liba.so", "--tool", "./libb.so", "--tool", "./liba.so"], &command).expect_success();
        // So it has none of the tools' own calls.
        job.assert_exact();
        assert_eq!(columns(&job.json()["marks"], "name"), [""; 0]);

        let report = job.report();
        for (rank, tool) in report.ranks.iter().flat_map(|rank| [(rank, "a"), (rank, "b")]) {
            let read = |name: String| fs::read_to_string(job.path(name)).unwrap();
            let mut heard = Vec::from_iter(read(format!("heard.{tool}.{}", rank.rank)).lines().map(String::from));
            heard.sort();
            let calls = report.calls.iter().filter(|row| row.rank == rank.rank);
            assert_eq!(heard, Vec::from_iter(calls.map(|row| format!("{0} {1} {1} {1} {1}", row.name, row.count))));
            assert_eq!(read(format!("order.{}", rank.pid)), "initialize a\ninitialize b\nfinalize b\nfinalize a\n");
        }
        let orders = job.path("").read_dir().unwrap().flatten();
        assert_eq!(orders.filter(|file| file.file_name().to_str().unwrap().starts_with("order")).count(), 2);
    }
}

#[test]
fn the_examples_run_side_by_side() {
    let Some(mpi) = Mpi::openmpi() else { return };
    let (job, slowest) = (mpi.job(), rust_examples().join("libslowest.so"));
    let count = in_project("examples/tools/count.c");
    build(&job, count.to_str().unwrap(), "libcount.so", &["-Wall", "-Wextra", "-Werror"]);
    let command = mpi.launch(2, &[mpi.compile(&job, "annotated.c", &[&include()])]);
    let printed = job
        .record(&["--tool", "libcount.so", "--tool", slowest.to_str().unwrap()], &command)
        .expect_success()
        .stdout;
    assert!(printed.contains("rank 1: 8 calls entered, 8 ended"), "{printed}");
    let is_slowest = |line: &&str| line.starts_with("rank 0: MPI_") && line.contains(" in step ");
    assert_eq!(printed.lines().filter(is_slowest).count(), 1, "{printed}");
}

#[test]
fn a_rust_tools_buffers_account_for_every_record() {
    let examples = rust_examples().join("examples");
    let tool = examples.join("libbatches.so");
    let outcome =
        Job::new().record(&["--tool", tool.to_str().unwrap()], &[examples.join("annotated")]);
    let printed = outcome.expect_success().stdout;
    let count = |text| printed.matches(text).count();
    assert_eq!([count("Lossless"), count("with id 1")], [6, 6], "{printed}");
    assert_eq!(count("Lossless \"residual\""), 3, "{printed}");
    assert_eq!(count("with id 2") + count("Discard dropped"), 6, "{printed}");
    assert!(printed.ends_with("popped [Some(1), Some(2)]\n"), "{printed}");
}

#[test]
fn annotations_and_nccl_calls_have_their_arguments() {
    let job = Job::new();
    build(&job, "tools/printer.c", "libprinter.so", &[]);
    let annotated = rust_examples().join("examples/annotated");
    let printed = job.record(&["--tool", "libprinter.so"], &[annotated]).expect_success().stdout;
    let first_step = "enter step\nexit step\nenter region name=solve\nenter counter name=residual value=1\n\
                      exit counter name=residual value=1\nexit region name=solve\n";
    assert!(printed.starts_with(first_step) && printed.ends_with("exit resume\n"), "{printed}");

    build_stand_in(&job, NCCL);
    let program = job.compile("cc", "nccl/collectives.c", &[NCCL, "-Wl,-rpath,$ORIGIN"]);
    let printed = job
        .record(
            &["--tool", "libprinter.so"],
            &["env", "RANK=0", "WORLD_SIZE=3", program.to_str().unwrap()],
        )
        .stdout;
    let is_reduction = |line: &str| {
        line.starts_with("enter ncclAllReduce sendbuff=* recvbuff=* count=")
            && line.contains(" datatype=nccl")
            && line.contains(" op=nccl")
    };
    assert!(printed.lines().any(is_reduction), "{printed}");
}

#[test]
fn a_tool_that_cannot_work_is_refused_before_the_job() {
    let job = Job::new();
    build(&job, "tools/printer.c", "liblater.so", &["-DVERSION=2"]);
    build(&job, "annotations/roctx.c", "libplain.so", &["-DLIBRARY"]);
    fs::write(job.path("notes.txt"), "no library\n".repeat(99)).unwrap();
    let causes = [
        ("libgone.so", "No such file"),
        ("liblater.so", "version 2"),
        ("libplain.so", "is no tool"),
        ("notes.txt", "ELF"),
    ];
    for (tool, cause) in causes {
        let outcome = job.record(&["--tool", tool], &["echo", "started"]);
        assert_eq!((outcome.code, &*outcome.stdout), (Some(2), ""));
        assert!(
            [tool, cause, "try: "].iter().all(|it| outcome.stderr.contains(it)),
            "{}",
            outcome.stderr
        );
        assert!(!job.path(RECORDING).exists());
    }
}

#[test]
fn a_tool_that_declines_hears_nothing() {
    let job = Job::new();
    build(&job, "tools/printer.c", "libprinter.so", &["-DRESULT=1"]);
    let program = job.compile("cc", "annotations/awkward.c", &[&include()]);
    assert_eq!(job.record(&["--tool", "libprinter.so"], &[program]).expect_success().stdout, "1\n");
    job.report().assert_warns_of("libprinter.so was left out: its initialize returned 1");
}

#[test]
fn the_header_and_the_crate_agree() {
    let mut source = String::from("#include <rankscope_tool.h>\n");
    let mut expect = |what: String, value: u64| {
        writeln!(source, "_Static_assert({what} == {value}, {what:?});").unwrap()
    };
    for &(name, size, fields) in abi::LAYOUTS {
        expect(format!("sizeof({name})"), size as u64);
        for &(field, offset) in fields {
            expect(format!("offsetof({name}, {})", field.trim_start_matches("r#")), offset as u64);
        }
    }
    macro_rules! constants {
        ($($name:ident)*) => { $(expect(concat!("RANKSCOPE_", stringify!($name)).into(), abi::$name as u64);)* };
    }
    constants!(OK INVALID NOT_NOW NONE ENTER EXIT LOSSLESS DISCARD);
    constants!(DOMAIN_MPI DOMAIN_CCL DOMAIN_ANNOTATION DOMAIN_KERNEL DOMAIN_COPY);
    constants!(TYPE_INTEGER TYPE_HANDLE TYPE_POINTER TYPE_TEXT TYPE_REAL);
    expect("RANKSCOPE_TOOL_VERSION".into(), abi::VERSION);
    let job = Job::new();
    fs::write(job.path("agree.c"), source).unwrap();
    job.execute(&["cc", "-fsyntax-only", &include(), "agree.c"]).expect_success();
}
