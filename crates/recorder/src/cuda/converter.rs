//! Restates CUPTI's records as activities.

use super::{Session, counters};
use crate::gpu::{ForeignClock, record};
use crate::process::Process;
use crate::{sampling, thread};
use rankscope_format::activity::{CopyKind, Discarded, Kernel, MemoryCopy, RuntimeCall};
use rankscope_format::definition::{Definition, Device};
use rankscope_format::event::NameId;
use rankscope_vendor::nvidia::cupti::{Call, CallId, Direction, Launch, Record, Tracer, Work};
use rankscope_vendor::stamps;
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem;

/// Calls before the first that gives the GPU work. PyTorch makes a few thousand.
const MOST_HELD: usize = 1 << 16;
/// What the names of calls that give the GPU work contain.
const GIVES_WORK: [&str; 3] = ["Launch", "Memcpy", "Memset"];

pub struct CuptiConverter<'a> {
    session: &'a Session,
    tracer: &'a Tracer,
    own_thread: u32,
    clock: ForeignClock,
    /// A launcher that only counts the GPUs gets no log. So calls wait here until there is work.
    held: Option<Held>,
    call_names: FxHashMap<CallId, NameId>,
    devices: FxHashSet<u32>,
    lost: u64,
}

#[derive(Default)]
struct Held {
    calls: Vec<Call>,
    gives_work: FxHashMap<CallId, bool>,
}

impl<'a> CuptiConverter<'a> {
    pub fn new(session: &'a Session, tracer: &'a Tracer) -> Self {
        Self {
            session,
            tracer,
            own_thread: thread::id(),
            clock: ForeignClock::default(),
            held: Some(Held::default()),
            call_names: FxHashMap::default(),
            devices: FxHashSet::default(),
            lost: 0,
        }
    }

    pub fn set_clock(&mut self) {
        self.clock.follow(|| self.tracer.now().ok());
    }

    pub fn write(&mut self, record: Record) {
        match record {
            Record::Kernel(_, launch) | Record::Untimed(_, launch)
                if launch.name == stamps::KERNEL => {}
            Record::Kernel(work, launch) => self.kernel(&work, &launch),
            Record::Copy(work, direction, bytes) => self.copy(&work, copy_kind(direction), bytes),
            Record::Memset(work, bytes) => self.copy(&work, CopyKind::Memset, bytes),
            Record::Call(call) if !self.is_ours(call.thread) => self.call(call),
            Record::Untimed(work, launch) if counters::has_times(work.correlation.into()) => {
                self.kernel(&work, &launch);
            }
            Record::Untimed(..) | Record::Incomplete => self.lost += 1,
            Record::Call(_) | Record::Other => {}
        }
    }

    pub fn declare_losses(&mut self, dropped: u64) {
        self.lost += dropped;
        if dropped != 0 {
            self.begin();
        }
        if self.lost != 0 && self.held.is_none() {
            record(Discarded { records: mem::take(&mut self.lost) });
        }
    }

    fn is_ours(&self, thread: u32) -> bool {
        thread == self.own_thread || Some(thread) == sampling::calling_thread()
    }

    fn kernel(&mut self, work: &Work, launch: &Launch) {
        self.define_device(work.device);
        let kernel = Kernel {
            start: self.clock.ours(work.start),
            duration: work.end.saturating_sub(work.start),
            correlation: work.correlation.into(),
            name: Process::get().name(launch.name.to_bytes()),
            device: work.device,
            stream: work.stream.into(),
            graph: work.graph.into(),
            grid: launch.grid,
            block: launch.block,
            registers: launch.registers.into(),
            shared_memory: launch.shared_memory,
            bytes: 0,
        };
        counters::with_times(kernel).into_iter().for_each(record);
    }

    fn copy(&mut self, work: &Work, kind: CopyKind, bytes: u64) {
        self.define_device(work.device);
        record(MemoryCopy {
            start: self.clock.ours(work.start),
            duration: work.end.saturating_sub(work.start),
            correlation: work.correlation.into(),
            kind,
            device: work.device,
            stream: work.stream.into(),
            graph: work.graph.into(),
            bytes,
        });
    }

    fn call(&mut self, call: Call) {
        let name = || self.tracer.call_name(call.id);
        if let Some(held) = &mut self.held {
            let gives_work = || GIVES_WORK.iter().any(|word| name().contains(word));
            if !*held.gives_work.entry(call.id).or_insert_with(gives_work) {
                match held.calls.len() {
                    ..MOST_HELD => held.calls.push(call),
                    _ => self.lost += 1,
                }
                return;
            }
            self.begin();
        }
        let name = || Process::get().name(self.tracer.call_name(call.id).as_bytes());
        record(RuntimeCall {
            start: self.clock.ours(call.start),
            duration: call.end.saturating_sub(call.start),
            correlation: call.correlation.into(),
            name: *self.call_names.entry(call.id).or_insert_with(name),
            thread: call.thread,
            result: call.result,
        });
    }

    fn begin(&mut self) {
        if let Some(held) = self.held.take() {
            Process::get().define(&Definition::GpuTracer(self.session.cupti.to_string()));
            held.calls.into_iter().for_each(|call| self.call(call));
        }
    }

    fn define_device(&mut self, device: u32) {
        if self.devices.insert(device) {
            self.begin();
            let driver = &self.session.driver;
            if let (Ok(name), Ok(uuid)) = (driver.device_name(device), driver.device_uuid(device)) {
                Process::get().define(&Definition::Device(device, Device { name, uuid }));
            }
        }
    }
}

fn copy_kind(direction: Direction) -> CopyKind {
    match direction {
        Direction::Unknown => CopyKind::Other,
        Direction::HostToDevice => CopyKind::HostToDevice,
        Direction::DeviceToHost => CopyKind::DeviceToHost,
        Direction::WithinDevice => CopyKind::WithinDevice,
        Direction::HostToHost => CopyKind::HostToHost,
        Direction::BetweenDevices => CopyKind::BetweenDevices,
    }
}
