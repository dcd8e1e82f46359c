//! Processes that use a GPU, and never call MPI or NCCL.

use rankscope_format::launch::Launch;
use rankscope_rig::generated::{Process, Recording, SECOND, assert_warns_of, columns, torchrun};
use serde_json::{Value, json};

use crate::report_of;

fn compute(mut process: Process) {
    let name = process.name("scale");
    process.kernel(name, process.now, 10 * SECOND);
    process.exit();
}

/// The number of worlds, and the ranks and pids in the last.
fn places(recording: &Recording) -> Value {
    let report = report_of(recording.path());
    json!([report["worlds"], columns(&report["ranks"], "rank pid")])
}

#[test]
fn a_lone_process_is_rank_0() {
    let recording = Recording::new();
    compute(recording.process("node", 7, 0, Launch::default()));
    assert_eq!(places(&recording), json!([1, [[0, 7]]]));
}

#[test]
fn a_launcher_numbers_its_workers_and_is_none_of_them() {
    let recording = Recording::new();
    recording.process("node", 7, 0, Launch::default()).exit();
    for (pid, rank) in [(8, 1), (9, 0)] {
        compute(recording.process("node", pid, pid.into(), torchrun(rank, 2)));
    }
    assert_eq!(places(&recording), json!([1, [[0, 9], [1, 8]]]));
}

#[test]
fn workers_without_a_launcher_are_numbered_as_they_start() {
    let recording = Recording::new();
    for (pid, start) in [(6, 0), (9, 60), (7, 61), (8, 62)] {
        compute(recording.process("node", pid, start * SECOND, Launch::default()));
    }
    assert_eq!(places(&recording), json!([2, [[0, 9], [1, 7], [2, 8]]]));
}

#[test]
fn a_helper_beside_a_job_is_no_rank_but_a_silent_rank_is() {
    let recording = Recording::new();
    compute(recording.rank(0, 2));
    compute(recording.process("node0", 7, SECOND, Launch::default()));
    compute(recording.process("node0", 8, SECOND, torchrun(1, 2)));
    assert_eq!(places(&recording), json!([1, [[0, 0], [1, 8]]]));
    assert_warns_of(&report_of(recording.path()), "without being ranks");
}
