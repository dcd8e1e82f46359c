use std::ops::Range;

use serde_json::{Value, json};

use crate::{Folder, columns, warns};

const ALL_REDUCE: &str =
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
/// In each step of 10 ms, rank 1 loads for 6 ms and the others for 1 ms.
const LATE_NS: u64 = 5_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Details {
    OnKernel,
    OnOperator,
    Nowhere,
}

const DETAILS: [Details; 3] = [Details::OnKernel, Details::OnOperator, Details::Nowhere];

fn trace(rank: u64, steps: Range<u64>, details: Details) -> Value {
    let on_host = |category, name: &str, ts: u64, dur: u64, args: Value| json!({"ph": "X", "cat": category, "name": name, "pid": 100 + rank, "tid": 100 + rank, "ts": ts, "dur": dur, "args": args});
    let events = steps.flat_map(|step| {
        let (start, load) = (1_000_000 + 10_000 * step, if rank == 1 { 6000 } else { 1000 });
        let said = json!({"Collective name": "allreduce", "In msg nelems": 256, "Out msg nelems": 256, "dtype": "Float",
                          "Group size": 3, "Process Group Name": "0", "Process Group Ranks": "[0, 1, ..., 2]"});
        let [mut of_kernel, of_operator] =
            [Details::OnKernel, Details::OnOperator].map(|place| if place == details { said.clone() } else { json!({}) });
        (of_kernel["correlation"], of_kernel["device"], of_kernel["stream"]) = (json!(step + 1), json!(0), json!(7));
        [
            on_host("user_annotation", &format!("ProfilerStep#{step}"), start, 10_000, json!({})),
            on_host("user_annotation", "load", start, load, json!({})),
            on_host("cpu_op", "record_param_comms", start + load, 30, of_operator),
            on_host("cuda_runtime", "cudaLaunchKernel", start + load + 10, 10, json!({"correlation": step + 1})),
            on_host("kernel", ALL_REDUCE, start + load + 50, 7000 - load, of_kernel),
        ]
    });
    json!({
        "distributedInfo": {"rank": rank, "world_size": 3, "pg_config": [{"pg_name": "0", "ranks": [0, 1, 2]}]},
        "traceEvents": Vec::from_iter(events),
        "baseTimeNanoseconds": 1_700_000_000_000_000_000u64,
    })
}

fn job(details: Details) -> Folder {
    let folder = Folder::new();
    for (rank, name) in ["z", "rank 7 (copy).txt", "deep/er/-x"].iter().enumerate() {
        folder.write(&format!("in/{name}"), trace(rank as u64, 0..20, details).to_string());
    }
    folder
}

fn assert_blames_the_loader(report: &Value, steps: u64) {
    let finding = &report["findings"][0];
    assert_eq!(
        json!([finding["kind"], finding["rank"], finding["region"]]),
        json!(["late_rank", 1, "load"])
    );
    let share = finding["cost_ns"].as_f64().unwrap() / (2 * steps * LATE_NS) as f64;
    assert!((0.9..1.1).contains(&share), "{share}");
}

#[test]
fn the_late_rank_is_found_wherever_the_details_are() {
    for details in DETAILS {
        let report = job(details).json("report", "in");
        assert_blames_the_loader(&report, 20);
        let bytes = (details != Details::Nowhere).then_some(1024);
        let operations =
            columns(&report["gpu_operation_summaries"], &["name", "count", "min_bytes"]);
        assert_eq!(operations, json!([["ncclAllReduce", 60, bytes]]));
        assert_eq!(warns(&report, "matched by their order"), bytes.is_none());
        assert_eq!(
            columns(&report["step_totals"], &["count", "time_ns"])[2],
            json!([20, 200_000_000])
        );
    }
}

