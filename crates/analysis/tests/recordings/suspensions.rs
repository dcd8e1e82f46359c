//! A job that was suspended as a whole, and one of which only a rank was stopped.

use rankscope_rig::generated::{SECOND, columns};
use rankscope_rig::stragglers::stopped_job;
use serde_json::{Value, json};

use crate::report_of;

fn cost(report: &Value) -> u64 {
    report["findings"][0]["cost_ns"].as_u64().unwrap()
}

#[test]
fn a_rank_that_alone_was_stopped_is_to_blame() {
    let report = report_of(stopped_job(60, false).path());
    assert_eq!(columns(&report["findings"], "rank region"), json!([[1, "log"]]));
    assert!(cost(&report) > 60 * SECOND && report["suspended_ns"] == 0, "{report}");
}
