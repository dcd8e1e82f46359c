//! What the report says of hosts whose clocks disagree.

use std::process::Command;

use rankscope_model::Model;
use rankscope_rig::drifting_clocks::{Job, Plan, SMALL};
use rankscope_rig::generated::SECOND;
use rankscope_rig::job::binary;
use serde_json::{Value, json};

#[test]
fn the_report_states_each_clock() {
    let job =
        Job::run(Plan { hosts: 3, ..SMALL }, 400, |job, _| job.exchange(&[(1, 2), (2, 1)], 0.0));
    let report = |options: &[&str]| {
        let mut command = Command::new(binary());
        String::from_utf8(
            command.arg("report").arg(job.dir.path()).args(options).output().unwrap().stdout,
        )
        .unwrap()
    };
    let clocks = &serde_json::from_str::<Value>(&report(&["--json"])).unwrap()["clocks"];
    let unbounded = json!({"host": "node2", "ranks": [4, 5], "offset_ns": 0, "drift_ppm": null, "error_ns": null, "bound": "neither"});
    assert_eq!(clocks[2], unbounded);
    let model = Model::open(job.dir.path()).unwrap();
    assert_eq!(
        clocks[1]["error_ns"].as_u64(),
        model.clocks.error_ns(&model.ranks[0], &model.ranks[2])
    );
    let gained = |rank| job.own(rank, SECOND).since(job.own(rank, 0)) as f64 / 1e3;
    assert!(
        (clocks[1]["drift_ppm"].as_f64().unwrap() - (gained(2) - gained(0))).abs() < 5.0,
        "{clocks}"
    );

    let text = report(&["--full"]).replace('\n', " ");
    assert!(text.contains(" 3 clocks: aligned with rank 0's to within "), "{text}");
    assert!(text.contains("; real time for ranks 4-5, with no bound."), "{text}");
}
