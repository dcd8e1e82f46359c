//! Why real jobs are slow. See `programs/mpi/causes.c`.
//!
//! A test that ran beside these would be a noisy neighbour, and the report would rightly say so. So
//! they are a suite of their own, and take turns.

use std::fs;
use std::sync::{Mutex, MutexGuard};

use rankscope_rig::causes::{Fault, Language, Plant, Planter};
use rankscope_rig::job::{Job, RECORDING, binary, eventually};
use rankscope_rig::mpi::Mpi;
use rankscope_rig::report::columns;
use rankscope_rig::torch::Torch;
use rankscope_stacks::sys::Sampler;
use serde_json::{Value, json};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|failed| failed.into_inner())
}

/// In each language that has it. Returns the reports.
fn plant(fault: Fault) -> Vec<Value> {
    let _turn = alone();
    let Some(planter) = Planter::new(binary()) else { return Vec::new() };
    let run = |&language: &Language| {
        let plant = Plant { fault, language, ranks: 2, culprit: 1, milliseconds: 40 };
        let report = planter.run(plant);
        assert!(plant.is_named(&report), "{plant:?}: {:#}", report["findings"]);
        // Without perf events, native code is seen only where it sleeps.
        if language == Language::Python || Sampler::open(0, 1 << 30).is_ok() {
            assert_ne!(
                plant.is_located(&report),
                Some(false),
                "{plant:?}: {:#}",
                report["findings"]
            );
        }
        report
    };
    fault.languages().iter().map(run).collect()
}

fn text(report: &Value) -> &str {
    report["findings"][0]["text"].as_str().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Records `causes.c` on two ranks.
fn record(mpi: &Mpi, flags: &[&str], arguments: [&str; 3]) -> Job {
    let mut job = mpi.job();
    job.set("OMP_WAIT_POLICY", "passive");
    let program = mpi.compile(&job, "causes.c", &[&["-fopenmp"], flags].concat());
    job.record(&[], &mpi.launch(2, &[&[program.to_str().unwrap()], &arguments[..]].concat()))
        .expect_success();
    job
}

#[test]
fn extra_work_is_told_apart_from_the_other_callers_of_one_wrapper() {
    for report in plant(Fault::Work) {
        let (most, text) = (&report["wait_paths"][0], text(&report));
        let path =
            Vec::from_iter(most["path"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        assert!(
            matches!(
                path[..],
                [.., "forces", "global_sum"] | [.., "faults::forces", "faults::global_sum"]
            ),
            "{path:?}"
        );
        assert!(number(&most["waiting_ns"]) > 0.8 * number(&report["wait_sites"][0]["waiting_ns"]));
        assert!(text.contains("forces > ") && !text.contains("density"), "{text}");
    }
}

#[test]
fn an_fsync_is_io_and_its_file_is_named() {
    for report in plant(Fault::Fsync) {
        let file = &report["files"][0];
        assert!(
            file["name"].as_str().unwrap().ends_with("/dump.bin")
                && text(&report).contains("/dump.bin")
        );
        assert!(number(&file["bytes_written"]) >= f64::from(23 << 20), "{file}");
        assert!(
            number(&report["breakdown"]["io_ns"]) > 0.7 * 24.0 * 40e6,
            "{}",
            report["breakdown"]
        );
    }
}

#[test]
fn page_faults() {
    plant(Fault::PageFaults);
}

#[test]
fn a_sleep_is_no_lock() {
    plant(Fault::Sleep).iter().for_each(|report| assert!(!text(report).contains("a lock")));
}

#[test]
fn a_lock() {
    let reports = plant(Fault::Lock);
    reports.iter().take(1).for_each(|it| assert!(text(it).contains("for a lock"), "{}", text(it)));
}

#[test]
fn spinning_on_a_lock_is_no_work() {
    if let Err(error) = Sampler::open(0, 1 << 30) {
        return rankscope_testkit::skip::needs(&format!("perf events ({error})"));
    }
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["spinlock", "1", "60"]).json();
    assert_eq!(outline(&report["findings"][0]), json!(["late_rank", [1], "blocked"]));
    assert!(text(&report).contains("for a lock"), "{}", text(&report));
}

#[test]
fn waiting_on_a_pipe_gives_no_all_clear() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let job = record(&mpi, &[], ["pipe", "1", "40"]);
    let doubt = "rank 0 often waited on a socket or a pipe, where the other end is not traced";
    assert_eq!(job.json()["undecided"], json!([doubt]));
    let whatif = job.execute(&[binary(), "whatif", RECORDING, "--mend", "1", "--json"]);
    assert!(whatif.expect_success().stdout.contains(doubt));
}

#[test]
fn waiting_on_a_socket_before_the_run_leaves_no_doubt() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["rendezvous", "1", "40"]).json();
    assert_eq!(outline(&report["findings"][0]), json!(["late_rank", [1], "blocked"]));
    assert_eq!(report["undecided"], json!([]));
}

