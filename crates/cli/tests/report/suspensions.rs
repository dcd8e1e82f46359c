//! A job that was suspended as a whole, and one of which only a rank was stopped.

use std::process::Command;

use rankscope_format::activity::{RegionBegun, RegionEnded};
use serde_json::{Value, json};

use crate::generated::{COMM, Recording, SECOND, columns};

const STEP: u64 = SECOND / 10;
const STEPS: u64 = 50;
const STOPPED_IN: u64 = 20;

/// In each step rank 1 spends 80 ms in `load`. Then both ranks spend 10 ms in `log`, and meet.
/// Rank 1 is stopped in `log` once, and rank 0 with it if `is_whole`.
fn job(seconds: u64, is_whole: bool) -> Recording {
    let recording = Recording::new();
    for rank in 0..2 {
        let mut process = recording.mpi_rank(rank, 2);
        let [load, log] = ["load", "log"].map(|name| process.name(name));
        for step in 0..STEPS {
            let stop = if step == STOPPED_IN { seconds * SECOND } else { 0 };
            let (begin, own) = (process.now, u64::from(rank));
            process.author.beat(begin).unwrap();
            for (name, time) in [(load, own * STEP / 10 * 8), (log, STEP / 10 + own * stop)] {
                process.record(RegionBegun { range: 0, name });
                process.now += time;
                process.record(RegionEnded { range: 0 });
            }
            process.call("MPI_Barrier", COMM, begin + STEP + stop, |process| {
                let beats = (1..=stop / SECOND).filter(|_| rank == 0 && !is_whole);
                beats.for_each(|second| process.author.beat(begin + second * SECOND).unwrap());
            });
        }
        process.exit();
    }
    recording
}

fn cost(report: &Value) -> u64 {
    report["findings"][0]["cost_ns"].as_u64().unwrap()
}

#[test]
fn the_region_in_which_a_rank_was_suspended_is_no_extra_work() {
    let recording = job(60, true);
    let report = recording.json();
    assert_eq!(columns(&report["findings"], "rank region"), json!([[1, "load"]]));
    assert!(cost(&report).abs_diff(STEPS * STEP / 10 * 8) < STEP, "{report}");
    for options in [&[][..], &["--html", "-"]] {
        assert!(recording.text(options).contains("The whole job was suspended for about 60.0 s"));
    }
}

#[test]
fn a_rank_that_alone_was_stopped_is_to_blame() {
    let report = job(60, false).json();
    assert_eq!(columns(&report["findings"], "rank region"), json!([[1, "log"]]));
    assert!(cost(&report) > 60 * SECOND && report["suspended_ns"] == 0, "{report}");
}

#[test]
fn a_suspension_is_no_change() {
    let [before, after] = [0, 60].map(|seconds| job(seconds, true));
    let mut diff = Command::new(env!("CARGO_BIN_EXE_rankscope"));
    diff.arg("diff").args([before.0.path(), after.0.path()]).args(["--fail-over", "1"]);
    let output = diff.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("No time has changed"), "{text}");
    assert!(text.contains("suspended for about 60.0 s"), "{text}");
}
