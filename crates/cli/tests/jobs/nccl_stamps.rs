//! Operations get their times from stamps, with no help from NCCL. See `programs/nccl/on_gpu.c`.

use std::ffi::OsString;

use rankscope_rig::job::Job;
use serde_json::{Value, json};

use crate::nccl::{NCCL, Vendor, as_ranks, build_on_gpu, build_stand_in};
use crate::planted::{Planted, assert_says, line_in, ruling};

const WAYS: [(Vendor, &str); 5] = [
    (Vendor::Nvidia, "plain"),
    (Vendor::Nvidia, "graph"),
    (Vendor::Nvidia, "nonblocking"),
    (Vendor::Amd, "plain"),
    (Vendor::Amd, "graph"),
];
const STEPS: u64 = 20;
const DELAY_NS: u64 = 40_000_000;

fn build(vendor: Vendor, way: &str, fault: &str) -> Option<(Job, Vec<OsString>)> {
    let job = Job::new();
    let program = build_on_gpu(&job, vendor, "nccl/on_gpu.c", &build_stand_in(&job, NCCL))?;
    Some((job, as_ranks(3, &[program.into(), way.into(), fault.into()])))
}

/// Over all ranks and both collectives.
fn total(report: &Value, figure: &str) -> u64 {
    let rows = report["gpu_operations"].as_array().unwrap();
    rows.iter().filter_map(|row| row[figure].as_u64()).sum()
}

fn counts(report: &Value) -> [u64; 3] {
    ["count", "timed", "replays"].map(|figure| total(report, figure) / 6)
}

#[test]
fn a_slow_gpu_is_found_however_the_work_is_launched() {
    for (vendor, way) in WAYS {
        let Some((job, command)) = build(vendor, way, "slow_gpu") else { continue };
        job.record(&[], &command).expect_success();
        let (report, replays) = (job.json(), if way == "graph" { 14 } else { 0 });
        assert_eq!(counts(&report), [STEPS, STEPS, replays], "{vendor:?} {way}");
        assert_eq!(report["warnings"], json!([]), "{vendor:?} {way}");
        assert_eq!(report["findings"][0]["ranks"], json!([1]), "{vendor:?} {way} {report:#}");
        assert_eq!(report["findings"][0]["cause"], "gpu_work", "{vendor:?} {way} {report:#}");
        // Two ranks wait for it in each step. No operation can last longer than the job.
        let (time, span) =
            (total(&report, "time_ns"), report["ranks"][1]["wall_ns"].as_u64().unwrap());
        assert!((STEPS * DELAY_NS..3 * span).contains(&time), "{vendor:?} {way}: {time}");
    }
}

#[test]
fn a_host_that_is_slow_to_launch_is_not_taken_for_a_slow_gpu() {
    for way in ["plain", "graph", "replays"] {
        let Some((job, command)) = build(Vendor::Nvidia, way, "slow_host") else { return };
        job.record(&[], &command).expect_success();
        let finding = &job.json()["findings"][0];
        assert_eq!(finding["ranks"], json!([1]), "{way} {finding:#}");
        assert!(finding["path"].to_string().contains("load_batch"), "{way} {finding:#}");
        assert_ne!(finding["cause"], "gpu_work", "{way} {finding:#}");
    }
}

/// It must say so while the job lives, and after it has been killed.
fn assert_hang(vendor: Vendor, way: &str, fault: &str, words: &str) {
    let Some((job, command)) = build(vendor, way, fault) else { return };
    let mut planted = Planted::launch(job, command);
    let is_right = |status: &Value| {
        ruling(status) == json!(["absent", [1]]) && status["text"].as_str().unwrap().contains(words)
    };
    planted.wait_until(is_right);
    planted.end();
    let killed = planted.wait_until(|it| it["ranks"][1]["process"] == "ended" && is_right(it));
    assert_says(&killed, "nothing lost");
    let place = killed["ranks"][0]["where"].as_str().unwrap();
    assert!(place.contains(&line_in("nccl", "on_gpu.c", "the all-to-all")), "{killed:#}");
}

