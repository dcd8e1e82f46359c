//! The traces of PyTorch's profiler, Kineto: Chrome's trace events, with its own categories.

mod collectives;
mod event;
mod fields;
mod gloo;

use crate::input::Content;
use crate::json::{CutOff, Stream};
use crate::names::Namer;
use crate::process::{NO_COPY_SIZES, Process, Region, Tool};
use crate::vocabulary;
use anyhow::Result;
use collectives::{Collectives, Distributed};
use event::{Category, Event};
use gloo::GlooCollectives;
use rankscope_format::activity::{CopyKind, Counted, Kernel, MemoryCopy, Step};
use rankscope_format::definition::Device;
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

const STEP: &str = "ProfilerStep";

#[derive(Default)]
struct Reader {
    process: Process,
    collectives: Collectives,
    distributed: Distributed,
    gloo: GlooCollectives,
    /// Only then are all operators' times needed. PyTorch lists its groups before its events.
    has_gloo_group: bool,
    base_ns: u64,
    programs: FxHashMap<u32, String>,
    copy_kinds: FxHashMap<NameId, CopyKind>,
    last_step: Option<Region>,
    dispatches: u64,
    unreadable: u64,
    /// Other tools write trace events too.
    is_kinetos: bool,
}

#[derive(Deserialize)]
struct DeviceProperties {
    id: Option<u32>,
    name: Option<String>,
}

pub fn read(content: Content, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let mut reader = Reader { process: Process::new(Tool::Profiler, path), ..Reader::default() };
    match reader.document(&mut Stream::new(content), names) {
        Err(error) if error.is::<std::io::Error>() => return Err(error),
        _ if !reader.is_kinetos => return Ok(Vec::new()),
        Err(error) if error.is::<CutOff>() && !reader.process.is_empty() => {
            reader.process.note(CutOff)
        }
        other => other?,
    }
    Ok(vec![reader.finish(names)])
}

impl Reader {
    fn document(&mut self, stream: &mut Stream<Content>, names: &mut Namer) -> Result<()> {
        if stream.peek()? == b'[' {
            return self.events(stream, names);
        }
        stream.members(|stream, key| {
            self.is_kinetos |= matches!(key, "deviceProperties" | "distributedInfo");
            match key {
                "traceEvents" => self.events(stream, names)?,
                "distributedInfo" => {
                    self.distributed = stream.value()?;
                    self.has_gloo_group = self.distributed.only_gloo_group().is_some();
                }
                "baseTimeNanoseconds" => self.base_ns = stream.value()?,
                "host_name" => self.process.host = stream.value()?,
                "deviceProperties" => {
                    let devices: Vec<_> = stream.value()?;
                    for (place, DeviceProperties { id, name }) in (0..).zip(devices) {
                        let device = Device { name: name.unwrap_or_default(), ..Device::default() };
                        self.process.devices.insert(id.unwrap_or(place), device);
                    }
                }
                _ => stream.skip()?,
            }
            Ok(())
        })
    }

    fn events(&mut self, stream: &mut Stream<Content>, names: &mut Namer) -> Result<()> {
        stream.elements(|stream| {
            let take = |json: &[u8]| {
                let (event, length) = Event::split(json)?;
                self.event(&event, names);
                Ok(length)
            };
            // Some releases leave the quotes in a name unescaped.
            if !stream.part(take)? {
                self.unreadable += 1;
                stream.skip_to_object_with(b"\"ph\"")?;
            }
            Ok(())
        })
    }

    #[inline]
    fn event(&mut self, event: &Event, names: &mut Namer) {
        let category = event.category();
        if matches!(category, Category::Operator | Category::Runtime | Category::Annotation) {
            self.is_kinetos = true;
            self.process.pid = self.process.pid.or_else(|| event.pid.number());
        }
        let is_understood = match category {
            Category::Other => Some(()),
            Category::Metadata => self.metadata(event).or(Some(())),
            Category::Operator => self.operator(event, names),
            Category::Annotation => self.annotation(event, names),
            Category::Runtime => self.runtime_call(event, names),
            Category::Kernel => self.kernel(event, names),
            Category::Copy => self.copy(event, names),
            Category::Counters => self.counters(event, names),
        };
        self.unreadable += u64::from(is_understood.is_none());
    }

    fn metadata(&mut self, event: &Event) -> Option<()> {
        let name = event.args.parse::<Value>()?.get("name")?.as_str()?.trim().to_owned();
        match &*event.name.text()? {
            "process_name" => self.programs.insert(event.pid.number()?, name),
            "thread_name" => self.process.threads.insert(event.thread(), name),
            _ => None,
        };
        Some(())
    }

