//! Kernels and copies. Callbacks hear of the driver's call that launches one. Buffers get the work
//! itself, up to a second after it has ended, with the ids that its launch had.

use super::values::{Value, Values};
use super::{Local, Operation, Tools, Watch};
use crate::process::{Process, lock};
use crate::thread::{self, Thread};
use rankscope_format::activity::{Activity, CopyKind, Kernel, MemoryCopy};
use rankscope_sdk::abi::{self, DOMAIN_COPY, DOMAIN_KERNEL};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// A graph's launch has any amount of work, so nothing says when an origin has had its last.
const REMEMBERED: usize = 1 << 17;

#[derive(Clone, Copy, PartialEq)]
pub enum LaunchKind {
    Kernel,
    Graph,
    Copy,
    Memset,
}

#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub kind: LaunchKind,
    pub function: &'static CStr,
    pub kernel: Option<&'a CStr>,
    /// What the work's records will have.
    pub tracers_id: u64,
}

/// The latest launches, and those before them. Work that a tool has launched has no seats.
#[derive(Default)]
pub(super) struct Shared(Mutex<[FxHashMap<u64, Arc<Origin>>; 2]>);

#[derive(Default)]
struct Origin {
    correlation: u64,
    thread: u32,
    /// Each context that was started, by number, with its external id.
    seats: Vec<(usize, u64)>,
}

impl LaunchKind {
    const OF_WORK: [Self; 3] = [Self::Kernel, Self::Copy, Self::Memset];

    fn operation(self, tools: &Tools) -> Option<&Operation> {
        match self {
            Self::Kernel => tools.named(DOMAIN_KERNEL, "kernel"),
            Self::Graph => tools.named(DOMAIN_KERNEL, "graph"),
            Self::Copy => tools.named(DOMAIN_COPY, "copy"),
            Self::Memset => tools.named(DOMAIN_COPY, "memset"),
        }
    }
}

impl Shared {
    fn remember(&self, tracers_id: u64, origin: Origin) {
        let [latest, earlier] = &mut *lock(&self.0);
        if latest.len() >= REMEMBERED {
            *earlier = std::mem::take(latest);
        }
        latest.insert(tracers_id, Arc::new(origin));
    }
}

pub fn launching(launch: Launch) {
    // SAFETY: the reference ends with this function.
    let (thread, process) = (unsafe { Thread::current() }, Process::get());
    let origin = thread.step(|state| {
        let tools = Tools::of(process)?;
        let local = &thread.tools;
        let around = state.calls[..state.depth]
            .iter()
            .rfind(|call| call.hook.is_some_and(|hook| hook.watched.is_some()));
        let (around, mut watch) = (around.map(|call| &call.watch), Watch::default());
        if let Some(operation) = launch.kind.operation(tools) {
            let name =
                launch.kernel.map(|kernel| process.names.text(process.name(kernel.to_bytes())));
            let values = [(c"function", Value::Text(launch.function))];
            watch.begin(
                operation,
                name.unwrap_or(launch.function),
                &Values::Listed(&values),
                around,
            );
        }
        let calls = || [&watch].into_iter().chain(around);
        let correlation = calls().map(|call| call.correlation).find(|&id| id != 0);
        let operations = LaunchKind::OF_WORK.iter().filter_map(|kind| kind.operation(tools));
        let started =
            operations.flat_map(|it| &it.contexts).filter(|it| it.is_started.load(Relaxed));
        let seats = started.map(|context| {
            let seat = calls()
                .flat_map(|call| &call.seats)
                .find(|seat| seat.context.number == context.number);
            (context.number, seat.map_or_else(|| local.external(context), |seat| seat.external))
        });
        let (seats, thread) = (seats.collect(), thread::id());
        let origin =
            Origin { correlation: correlation.unwrap_or_else(|| local.new_id()), thread, seats };
        local.launches.borrow_mut().push(watch);
        Some(origin)
    });
    if let Some(Some(tools)) = process.tools.get() {
        tools.gpu.remember(launch.tracers_id, origin.flatten().unwrap_or_default());
    }
}

pub fn launched(launch: Launch, result: i64) {
    thread::step(|_| {
        let watch = Local::with(|local| local.launches.borrow_mut().pop());
        let values = [(c"function", Value::Text(launch.function))];
        watch.map(|mut watch| watch.end(&Values::Listed(&values), result))
    });
}

/// For each activity that the GPU's tracer has reported.
pub fn worked(process: &Process, activity: &Activity) -> Option<()> {
    let tools = process.tools.get()?.as_ref()?;
    let (kind, name, bytes, [start, duration, tracers_id, stream], device) = match *activity {
        Activity::Kernel(Kernel { name, start, duration, correlation, stream, device, .. }) => {
            (LaunchKind::Kernel, name, 0, [start, duration, correlation, stream], device)
        }
        Activity::MemoryCopy(MemoryCopy {
            kind,
            bytes,
            start,
            duration,
            correlation,
            stream,
            device,
            ..
        }) => {
            let launch =
                if kind == CopyKind::Memset { LaunchKind::Memset } else { LaunchKind::Copy };
            (
                launch,
                process.name(kind.name().as_bytes()),
                bytes,
                [start, duration, correlation, stream],
                device,
            )
        }
        _ => return None,
    };
    let operation = kind.operation(tools)?;
    let origin = lock(&tools.gpu.0).iter().find_map(|origins| origins.get(&tracers_id)).cloned();
    let record = abi::Record {
        size: size_of::<abi::Record>(),
        domain: operation.entry.domain,
        operation: operation.entry.id,
        name: process.names.text(name).as_ptr(),
        correlation: origin.as_ref().map_or(0, |origin| origin.correlation),
        external: 0,
        result: 0,
        thread: origin.as_ref().map_or(0, |origin| origin.thread),
        device,
        stream,
        start_ns: start,
        end_ns: start.saturating_add(duration),
        bytes_sent: bytes,
        bytes_received: bytes,
    };
    let add_to_buffers = |_| {
        for context in &operation.contexts {
            let external = match &origin {
                Some(origin) => {
                    origin.seats.iter().find(|seat| seat.0 == context.number).map(|seat| seat.1)
                }
                None => context.is_started.load(Relaxed).then_some(0),
            };
            if let Some((buffer, external)) = context.buffer.zip(external) {
                buffer.add(abi::Record { external, ..record });
            }
        }
    };
    Local::with(|local| local.inside(add_to_buffers));
    Some(())
}
