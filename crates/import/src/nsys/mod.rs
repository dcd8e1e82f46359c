//! Nsight Systems' SQLite export, which may hold several processes.

mod mpi;
mod nccl;
mod receives;

use crate::names::Namer;
use crate::process::{Process, Region, Tool};
use crate::sqlite::{Database, Row};
use crate::vocabulary::MOST_RANKS;
use anyhow::Result;
use rankscope_format::activity::{CopyKind, Kernel, Mark, MemoryCopy, RuntimeCall};
use rankscope_format::definition::Device;
use rankscope_format::kernels::graph_run_name;
use rankscope_format::launch::Launch;
use rankscope_format::members::{Members, OUTSIDER};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const NVTX_MARK: u32 = 34;
const NVTX_PUSH_POP: u32 = 59;
const NVTX_START_END: u32 = 60;
/// The class of a second row for a runtime call, which only adds its backtrace.
const BACKTRACE: u32 = 67;
/// A global id has the thread in its low 24 bits, and the process in the next 24.
const ID_BITS: u32 = 24;
const ID_MASK: u64 = (1 << ID_BITS) - 1;

const WHOLE_GRAPHS: &str = "CUDA graphs were traced as wholes, so their time is busy, but neither \
    compute nor communication, and no waiting is found in them. Profile with --cuda-graph-trace=node";
const NO_GPU_WORK: &str =
    "the export holds no CUDA kernels or copies. To see them, profile with --trace=cuda";

#[derive(Default)]
struct Session {
    path: PathBuf,
    start_ns: i64,
    strings: FxHashMap<u64, String>,
    processes: BTreeMap<u32, Process>,
    /// By process.
    nccl_calls: BTreeMap<u32, Vec<nccl::Range>>,
}

pub fn is_one(database: &Database) -> bool {
    ["StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA"].iter().any(|table| database.has(table))
}

pub fn read(database: &Database, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    // Without its real start, times from just before the session still need room.
    let mut session = Session { path: path.into(), start_ns: 1 << 40, ..Session::default() };
    database.each("StringIds", |row| {
        session.strings.insert(row.or_zero("id"), row.text("value").unwrap_or_default().into());
    })?;
    database.each("TARGET_INFO_SESSION_START_TIME", |row| {
        session.start_ns = row.or_zero("utcEpochNs")
    })?;
    database.each("CUPTI_ACTIVITY_KIND_KERNEL", |row| _ = session.kernel(row, names))?;
    database.each("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", |row| _ = session.graph_run(row, names))?;
    database.each("CUPTI_ACTIVITY_KIND_MEMCPY", |row| {
        _ = session.copy(row, copy_kind(row.or_zero("copyKind")))
    })?;
    database.each("CUPTI_ACTIVITY_KIND_MEMSET", |row| _ = session.copy(row, CopyKind::Memset))?;
    database.each("CUPTI_ACTIVITY_KIND_RUNTIME", |row| _ = session.runtime_call(row, names))?;
    database.each("NVTX_EVENTS", |row| _ = session.annotation(row, names))?;
    mpi::read(database, &mut session)?;
    // A launcher asks about the GPUs, and is no rank for that.
    let works = |process: &Process| !process.kernels.is_empty() || process.rank.is_some();
    if session.processes.values().any(works) {
        session.processes.retain(|_, process| works(process));
    }
    for (pid, process) in &mut session.processes {
        if process.kernels.is_empty() && process.copies.is_empty() && process.mpi.calls.is_empty() {
            process.note(NO_GPU_WORK);
        }
        nccl::add_operations(process, session.nccl_calls.remove(pid).unwrap_or_default(), names);
    }
    session.describe(database)?;
    Ok(session.processes.into_values().collect())
}

/// Finds what only all ranks' files together tell. The job has `size` ranks.
pub fn reconcile(ranks: &mut [Process], size: u32) {
    mpi::find_members(ranks);
    receives::infer(ranks);
    nccl::find_members(ranks, size);
}

