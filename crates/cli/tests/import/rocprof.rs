use serde_json::{Value, json};

use crate::{Folder, columns, warns};

const KERNELS: &str = r#""Kind","Agent_Id","Queue_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","Workgroup_Size_X","Grid_Size_X"
"KERNEL_DISPATCH","Agent 1",1,"add(int, int)",1,1550151853029001,1550151853029101,64,1024
"KERNEL_DISPATCH","Agent 1",2,"rcclGenericKernel<1>(Args)",2,1550151853029051,1550151853029301,64,1024
"#;

/// The same run in each of the three formats.
fn assert_is_the_run(report: &Value) {
    let gpu = [
        "rank",
        "device",
        "kernels",
        "compute_ns",
        "communication_ns",
        "exposed_communication_ns",
        "busy_ns",
    ];
    assert_eq!(columns(&report["gpus"], &gpu), json!([[0, 1, 2, 100, 250, 200, 310]]));
    assert_eq!(
        columns(&report["copies"], &["kind", "time_ns"]),
        json!([["copy host to device", 10]])
    );
    assert_eq!(columns(&report["regions"], &["name", "time_ns"]), json!([["solve", 900]]));
    assert_eq!(
        columns(&report["runtime_calls"], &["name", "time_ns"]),
        json!([["hipLaunchKernel", 5]])
    );
    let counters = columns(&report["counters"], &["kernel", "name", "sum"]);
    assert_eq!(counters, json!([["add(int, int)", "SQ_WAVES", 16]]));
}

fn csv_files() -> Folder {
    let folder = Folder::new();
    let calls =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
    folder.write("9_kernel_trace.csv", KERNELS);
    folder.write(
        "9_hip_api_trace.csv",
        [calls, "HIP_RUNTIME_API,hipLaunchKernel,9,9,1,1550151853028901,1550151853028906\n"]
            .concat(),
    );
    folder.write(
        "9_marker_api_trace.csv",
        [calls, "MARKER_CORE_API,solve,9,9,4,1550151853028801,1550151853029701\n"].concat(),
    );
    folder.write("9_memory_copy_trace.csv", "Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp\nMEMORY_COPY_HOST_TO_DEVICE,0,1,3,1550151853028951,1550151853028961\n");
    folder.write("9_counter_collection.csv", "Correlation_Id,Dispatch_Id,Agent_Id,Kernel_Name,Counter_Name,Counter_Value\n1,1,1,\"add(int, int)\",SQ_WAVES,16.000000\n");
    folder
}

#[test]
fn csv_files_of_one_process_are_one_rank() {
    let report = csv_files().survives_damage("rocprof", ".").json("report", ".");
    assert_is_the_run(&report);
    assert!(warns(&report, "size of each copy") && report["copies"][0]["bytes"].is_null());
}

#[test]
fn a_csv_that_a_spreadsheet_saved_is_the_same_or_refused() {
    let folder = csv_files();
    let resaved = KERNELS
        .replace("int, int", "int# int")
        .replace('"', "")
        .replace(',', ";")
        .replace('#', ",");
    let resaved = format!("sep=;\r\n{};;;;;;;;\r\n", resaved.replace('\n', "\r\n"));
    let wide = Vec::from_iter(
        "\u{feff}".encode_utf16().chain(resaved.encode_utf16()).flat_map(u16::to_le_bytes),
    );
    for content in [resaved.as_bytes(), &wide] {
        assert_is_the_run(&folder.write("9_kernel_trace.csv", content).json("report", "."));
    }
    folder.write("9_kernel_trace.csv", KERNELS.replace("1550151853029051", "1.55015E+15"));
    assert!(folder.refusal(".").contains("line 3: a spreadsheet has rounded"));
    let report =
        folder.write("9_kernel_trace.csv", &KERNELS[..KERNELS.len() - 15]).json("report", ".");
    assert!(warns(&report, "cut off") && report["gpus"][0]["kernels"] == 1);
}

