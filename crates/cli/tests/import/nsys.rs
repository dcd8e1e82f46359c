use serde_json::json;

use crate::{Folder, columns, warns};

const TABLES: &str = "
    CREATE TABLE StringIds (id, value);
    INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'ncclDevKernel_SendRecv(Args)'), (3, 'cudaLaunchKernel_v7000');
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, demangledName);
    CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, globalPid, bytes, copyKind);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, nameId);
    CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid);
    CREATE TABLE META_DATA_CAPTURE (name, value);
    INSERT INTO META_DATA_CAPTURE VALUES
        ('PROCESS_0:ENVIRONMENT_VARIABLE', 'RANK=\"5\"'), ('PROCESS_0:ENVIRONMENT_VARIABLE', 'WORLD_SIZE=\"8\"');
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (-50, 50, 1, 1 << 48 | 20 << 24, 1), (50, 90, 1, 1 << 48 | 20 << 24, 2);
    INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (90, 95, 1, 1 << 48 | 20 << 24, 64, 2);
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 3, 20 << 24 | 20, 3), (1, 3, 19 << 24 | 19, 3);
    INSERT INTO NVTX_EVENTS VALUES (0, 80, 59, 'step', NULL, 20 << 24 | 20), (5, 6, 59, 'aten::mm, seq = 1, op_id = 2', NULL, 20 << 24 | 20),
        (70, 99, 60, NULL, 1, 20 << 24 | 20), (7, NULL, 34, 'here', NULL, 20 << 24 | 20), (0, NULL, 75, 'NCCL', NULL, 20 << 24 | 20);";

#[test]
fn a_lone_process_has_its_launchers_rank() {
    let folder = Folder::new();
    folder.database("report", TABLES);
    let report = folder.survives_damage("nsys", "report").json("report", "report");
    assert_eq!(
        columns(&report["gpus"], &["rank", "device", "compute_ns", "communication_ns", "busy_ns"]),
        json!([[5, 1, 100, 40, 145]])
    );
    assert_eq!(
        columns(&report["copies"], &["kind", "bytes"]),
        json!([["copy device to host", 64]])
    );
    assert_eq!(
        columns(&report["runtime_calls"], &["name", "count"]),
        json!([["cudaLaunchKernel", 1]])
    );
    let tree = json!([[["step"], 80], [["step", "aten::mm"], 1], [["gemm"], 29]]);
    assert_eq!(columns(&report["region_tree"], &["path", "time_ns"]), tree);
    assert_eq!(columns(&report["marks"], &["name"]), json!([["here"]]));
}

#[test]
fn several_processes_are_numbered_by_their_gpus() {
    let folder = Folder::new();
    folder.database(
        "report",
        &format!(
            "{TABLES} INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10, 90, 0, 21 << 24, 2);"
        ),
    );
    let report = folder.survives_damage("nsys", "report").json("report", "report");
    assert_eq!(columns(&report["ranks"], &["rank", "pid"]), json!([[0, 21], [1, 20]]));
    assert_eq!(columns(&report["waits"], &["rank", "waiting_ns"]), json!([[0, 40], [1, 0]]));
    assert!(warns(&report, "name no ranks") && warns(&report, "matched by their order"));
}

#[test]
fn ranks_whose_times_show_separate_groups_are_not_matched() {
    for is_one_group in [true, false] {
        let mut rows = String::from("DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL;");
        for (step, rank) in (0..40u64).flat_map(|step| (0..4u64).map(move |rank| (step, rank))) {
            // Rank 3 is late in two steps of three, and then holds up all ranks, or only rank 2.
            let (due, delay) = (1_000_000 + step * 20_000_000, step % 3 * 4_000_000);
            let start = due + if rank == 3 { delay } else { 0 };
            let end = due + 100_000 + if is_one_group || rank >= 2 { delay } else { 0 };
            rows += &format!(
                "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES ({start}, {end}, {rank}, {} << 24, 2);",
                20 + rank
            );
        }
        let folder = Folder::new();
        folder.database("report", &[TABLES, &rows].concat());
        let report = folder.json("report", "report");
        assert_eq!(warns(&report, "matched by their order"), is_one_group);
        assert_eq!(warns(&report, "did not all involve all ranks"), !is_one_group);
        assert_eq!(report["waits"][0]["waiting_ns"].as_u64() > Some(0), is_one_group);
    }
}

#[test]
fn a_report_that_is_not_exported_says_how() {
    let folder = Folder::new();
    assert!(
        folder
            .write("a.nsys-rep", "NVIDIA Tegra Profiler Report 2025")
            .refusal(".")
            .contains("nsys export")
    );
}

