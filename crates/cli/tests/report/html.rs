//! `report --html`, in headless Chromium. `RANKSCOPE_TEST_SCREENSHOTS` names a folder for pictures.

use std::fs;

use rankscope_rig::job::{Job, RECORDING, binary, in_project};
use rankscope_rig::mpi::OWN_NETWORK;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{self as simulator, Delay, MILLISECOND, Machine};
use rankscope_testkit::tools;

fn solver(ranks: u32, rounds: u64) -> simulator::Job {
    let program = patterns::halo(&patterns::sides(ranks, 3), MILLISECOND, 4096, Exchange::Waitall)
        .then(patterns::all_reduce(ranks, MILLISECOND, 8));
    simulator::Job {
        machine: Machine { noise: 0.02, ..Machine::default() },
        ..simulator::Job::new(program, rounds)
    }
}

fn recorded(simulated: simulator::Job) -> Job {
    let job = Job::new();
    simulated.record(&job.path(RECORDING)).unwrap();
    job
}

/// Runs one of the checks in `page.py`.
fn check(mut job: Job, name: &str) {
    job.execute(&[binary(), "report", RECORDING, "--html", "page.html"]).expect_success();
    assert!(job.path("page.html").metadata().unwrap().len() <= 5_000_000);
    let Some((python, _)) = tools::python().zip(tools::require("chromium")) else { return };
    job.run_inside(OWN_NETWORK);
    job.execute(&[
        python,
        in_project("crates/cli/tests/report/page.py"),
        name.into(),
        "page.html".into(),
    ])
    .expect_success();
}

#[test]
fn a_slow_rank_is_shown_and_all_of_it_works_by_keyboard() {
    check(recorded(simulator::Job { delays: vec![Delay::of(5, 0.6)], ..solver(8, 200) }), "slow");
}

#[test]
fn one_rank_in_4096_can_be_found() {
    check(
        recorded(simulator::Job { delays: vec![Delay::of(1365, 1.0)], ..solver(4096, 6) }),
        "large",
    );
}

#[test]
fn a_stuck_job_has_its_graph() {
    check(recorded(simulator::Job { absent: Some((2, 7)), ..solver(16, 10) }), "stuck");
}

#[test]
fn names_stay_text() {
    let (job, name) = (Job::new(), "</script><img src=x onerror='window.hacked=1'><!--\u{2028}");
    let event = |category| serde_json::json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": 1, "dur": 9, "args": { "device": 0, "stream": 7 } });
    let trace = serde_json::json!({ "traceEvents": [event("user_annotation"), event("kernel")] });
    fs::write(job.path(RECORDING), trace.to_string()).unwrap();
    check(job, "hostile");
}