#[test]
fn a_rank_that_stops_launching_is_named() {
    for (vendor, way) in WAYS {
        assert_hang(vendor, way, "absent", "never entered ncclAlltoAll");
    }
}

#[test]
fn a_stuck_gpu_is_named_though_another_host_blocks_first() {
    assert_hang(Vendor::Nvidia, "plain", "stuck_gpu", "never started ncclAlltoAll");
}

#[test]
fn an_abort_does_not_make_an_operation_look_finished() {
    let Some((job, command)) = build(Vendor::Nvidia, "plain", "abort") else { return };
    let mut planted = Planted::launch(job, command);
    planted.wait_until(|it| [0, 2].iter().all(|&rank| it["ranks"][rank]["process"] == "ended"));
    planted.end();
    planted.wait_until(|status| status["ranks"][1]["process"] == "ended");
    assert_eq!(planted.status(crate::planted::SOON)["culprits"], json!([1]));
    let report = planted.job.json();
    assert_eq!(counts(&report)[1], STEPS / 2);
    assert_eq!(report["gpu_operations_in_flight"].as_array().unwrap().len(), 4);
}

#[test]
fn the_kernel_is_loaded_again_after_a_reset() {
    let Some((job, command)) = build(Vendor::Nvidia, "plain", "reset") else { return };
    job.record(&[], &command).expect_success();
    assert_eq!(counts(&job.json()), [2 * STEPS, 2 * STEPS, 0]);
}

#[test]
fn an_end_is_stamped_unless_that_would_hold_up_the_only_queue() {
    // The GPU's generation and its queues, then stamps for each operation.
    for (major, queues, stamps) in [("9", "8", 2), ("8", "8", 2), ("9", "1", 2), ("8", "1", 1)] {
        let Some((mut job, command)) = build(Vendor::Nvidia, "plain", "slow_gpu") else { return };
        job.set("GPU_MAJOR", major).set("CUDA_DEVICE_MAX_CONNECTIONS", queues);
        let output = job.record(&[], &command).expect_success().stdout;
        assert_eq!(output, format!("{}\n", 2 * STEPS * stamps).repeat(3));
        let (report, has_ends) = (job.json(), stamps == 2);
        assert_eq!(counts(&report), [STEPS, if has_ends { STEPS } else { 0 }, 0]);
        assert_eq!(report["warnings"].to_string().contains("a start and no end"), !has_ends);
        assert_eq!(report["findings"][0]["ranks"], json!([1]), "{major} {queues} {report:#}");
    }
}

#[test]
fn before_hopper_ends_are_stamped_only_while_each_stream_has_a_queue_of_its_own() {
    for (major, queues, timed) in [("9", "8", 20), ("8", "8", 6), ("8", "32", 20)] {
        let mut job = Job::new();
        let (source, nccl) = ("nccl/many_streams.c", build_stand_in(&job, NCCL));
        let Some(program) = build_on_gpu(&job, Vendor::Nvidia, source, &nccl) else { return };
        job.set("GPU_MAJOR", major).set("CUDA_DEVICE_MAX_CONNECTIONS", queues);
        let stamps = job.record(&[], &[program]).expect_success().stdout;
        assert_eq!(stamps, format!("{}\n", 20 + timed));
        assert_eq!(total(&job.json(), "timed"), timed);
    }
}

#[test]
fn without_the_kernel_operations_are_counted_and_the_report_says_why() {
    let Some((mut job, command)) = build(Vendor::Nvidia, "plain", "none") else { return };
    job.set("GPU_REFUSES", "1");
    job.record(&[], &command).expect_success();
    assert_eq!(counts(&job.json()), [STEPS, 0, 0]);
    job.report().assert_warns_of("could not load its kernel: cuModuleLoadData failed");
}
