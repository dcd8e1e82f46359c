//! Kernels, copies, counters and NCCL's operations.

use std::fs;

use rankscope_format::activity::{CopyKind, Counted, Discarded, Finished, GpuTime, Kernel};
use rankscope_format::activity::{MemoryCopy, Number, Started};
use rankscope_format::definition::{Definition, Device};
use rankscope_format::layout;
use serde_json::json;

use crate::generated::{ADD, ALL_REDUCE, Recording, assert_warns_of, columns};

const BREAKDOWN: &str =
    "kernels span_ns busy_ns compute_ns communication_ns exposed_communication_ns";

#[test]
fn gpu_times_are_unions_on_each_device() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    for device in 0..3 {
        rank.define(Definition::Device(device, Device { name: "H100".into(), uuid: "".into() }));
    }
    let (add, all_reduce) = (rank.name(ADD), rank.name(ALL_REDUCE));
    rank.kernel(add, 100, 50);
    rank.kernel(add, 120, 60);
    rank.kernel(all_reduce, 160, 140);
    for (kind, start) in [(CopyKind::Memset, 200), (CopyKind::HostToDevice, 290)] {
        rank.record(MemoryCopy { kind, start, duration: 30, bytes: 64, ..MemoryCopy::default() });
    }
    rank.kernel(add, 400, 10);
    rank.record(Kernel { name: add, device: 2, start: 110, duration: 7, ..Kernel::default() });
    rank.exit();

    let report = recording.json();
    assert_eq!(
        columns(&report["gpus"], "device name uuid"),
        json!([[0, "H100", null], [2, "H100", null]])
    );
    assert_eq!(
        columns(&report["gpus"], BREAKDOWN),
        json!([[4, 310, 230, 120, 140, 90], [1, 7, 7, 7, 0, 0]])
    );
    assert_eq!(
        columns(&report["kernel_summaries"], "count time_ns shortest_ns longest_ns"),
        json!([[1, 140, 140, 140], [4, 127, 7, 60]])
    );
    assert_eq!(
        report["kernels"][0]["name"],
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
    );
    assert_eq!(
        columns(&report["copies"], "kind count bytes time_ns"),
        json!([["copy host to device", 1, 64, 30], ["memset", 1, 64, 30]])
    );
    assert_eq!(report["warnings"], json!([]));
}

#[test]
fn a_long_kernel_is_reported_after_all_that_ran_beside_it() {
    const KERNELS: u64 = 1 << 16;
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    let (add, all_reduce) = (rank.name(ADD), rank.name(ALL_REDUCE));
    // Buffers of 8,192 kernels arrive in swapped pairs.
    (0..KERNELS).for_each(|index| rank.kernel(add, 10 * (index ^ 8192), 3));
    rank.kernel(all_reduce, 0, 10 * KERNELS);
    rank.exit();

    let all = 10 * KERNELS;
    assert_eq!(
        columns(&recording.json()["gpus"], BREAKDOWN),
        json!([[KERNELS + 1, all, all, 3 * KERNELS, all, 7 * KERNELS]])
    );
}

#[test]
fn the_breakdown_of_a_trimmed_log_covers_what_is_left() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    let name = rank.name(ADD);
    rank.kernel(name, 100, 50);
    rank.record(Kernel { name, device: 1, start: 100, duration: 5, ..Kernel::default() });
    rank.author.next_segment(rank.now).unwrap();
    rank.kernel(name, 300, 20);
    rank.exit();
    for file in fs::read_dir(recording.0.path()).unwrap().map(Result::unwrap) {
        if let Some((_, 0)) = layout::parse_segment_name(file.file_name().to_str().unwrap()) {
            fs::remove_file(file.path()).unwrap();
        }
    }

    let report = recording.json();
    let gpus = columns(&report["gpus"], "kernels kernels_in_span busy_ns");
    assert_eq!(gpus, json!([[2, 1, 20], [1, 0, null]]));
    assert_eq!(columns(&report["kernels"], "time_ns"), json!([[70], [5]]));
    assert_warns_of(&report, "only what is left");
}

#[test]
fn bandwidths_are_those_of_nccl_tests() {
    let recording = Recording::new();
    for rank in 0..8 {
        let mut rank = recording.rank(rank, 8);
        // The example in the manual of NCCL's Inspector.
        rank.operation("ncclAllReduce", 17_179_869_184, 61_974_000);
        rank.operation("ncclAllGather", 8000, 1000);
        rank.operation("ncclBroadcast", 1000, 500);
        let operation = rank.enqueue("ncclReduce", 8);
        rank.record(Finished { operation, ..Finished::default() });
        rank.exit();
    }

    let report = recording.json();
    let summaries = &report["gpu_operation_summaries"];
    let bandwidths = ["algorithm_bandwidth", "bus_bandwidth"].map(|key| summaries[0][key].as_f64());
    assert_eq!(format!("{bandwidths:.2?}"), "[Some(277.21), Some(485.12)]");
    let rows = columns(summaries, "name count timed time_ns algorithm_bandwidth bus_bandwidth");
    assert_eq!(rows[1], json!(["ncclAllGather", 8, 8, 8000, 8.0, 7.0]));
    assert_eq!(rows[2], json!(["ncclBroadcast", 8, 8, 4000, 2.0, 2.0]));
    assert_eq!(rows[3], json!(["ncclReduce", 8, 0, null, null, null]));
    let rows =
        columns(&report["gpu_operations"], "rank name ranks max_bytes algorithm protocol channels");
    assert_eq!(rows[4], json!([1, "ncclAllGather", 8, 8000, "RING", "LL", 2]));

    assert_eq!(report["gpus"], json!([]));
    let clock = &report["gpu_clocks"][7];
    assert!(clock["error_ns"].as_u64().unwrap() >= 6000 && clock["drift_ppm"].is_null(), "{clock}");
}

#[test]
fn a_killed_job_shows_what_was_in_flight_and_what_is_lost() {
    let recording = Recording::new();
    for number in 0..2 {
        let mut rank = recording.rank(number, 2);
        rank.operation("ncclAllReduce", 8, 1000);
        let operation = rank.enqueue("ncclAllGather", 16);
        if number == 0 {
            rank.record(Started {
                operation,
                start: GpuTime(rank.now + crate::generated::GPU_AHEAD),
            });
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
    assert!(recording.text(&[]).contains("not started"));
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
    assert!(recording.text(&[]).contains("occupancy = 0.750 (mean of 3)"));
}
