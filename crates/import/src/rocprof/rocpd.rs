//! The rocpd database, through the views that it comes with: its tables' names hold a random id.

use super::{HostSpan, blocks};
use crate::names::Namer;
use crate::process::{Process, Tool};
use crate::sqlite::{Database, Row};
use crate::vocabulary;
use anyhow::{Result, ensure};
use rankscope_format::activity::{Counted, Kernel, MemoryCopy};
use rankscope_format::time::LocalTime;
use std::collections::BTreeMap;
use std::path::Path;

pub fn is_one(database: &Database) -> bool {
    database.has("rocpd_kernel_dispatch")
}

pub fn read(database: &Database, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    ensure!(
        database.has("kernels"),
        "the rocpd database lacks its views; write it again with rocprofv3 of ROCm 7"
    );
    // A merged database holds several runs of the tool.
    let mut processes = BTreeMap::<(String, u32), Process>::new();
    let mut each = |view, add: &mut dyn FnMut(&mut Process, &Row)| {
        database.each(view, |row| {
            let (run, pid) = (row.text("guid").unwrap_or_default().into(), row.or_zero("pid"));
            let new = || Process { pid: Some(pid), ..Process::new(Tool::Rocprof, path) };
            add(processes.entry((run, pid)).or_insert_with(new), row)
        })
    };
    each("processes", &mut |process, row| process.host = row.text("hostname").map(String::from))?;
    each("kernels", &mut |process, row| process.kernels.push(kernel(row, names)))?;
    each("memory_copies", &mut |process, row| process.copies.push(copy(row)))?;
    each("regions_and_samples", &mut |process, row| {
        let [domain, name, more] =
            ["category", "name", "extdata"].map(|it| row.text(it).unwrap_or_default());
        let more: serde_json::Value = serde_json::from_str(&more).unwrap_or_default();
        let name = more["message"].as_str().unwrap_or(&name);
        let during = row.or_zero("start")..row.or_zero("end");
        let (thread, correlation) = (row.or_zero("tid"), row.or_zero("stack_id"));
        HostSpan { domain: &domain, name, thread, correlation, during }.add_to(process, names);
    })?;
    each("counters_collection", &mut |process, row| {
        let [counter, kernel] =
            ["counter_name", "kernel_name"].map(|it| names.id(&row.text(it).unwrap_or_default()));
        let (dispatch, correlation, device) =
            (row.or_zero("dispatch_id"), row.or_zero("stack_id"), row.or_zero("agent_type_index"));
        let counted =
            Counted { dispatch, correlation, counter, kernel, device, ..Counted::default() };
        process.count(row.or_zero("end"), counted, row.real("value").unwrap_or(f64::NAN));
    })?;
    Ok(processes.into_values().collect())
}

fn start_and_duration(row: &Row) -> (LocalTime, u64) {
    let start = LocalTime(row.or_zero("start"));
    (start, LocalTime(row.or_zero("end")).since(start))
}

fn kernel(row: &Row, names: &mut Namer) -> Kernel {
    let (start, duration) = start_and_duration(row);
    let block = ["workgroup_x", "workgroup_y", "workgroup_z"].map(|it| row.or_zero(it));
    Kernel {
        start,
        duration,
        correlation: row.or_zero("stack_id"),
        name: names.id(&row.text("name").unwrap_or_default()),
        device: row.or_zero("agent_type_index"),
        stream: row.or_zero("stream_id"),
        grid: blocks(["grid_x", "grid_y", "grid_z"].map(|it| row.or_zero(it)), block),
        block,
        registers: row.or_zero("vgpr_count"),
        shared_memory: row.or_zero("lds_size"),
        ..Kernel::default()
    }
}

fn copy(row: &Row) -> MemoryCopy {
    let (start, duration) = start_and_duration(row);
    let is_from_gpu = row.text("src_agent_type").is_some_and(|it| it == "GPU");
    let gpu = if is_from_gpu { "src_agent_type_index" } else { "dst_agent_type_index" };
    MemoryCopy {
        start,
        duration,
        correlation: row.or_zero("stack_id"),
        kind: vocabulary::copy_kind(&row.text("name").unwrap_or_default()),
        device: row.or_zero(gpu),
        stream: row.or_zero("stream_id"),
        graph: 0,
        bytes: row.or_zero("size"),
    }
}