#[test]
fn a_total_is_no_record_and_no_sign_of_a_cut() {
    let folder = csv_files();
    let counters = "Correlation_Id,Agent_Id,Kernel_Name,Counter_Name,Counter_Value
        1,1,\"add(int, int)\",SQ_WAVES,\"16,384.000000\"\n";
    for last in
        ["Total,,3,,3,3100303706058052,3100303706058402,128,2048\n", "Total,2,3,,3,5,9,1,1", "Sum"]
    {
        folder.write("9_kernel_trace.csv", [KERNELS, last].concat());
        let report = folder.write("9_counter_collection.csv", counters).json("report", ".");
        assert!(!warns(&report, "cut off") && !warns(&report, "no records"), "{last}");
        assert_eq!(
            json!([report["gpus"][0]["kernels"], report["counters"][0]["sum"]]),
            json!([2, 16384])
        );
    }
    let folder = csv_files();
    folder.write("9_kernel_trace.csv", [KERNELS, "Insgesamt,2,3,,3,5,9,1,1\n"].concat());
    let report = folder.json("report", ".");
    assert_is_the_run(&report);
    assert!(warns(&report, "no records, and left out: 1, from line 4"));
    // A last row that is whole and wrong is as wrong as any other.
    folder.write("9_kernel_trace.csv", KERNELS.replace("1550151853029301", "soon"));
    assert!(folder.refusal(".").contains("line 3: its end_timestamp"));
}

#[test]
fn a_csv_with_only_a_header_is_named_as_such() {
    let folder = csv_files();
    folder.write("9_kernel_trace.csv", KERNELS.lines().next().unwrap());
    assert!(folder.refusal("9_kernel_trace.csv").contains("rocprofv3 with a header, but no rows"));
    assert!(!warns(&folder.json("report", "."), "no rows"));
}

