//! Regions, steps, counters and pauses, from each language and each library that has its own.

use std::path::PathBuf;

use rankscope_rig::job::{Job, RECORDING, binary, in_project, include, rust_examples};
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_testkit::tools;
use serde_json::Value;

fn tree(report: &Value) -> Vec<String> {
    let mut rows = columns(&report["region_tree"], "path count");
    rows.sort();
    rows
}

fn number(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap()
}

on_mpis! { [openmpi, mpich]:
    fn regions_make_a_tree_and_name_the_late_ranks_place(mpi) {
        let job = mpi.record("annotated.c", &[&include()], 2);
        let report = job.json();
        assert_eq!(job.report().blemishes(), [""; 0]);
        let paths = ["[iteration] 12", "[iteration,solve] 12", "[iteration,prepare] 12"];
        assert_eq!(columns(&report["region_tree"], "path count"), paths);
        let [whole, solve, prepare] = [0, 1, 2].map(|row| &report["region_tree"][row]);
        let inner = number(solve, "time_ns") + number(prepare, "time_ns");
        assert_eq!(number(whole, "self_ns"), number(whole, "time_ns") - inner);
        let site = report["site_summaries"].as_array().unwrap().iter().find(|row| row["name"] == "MPI_Allreduce").unwrap();
        assert_eq!(site["where"], "solve: main (annotated.c:19)");
        assert_eq!([&whole["in_calls_ns"], &solve["in_calls_ns"]], [&site["time_ns"]; 2]);

        assert_eq!(columns(&report["findings"], "kind rank region")[0], "late_rank 1 solve");
        assert_eq!(columns(&report["steps"], "step ranks"), ["0 2", "1 2", "2 2", "3 2", "4 2", "5 2"]);
        assert!(number(&report["steps"][3]["time_per_rank"], "max_ns") > 150_000_000);
        assert_eq!(columns(&report["user_counters"], "count min mean max last"), ["6 0.25 2.625 8.0 0.25"; 2]);
        assert_eq!(columns(&report["marks"], "rank name count"), ["0 done 1", "1 done 1"]);
    }

    fn a_pause_hides_calls_and_leaves_the_rest_matched(mpi) {
        let job = mpi.record("paused.c", &[&include()], 2);
        let report = job.json();
        let calls = [
            "0 MPI_Barrier 1", "0 MPI_Finalize 1", "0 MPI_Init 1", "0 MPI_Iprobe 30", "0 MPI_Send 9",
            "1 MPI_Barrier 2", "1 MPI_Finalize 1", "1 MPI_Init 1", "1 MPI_Iprobe 30", "1 MPI_Recv 14",
        ];
        assert_eq!(columns(&report["calls"], "rank name count"), calls);
        assert_eq!(columns(&report["traffic"], "from to messages bytes"), ["0 1 9 36"]);
        assert_eq!((&report["unmatched_messages"], tree(&report)), (&0.into(), vec!["[whole] 2".to_owned()]));
        assert_eq!(columns(&report["marks"], "name"), [""; 0]);
        job.report().assert_warns_of("Calls that are left out: 106");

        // All of rank 1's delay lies in the pause.
        let paused = number(&report["ranks"][0], "paused_ns");
        let recorded = number(&report["ranks"][0], "wall_ns") - paused;
        assert!(paused > 1_000_000_000 && number(&report["regions"][0], "time_ns") <= recorded);
        assert!(number(&report["waits"][0], "waiting_ns") + number(&report["waits"][0], "useful_ns") <= recorded);
        assert!(number(&report["critical_path"], "length_ns") <= recorded + number(&report["ranks"][1], "wall_ns") - paused);
    }

    fn fortran_has_them_all(mpi) {
        let job = mpi.job();
        let [module, shim] = ["rankscope.f90", "rankscope_fortran.c"].map(|file| in_project("include").join(file));
        job.execute(&[PathBuf::from("cc"), "-c".into(), shim]).expect_success();
        job.execute(&[PathBuf::from("gfortran"), "-c".into(), "-std=f2008".into(), module]).expect_success();
        let program = mpi.compile(&job, "annotated.F90", &["rankscope.o", "rankscope_fortran.o"]);
        job.record(&[], &mpi.launch(1, &[program])).expect_success();
        let report = job.json();
        assert_eq!(tree(&report), ["[halo] 1"]);
        assert_eq!(columns(&report["calls"], "name count")[0], "MPI_Barrier 1");
        let others = [("marks", "name"), ("user_counters", "last"), ("steps", "step")];
        assert_eq!(others.map(|(table, key)| columns(&report[table], key)), [["done"], ["0.5"], ["0"]]);
    }
}