#[test]
fn an_import_is_an_ordinary_recording() {
    let folder = job(Details::OnKernel);
    folder
        .write("in/notes.txt", "hello")
        .write("in/config.json", r#"{"schemaVersion": 2}"#)
        .write("in/empty", "");
    folder.tool("gzip", &["in/z"]);
    let (code, _, said) = folder.rankscope(&["import", "in", "in/z.gz", "-o", "in/out"]);
    assert!(
        code == 0
            && said.contains("3 ranks from PyTorch's profiler, and passed over 3 other files"),
        "{said}"
    );
    assert_eq!(folder.json("report", "in/out"), folder.json("report", "in"));
    let (code, timeline, _) =
        folder.rankscope(&["export", "in/out", "--format", "chrome", "-o", "-"]);
    assert_eq!((code, timeline.matches("\"cat\":\"operation\"").count()), (0, 60));
    assert_eq!(folder.json("status", "in/out")["verdict"], "unknown");
    assert_eq!(folder.rankscope(&["import", "in", "-o", "in/out"]).0, 2);
}

#[test]
fn a_missing_rank_is_named() {
    let folder = job(Details::OnKernel);
    std::fs::remove_file(folder.path("in/z")).unwrap();
    let report = folder.json("report", "in");
    assert!(warns(&report, "no recording of rank 0"));
    assert_eq!(report["findings"][0]["rank"], 1);
}

#[test]
fn a_trace_that_began_earlier_is_lined_up() {
    let folder = Folder::new();
    for rank in 0..3 {
        folder.write(&format!("{rank}"), trace(rank, 2 * rank..20, Details::OnKernel).to_string());
    }
    let report = folder.json("report", ".");
    assert!(warns(&report, "by the hosts' clocks"));
    assert_blames_the_loader(&report, 16);
}

#[test]
fn windows_of_one_run_are_merged_and_other_twins_refused() {
    let folder = job(Details::OnKernel);
    for rank in 0..3 {
        folder.write(
            &format!("in/later{rank}"),
            trace(rank, 100..120, Details::OnKernel).to_string(),
        );
    }
    let report = folder.json("report", "in");
    assert_blames_the_loader(&report, 40);
    assert_eq!(report["ranks"][0]["paused_ns"], 800_000_000);

    folder.write("in/twin", trace(0, 10..30, Details::OnKernel).to_string());
    assert!(folder.refusal("in").contains("are both rank 0, and cover the same time"));
    folder
        .write("in/twin", trace(0, 50..60, Details::OnKernel).to_string().replace(":100,", ":99,"));
    assert!(folder.refusal("in").contains("different processes"));
}

#[test]
fn the_time_between_windows_is_neither_idle_nor_anybodys_wait() {
    for details in DETAILS {
        let (folder, one) = (job(details), job(details).json("report", "in"));
        for rank in 0..3 {
            folder.write(&format!("in/later{rank}"), trace(rank, 9000..9020, details).to_string());
        }
        let both = folder.json("report", "in");
        for field in ["span_ns", "busy_ns"] {
            assert_eq!(both["gpus"][0][field], 2 * one["gpus"][0][field].as_u64().unwrap());
        }
        // Its first window has a collective more than the others', and its second lacks two.
        folder.write("in/z", trace(0, 0..21, details).to_string());
        folder.write("in/later0", trace(0, 9002..9020, details).to_string());
        let report = folder.json("report", "in");
        assert_blames_the_loader(&report, 38);
        let waits = report["waits"].as_array().unwrap();
        assert!(waits.iter().all(|row| row["waiting_ns"].as_u64().unwrap() <= 40 * LATE_NS));
    }
}

#[test]
fn other_libraries_kernels_are_communication_but_not_nccls_operations() {
    let folder = Folder::new();
    for rank in 0..3 {
        let trace = trace(rank, 0..20, Details::Nowhere).to_string();
        let kernel = "void deep_ep::intranode::dispatch<8>(int4*)";
        folder.write(&rank.to_string(), trace.replace(ALL_REDUCE, kernel));
    }
    let report = folder.json("report", ".");
    let gpu = &columns(&report["gpus"], &["compute_ns", "communication_ns"])[0];
    assert_eq!(json!([gpu, report["gpu_operations"]]), json!([[0, 120_000_000], []]));
    assert!(warns(&report, "could not be matched across ranks"));
    assert!(
        folder.rankscope(&["report", ".", "--full"]).1.contains("deep_ep::intranode::dispatch<8>")
    );
}

#[test]
fn a_cut_off_trace_yields_what_it_holds() {
    let (folder, whole) = (Folder::new(), trace(0, 0..400, Details::OnKernel).to_string());
    folder.write("cut", &whole[..whole.match_indices(ALL_REDUCE).nth(5).unwrap().0]);
    let report = folder.json("report", "cut");
    assert!(warns(&report, "cut off"));
    assert_eq!(report["gpus"][0]["kernels"], 5);

    folder.write("packed", whole).tool("gzip", &["packed"]);
    let packed = std::fs::read(folder.path("packed.gz")).unwrap();
    let report = folder.write("cut", &packed[..packed.len() / 2]).json("report", "cut");
    assert!(
        warns(&report, "cut off")
            && (100..400).contains(&report["gpus"][0]["kernels"].as_u64().unwrap())
    );
}

#[test]
fn old_spellings_and_broken_names_are_read() {
    let trace = b"\xef\xbb\xbf[
        {\"ph\": \"X\", \"cat\": \"Runtime\", \"name\": \"cudaMemsetAsync\", \"pid\": \"4\", \"tid\": \"4\", \"ts\": 1, \"dur\": 1},
        {\"ph\": \"X\", \"cat\": \"Kernel\", \"name\": \"a\tb\x1b\xff\", \"pid\": 2, \"tid\": \"stream 7\", \"ts\": 1623142623636426, \"dur\": 3, \"args\": {\"per SM\": inf}},
        {\"ph\": \"X\", \"cat\": \"Kernel\", \"name\": \"c\", \"ts\": 5, \"dur\": 1, \"args\": {\"text\": \"5\" wide\"}},
        {\"ph\": \"X\", \"cat\": \"Memset\", \"name\": \"Memset (Device)\", \"pid\": 2, \"ts\": 1623142623636429.001, \"dur\": 2},]";
    let report = Folder::new().write("old", trace).json("report", "old");
    assert_eq!(columns(&report["kernels"], &["device", "name"]), json!([[2, "a b \u{fffd}"]]));
    assert_eq!(columns(&report["gpus"], &["span_ns", "compute_ns"]), json!([[5001, 5000]]));
    assert_eq!(report["copies"][0]["bytes"], Value::Null);
    assert!(warns(&report, "malformed, and left out: 1"));
}

#[test]
fn limits_are_met_with_a_message() {
    let (folder, opening) = (Folder::new(), r#"{"distributedInfo": {"rank": 0}, "traceEvents": ["#);
    folder.write("bomb", [opening, &" ".repeat(70 << 20)].concat()).tool("gzip", &["bomb"]);
    assert!(folder.refusal("bomb.gz").contains("unpacks to over"));
    folder.write("deep", [r#"{"distributedInfo": {"pg_config": "#, &"[".repeat(100_000)].concat());
    assert!(folder.refusal("deep").contains("recursion limit"));
    folder.write(
        "huge",
        trace(0, 0..1, Details::Nowhere).to_string().replace("size\":3", "size\":4000000000"),
    );
    assert!(folder.refusal("huge").contains("the limit is"));
    assert!(folder.write("text", "hello").refusal("text").contains("found no trace"));
}

#[test]
fn ranks_of_different_runs_are_refused() {
    let folder = job(Details::OnKernel);
    folder.write("in/z", trace(0, 360_000..360_020, Details::OnKernel).to_string());
    assert!(folder.refusal("in").contains("not of one run"));
}

#[test]
fn damage_is_never_fatal() {
    for details in DETAILS {
        let folder = Folder::new();
        for rank in 0..2 {
            folder.write(&format!("{rank}"), trace(rank, 0..2, details).to_string());
        }
        folder.survives_damage("pytorch", ".");
    }
}

#[test]
fn a_diff_has_no_row_for_sizes_that_are_unknown() {
    let (_, diff, _) = job(Details::Nowhere).rankscope(&["diff", "in", "in", "--json"]);
    assert!(
        diff.contains(r#""kind":"collective""#) && !diff.contains(r#""kind":"size""#),
        "{diff}"
    );
}