#[test]
fn work_that_peers_do_before_another_call_is_not_extra() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["exchange", "1", "15"]).json();
    let milliseconds = |words| {
        let (_, rest) = text(&report).split_once(words).unwrap();
        rest.split_once(" ms").unwrap().0.parse::<f64>().unwrap()
    };
    let extra = milliseconds("It spends ") - milliseconds("its peers spend ");
    assert!(milliseconds("it computes for ") < 1.1 * extra, "{}", text(&report));
}

#[test]
fn time_lost_to_a_neighbour_is_no_transfer() {
    for report in plant(Fault::Neighbour) {
        let time = &report["breakdown"];
        assert!(number(&time["transfer_ns"]) < number(&time["no_core_ns"]) / 5.0, "{time}");
    }
}

#[test]
fn ranks_on_one_core_are_told_the_launchers_flag() {
    for report in plant(Fault::SharedCores) {
        assert!(report["findings"][0]["advice"].as_str().unwrap().contains("--bind-to core"));
        assert_eq!(report["placements"][0]["cpus"], report["placements"][1]["cpus"]);
        assert_eq!(report["placements"][0]["cpus"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn uneven_threads_under_libgomp() {
    for report in plant(Fault::Threads) {
        let region = &report["parallel_regions"][1];
        assert_eq!(columns(&json!([region]), "rank threads count"), ["1 3 24"]);
        // Two threads are busy for 4 ms, and one for 44.
        let balance = number(&region["mean_busy_ns"]) / number(&region["most_busy_ns"]);
        assert!((0.35..0.5).contains(&balance), "{region}");
    }
}

#[test]
fn uneven_threads_under_llvms_runtime() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let mut job = mpi.job();
    if !job.execute(&["sh", "-c", "/sbin/ldconfig -p | grep libomp.so.5"]).succeeded() {
        return rankscope_testkit::skip::needs("LLVM's OpenMP runtime");
    }
    job.set("OMP_NUM_THREADS", "4").set("KMP_BLOCKTIME", "0");
    let program = mpi.compile(&job, "uneven_kmpc.c", &["-l:libomp.so.5"]);
    job.record(&[], &mpi.launch(2, &[program])).expect_success();
    let report = job.json();
    assert_eq!(columns(&report["findings"], "kind ranks")[0], "thread_imbalance []");
    let efficiency = &report["thread_efficiency"];
    assert!((0.4..0.55).contains(&number(&efficiency["load_balance"])), "{efficiency}");
}

#[test]
fn threads_that_run_tasks_are_called_neither_idle_nor_busy() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["tasks", "0", "0"]).json();
    assert!(report["thread_efficiency"].is_null(), "{}", report["thread_efficiency"]);
    assert_eq!(columns(&report["parallel_regions"], "rank mean_busy_ns"), ["0 null", "1 null"]);
    assert!(report["undecided"].to_string().contains("share tasks"), "{}", report["undecided"]);
    assert!(!report["findings"].to_string().contains("thread_imbalance"), "{}", report["findings"]);
}

#[test]
fn garbage_collections_are_counted() {
    for report in plant(Fault::Gc) {
        let [healthy, culprit] =
            [0, 1].map(|rank| number(&report["thread_times"][rank]["collections"]));
        assert!(culprit >= healthy + 24.0, "{}", report["thread_times"]);
    }
}

#[test]
fn a_slow_python_function() {
    for report in plant(Fault::SlowFunction) {
        assert!(text(&report).contains("forces > slow_function"), "{}", text(&report));
        assert!(!report["findings"][0]["path"].to_string().contains("_PyEval"));
    }
}

#[test]
fn mpi_io_is_no_communication_problem() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["mpi-io", "0", "0"]).json();
    let first = &report["findings"][0];
    assert_eq!(
        json!([first["kind"], first["cause"], first["path"][2]]),
        json!(["io_bound", "io", "checkpoint"]),
        "{first}"
    );
    let written = 2 * 24 * (4 << 20);
    assert_eq!(
        columns(&report["files"], "name ranks bytes_written")[0],
        format!("state.bin 2 {written}")
    );
}