#[test]
fn a_backtrace_is_no_second_call() {
    let folder = Folder::new();
    let more = "ALTER TABLE CUPTI_ACTIVITY_KIND_RUNTIME ADD eventClass DEFAULT 0;
        INSERT INTO StringIds VALUES (4, 'cudaLaunchKernel');
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (0, 4, 20 << 24 | 20, 4, 67);";
    folder.database("report", &[TABLES, more].concat());
    let calls = &folder.json("report", "report")["runtime_calls"];
    assert_eq!(columns(calls, &["count", "time_ns"]), json!([[1, 2]]));
}

#[test]
fn a_graph_that_was_traced_whole_is_busy_time_of_no_known_kind() {
    let folder = Folder::new();
    let more = "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, globalPid, graphId);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (100, 400, 1, 20 << 24, 7), (0, 9, 2, 21 << 24, 7);";
    folder.database("report", &[TABLES, more].concat());
    let report = folder.json("report", "report");
    assert_eq!(
        columns(&report["gpus"], &["kernels", "compute_ns", "communication_ns", "busy_ns"]),
        json!([[2, 100, 40, 445], [0, 0, 0, 9]])
    );
    let costliest = &columns(&report["kernel_summaries"], &["name", "count"])[0];
    assert!(*costliest == json!(["(CUDA graph 7)", 2]) && warns(&report, "--cuda-graph-trace"));
}

#[test]
fn an_export_without_cuda_work_is_named_as_such() {
    let folder = Folder::new();
    folder.database("idle", "CREATE TABLE StringIds (id, value); CREATE TABLE OSRT_API (start);");
    let words = "idle is an export of Nsight Systems with no CUDA work";
    assert!(folder.refusal("idle").contains(words));
    assert!(folder.rankscope(&["report", "idle"]).2.contains(words));
    folder.database("report", TABLES);
    assert!(warns(&folder.json("report", "."), words));

    folder.database("unrelated", "CREATE TABLE people (name);");
    assert!(folder.refusal("unrelated").contains("found no trace"));
    let none = "DELETE FROM CUPTI_ACTIVITY_KIND_KERNEL; DELETE FROM CUPTI_ACTIVITY_KIND_MEMCPY;";
    folder.database("ranges", &[TABLES, none].concat());
    assert!(warns(&folder.json("report", "ranges"), "no CUDA kernels or copies"));
}

/// Nsight Systems 2025.3 has traced `xtask/gpu/nsight_job.cu`.
fn of_real_job() -> Folder {
    let folder = Folder::new();
    let archive = rankscope_rig::job::in_project("crates/cli/tests/import/files/nsight.tar.gz");
    folder.tool("tar", &["-xf", archive.to_str().unwrap()]);
    folder
}

#[test]
fn mpis_tables_and_nccls_payloads_give_what_the_program_did() {
    let folder = of_real_job();
    let report = folder.survives_damage("nsys", "job.sqlite").json("report", "job.sqlite");
    let calls =
        columns(&report["calls"], &["rank", "name", "count", "bytes_sent", "bytes_received"]);
    for row in [
        json!([0, "MPI_Sendrecv", 10, 280, 280]),
        json!([0, "MPI_Irecv", 30, 0, 4000 + 200 + 520]),
        json!([0, "MPI_Recv", 10, 0, 440]),
        json!([0, "MPI_Bcast", 10, 680, 0]),
        json!([2, "MPI_Bcast", 10, 0, 680]),
        json!([0, "MPI_Iallreduce", 10, 760, 760]),
        json!([0, "MPI_Allgather", 10, 80, 320]),
        json!([0, "ncclAllReduce", 10, 40000, 40000]),
        json!([3, "ncclBroadcast", 10, 10000, 0]),
        json!([0, "ncclSend", 10, 1200, 0]),
    ] {
        assert!(calls.as_array().unwrap().contains(&row), "{row} is not in {calls}");
    }
    let groups = columns(&report["communicators"], &["ranks"]).to_string();
    assert!(["[0,2]", "[1,3]", "[0,1]", "[2,3]"].iter().all(|it| groups.contains(it)), "{groups}");
    assert_eq!(report["unmatched_messages"], 0);
    assert_eq!(columns(&report["findings"], &["kind", "rank"])[0], json!(["late_rank", 2]));
}

#[test]
fn an_export_without_payloads_says_how_to_get_them() {
    let folder = of_real_job();
    folder.database("job.sqlite", "UPDATE NVTX_EVENTS SET jsonText = NULL");
    assert!(warns(&folder.json("report", "job.sqlite"), "--include-json true"));
}