/// The world ranks of a group of this size, from the places that some of them have in it.
fn members(size: u32, places: impl Iterator<Item = (CommRank, WorldRank)>) -> Members {
    let places = BTreeMap::from_iter(places.map(|(place, rank)| (place.0, rank.0 as i32)));
    (0..size.min(MOST_RANKS) as i32)
        .map(|place| places.get(&place).copied().unwrap_or(OUTSIDER))
        .collect()
}

fn copy_kind(code: u32) -> CopyKind {
    match code {
        1 | 3 | 11 => CopyKind::HostToDevice,
        2 | 4 | 12 => CopyKind::DeviceToHost,
        5..=8 => CopyKind::WithinDevice,
        9 => CopyKind::HostToHost,
        10 | 13 => CopyKind::BetweenDevices,
        _ => CopyKind::Other,
    }
}

fn process_and_thread(row: &Row) -> (u32, u32) {
    let id = row.integer::<i64>("globalTid").or(row.integer("globalPid")).unwrap_or(0) as u64;
    ((id >> ID_BITS & ID_MASK) as u32, (id & ID_MASK) as u32)
}

impl Session {
    fn owner(&mut self, row: &Row) -> &mut Process {
        let pid = process_and_thread(row).0;
        self.processes
            .entry(pid)
            .or_insert_with(|| Process { pid: Some(pid), ..Process::new(Tool::Nsight, &self.path) })
    }

    fn string(&self, row: &Row, column: &str) -> Option<&str> {
        self.strings.get(&row.integer(column)?).map(String::as_str)
    }

    fn time(&self, row: &Row, column: &str) -> Option<u64> {
        self.start_ns.checked_add(row.integer(column)?)?.try_into().ok()
    }

    fn start_and_duration(&self, row: &Row) -> Option<(LocalTime, u64)> {
        let start = self.time(row, "start")?;
        Some((LocalTime(start), self.time(row, "end")?.saturating_sub(start)))
    }

    fn kernel(&mut self, row: &Row, names: &mut Namer) -> Option<()> {
        let (start, duration) = self.start_and_duration(row)?;
        let name = self.string(row, "demangledName").or(self.string(row, "shortName"));
        let [fixed, dynamic] =
            ["staticSharedMemory", "dynamicSharedMemory"].map(|it| row.or_zero::<u32>(it));
        let kernel = Kernel {
            start,
            duration,
            correlation: row.or_zero("correlationId"),
            name: names.id(name.unwrap_or_default()),
            device: row.or_zero("deviceId"),
            stream: row.or_zero("streamId"),
            graph: row.or_zero("graphId"),
            grid: ["gridX", "gridY", "gridZ"].map(|it| row.or_zero(it)),
            block: ["blockX", "blockY", "blockZ"].map(|it| row.or_zero(it)),
            registers: row.or_zero("registersPerThread"),
            shared_memory: fixed.saturating_add(dynamic),
            bytes: 0,
        };
        self.owner(row).kernels.push(kernel);
        Some(())
    }

    fn graph_run(&mut self, row: &Row, names: &mut Namer) -> Option<()> {
        let ((start, duration), graph) = (self.start_and_duration(row)?, row.or_zero("graphId"));
        let process = self.owner(row);
        process.note(WHOLE_GRAPHS);
        process.kernels.push(Kernel {
            start,
            duration,
            correlation: row.or_zero("correlationId"),
            name: names.id(&graph_run_name(graph)),
            device: row.or_zero("deviceId"),
            stream: row.or_zero("streamId"),
            graph,
            ..Kernel::default()
        });
        Some(())
    }

    fn copy(&mut self, row: &Row, kind: CopyKind) -> Option<()> {
        let (start, duration) = self.start_and_duration(row)?;
        let [correlation, stream, bytes] =
            ["correlationId", "streamId", "bytes"].map(|it| row.or_zero(it));
        let device = row.or_zero("deviceId");
        let copy =
            MemoryCopy { start, duration, correlation, kind, device, stream, graph: 0, bytes };
        self.owner(row).copies.push(copy);
        Some(())
    }

