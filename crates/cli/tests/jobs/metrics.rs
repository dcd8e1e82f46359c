//! Sampled metrics: of real processes, over a made-up `/sys`, and of stand-in GPUs.

use std::collections::BTreeMap;
use std::fs;

use rankscope_format::activity::Metric::{self, *};
use rankscope_format::activity::Throttle;
use rankscope_ledger::Ledger;
use rankscope_rig::job::{Job, RECORDING};
use rankscope_testkit::tools;
use rankscope_trace::Recording;

use crate::nccl::{NCCL, build_stand_in};

const CUDA: &str = "libcuda.so.1";

pub fn build_library(job: &Job, source: &str, name: &str, flags: &[&str]) {
    let soname = format!("-Wl,-soname,{name}");
    let flags = [&["-shared", "-fPIC", &soname], flags].concat();
    fs::rename(job.compile("cc", &format!("metrics/{source}"), &flags), job.path(name)).unwrap();
}

/// A job that finds the stand-ins for CUDA's driver and NVML.
pub fn job_with_gpus() -> Option<Job> {
    let mut job = Job::new();
    let headers = format!("-I{}", tools::cuda_headers()?.display());
    build_library(&job, "cuda.c", CUDA, &[&headers]);
    build_library(&job, "nvml.c", "libnvidia-ml.so.1", &[&headers, CUDA]);
    let folder = job.path("");
    job.set("LD_LIBRARY_PATH", folder);
    Some(job)
}

fn record(job: &Job, source: &str, libraries: &[&str], arguments: &[&str]) -> Ledger {
    build_stand_in(job, NCCL);
    let flags = [&[NCCL, "-ldl", "-Wl,-rpath,$ORIGIN"], libraries].concat();
    let program = job.compile("cc", &format!("metrics/{source}"), &flags);
    job.record(&[], &[&[program.to_str().unwrap()], arguments].concat()).expect_success();
    job.assert_exact();
    job.assert_files_of(1);
    Recording::open(&job.path(RECORDING)).unwrap().worlds[0].ranks[0].read(&mut ()).ledger
}

fn growth(ledger: &Ledger, metric: Metric) -> u64 {
    let totals = ledger.activities.metrics[&(0, metric)];
    totals.last.1 - totals.first.1
}

#[test]
fn totals_cover_the_whole_process_however_it_ends() {
    for ending in ["return", "pthread_exit"] {
        let ledger = record(&Job::new(), "usage.c", &[], &[ending]);
        let user = growth(&ledger, UserTime);
        assert!((200_000_000..20_000_000_000).contains(&user), "{ending}: {user} ns");
        assert!(growth(&ledger, MinorFaults) >= (64 << 20) / 4096, "{ending}");
        let resident = ledger.activities.metrics[&(0, ResidentMemory)].last.1;
        assert!((60 << 20..200 << 20).contains(&resident), "{ending}: {resident} bytes");
        assert!(!ledger.activities.metrics.keys().any(|(_, metric)| metric.is_of_gpu()));
    }
}

const OWN_SYS: &[&str] = &[
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    "mount --bind before /sys/class && exec \"$@\"",
    "-",
];

/// Each interface's folder holds the file beside its name, and each moves ten times as many bytes as
/// the one before it. Returns what the host is said to have moved.
fn network_totals(interfaces: &[(&str, &str)]) -> Option<[u64; 4]> {
    let mut job = Job::new();
    let write = |path: String, number: u64| {
        fs::create_dir_all(job.path(&path).parent().unwrap()).unwrap();
        fs::write(job.path(path), format!("{number}\n")).unwrap();
    };
    let port = "infiniband/mlx5_0/ports/1/counters";
    for (time, moved) in [("before", 0), ("after", 1)] {
        for (power, (name, file)) in (0..).zip(interfaces) {
            let bytes = moved * 10u64.pow(power);
            write(format!("{time}/net/{name}/{file}"), 0);
            write(format!("{time}/net/{name}/statistics/tx_bytes"), 777 + bytes);
            write(format!("{time}/net/{name}/statistics/rx_bytes"), 777 + 2 * bytes);
        }
        write(format!("{time}/{port}/port_xmit_data"), (1 << 60) + 3 * moved);
        write(format!("{time}/{port}/port_rcv_data"), 777 + 5 * moved);
    }
    job.run_inside(OWN_SYS);
    if !job.execute(&["true"]).succeeded() {
        rankscope_testkit::skip::needs("the right to make a mount namespace");
        return None;
    }
    let read_last = format!("before/{port}/port_rcv_data");
    let ledger = record(&job, "network.c", &[], &[&read_last, "cp -r after/. before"]);
    Some([NetworkSent, NetworkReceived, RdmaSent, RdmaReceived].map(|it| growth(&ledger, it)))
}

#[test]
fn each_byte_on_the_network_counts_once() {
    let host = [
        ("eth0", "device"),
        ("eth1", "device"),
        ("lo", "mtu"),
        ("bond0", "lower_eth0"),
        ("veth0", "mtu"),
    ];
    let container = [("eth0", "mtu"), ("lo", "mtu"), ("eth0.7", "lower_eth0")];
    if let Some(totals) = network_totals(&host) {
        assert_eq!(totals, [11, 22, 12, 20]);
        assert_eq!(network_totals(&container), Some([1, 2, 12, 20]));
    }
}

fn record_gpus(how: &str) -> Option<Ledger> {
    Some(record(&job_with_gpus()?, "gpus.c", &[CUDA], &[how]))
}

#[test]
fn the_gpus_in_use_are_sampled_under_cudas_numbers() {
    let Some(ledger) = record_gpus("two") else { return };
    let of_gpus = ledger.activities.metrics.iter().filter(|((_, metric), _)| metric.is_of_gpu());
    let values = BTreeMap::from_iter(of_gpus.map(|(&key, totals)| {
        assert!(totals.samples >= 2 && totals.min == totals.max, "{key:?}: {totals:?}");
        (key, totals.max)
    }));
    let expected = [
        ((1, GpuUtilisation), 71),
        ((1, GpuMemory), 5 << 30),
        ((1, GpuPower), 300_001),
        ((1, GpuTemperature), 61),
        ((1, GpuCoreClock), 1901),
        ((1, GpuMemoryClock), 2601),
        ((1, GpuThrottle), Throttle::Power as u64 | Throttle::Heat as u64),
        // A MIG instance has its own memory, no utilisation, and the rest from its board.
        ((2, GpuMemory), 10 << 30),
        ((2, GpuPower), 300_005),
        ((2, GpuTemperature), 65),
        ((2, GpuCoreClock), 1905),
        ((2, GpuMemoryClock), 2605),
        ((2, GpuThrottle), 0),
    ];
    assert_eq!(values, expected.into());
    let device = &ledger.definitions.devices[&1];
    assert_eq!(device.name, "Stand-in 1");
    assert_eq!(device.uuid, "GPU-02020202-0202-0202-0202-020202020202");
}

#[test]
fn a_process_without_a_context_is_left_alone() {
    let Some(ledger) = record_gpus("none") else { return };
    assert!(ledger.definitions.devices.is_empty());
}

#[test]
fn exits_and_forks_survive_a_reading_that_is_under_way() {
    for ledger in ["slow", "stuck", "fork"].into_iter().filter_map(record_gpus) {
        assert!(ledger.activities.metrics[&(0, ResidentMemory)].samples >= 2);
    }
}
