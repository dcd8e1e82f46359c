//! Kernels, copies and NCCL's operations.

use std::fs;

use rankscope_format::activity::{
    CopyKind, Enqueued, Finished, GpuTime, Issued, Kernel, MemoryCopy, Started,
};
use rankscope_format::definition::{Definition, Device};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rankscope_format::{functions, layout};
use rankscope_rig::generated::{
    ADD, ALL_REDUCE, COMM, GPU_AHEAD, Process, Recording, SECOND, assert_warns_of, columns,
};
use serde_json::json;

use crate::report_of;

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
    for (kind, start) in
        [(CopyKind::Memset, LocalTime(200)), (CopyKind::HostToDevice, LocalTime(290))]
    {
        rank.record(MemoryCopy { kind, start, duration: 30, bytes: 64, ..MemoryCopy::default() });
    }
    rank.kernel(add, 400, 10);
    rank.record(Kernel {
        name: add,
        device: 2,
        start: LocalTime(110),
        duration: 7,
        ..Kernel::default()
    });
    rank.exit();

    let report = report_of(recording.path());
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
        columns(&report_of(recording.path())["gpus"], BREAKDOWN),
        json!([[KERNELS + 1, all, all, 3 * KERNELS, all, 7 * KERNELS]])
    );
}

#[test]
fn the_breakdown_of_a_trimmed_log_covers_what_is_left() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    let name = rank.name(ADD);
    rank.kernel(name, 100, 50);
    rank.record(Kernel {
        name,
        device: 1,
        start: LocalTime(100),
        duration: 5,
        ..Kernel::default()
    });
    rank.writer.next_segment(LocalTime(rank.now)).unwrap();
    rank.kernel(name, 300, 20);
    rank.exit();
    for file in fs::read_dir(recording.path()).unwrap().map(Result::unwrap) {
        if let Some((_, 0)) = layout::parse_segment_name(file.file_name().to_str().unwrap()) {
            fs::remove_file(file.path()).unwrap();
        }
    }

    let report = report_of(recording.path());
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

    let report = report_of(recording.path());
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

/// Only the plugin knows of such a library, and it is not told why a communicator is gone.
#[test]
fn an_abort_of_a_statically_linked_nccl_is_no_end_of_a_hang() {
    const SIGABRT: u8 = 6;
    const SIGTERM: u8 = 15;
    for (rank_2_comes, status, expected) in [
        (false, 128 + SIGABRT, json!(["absent", [2]])),
        (true, 0, json!(["finished", []])),
        (true, 128 + SIGABRT, json!(["died", [0, 1, 2]])),
    ] {
        let recording = Recording::new();
        for id in 0..3 {
            let mut rank = recording.rank(id, 3);
            let sum = |rank: &mut Process, duration| {
                let (mut operation, start) = (0, GpuTime(rank.now + GPU_AHEAD));
                rank.call("ncclAllReduce", COMM, 0, |rank| {
                    operation = rank.enqueue("ncclAllReduce", 8)
                });
                rank.record(Started { operation, start });
                for _ in 0..duration / SECOND {
                    rank.now += SECOND;
                    rank.heartbeat(rank.now);
                }
                rank.now += duration % SECOND;
                rank.record(Finished { operation, start, duration });
            };
            sum(&mut rank, 1000);
            if id < 2 {
                sum(&mut rank, 60 * SECOND);
            } else {
                for _ in 0..59 {
                    rank.now += SECOND;
                    rank.heartbeat(rank.now);
                }
                if !rank_2_comes {
                    rank.now += SECOND;
                    rank.heartbeat(rank.now);
                    rank.now += SECOND;
                    rank.exit_with(128 + SIGTERM);
                    continue;
                }
                sum(&mut rank, SECOND);
            }
            rank.define(Definition::CommFreed(COMM));
            rank.exit_with(status);
        }
        assert_eq!(crate::verdict_of(recording.path()), expected);
    }
}

#[test]
fn each_replay_of_a_graphs_send_is_traffic() {
    let recording = Recording::new();
    for (id, name) in [(0, "ncclSend"), (1, "ncclRecv")] {
        let (mut rank, function) = (recording.rank(id, 2), functions::named(name).unwrap().id);
        let peer = CommRank(1 - id as i32);
        rank.message(name, peer, 64, |rank| {
            rank.record(Issued { ticket: 1, captured: true, ..Issued::default() })
        });
        for operation in 1..=5 {
            rank.record(Enqueued {
                operation,
                ticket: 1,
                function,
                comm: COMM,
                peer,
                bytes: 64,
                ..Enqueued::default()
            });
        }
        rank.exit();
    }
    let report = report_of(recording.path());
    assert_eq!(columns(&report["traffic"], "from to messages bytes"), json!([[0, 1, 5, 320]]));
    assert_eq!(report["unmatched_messages"], 0);
}