    fn runtime_call(&mut self, row: &Row, names: &mut Namer) -> Option<()> {
        if row.integer("eventClass") == Some(BACKTRACE) {
            return None;
        }
        let ((start, duration), name) =
            (self.start_and_duration(row)?, self.string(row, "nameId")?);
        // As in `cudaLaunchKernel_v7000`.
        let is_version =
            |(_, version): &(&str, &str)| version.len() >= 4 && version.parse::<u32>().is_ok();
        let name =
            names.id(name.rsplit_once("_v").filter(is_version).map_or(name, |(bare, _)| bare));
        let (correlation, result, thread) =
            (row.or_zero("correlationId"), row.or_zero("returnValue"), process_and_thread(row).1);
        let call = RuntimeCall { start, duration, correlation, name, thread, result };
        self.owner(row).runtime_calls.push(call);
        Some(())
    }

    fn annotation(&mut self, row: &Row, names: &mut Namer) -> Option<()> {
        let kinds = [NVTX_MARK, NVTX_PUSH_POP, NVTX_START_END];
        let kind = row.integer("eventType").filter(|kind| kinds.contains(kind))?;
        let text = row.text("text").or_else(|| self.string(row, "textId").map(Into::into))?;
        // PyTorch's `emit_nvtx` numbers each range, which would make each a region of its own.
        let name = [", seq = ", ", op_id = "]
            .iter()
            .fold(&*text, |name, it| name.split(it).next().unwrap_or(name));
        let ((pid, thread), start, end) =
            (process_and_thread(row), self.time(row, "start")?, self.time(row, "end"));
        let payload =
            || row.text("jsonText").or_else(|| self.string(row, "jsonTextId").map(Into::into));
        let of_nccl =
            end.and_then(|end| nccl::Range::new(name, thread, start..end.max(start), payload));
        let name = names.id(name);
        self.nccl_calls.entry(pid).or_default().extend(of_nccl);
        let process = self.owner(row);
        match end {
            _ if kind == NVTX_MARK => process.point_event(start, thread, Mark { name }),
            Some(end) => process.regions.push(Region { start, end: end.max(start), name, thread }),
            None => process.note("ranges that were open when the session ended are left out"),
        }
        Some(())
    }

    fn describe(&mut self, database: &Database) -> Result<()> {
        let (mut host, mut variables, mut devices) = (None, BTreeMap::new(), BTreeMap::new());
        database.each("TARGET_INFO_SYSTEM_ENV", |row| {
            if row.text("name").is_some_and(|name| name == "Hostname") {
                host = row.text("value").map(String::from);
            }
        })?;
        database.each("META_DATA_CAPTURE", |row| {
            let is_variable =
                row.text("name").is_some_and(|name| name.ends_with(":ENVIRONMENT_VARIABLE"));
            let assignment = row.text("value").filter(|_| is_variable).unwrap_or_default();
            if let Some((name, value)) = assignment.split_once('=') {
                variables.insert(name.to_owned(), value.trim_matches('"').to_owned());
            }
        })?;
        database.each("TARGET_INFO_GPU", |row| {
            let [name, uuid] = ["name", "uuid"].map(|it| row.text(it).unwrap_or_default().into());
            devices.insert(row.or_zero("id"), Device { name, uuid });
        })?;
        database.each("PROCESSES", |row| {
            if let Some(process) = self.processes.get_mut(&process_and_thread(row).0) {
                process.program = row.text("name").unwrap_or_default().into();
            }
        })?;
        database.each("ThreadNames", |row| {
            let ((pid, thread), name) =
                (process_and_thread(row), self.string(row, "nameId").map(String::from));
            if let Some((process, name)) = self.processes.get_mut(&pid).zip(name) {
                process.threads.insert(thread, name);
            }
        })?;
        // The variables are those of the command that was profiled, which may be a launcher.
        let launch = Launch::from_variables(|name| variables.get(name).cloned(), || None);
        let is_alone = self.processes.len() == 1;
        for process in self.processes.values_mut() {
            (process.host, process.devices) = (host.clone(), devices.clone());
            process.rank = process.rank.or(launch.rank.filter(|_| is_alone));
            process.size = process.size.or(launch.size.filter(|_| is_alone));
        }
        Ok(())
    }
}
