//! The steps of a long run.

use rankscope_format::activity::Step;
use rankscope_rig::generated::{Recording, assert_warns_of};
use serde_json::json;

use crate::report_of;

const LISTED: u64 = 100_000;

#[test]
fn of_very_many_steps_the_longest_are_listed_each_with_all_its_ranks() {
    const STEPS: u64 = LISTED + 10_000;
    let is_short = |step: u64| step % 11 == 3;
    let time = |step, rank| if is_short(step) { 10 } else { 1000 + 100 * rank };
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.rank(rank, 2);
        for step in 0..=STEPS {
            process.record(Step {});
            process.now += time(step, u64::from(rank));
        }
        process.exit();
    }

    let report = report_of(recording.path());
    let rows = report["steps"].as_array().unwrap();
    let numbers = rows.iter().map(|row| row["step"].as_u64().unwrap());
    assert!(numbers.eq((0..STEPS).filter(|&step| !is_short(step))));
    let spread =
        json!({"min_ns": 1000, "min_rank": 0, "mean_ns": 1050, "max_ns": 1100, "max_rank": 1});
    assert!(rows.iter().all(|row| row["ranks"] == 2 && row["time_per_rank"] == spread));
    assert_eq!(report["steps_left_out"], STEPS - LISTED);
    assert_eq!(report["step_totals"][1]["count"], STEPS);
    assert_warns_of(&report, "longest steps, and leaves out 10000");
}