    /// These are nine tenths of a trace, and would bury the program's own regions.
    fn operator(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        match event.name.bare() {
            b"record_param_comms" => self.collectives.describe_span(event, names),
            name if name.starts_with(STEP.as_bytes()) => self.annotation(event, names),
            name if self.has_gloo_group => {
                self.gloo.add_span(name, event.during()?, event.thread());
                Some(())
            }
            _ => Some(()),
        }
    }

    fn annotation(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (Range { start, end }, thread, name) =
            (event.during()?, event.thread(), event.name.text()?);
        match vocabulary::gloo_function(&name) {
            Some(function) => self.gloo.add_operation(function, start..end),
            None if self.has_gloo_group => self.gloo.add_span(name.as_bytes(), start..end, thread),
            None => {}
        }
        let is_step = name.strip_prefix(STEP).is_some_and(|rest| rest.starts_with('#'));
        let region =
            Region { start, end, thread, name: names.id(if is_step { STEP } else { &name }) };
        if is_step {
            self.process.point_event(start, thread, Step {});
            self.last_step = self.last_step.filter(|last| last.end > end).or(Some(region));
        }
        self.process.regions.push(region);
        Some(())
    }

    fn runtime_call(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (during, name) = (event.during()?, names.id(&event.name.text()?));
        let correlation = event.arguments().correlation.number().unwrap_or(0);
        self.process.runtime_call(event.thread(), name, correlation, during);
        Some(())
    }

    fn kernel(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (during, name) = (event.during()?, event.name.text()?);
        let arguments = event.arguments();
        let (device, stream) = event.queue(&arguments);
        let kernel = Kernel {
            start: LocalTime(during.start),
            duration: during.end - during.start,
            correlation: arguments.correlation.number().unwrap_or(0),
            name: names.id(&name),
            device,
            stream,
            graph: arguments.graph.number().unwrap_or(0),
            grid: arguments.grid.parse().unwrap_or_default(),
            block: arguments.block.parse().unwrap_or_default(),
            registers: arguments.registers.number().unwrap_or(0),
            shared_memory: arguments.shared_memory.number().unwrap_or(0),
            bytes: 0,
        };
        if arguments.collective.text().is_some() {
            self.collectives.describe_kernel(self.process.kernels.len(), event, names);
        }
        self.process.kernels.push(kernel);
        Some(())
    }

    fn copy(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (during, name) = (event.during()?, event.name.text()?);
        let arguments = event.arguments();
        let ((device, stream), bytes) = (event.queue(&arguments), arguments.bytes.number());
        if bytes.is_none() {
            self.process.note(NO_COPY_SIZES);
        }
        let kind = self.copy_kinds.entry(names.id(&name));
        self.process.copies.push(MemoryCopy {
            start: LocalTime(during.start),
            duration: during.end - during.start,
            correlation: arguments.correlation.number().unwrap_or(0),
            kind: *kind.or_insert_with(|| vocabulary::copy_kind(&name)),
            device,
            stream,
            graph: arguments.graph.number().unwrap_or(0),
            bytes: bytes.unwrap_or(0),
        });
        Some(())
    }

    fn counters(&mut self, event: &Event, names: &mut Namer) -> Option<()> {
        let (during, kernel) = (event.during()?, names.id(&event.name.text()?));
        let (dispatch, device) = (self.dispatches, event.pid.number().unwrap_or(0));
        self.dispatches += 1;
        for (counter, value) in event.args.parse::<BTreeMap<String, Value>>()? {
            let counter = names.id(&counter);
            let counted = Counted { dispatch, kernel, device, counter, ..Counted::default() };
            if let Some(value) = value.as_f64() {
                self.process.count(during.end, counted, value);
            }
        }
        Some(())
    }

    fn finish(mut self, names: &mut Namer) -> Process {
        let mut process = self.process;
        if let Some(last) = self.last_step {
            process.point_event(last.end, last.thread, Step {});
        }
        if self.unreadable > 0 {
            process.note(format!("events that are malformed, and left out: {}", self.unreadable));
        }
        (process.rank, process.size) = (self.distributed.rank, self.distributed.world_size);
        process.program =
            process.pid.and_then(|pid| self.programs.remove(&pid)).unwrap_or_default();
        process.shift(self.base_ns);
        self.collectives.add_to(&mut process, &self.distributed, self.base_ns, names);
        self.gloo.add_to(&mut process, &self.distributed, self.base_ns, names);
        process
    }
}
