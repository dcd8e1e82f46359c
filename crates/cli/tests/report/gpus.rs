//! Counters, and the NCCL operations of a killed job.

use rankscope_format::activity::{Counted, Discarded, GpuTime, Number, Started};
use rankscope_format::definition::{Definition, Device};
use rankscope_rig::generated::{COMM, GPU_AHEAD, Recording, assert_warns_of, columns};
use rankscope_rig::stragglers::{MILLISECOND, nccl_job};
use serde_json::json;

#[test]
fn a_killed_job_shows_what_was_in_flight_and_what_is_lost() {
    let recording = Recording::new();
    for number in 0..2 {
        let mut rank = recording.rank(number, 2);
        rank.operation("ncclAllReduce", 8, 1000);
        let operation = rank.enqueue("ncclAllGather", 16);
        if number == 0 {
            rank.record(Started { operation, start: GpuTime(rank.now + GPU_AHEAD) });
        }
        rank.record(Discarded { records: 21 });
        rank.kill();
    }

    let report = recording.json();
    assert_eq!(
        columns(&report["gpu_operations_in_flight"], "rank name sequence state"),
        json!([[0, "ncclAllGather", 1, "started"], [1, "ncclAllGather", 1, "enqueued"]])
    );
    assert_eq!(columns(&report["ranks"], "lost_events"), json!([[21], [21]]));
    assert_warns_of(&report, "last second of kernels");
    assert_warns_of(&report, "missing from all totals: 42");
    assert!(recording.text(&["--full"]).contains("not started"));
}

#[test]
fn a_calls_cost_is_its_time_on_the_gpu_and_not_the_time_to_enqueue() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    rank.operation("ncclAllReduce", 8, 2_000_000);
    rank.operation("ncclAllGather", 16, 4_000_000);
    rank.call("ncclAllGather", COMM, 0, |rank| _ = rank.enqueue("ncclAllGather", 16));
    rank.exit();

    let text = recording.text(&[]);
    assert!(
        text.contains("Costliest call: ncclAllGather, 66.4% of the time, on the GPU"),
        "{text}"
    );
    assert!(text.contains("\n1 of 3 NCCL operations had no times on the GPU.\n"), "{text}");
}

#[test]
fn waiting_for_a_turn_on_a_shared_gpu_makes_no_straggler() {
    // Whether the ranks have one GPU, and how much later rank 1's gets to each all-reduce.
    for (is_shared, delay_ms, is_late) in [(true, 4, false), (false, 4, true), (true, 20, true)] {
        let report = nccl_job(|process, rank| {
            let uuid = format!("GPU-{}", if is_shared { 0 } else { rank });
            process.define(Definition::Device(0, Device { name: "H100".into(), uuid }));
            let step_ns = (6 + delay_ms) * MILLISECOND;
            for step in 1..=100 {
                process.now = step * step_ns;
                process.all_reduce(step, false);
                process.now += (5 + if rank == 1 { delay_ms } else { 0 }) * MILLISECOND;
                process.launch(step, Some((step + 1) * step_ns - MILLISECOND / 2));
            }
        })
        .json();
        let findings = report["findings"].as_array().unwrap();
        let late = findings.iter().find(|finding| finding["kind"] == "late_rank");
        assert_eq!(late.map(|it| &it["ranks"]), is_late.then_some(&json!([1])), "{findings:#?}");
    }
}

#[test]
fn counters_keep_their_type() {
    const BEYOND_A_FLOAT: u64 = (1 << 60) + 1;
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    let kernel = rank.name("scale");
    for (name, value) in [
        ("bytes", Number::Integer(BEYOND_A_FLOAT)),
        ("occupancy", Number::Real(0.75)),
        ("ratio", Number::Real(f64::NAN)),
    ] {
        let counter = rank.name(name);
        (0..3).for_each(|_| rank.record(Counted { counter, kernel, value, ..Counted::default() }));
    }
    rank.exit();

    assert_eq!(
        columns(&recording.json()["counters"], "kernel name dispatches sum mean"),
        json!([
            ["scale", "bytes", 3, 3 * BEYOND_A_FLOAT, BEYOND_A_FLOAT as f64],
            ["scale", "occupancy", 3, 2.25, 0.75],
            ["scale", "ratio", 3, null, null],
        ])
    );
    let text = recording.text(&["--full"]);
    assert!(
        text.lines().any(|it| it.split_whitespace().rev().take(3).eq(["3", "0.750", "occupancy"])),
        "{text}"
    );
}
