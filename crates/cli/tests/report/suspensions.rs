//! A job that was suspended as a whole, and one of which only a rank was stopped.

use std::process::Command;

use rankscope_rig::generated::columns;
use rankscope_rig::stragglers::{LOAD_STEP, LOAD_STEPS, stopped_job};
use serde_json::{Value, json};

fn cost(report: &Value) -> u64 {
    report["findings"][0]["cost_ns"].as_u64().unwrap()
}

#[test]
fn the_region_in_which_a_rank_was_suspended_is_no_extra_work() {
    let recording = stopped_job(60, true);
    let report = recording.json();
    // Each barrier takes a tenth of its step once both have come.
    let expected = json!([["late_rank", [1], "load"], ["network", [], null]]);
    assert_eq!(columns(&report["findings"], "kind ranks region"), expected);
    assert!(cost(&report).abs_diff(LOAD_STEPS * LOAD_STEP / 10 * 8) < LOAD_STEP, "{report}");
    for options in [&[][..], &["--html", "-"]] {
        assert!(recording.text(options).contains("The whole job was suspended for about 60.0 s"));
    }
}

#[test]
fn a_suspension_is_no_change() {
    let [before, after] = [0, 60].map(|seconds| stopped_job(seconds, true));
    let mut diff = Command::new(env!("CARGO_BIN_EXE_rankscope"));
    diff.arg("diff").args([before.path(), after.path()]).args(["--fail-over", "1"]);
    let output = diff.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("No time has changed"), "{text}");
    assert!(text.contains("suspended for about 60.0 s"), "{text}");
}
