//! `report --html`, in headless Chromium. `RANKSCOPE_TEST_SCREENSHOTS` names a folder for pictures.

use std::fs;

use rankscope_rig::job::{Job, RECORDING, binary, in_project};
use rankscope_rig::mpi::OWN_NETWORK;
use rankscope_simulator::patterns::{self, Exchange};
use rankscope_simulator::{self as simulator, Delay, MILLISECOND, Machine};
use rankscope_testkit::tools;
use serde_json::{Value, json};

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

fn with_slow_rank() -> Job {
    recorded(simulator::Job { delays: vec![Delay::of(5, 0.6)], ..solver(8, 200) })
}

#[test]
fn a_slow_rank_is_shown_with_its_replay_and_all_of_it_works_by_keyboard() {
    check(with_slow_rank(), "slow");
}

#[test]
fn the_mouse_the_wheel_and_a_finger_do_what_people_expect() {
    check(with_slow_rank(), "pointing");
}

#[test]
fn one_rank_in_4096_can_be_found() {
    check(
        recorded(simulator::Job { delays: vec![Delay::of(1365, 1.0)], ..solver(4096, 6) }),
        "large",
    );
}

#[test]
fn a_stuck_job_has_its_graph_and_its_ranks_wait() {
    check(recorded(simulator::Job { absent: Some((2, 7)), ..solver(16, 10) }), "stuck");
}

#[test]
fn a_pipeline_has_its_stages_and_its_times_on_the_gpu() {
    let pipeline =
        simulator::Job::new(patterns::pipeline_parallel(4, 5 * MILLISECOND, 1 << 20), 40);
    check(recorded(simulator::Job { delays: vec![Delay::of(2, 1.0)], ..pipeline }), "pipeline");
}

#[test]
fn a_real_job_has_its_causes_and_its_flame_graph() {
    check(crate::manual::demo(), "real");
}

/// What the page's script is given.
fn data(job: &Job) -> Value {
    let page = job.report_text(&["--html", "-"]);
    let (_, rest) = page.split_once(r#"id="data">"#).unwrap();
    rest.split_once("</script>").unwrap().0.parse().unwrap()
}

#[test]
fn a_late_rank_does_not_lower_the_bandwidth() {
    let rate = |delays| {
        let job = simulator::Job::new(patterns::all_reduce(4, 10 * MILLISECOND, 1 << 20), 50);
        data(&recorded(simulator::Job { delays, ..job }))["bandwidth"][0]["points"][0][1]
            .as_f64()
            .unwrap()
    };
    let ratio = rate(vec![Delay::of(1, 2.0)]) / rate(Vec::new());
    assert!((0.95..1.05).contains(&ratio), "{ratio}");
}

#[test]
fn each_finding_opens_at_a_moment_of_its_own_and_marks_only_its_culprits() {
    let job = simulator::Job::new(patterns::all_reduce(4, MILLISECOND, 16 << 20), 400);
    let page = data(&recorded(simulator::Job { delays: vec![Delay::of(1, 2.0)], ..job }));
    // The network's saves the more.
    let [network, straggler] = [0, 1].map(|it| &page["timelines"]["list"][it]);
    assert_eq!([&straggler["blamed"], &network["blamed"]], [&json!([1]), &json!([])]);
    assert_ne!(straggler["start_ns"], network["start_ns"]);
}

#[test]
fn names_stay_text() {
    let (job, name) = (Job::new(), "</script><img src=x onerror='window.hacked=1'><!--\u{2028}");
    let event = |category| json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": 1, "dur": 9, "args": { "device": 0, "stream": 7 } });
    let trace = json!({ "traceEvents": [event("user_annotation"), event("kernel")] });
    fs::write(job.path(RECORDING), trace.to_string()).unwrap();
    check(job, "hostile");
}
