//! `--counters`: the recorder against a stand-in for the GPU, and names against the real CUPTI.

use std::fs;

use rankscope_rig::job::{Job, Outcome, binary};
use rankscope_testkit::tools;
use serde_json::{Value, json};

const DRIVER: &str = "libcuda.so.1";

fn stand_in() -> Option<Job> {
    let include = format!("-I{}", tools::in_wheel("nvidia/cu13/include")?.display());
    let mut job = Job::new();
    for (source, name) in [("stand_in", DRIVER), ("library", "libnccl.so.2")] {
        let flags = ["-shared", "-fPIC", &include, &format!("-Wl,-soname,{name}")];
        let built = job.compile("c++", &format!("counters/{source}.cpp"), &flags);
        fs::rename(built, job.path(name)).unwrap();
    }
    job.compile("c++", "counters/launches.cpp", &["libnccl.so.2", DRIVER, "-Wl,-rpath,$ORIGIN"]);
    let library = job.path(DRIVER);
    job.set("RANKSCOPE_CUPTI", library);
    Some(job)
}

/// Each counter's kernel, name, dispatches and sum.
fn record(job: &Job, options: &[&str], command: &[&str]) -> Value {
    job.record(options, command).expect_success();
    let report: Value = serde_json::from_str(&job.report_text(&["--json"])).unwrap();
    let row = |row: &Value| {
        let kernel = if row["kernel"] == "fill" { "fill" } else { "scale" };
        json!([kernel, row["name"], row["dispatches"], row["sum"]])
    };
    let mut rows = Vec::from_iter(report["counters"].as_array().unwrap().iter().map(row));
    rows.sort_by_key(Value::to_string);
    rows.into()
}

#[test]
fn the_filter_and_the_range_choose_dispatches_whose_values_keep_their_type() {
    let Some(job) = stand_in() else { return };
    let options = [
        "--counters=blocks__launched,blocks__share",
        "--counter-kernels=scale",
        "--counter-dispatches=1-2",
    ];
    let expected = json!([
        ["scale", "blocks__launched.sum", 2, (5u64 << 40) + 2],
        ["scale", "blocks__share.ratio", 2, 0.625],
    ]);
    assert_eq!(record(&job, &options, &["./launches"]), expected);
}

#[test]
fn counters_that_need_two_passes_take_turns() {
    let Some(job) = stand_in() else { return };
    let options = ["--counters=blocks__launched,blocks__doubled", "--counter-dispatches=0-3"];
    let expected = json!([
        ["fill", "blocks__doubled.sum", 1, 200],
        ["fill", "blocks__launched.sum", 1, (100u64 << 40) + 1],
        ["scale", "blocks__doubled.sum", 1, 4],
        ["scale", "blocks__launched.sum", 1, (1u64 << 40) + 1],
    ]);
    assert_eq!(record(&job, &options, &["./launches"]), expected);
    job.report().assert_warns_of("take turns at 2 groups");
}

#[test]
fn nothing_is_measured_while_other_work_may_be_stuck() {
    let Some(job) = stand_in() else { return };
    let options = ["--counters=blocks__doubled", "--counter-kernels=!spin"];
    let expected =
        json!([["fill", "blocks__doubled.sum", 4, 800], ["scale", "blocks__doubled.sum", 5, 30]]);
    assert_eq!(record(&job, &options, &["./launches", "obstacles"]), expected);
    job.report().assert_warns_of(
        "3 of communication kernels, which must not run alone; 2 behind other work that did not \
         end within a second; 2 while a communication kernel was in flight; 1 while a stream",
    );
}

fn record_ending(ending: &str) {
    let Some(job) = stand_in() else { return };
    job.compile("c++", "counters/endings.cpp", &[DRIVER, "-pthread", "-Wl,-rpath,$ORIGIN"]);
    let options = ["--counters=blocks__doubled", "--counter-dispatches=0-1"];
    let rows = record(&job, &options, &["./endings", ending]);
    let [row] = &rows.as_array().unwrap()[..] else { panic!("{rows}") };
    assert_eq!(json!([row[2], row[3]]), json!([1, 2]));
}

#[test]
fn the_counters_are_given_back_although_the_last_dispatch_was_missed() {
    record_ending("missed");
}

#[test]
fn another_tool_waits_for_the_kernel_that_is_being_measured() {
    record_ending("tool");
}

#[test]
fn a_job_that_gets_no_counters_runs_and_is_told_why() {
    let Some(mut job) = stand_in() else { return };
    for (result, kernels, words) in [
        ("35", "*", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("26", "*", "another process holds them"),
        ("0", "gemm", "0 passed the kernel filter"),
    ] {
        job.set("START_RESULT", result);
        let options = ["--counters=blocks__launched", "--counter-kernels", kernels];
        assert_eq!(record(&job, &options, &["./launches"]), json!([]));
        job.report().assert_warns_of(words);
    }
}

fn with_real_cupti() -> Option<Job> {
    let mut job = Job::new();
    // Unlike the latest, CUPTI 12 has its catalogues without a driver.
    let cupti = tools::in_wheel("nvidia/cuda_cupti/lib/libcupti.so.12")?;
    job.set("RANKSCOPE_CUPTI", cupti).set("CUDA_VISIBLE_DEVICES", "");
    Some(job)
}

#[test]
fn an_unknown_counter_is_refused_before_the_job_with_near_names() {
    let Some(job) = with_real_cupti() else { return };
    let run = |list| job.record(&["--quiet", "--counters", list], &["echo", "started"]);
    for (list, near) in [
        ("sm__cycles_active,dram__byte_read.avg", "try: dram__bytes_read.avg, "),
        ("dram__bytes_read.sun", "try: dram__bytes_read.sum, "),
        ("qqq", "try: rankscope doctor --counters"),
    ] {
        let Outcome { code, stdout, stderr } = run(list);
        assert!(code == Some(2) && stdout.is_empty() && stderr.contains(near), "{stderr}");
    }
    let good = run("dram__bytes_read, l1tex__t_sector_hit_rate.pct").expect_success();
    assert_eq!((&*good.stdout, &*good.stderr), ("started\n", ""));
}

#[test]
fn options_that_choose_nothing_are_refused() {
    for options in [
        &["--counters=,"][..],
        &["--counter-kernels=gemm"],
        &["--counters=dram__bytes_read", "--counter-dispatches=3-1"],
    ] {
        assert_eq!(Job::new().record(options, &["true"]).code, Some(2), "{options:?}");
    }
}

#[test]
fn the_doctor_describes_a_chips_counters() {
    let Some(job) = with_real_cupti() else { return };
    let globs = "--counters=dram__bytes_r*d,sm__throughput";
    let doctor = job.execute(&[binary(), "doctor", globs, "--chip=ga100", "--json"]);
    let list: Value = serde_json::from_str(&doctor.expect_success().stdout).unwrap();
    let [bytes, throughput] = &list["counters"].as_array().unwrap()[..] else { panic!("{list}") };
    let figures = ["name", "unit", "integer", "passes"].map(|key| &bytes[key]);
    assert_eq!(json!(figures), json!(["dram__bytes_read.sum", "byte", true, 1]));
    assert!(bytes["description"].as_str().unwrap().contains("DRAM"));
    assert!(throughput["integer"] == false && throughput["passes"].as_u64() > Some(1));
}
