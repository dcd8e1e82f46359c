//! The probes' header from end to end, with a stand-in for the GPU.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_rig::job::{Job, include, program};
use serde::Deserialize;

use crate::viewer::Timeline;

/// Of `marked.cpp`.
const RUNS: u128 = 12;
const ROUNDS: u128 = 5 * RUNS;

fn record(capacity: &str) -> (Job, String) {
    let job = Job::new();
    let stand_in = format!("-I{}", program("probes").display());
    job.compile("c++", "probes/marked.cpp", &["-D__HIP__", &stand_in, &include(), "-Werror"]);
    let printed = job.record(&[], &["./marked", capacity]).expect_success().stdout;
    (job, printed)
}

/// Each name's count, size and value.
fn sums(job: &Job) -> BTreeMap<String, [u128; 3]> {
    #[derive(Deserialize)]
    struct Row {
        name: Option<String>,
        count: u128,
        size: u128,
        value: u128,
    }
    #[derive(Deserialize)]
    struct Report {
        probes: Vec<Row>,
    }
    let Report { probes } = serde_json::from_str(&job.report_text(&["--json"])).unwrap();
    probes
        .into_iter()
        .map(|it| (it.name.unwrap_or_default(), [it.count, it.size, it.value]))
        .collect()
}

#[test]
fn spans_are_summed_exactly_and_nest_in_a_lane_for_each_group() {
    let (job, printed) = record("32");
    assert_eq!(printed, "on, no error\n");
    assert_eq!(job.execute(&["./marked", "32"]).stdout, "off, no error\n");
    let expected = [
        ("", [RUNS, 0, 0]),
        ("inner", [ROUNDS, 0, ROUNDS * u128::from(u64::MAX >> 1)]),
        ("outer", [ROUNDS, ROUNDS * (5 << 32), 0]),
        ("tick", [ROUNDS, ROUNDS, 10 * RUNS]),
    ];
    assert_eq!(sums(&job), expected.map(|(name, sums)| (name.into(), sums)).into());
    assert_eq!(job.report().blemishes(), [""; 0]);

    let Some(timeline) = Timeline::of(&job, &[]) else { return };
    let name_of = |id| &*timeline.slices.iter().find(|slice| slice.id == id).unwrap().name;
    let nesting = timeline.slices.iter().map(|slice| (&*slice.name, slice.parent.map(name_of)));
    let (marked, outer) = (Some("marked"), Some("outer"));
    let expected = [("marked", None), ("outer", marked), ("inner", outer), ("tick", outer)];
    assert_eq!(BTreeSet::from_iter(nesting), expected.into());
    let inner = timeline.named(0, "inner");
    assert!(inner.iter().all(|slice| slice.dur >= 99_000), "{inner:?}");
    let lanes = BTreeSet::from_iter(inner.iter().map(|slice| &*slice.thread));
    assert_eq!((lanes.len(), lanes.last()), (6, Some(&"GPU 3 marked block 2 group 1")));
}

#[test]
fn a_full_buffer_counts_what_it_drops() {
    let (job, _) = record("20");
    assert_eq!(sums(&job).values().map(|[count, ..]| count).sum::<u128>(), 6 * 20);
    job.report().assert_warns_of(&format!("dropped: {}", RUNS + 3 * ROUNDS - 6 * 20));
}

#[test]
fn a_buffer_that_does_not_fit_leaves_the_job_alone() {
    let (job, printed) = record("4000000000");
    assert_eq!(printed, "off, no error\n");
    job.report().assert_warns_of("the probes of marked were turned off");
}
