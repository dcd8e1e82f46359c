//! rocprofv3's JSON. Its records refer to tables that may come before them or after.

use super::{HostSpan, blocks};
use crate::input::Content;
use crate::json::{CutOff, Stream};
use crate::names::Namer;
use crate::process::{Process, Tool};
use crate::vocabulary;
use anyhow::Result;
use rankscope_format::activity::{Counted, Kernel, MemoryCopy};
use rankscope_format::definition::Device;
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

const GPU_AGENT: u32 = 2;

macro_rules! records {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct $name { $($field: $type),* }
    )*};
}

records! {
    Id { handle: u64 }
    Correlation { internal: u64 }
    Agent { id: Id, r#type: u32, product_name: String }
    Size { x: u32, y: u32, z: u32 }
    Symbol { kernel_id: u64, kernel_name: String, formatted_kernel_name: String, arch_vgpr_count: u32 }
    Operations { kind: String, operations: Vec<String> }
    Message { key: u64, value: String }
    Counter { id: Id, name: String }
    Launch { agent_id: Id, queue_id: Id, kernel_id: u64, dispatch_id: u64, group_segment_size: u32, workgroup_size: Size, grid_size: Size }
    Dispatch { correlation_id: Correlation, start_timestamp: u64, end_timestamp: u64, dispatch_info: Launch, stream_id: Option<Id> }
    Call { kind: usize, operation: usize, thread_id: u32, correlation_id: Correlation, start_timestamp: u64, end_timestamp: u64 }
    Transfer { kind: usize, operation: usize, correlation_id: Correlation, start_timestamp: u64, end_timestamp: u64, src_agent_id: Id, dst_agent_id: Id, bytes: u64, stream_id: Id }
    Reading { counter_id: Id, value: f64 }
    Collection { dispatch_data: Dispatch, records: Vec<Reading> }
}

#[derive(Default)]
struct Output {
    metadata: Value,
    agents: Vec<Agent>,
    symbols: Vec<Symbol>,
    counters: Vec<Counter>,
    /// By kind.
    operations: Vec<Operations>,
    messages: Vec<Message>,
    dispatches: Vec<Dispatch>,
    calls: Vec<Call>,
    transfers: Vec<Transfer>,
    collections: Vec<Collection>,
}

pub fn read(content: Content, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let mut outputs = Vec::new();
    let outcome = Stream::new(content).members(|stream, key| match key {
        "rocprofiler-sdk-tool" => {
            stream.elements(|stream| outputs.push_mut(Output::default()).read(stream))
        }
        _ => stream.skip(),
    });
    let mut processes =
        Vec::from_iter(outputs.into_iter().map(|output| output.into_process(path, names)));
    match outcome {
        Err(error) if error.is::<CutOff>() && processes.iter().any(|it| !it.is_empty()) => {
            processes.iter_mut().for_each(|process| process.note(CutOff))
        }
        other => other?,
    }
    Ok(processes)
}

impl Output {
    fn read(&mut self, stream: &mut Stream<Content>) -> Result<()> {
        stream.members(|stream, key| match key {
            "metadata" => stream.value().map(|metadata| self.metadata = metadata),
            "agents" => stream.append_to(&mut self.agents),
            "kernel_symbols" => stream.append_to(&mut self.symbols),
            "counters" => stream.append_to(&mut self.counters),
            "strings" => stream.members(|stream, key| match key {
                "buffer_records" => stream.append_to(&mut self.operations),
                "marker_api" => stream.append_to(&mut self.messages),
                _ => stream.skip(),
            }),
            "buffer_records" | "callback_records" => stream.members(|stream, key| match key {
                "kernel_dispatch" => stream.append_to(&mut self.dispatches),
                "hip_api" | "marker_api" | "rccl_api" => stream.append_to(&mut self.calls),
                "memory_copy" => stream.append_to(&mut self.transfers),
                "counter_collection" => stream.append_to(&mut self.collections),
                _ => stream.skip(),
            }),
            _ => stream.skip(),
        })
    }

    /// Its domain and its name.
    fn operation(&self, kind: usize, operation: usize) -> (&str, &str) {
        let Some(domain) = self.operations.get(kind) else { return ("", "(unknown)") };
        (&domain.kind, domain.operations.get(operation).unwrap_or(&domain.kind))
    }

    fn into_process(self, path: &Path, names: &mut Namer) -> Process {
        let mut process = Process::new(Tool::Rocprof, path);
        process.pid = self.metadata["pid"].as_u64().and_then(|pid| pid.try_into().ok());
        process.host = self.metadata["node"]["hostname"].as_str().map(String::from);
        let command = self.metadata["command"][0].as_str().unwrap_or_default();
        process.program = command.rsplit('/').next().unwrap_or_default().into();

        let gpus = || self.agents.iter().filter(|agent| agent.r#type == GPU_AGENT).zip(0..);
        process.devices.extend(gpus().map(|(it, number)| {
            (number, Device { name: it.product_name.clone(), ..Device::default() })
        }));
        let gpus = FxHashMap::from_iter(gpus().map(|(agent, number)| (agent.id.handle, number)));
        let symbols =
            FxHashMap::from_iter(self.symbols.iter().map(|symbol| (symbol.kernel_id, symbol)));
        let axes = |size: &Size| [size.x, size.y, size.z];
        let mut kernel = |dispatch: &Dispatch| {
            let Dispatch { start_timestamp: start, dispatch_info: launch, .. } = dispatch;
            let symbol = symbols.get(&launch.kernel_id);
            let spellings =
                symbol.into_iter().flat_map(|it| [&it.formatted_kernel_name, &it.kernel_name]);
            let name = spellings.map(String::as_str).find(|name| !name.is_empty());
            Kernel {
                start: LocalTime(*start),
                duration: dispatch.end_timestamp.saturating_sub(*start),
                correlation: dispatch.correlation_id.internal,
                name: names.id(name.unwrap_or("(unknown)")),
                device: gpus.get(&launch.agent_id.handle).copied().unwrap_or(0),
                stream: dispatch.stream_id.as_ref().unwrap_or(&launch.queue_id).handle,
                grid: blocks(axes(&launch.grid_size), axes(&launch.workgroup_size)),
                block: axes(&launch.workgroup_size),
                registers: symbol.map_or(0, |symbol| symbol.arch_vgpr_count),
                shared_memory: launch.group_segment_size,
                ..Kernel::default()
            }
        };
        process.kernels.extend(self.dispatches.iter().map(&mut kernel));
        let counted = Vec::from_iter(self.collections.iter().map(|it| kernel(&it.dispatch_data)));
        self.add_counters(&mut process, &counted, names);

        for it in &self.transfers {
            let gpu = gpus.get(&it.src_agent_id.handle).or(gpus.get(&it.dst_agent_id.handle));
            process.copies.push(MemoryCopy {
                start: LocalTime(it.start_timestamp),
                duration: it.end_timestamp.saturating_sub(it.start_timestamp),
                correlation: it.correlation_id.internal,
                kind: vocabulary::copy_kind(self.operation(it.kind, it.operation).1),
                device: gpu.copied().unwrap_or(0),
                stream: it.stream_id.handle,
                graph: 0,
                bytes: it.bytes,
            });
        }
        let messages = FxHashMap::from_iter(self.messages.iter().map(|it| (it.key, &*it.value)));
        for call in &self.calls {
            let (domain, name) = self.operation(call.kind, call.operation);
            let correlation = call.correlation_id.internal;
            let name = *messages.get(&correlation).unwrap_or(&name);
            let during = call.start_timestamp..call.end_timestamp;
            HostSpan { domain, name, thread: call.thread_id, correlation, during }
                .add_to(&mut process, names);
        }
        process
    }

    /// A counter has a reading for each of its instances in the hardware.
    fn add_counters(&self, process: &mut Process, kernels: &[Kernel], names: &mut Namer) {
        let counters =
            FxHashMap::from_iter(self.counters.iter().map(|it| (it.id.handle, names.id(&it.name))));
        for (collection, kernel) in self.collections.iter().zip(kernels) {
            let mut sums = BTreeMap::<NameId, f64>::new();
            for Reading { counter_id, value } in &collection.records {
                let counter = counters.get(&counter_id.handle).copied().unwrap_or_default();
                *sums.entry(counter).or_default() += value;
            }
            let &Kernel { start, duration, correlation, name: kernel, device, .. } = kernel;
            let dispatch = collection.dispatch_data.dispatch_info.dispatch_id;
            let counted = Counted { dispatch, correlation, kernel, device, ..Counted::default() };
            for (counter, sum) in sums {
                process.count((start + duration).0, Counted { counter, ..counted }, sum);
            }
        }
    }
}
