//! `scaling`, on simulated and imported jobs whose phases are known.

use rankscope_rig::job::{Job, binary};
use rankscope_simulator::patterns::all_reduce;
use rankscope_simulator::{self as simulator, Delay, MILLISECOND};
use serde_json::{Value, json};

/// Each step has work that every rank repeats, and then work that the ranks share.
fn solver(ranks: u32, replicated_ms: u64, shared_ms: u64) -> simulator::Job {
    let phase = |time| all_reduce(ranks, time, 8);
    let shared = phase(shared_ms * MILLISECOND / u64::from(ranks));
    simulator::Job::new(phase(replicated_ms * MILLISECOND).then(shared), 30)
}

/// Returns the JSON and the text.
fn ask(job: &Job, words: &[&str]) -> (Value, String) {
    let run = |more: &[&str]| {
        job.execute(&[&[binary(), "scaling"], words, more].concat()).expect_success().stdout
    };
    (run(&["--json"]).parse().unwrap(), run(&[]))
}

fn study<const N: usize>(runs: [simulator::Job; N], options: &[&str]) -> (Value, String) {
    let (job, names) = (Job::new(), &["a", "b", "c"][..N]);
    for (run, name) in runs.iter().zip(names) {
        run.record(&job.path(name)).unwrap();
    }
    ask(&job, &[names, options].concat())
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() / expected - 1.0).abs() < 0.03, "{value} is not {expected}");
}

fn limits(scaling: &Value) -> Vec<&Value> {
    scaling["phases"].as_array().unwrap().iter().filter(|it| it["limits_scaling"] == true).collect()
}

#[test]
fn replicated_work_shows_though_it_does_not_change() {
    let (scaling, text) = study([4, 1, 2].map(|ranks| solver(ranks, 30, 80)), &[]);
    assert_near(&scaling["runs"][1]["speedup"], 110.0 / 70.0);
    let largest = &scaling["runs"][2];
    assert_near(&largest["speedup"], 2.2);
    assert_near(&largest["efficiency"], 0.55);
    assert_near(&largest["computation_scalability"], 0.55);
    let [limit] = limits(&scaling)[..] else { panic!("{text}") };
    // The first of the 30 steps follows the start-up, so its work lies between other calls.
    assert_near(&limit["lost_ns"], 29.0 * 22.5e6);
    assert!(limit["kind"] == "work" && text.contains("replicated work"), "{text}");
}

#[test]
fn a_problem_that_grows_with_the_ranks_scales_weakly() {
    let runs = [2, 8].map(|ranks| solver(ranks, 30, 10 * u64::from(ranks)));
    let (scaling, text) = study(runs, &["--weak"]);
    assert_near(&scaling["runs"][1]["speedup"], 4.0);
    assert_near(&scaling["runs"][1]["computation_scalability"], 1.0);
    assert!(limits(&scaling).is_empty(), "{text}");
}

#[test]
fn waiting_is_traced_to_the_uneven_phase() {
    let delays = vec![Delay { phase: Some(1), ..Delay::of(2, 2.0) }];
    let (scaling, text) =
        study([solver(1, 0, 80), simulator::Job { delays, ..solver(4, 0, 80) }], &[]);
    assert_eq!(scaling["phases"][0]["kind"], "waiting", "{text}");
    assert_eq!(scaling["uneven"]["rank"], 2, "{text}");
}

#[test]
fn work_that_another_call_cuts_in_two_is_not_new_work() {
    let phase = |ranks, time| all_reduce(ranks, time * MILLISECOND, 8);
    let programs = [phase(1, 80), phase(4, 10).then(phase(4, 10))];
    let (scaling, text) = study(programs.map(|program| simulator::Job::new(program, 30)), &[]);
    assert!(limits(&scaling).is_empty(), "{text}");
}

#[test]
fn the_regions_of_imported_traces_are_their_phases() {
    let job = Job::new();
    for (name, ranks) in [("one.json", 1), ("four.json", 4)] {
        let solve = 8000 / ranks;
        let region = |name, at: u64, time: u64| json!({"ph": "X", "cat": "user_annotation", "name": name, "pid": 1, "tid": 1, "ts": at, "dur": time});
        let starts = (0..30).map(|step| step * (3000 + solve));
        let events =
            starts.flat_map(|at| [region("setup", at, 3000), region("solve", at + 3000, solve)]);
        let trace = json!({
            "distributedInfo": {"rank": 0, "world_size": ranks},
            "traceEvents": Vec::from_iter(events),
        });
        std::fs::write(job.path(name), trace.to_string()).unwrap();
    }
    let (scaling, text) = ask(&job, &["four.json", "one.json"]);
    assert_near(&scaling["runs"][1]["speedup"], 2.2);
    let [limit] = limits(&scaling)[..] else { panic!("{text}") };
    assert!(limit["kind"] == "region" && limit["name"] == "setup", "{text}");
}

#[test]
fn runs_of_one_size_are_left_to_diff() {
    let job = Job::new();
    solver(2, 1, 1).record(&job.path("a")).unwrap();
    let outcome = job.execute(&[binary(), "scaling", "a", "a"]);
    assert!(outcome.code == Some(2) && outcome.stderr.contains("try: rankscope diff"));
}