#[test]
fn the_header_works_however_it_is_compiled() {
    let builds: [(&str, &[&str]); 4] = [
        ("cc", &["-std=c89", "-pedantic"]),
        ("cc", &["-O2", "-fno-pic", "-no-pie"]),
        ("cc", &["-O2", "-masm=intel", "-flto"]),
        ("c++", &["-O2", "-Wl,-z,now"]),
    ];
    for (compiler, flags) in builds {
        let job = Job::new();
        let program = job.compile(
            compiler,
            "annotations/awkward.c",
            &[flags, &[&include(), "-Wall", "-Wextra", "-Werror"]].concat(),
        );
        assert_eq!(job.execute(&[&program]).stdout, "0\n");
        assert_eq!(job.record(&[], &[&program]).expect_success().stdout, "1\n", "{flags:?}");

        let report = job.json();
        let names = columns(&report["regions"], "name count");
        assert_eq!(names[2..], ["level 100", "name 0 1", "name 1 1", "name 2 1", "never ended 1"]);
        assert_eq!(
            (&*names[0], &report["regions"][1]["name"]),
            ("(unnamed) 1", &"=\"odd\",\n\x1b[2J".into())
        );
        let rows = report["region_tree"].as_array().unwrap();
        let deepest = rows.iter().max_by_key(|row| row["path"].as_array().unwrap().len()).unwrap();
        assert_eq!((deepest["path"].as_array().unwrap().len(), number(deepest, "count")), (65, 36));
        job.report().assert_warns_of("Ends without a beginning: 2");
        job.report().assert_warns_of("resumed the recording more often");
        assert!(!job.report_text(&["--top", "99"]).contains('\x1b'));
    }
    let job = Job::new();
    let program = job.compile("cc", "annotations/awkward.c", &[&include(), "-static"]);
    assert_eq!(job.execute(&[program]).expect_success().stdout, "0\n");
}

#[test]
fn a_window_keeps_what_lies_in_it_and_little_that_follows() {
    let job = Job::new();
    let program = job.compile("cc", "annotations/window.c", &[&include()]);
    let inside =
        job.record(&["--delay", "1s", "--duration", "2s"], &[program]).expect_success().stdout;
    let report = job.json();
    assert_eq!(columns(&report["marks"], "name count"), [format!("inside {}", inside.trim())]);
    assert_eq!(columns(&report["user_counters"], "name"), [""; 0]);
    assert!(number(&report["regions"][0], "time_ns").abs_diff(2_000_000_000) < 800_000_000);
    let is_expected =
        |warning: &String| warning.contains("was paused") || warning.contains("in time");
    assert!(job.report().warnings.iter().all(is_expected), "{:?}", job.report().warnings);
    let segments = job.logs().into_values().next().unwrap();
    assert!(
        segments.len() == 2 && !segments[1].to_str().unwrap().ends_with(".1.log"),
        "{segments:?}"
    );
}

#[test]
fn roctx_and_kokkos_need_no_option() {
    let job = Job::new();
    let library = job.compile("cc", "annotations/roctx.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    std::fs::rename(library, job.path("libroctx64.so")).unwrap();
    let program = job.compile(
        "cc",
        "annotations/roctx.c",
        &["libroctx64.so", "-Wl,-rpath,$ORIGIN", "-std=gnu11"],
    );
    job.record(&[], &[program]).expect_success();
    let paths = [
        "[outer,inner] 1",
        "[outer,phase,dot] 1",
        "[outer,phase] 1",
        "[outer] 1",
        "[range] 1",
        "[section] 1",
    ];
    assert_eq!(tree(&job.json()), paths);
    assert_eq!(columns(&job.json()["marks"], "name count"), ["tick 2"]);
    assert_eq!(job.report().blemishes(), [""; 0]);

    let script = "KOKKOS_PROFILE_LIBRARY=libtheirs.so printenv KOKKOS_TOOLS_LIBS";
    assert_eq!(job.record(&[], &["sh", "-c", script]).stdout, "");
}

#[test]
fn nvtx_needs_no_option() {
    let (job, Some(headers)) = (Job::new(), tools::cuda_headers()) else { return };
    let program = job.compile("cc", "cuda/nvtx.c", &[&format!("-I{}", headers.display())]);
    job.record(&[], &[program]).expect_success();
    assert!(tree(&job.json()).contains(&"[outer,wide é,inner] 1".into()));
}

#[test]
fn rust_has_them_too() {
    let (job, program) = (Job::new(), rust_examples().join("examples/annotated"));
    job.execute(&[&program]).expect_success();
    job.record(&[], &[program]).expect_success();
    let report = job.json();
    assert_eq!(tree(&report), ["[solve] 3"]);
    let others = [("marks", "name"), ("user_counters", "count"), ("step_totals", "count")];
    assert_eq!(others.map(|(table, key)| columns(&report[table], key)), [["done"], ["3"], ["2"]]);
}

#[test]
fn the_python_package_annotates_and_reads() {
    let Some((mpi, python)) = Mpi::openmpi().zip(tools::python()) else { return };
    let mut job = mpi.job();
    let commands = PathBuf::from(binary()).with_file_name("");
    job.set("PYTHONPATH", in_project("python"));
    job.set("PATH", format!("{}:{}", commands.display(), std::env::var("PATH").unwrap()));
    job.record(&[], &mpi.launch(2, &[&python, &in_project("python/tests/job.py")]))
        .expect_success();
    job.execute(&[python, in_project("python/tests/check.py"), RECORDING.into()]).expect_success();
}
