//! The whole report of a training job, as a person sees it.

use std::process::Command;

use rankscope_format::activity::{CopyKind, Counted, Mark, MemoryCopy, Metric, Number};
use rankscope_format::activity::{RegionBegun, RegionEnded, RuntimeCall, Throttle};
use rankscope_format::definition::{Definition, Device};
use rankscope_format::time::LocalTime;
use rankscope_rig::generated::{ADD, ALL_REDUCE, Recording, torchrun};

const MS: u64 = 1_000_000;
const GEMM: &str = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x256x64_warpgroupsize2x1x1_execute_segment_k_off_kernel__5x_cublas";
const HOSTILE: &str = "wipe\x1b[2J\nline";

/// Rank 3's GPU is hot, and the others wait for it.
pub fn training(ranks: u32) -> Recording {
    let recording = Recording::new();
    for number in 0..ranks {
        let mut rank = recording.rank(number, ranks);
        let is_hot = u64::from(number == 3);
        rank.define(Definition::Device(0, Device { name: "NVIDIA H100".into(), uuid: "".into() }));
        let [gemm, add, all_reduce, hostile, launch, step, counter] =
            [GEMM, ADD, ALL_REDUCE, HOSTILE, "cudaLaunchKernel", "step", "dram__bytes_read.sum"]
                .map(|name| rank.name(name));
        for done in 0..20 {
            let start = LocalTime(rank.now);
            rank.record(RegionBegun { range: 0, name: step });
            rank.record(RuntimeCall { name: launch, start, duration: 4000, ..Default::default() });
            let (kind, bytes) = (CopyKind::HostToDevice, 48 << 20);
            rank.record(MemoryCopy { kind, bytes, start, duration: MS, ..Default::default() });
            rank.kernel(gemm, start.0 + MS, (60 + 20 * is_hot) * MS);
            rank.kernel(add, rank.now, 5 * MS);
            let value = Number::Integer(8 << 30);
            rank.record(Counted { counter, kernel: add, value, ..Counted::default() });
            rank.kernel(hostile, rank.now, 1000);
            let (start, duration) = (rank.now, (25 - 20 * is_hot) * MS);
            rank.operation("ncclAllReduce", 1 << 30, duration);
            rank.kernel(all_reduce, start, duration);
            rank.record(RegionEnded { range: 0 });
            rank.record(Mark { name: hostile });
            for (metric, value) in [
                (Metric::UserTime, rank.now),
                (Metric::RdmaSent, done << 30),
                (Metric::ResidentMemory, 3 << 30),
                (Metric::GpuMemory, 61 << 30),
                (Metric::GpuUtilisation, 97),
                (Metric::GpuCoreClock, 1980 - 500 * is_hot),
                (Metric::GpuPower, 650_000),
                (Metric::GpuTemperature, 66 + 22 * is_hot),
                (Metric::GpuThrottle, Throttle::Heat as u64 * is_hot * (done % 2)),
            ] {
                rank.sample(metric, value);
            }
        }
        rank.exit();
    }
    recording
}

#[test]
fn the_slow_gpu_stands_out() {
    let text = training(8).text(&["--full"]);
    for words in [
        "vectorized_elementwise_kernel<.. CUDAFunctor_add>",
        "dram__bytes_read.sum  8,589,934,592",
        "by heat on rank 3 (up to 50.0% of samples)",
        "clock 1480 MHz (rank 3)",
        "wipe\\u{1b}[2J\\nline",
    ] {
        assert!(text.contains(words), "no {words:?} in:\n{text}");
    }
    assert!(!text.contains('\x1b'));
}

#[test]
fn the_answer_fits_one_screen_and_the_tables_its_width() {
    let recording = training(32);
    let [screen, full] = [&[][..], &["--full"]].map(|options| recording.text(options));
    assert!(screen.lines().count() <= 24 && screen.contains("\n1. Rank 3 "), "{screen}");
    assert!(screen.contains("\n   Cause: ") && screen.contains("\n   Next: "), "{screen}");
    let widest =
        screen.lines().chain(full.lines()).max_by_key(|line| line.chars().count()).unwrap();
    assert!(widest.chars().count() <= 100, "{widest}");
}

#[test]
fn colour_is_for_a_terminal_and_changes_no_word() {
    let recording = training(8);
    let mut report = Command::new(env!("CARGO_BIN_EXE_rankscope"));
    report.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").arg("report").arg(recording.path());
    let coloured = String::from_utf8(report.output().unwrap().stdout).unwrap();
    assert!(coloured.contains('\x1b'));
    assert_eq!(console::strip_ansi_codes(&coloured), recording.text(&[]));
}

#[test]
fn its_length_does_not_follow_the_ranks() {
    let [few, many] = [8, 32].map(|ranks| training(ranks).text(&["--top", "4"]));
    assert_eq!(few.lines().count(), many.lines().count(), "{many}");
    assert!(many.lines().any(|line| line.trim_start().starts_with("3 ")), "{many}");
}

#[test]
fn the_closing_summary_names_the_costliest_gpu_work() {
    // Inside a launcher, `run` takes whatever starts after it on its host for its job.
    let (recording, host) = (Recording::new(), nix::unistd::gethostname().unwrap());
    let mut rank = recording.process(host.to_str().unwrap(), 7, 1 << 62, torchrun(0, 1));
    for (place, name) in (0..).zip([GEMM, ALL_REDUCE, ADD, "cheapest"]) {
        let name = rank.name(name);
        rank.kernel(name, rank.now, (4 - place) * MS);
    }
    rank.operation("ncclSend", 1 << 20, MS);
    rank.exit();

    let mut run = Command::new(env!("CARGO_BIN_EXE_rankscope"));
    run.envs([("RANK", "0"), ("WORLD_SIZE", "1")]).args(["run", "-o"]).arg(recording.path());
    let summary = String::from_utf8(run.args(["--", "true"]).output().unwrap().stderr).unwrap();
    println!("{summary}");
    for words in ["exposed 30.0%", "ncclSend", "sm90_xmma_gemm"] {
        assert!(summary.contains(words), "no {words:?} in:\n{summary}");
    }
    assert!(!summary.contains("cheapest"), "{summary}");
}