#[test]
fn compute_between_polls_that_always_succeed_is_work() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let report = record(&mpi, &[], ["overlap", "0", "20"]).json();
    let mut polls =
        report["wait_sites"].as_array().unwrap().iter().filter(|it| it["name"] == "MPI_Test");
    // Half of the work comes before the message.
    assert!(polls.all(|it| number(&it["waiting_ns"]) < 24.0 * 1e6), "{}", report["wait_sites"]);
    assert!(number(&report["waits"][1]["useful_ns"]) > 24.0 * 20e6, "{}", report["waits"]);
}

#[test]
fn a_partitioned_message_is_awaited_until_it_is_ready_and_meets_no_ordinary_receive() {
    let (_turn, Some(mpi)) = (alone(), Mpi::mpich()) else { return };
    let report = mpi.record("late_partition.c", &[], 2).json();
    for (name, least_ns) in [("MPI_Recv", 20.0 * 9e6), ("MPI_Wait", 20.0 * 18e6)] {
        let sites = report["wait_sites"].as_array().unwrap();
        let site = sites.iter().find(|it| it["name"] == name).unwrap();
        assert!(number(&site["waiting_ns"]) > least_ns, "{site}");
    }
    assert_eq!(outline(&report["findings"][0]), json!(["late_rank", [0], "blocked"]));
}

#[test]
fn instrumented_functions_are_regions_but_for_the_briefest() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let job = record(&mpi, &["-finstrument-functions"], ["sleep", "1", "40"]);
    let report = job.json();
    assert_eq!(report["findings"][0]["region"], "take_a_nap");
    let regions = columns(&report["regions"], "rank name count");
    for expected in ["0 forces 24", "0 global_sum 48", "1 take_a_nap 24", "0 add 1000"] {
        assert!(regions.contains(&expected.into()), "{regions:?}");
    }
    job.report().assert_warns_of("were not recorded further");
}

#[test]
fn a_killed_job_keeps_its_paths_and_status_shows_them() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let job = mpi.job();
    let program = mpi.compile(&job, "causes.c", &["-fopenmp"]);
    let mut command =
        Vec::from_iter([binary(), "run", "-q", "-o", RECORDING, "--"].map(Into::into));
    command.extend(mpi.launch(2, &[program.to_str().unwrap(), "sleep", "1", "200000"]));
    let mut run = job.start(&command);
    let status =
        || job.execute(&[binary(), "status", RECORDING, "--json"]).stdout.parse::<Value>().ok();
    let paths = |status: &Value| json!([status["ranks"][0]["path"], status["ranks"][1]["path"]]);
    let expected = json!([["main", "forces", "global_sum"], ["main", "forces", "take_a_nap"]]);
    let live = eventually("both paths show", || status().filter(|it| paths(it) == expected));
    let pids = columns(&live["ranks"], "pid");
    job.execute(&["sh", "-c", &format!("kill -9 {}", pids.join(" "))]);
    run.wait().unwrap();
    assert_eq!(paths(&status().unwrap()), expected);
    assert!(
        job.execute(&[binary(), "status", RECORDING]).stdout.contains("main > forces > global_sum")
    );
}

#[test]
fn a_bare_address_gets_its_name_once_the_debug_file_is_there() {
    let (_turn, Some(mpi)) = (alone(), Mpi::openmpi()) else { return };
    let mut job = mpi.job();
    let cache = job.path("cache");
    job.set("DEBUGINFOD_CACHE_PATH", &cache);
    let program = mpi.compile(&job, "causes.c", &["-fopenmp", "-Wl,--build-id=0xc0ffee"]);
    job.execute(&["sh", "-c", "objcopy --only-keep-debug causes debuginfo && strip causes"])
        .expect_success();
    job.record(&[], &mpi.launch(2, &[program.to_str().unwrap(), "none", "0", "0"]))
        .expect_success();
    assert!(job.report_text(&["--full"]).contains("debuginfod-find"));

    fs::create_dir_all(cache.join("c0ffee")).unwrap();
    fs::rename(job.path("debuginfo"), cache.join("c0ffee/debuginfo")).unwrap();
    let report = job.report_text(&["--full"]);
    assert!(
        report.contains("global_sum (causes.c:") && !report.contains("debuginfod-find"),
        "{report}"
    );
}

