//! Real traces, whose answers are known.

use serde_json::{Value, json};

use crate::{Folder, columns, tools};

fn answer(command: &str, name: &str) -> Option<Value> {
    Some(Folder::new().json(command, tools::sample(name)?.to_str().unwrap()))
}

fn communication_kernels(report: &Value, rank: u64) -> Vec<&Value> {
    let is_wanted = |row: &&Value| {
        row["rank"] == rank
            && ["nccl", "rccl"].iter().any(|it| row["name"].as_str().unwrap().contains(it))
    };
    report["kernels"].as_array().unwrap().iter().filter(is_wanted).collect()
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    rows.into_iter().map(|row| row[field].as_u64().unwrap()).sum()
}

#[test]
fn gpu_times() {
    // Kernels and those of NCCL. Then span, busy, compute, communication and exposed, in microseconds.
    let known = [
        (
            "tracelens/gaunernst_bert-small-uncased__1016001.json.gz",
            0,
            [60, 0],
            [3496, 391, 388, 0, 0],
        ),
        ("tracelens/gpu_only_trace.json.gz", 0, [562, 0], [5980, 5343, 5343, 0, 0]),
        (
            "tracelens/resnet_act_checkpoint.json.gz",
            0,
            [2995, 17],
            [86568, 84002, 26175, 71517, 55371],
        ),
        ("hta/nccl_data.json.gz", 0, [2700, 21], [660551, 157500, 116047, 46876, 39529]),
        ("hta/trace_filter", 0, [1154, 10], [1222847, 547656, 210348, 396199, 336981]),
        ("hta/trace_filter", 1, [1104, 10], [1231186, 580050, 272004, 379053, 303520]),
        ("pytorch-ddp-4rank", 2, [120, 10], [1066682, 221511, 411, 221155, 221085]),
    ];
    for (name, rank, counts, times) in known {
        let Some(report) = answer("report", name) else { continue };
        let gpu = &report["gpus"][rank];
        assert_eq!(
            [sum([gpu], "kernels"), sum(communication_kernels(&report, rank as u64), "count")],
            counts,
            "{name}"
        );
        let fields =
            ["span_ns", "busy_ns", "compute_ns", "communication_ns", "exposed_communication_ns"];
        assert_eq!(fields.map(|field| (sum([gpu], field) + 500) / 1000), times, "{name}");
    }
}

#[test]
fn the_rank_that_sleeps() {
    let Some(report) = answer("report", "pytorch-ddp-4rank") else { return };
    assert_eq!(
        columns(&report["findings"], &["kind", "rank", "region"])[0],
        json!(["late_rank", 2, "load_batch"])
    );
    let waits = report["waits"].as_array().unwrap();
    for rank in [0, 1, 3] {
        let waiting = sum(waits.iter().filter(|row| row["rank"] == rank), "waiting_ns");
        assert!((900_000_000..1_150_000_000).contains(&waiting), "{waiting}");
    }
}

#[test]
fn hangs() {
    let known = [
        ("flight-recorder-4rank/json", json!(["absent", [1]])),
        ("flight-recorder-4rank/pickle", json!(["absent", [1]])),
        ("flight-recorder-4rank", json!(["absent", [1]])),
        ("flight-recorder-gloo", json!(["absent", [1]])),
        ("nvrx/lock_gil_1st", json!(["absent", [9, 14]])),
        ("nvrx/gpu_error_1st", json!(["stalled", [12, 14]])),
    ];
    for (name, verdict) in known {
        let Some(status) = answer("status", name) else { continue };
        assert_eq!(json!([status["verdict"], status["culprits"]]), verdict, "{name}");
    }
}

#[test]
fn rocprof_dispatches() {
    let Some(report) = answer("report", "tracelens/908_results.json.gz") else { return };
    let totals = |rows: Vec<&Value>| ["count", "time_ns"].map(|field| sum(rows.clone(), field));
    assert_eq!(
        totals(report["kernels"].as_array().unwrap().iter().collect()),
        [43_915, 4_441_741_378]
    );
    assert_eq!(totals(communication_kernels(&report, 0)), [1310, 4_158_756_678]);
}

#[test]
fn nsight_kernels() {
    for (name, counts, of_nccl) in [("before", [1993, 2017], 33), ("after", [1793, 1794], 31)] {
        let Some(report) = answer("report", &format!("nsys/mfu_2gpu_{name}.sqlite")) else {
            continue;
        };
        assert_eq!(
            columns(&report["gpus"], &["device", "kernels"]),
            json!([[0, counts[0]], [1, counts[1]]])
        );
        assert_eq!(
            [0, 1].map(|rank| sum(communication_kernels(&report, rank), "count")),
            [of_nccl; 2]
        );
    }
}

#[test]
fn nsight_graphs() {
    let Some(report) = answer("report", "nsys-graphs/graphs.sqlite") else { return };
    assert_eq!(columns(&report["kernels"], &["count", "time_ns"]), json!([[2, 3104], [3, 3840]]));
    assert_eq!(columns(&report["gpus"], &["kernels", "compute_ns"]), json!([[3, 3840]]));
}