#[test]
fn json_is_read_with_its_tables_last() {
    let record = |kind, operation, id, start, end| {
        json!({"kind": kind, "operation": operation, "thread_id": 9, "correlation_id": {"internal": id},
               "start_timestamp": start, "end_timestamp": end, "dispatch_info": {"agent_id": {"handle": 52}, "kernel_id": id},
               "src_agent_id": {"handle": 50}, "dst_agent_id": {"handle": 52}, "bytes": 64})
    };
    let reading = |value| json!({"counter_id": {"handle": 3}, "value": value});
    let agent = |handle, kind| json!({"id": {"handle": handle}, "type": kind});
    let output = json!({"rocprofiler-sdk-tool": [{
        "agents": [agent(50, 1), agent(51, 2), agent(52, 2)],
        "buffer_records": {
            "kernel_dispatch": [record(3, 2, 1, 1001, 1101), record(3, 2, 2, 1051, 1301)],
            "hip_api": [record(0, 0, 1, 901, 906)], "marker_api": [record(1, 0, 4, 801, 1701)], "memory_copy": [record(2, 1, 3, 951, 961)]},
        "callback_records": {"counter_collection": [{"dispatch_data": record(3, 2, 1, 1001, 1101), "records": [reading(6.0), reading(10.0)]}]},
        "counters": [{"id": {"handle": 3}, "name": "SQ_WAVES"}],
        "kernel_symbols": [{"kernel_id": 1, "kernel_name": "_Z3addii.kd"}, {"kernel_id": 2, "formatted_kernel_name": "rcclGenericKernel<1>(Args)"}],
        "metadata": {"pid": 9, "node": {"hostname": "node1"}},
        "strings": {"marker_api": [{"key": 4, "value": "solve"}], "buffer_records": [
            {"kind": "HIP_RUNTIME_API", "operations": ["hipLaunchKernel"]}, {"kind": "MARKER_CORE_API", "operations": ["roctxRangePushA"]},
            {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_NONE", "MEMORY_COPY_HOST_TO_DEVICE"]}]},
    }]});
    let folder = Folder::new();
    folder.write("results", output.to_string()).survives_damage("rocprof", "results");
    let report = folder.json("report", "results");
    assert_is_the_run(&report);
    assert_eq!(columns(&report["ranks"], &["host", "pid"]), json!([["node1", 9]]));
}

#[test]
fn a_rocpd_database_is_read_through_its_views() {
    let folder = Folder::new();
    folder.database("9 results?.db", r#"
        CREATE TABLE rocpd_kernel_dispatch (id);
        CREATE VIEW processes (guid, pid, hostname) AS VALUES ('g', 9, 'node1');
        CREATE VIEW kernels (guid, pid, name, agent_type_index, stream_id, start, end) AS
            VALUES ('g', 9, 'add(int, int)', 1, 1, 1001, 1101), ('g', 9, 'rcclGenericKernel<1>(Args)', 1, 2, 1051, 1301);
        CREATE VIEW memory_copies (guid, pid, name, src_agent_type, dst_agent_type_index, size, start, end) AS
            VALUES ('g', 9, 'MEMORY_COPY_HOST_TO_DEVICE', 'CPU', 1, 64, 951, 961);
        CREATE VIEW regions_and_samples (guid, pid, tid, category, name, extdata, start, end) AS
            VALUES ('g', 9, 9, 'HIP_RUNTIME_API', 'hipLaunchKernel', '{}', 901, 906),
                   ('g', 9, 9, 'MARKER_CORE_RANGE_API', 'roctxThreadRangeA', '{"message": "solve"}', 801, 1701);
        CREATE VIEW counters_collection (guid, pid, kernel_name, counter_name, agent_type_index, value, end) AS
            VALUES ('g', 9, 'add(int, int)', 'SQ_WAVES', 1, 16.0, 1101);"#);
    assert_is_the_run(&folder.survives_damage("rocprof", ".").json("report", "."));

    folder.database("endless", "CREATE TABLE rocpd_kernel_dispatch (id);
        CREATE VIEW kernels AS WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT n FROM up WHERE n < 0;");
    assert!(folder.refusal("endless").contains("kernels cannot be read"));
}

/// The views have the columns that they have in a real capture of schema 4.0.0, of those that we read.
#[test]
fn schema_4_of_rocpd_has_other_columns_and_a_row_for_each_instance_of_a_counter() {
    let folder = Folder::new();
    folder.database("results.db", r#"
        CREATE TABLE rocpd_kernel_dispatch (id);
        CREATE VIEW processes (guid, pid, hostname) AS VALUES ('g', 9, 'node1');
        CREATE VIEW kernels (guid, pid, name, agent_type_index, stream_id, start, end, stack_id, arch_vgpr_count, lds_block_size) AS
            VALUES ('g', 9, 'add(int, int)', 1, 1, 1001, 1101, 5, 24, 512), ('g', 9, 'rcclGenericKernel<1>(Args)', 1, 2, 1051, 1301, 6, 0, 0);
        CREATE VIEW memory_copies (guid, pid, name, src_agent_type, dst_agent_type_index, size, start, end) AS
            VALUES ('g', 9, 'MEMORY_COPY_HOST_TO_DEVICE', 'CPU', 1, 64, 951, 961);
        CREATE VIEW regions_and_samples (guid, pid, tid, category, name, extdata, start, end, stack_id) AS
            VALUES ('g', 9, 9, 'hip_api', 'hipLaunchKernel', '{}', 901, 906, 5),
                   ('g', 9, 9, 'marker_core_range_api', 'solve', '{}', 801, 1701, 1);
        CREATE VIEW kernel_pmc_events (guid, pid, name, pmc_name, agent_type_index, dispatch_id, stack_id, pmc_value, end) AS
            VALUES ('g', 9, 'add(int, int)', 'SQ_WAVES', 1, 1, 5, 10.0, 1101), ('g', 9, 'add(int, int)', 'SQ_WAVES', 1, 1, 5, 6.0, 1101);"#);
    assert_is_the_run(&folder.json("report", "."));
    let sql = "SELECT thread, stream, end_ns - start_ns, integer_value FROM counters";
    assert!(folder.rankscope(&["query", ".", "--csv", sql]).1.ends_with("\n9,1,100,16\n"));
}