fn report_of(source: &str, flags: &[&str]) -> Option<Value> {
    let (_turn, mpi) = (alone(), Mpi::openmpi()?);
    let job = mpi.job();
    let program = mpi.compile(&job, source, &[&["-O1", "-fno-inline"], flags].concat());
    job.record(&[], &mpi.launch(2, &[program])).expect_success();
    job.report_text(&["--json"]).parse().ok()
}

#[test]
fn formatting_a_text_file_is_part_of_its_io() {
    if let Err(error) = Sampler::open(0, 1 << 30) {
        return rankscope_testkit::skip::needs(&format!("perf events ({error})"));
    }
    let Some(report) = report_of("text_dump.c", &[]) else { return };
    let first = &report["findings"][0];
    assert_eq!(first["kind"], "io_bound", "{:#}", report["findings"]);
    assert!(first["where"].as_str().unwrap().starts_with("main > write_output"), "{first:#}");
    assert!(text(&report).contains("turning numbers into text"), "{first:#}");
}

#[test]
fn short_waits_are_shared_among_their_paths() {
    let Some(report) = report_of("short_waits.c", &[]) else { return };
    let under = |caller: &str| {
        let rows = report["wait_paths"].as_array().unwrap().iter();
        let rows = rows.filter(|row| row["path"].as_array().unwrap().contains(&json!(caller)));
        rows.map(|row| number(&row["waiting_ns"])).sum::<f64>()
    };
    let all = number(&report["wait_sites"][0]["waiting_ns"]);
    let [forces, density] = ["forces", "density"].map(|caller| under(caller) / all);
    assert!((0.95..=1.0).contains(&(forces + density)), "{forces} and {density}");
    assert!((0.55..0.9).contains(&forces), "{forces} and {density}");
}

#[test]
fn an_instrumented_signal_handler_is_left_alone() {
    let Some(report) = report_of("instrumented_handler.c", &["-finstrument-functions"]) else {
        return;
    };
    let regions = report["region_summaries"].as_array().unwrap();
    assert_eq!(Vec::from_iter(regions.iter().map(|it| &it["name"])), ["afterwards"]);
}

/// The first finding for `programs/torch/training.py` on two ranks.
fn finding_in_training(way: &str) -> Option<Value> {
    let _turn = alone();
    Some(Torch::find()?.record(&[], 2, &["training.py", way]).json()["findings"][0].take())
}

fn outline(finding: &Value) -> Value {
    json!([finding["kind"], finding["ranks"], finding["cause"]])
}

#[test]
fn one_slow_data_loader_makes_a_straggler() {
    let Some(finding) = finding_in_training("slow_loader") else { return };
    assert_eq!(outline(&finding), json!(["late_rank", [1], "data_loader"]), "{finding:#}");
}

#[test]
fn slow_data_loaders_on_all_ranks_make_the_job_input_bound() {
    let Some(finding) = finding_in_training("slow_loaders") else { return };
    assert_eq!(outline(&finding), json!(["input_bound", [], "data_loader"]), "{finding:#}");
    assert!((1.9e9..2.9e9).contains(&number(&finding["saving_ns"])), "{finding:#}");
}

/// Rank 1 is the last to come to every collective.
#[test]
fn a_wait_on_a_store_is_due_to_the_rank_that_sets_the_key() {
    let Some(finding) = finding_in_training("late_key") else { return };
    assert_eq!(outline(&finding), json!(["late_rank", [0], "blocked"]), "{finding:#}");
    assert!(number(&finding["cost_ns"]) > 1.9e9, "{finding:#}");
}

#[test]
fn a_straggler_is_found_in_profiler_traces_of_gloo() {
    let _turn = alone();
    let Some(torch) = Torch::find() else { return };
    let job = torch.job();
    fs::create_dir(job.path("traces")).unwrap();
    job.execute(&torch.launch(2, &["profiled.py"])).expect_success();
    job.execute(&[binary(), "import", "traces", "-o", RECORDING]).expect_success();
    let report = job.json();
    let finding = &report["findings"][0];
    assert_eq!(json!([finding["rank"], finding["region"]]), json!([1, "load"]), "{finding:#}");
    assert!((1.0e9..1.5e9).contains(&number(&finding["cost_ns"])), "{finding:#}");
    assert_eq!(report["communicators"][0]["name"], "default_pg");
}
