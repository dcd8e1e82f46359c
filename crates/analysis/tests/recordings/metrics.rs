//! Sampled metrics, regions and marks.

use rankscope_format::activity::{Mark, Metric, RegionBegun, RegionEnded, Throttle};
use rankscope_rig::generated::{Recording, SECOND, assert_warns_of, columns};
use serde_json::json;

use crate::report_of;

#[test]
fn each_kind_of_metric_has_its_own_figures() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    let (power, heat) = (Throttle::Power as u64, Throttle::Heat as u64);
    rank.sample(Metric::MajorFaults, 9);
    for (cpu, sent, watts, throttle) in
        [(100, 5, 100, 0), (150, 90, 400, power), (170, 7, 300, power | heat), (200, 8, 200, 0)]
    {
        rank.now += SECOND;
        rank.sample(Metric::UserTime, cpu);
        rank.sample(Metric::NetworkSent, sent);
        rank.sample(Metric::GpuPower, watts * 1000);
        rank.sample(Metric::GpuThrottle, throttle);
    }
    rank.exit();

    let reasons = json!([{"name": "power", "share": 0.5}, {"name": "heat", "share": 0.25}]);
    assert_eq!(
        columns(
            &report_of(recording.path())["metrics"],
            "device name unit samples total min mean max reasons"
        ),
        json!([
            [null, "cpu_user", "ns", 4, 100, null, null, null, null],
            [null, "major_faults", "count", 1, null, null, null, null, null],
            [null, "network_sent", "bytes", 4, null, null, null, null, null],
            [0, "gpu_power", "mW", 4, null, 100_000, 250_000.0, 400_000, null],
            [0, "gpu_throttle", "reasons", 4, null, null, null, null, reasons],
        ])
    );
}

#[test]
fn regions_add_up_by_name() {
    let recording = Recording::new();
    let mut rank = recording.rank(0, 1);
    for length in [10, 30] {
        let name = rank.name("step");
        rank.record(RegionBegun { range: 0, name });
        rank.record(Mark { name });
        rank.now += length;
        rank.record(RegionEnded { range: 0 });
    }
    rank.record(RegionEnded { range: 0 });
    rank.exit();

    let report = report_of(recording.path());
    assert_eq!(columns(&report["regions"], "name count time_ns"), json!([["step", 2, 40]]));
    assert_eq!(columns(&report["marks"], "name count"), json!([["step", 2]]));
    assert_warns_of(&report, "unbalanced");
}
