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
    // Schema 4 keeps times in a table of their own, which its views look up.
    // A merged database holds several runs of the tool.
    let mut processes = BTreeMap::<(String, u32), Process>::new();
    let mut each = |view, add: &mut dyn FnMut(&mut Process, &Row)| {
        database.each(view, |row| {
            let new = || Process { pid: Some(owner(row).1), ..Process::new(Tool::Rocprof, path) };
            add(processes.entry(owner(row)).or_insert_with(new), row)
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
        HostSpan { domain: &domain.to_uppercase(), name, thread, correlation, during }
            .add_to(process, names);
    })?;
    each("counters_collection", &mut |process, row| {
        let counted = counted(row, ["counter_name", "kernel_name"], names);
        process.count(row.or_zero("end"), counted, row.real("value").unwrap_or(f64::NAN));
    })?;
    // Schema 4 has a row for each instance of a counter in the hardware.
    let mut sums = BTreeMap::new();
    database.each("kernel_pmc_events", |row| {
        let counted = counted(row, ["pmc_name", "name"], names);
        let key = (owner(row), counted.dispatch, counted.counter);
        let (.., sum) = sums.entry(key).or_insert((row.or_zero("end"), counted, 0.0));
        *sum += row.real("pmc_value").unwrap_or(f64::NAN);
    })?;
    for ((owner, ..), (end, counted, sum)) in sums {
        processes.entry(owner).and_modify(|process| process.count(end, counted, sum));
    }
    Ok(processes.into_values().collect())
}

/// The run of the tool, and the process in it.
fn owner(row: &Row) -> (String, u32) {
    (row.text("guid").unwrap_or_default().into(), row.or_zero("pid"))
}

/// `columns` have the counter's name and the kernel's.
fn counted(row: &Row, columns: [&str; 2], names: &mut Namer) -> Counted {
    let [counter, kernel] = columns.map(|it| names.id(&row.text(it).unwrap_or_default()));
    let (dispatch, correlation, device) =
        (row.or_zero("dispatch_id"), row.or_zero("stack_id"), row.or_zero("agent_type_index"));
    Counted { dispatch, correlation, counter, kernel, device, ..Counted::default() }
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
        registers: row.integer("vgpr_count").unwrap_or(row.or_zero("arch_vgpr_count")),
        shared_memory: row.integer("lds_size").unwrap_or(row.or_zero("lds_block_size")),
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
