//! Kernels and copies. Callbacks get the driver's call that launches one. Buffers get the work
//! itself, up to a second after it has ended, with the ids that its launch had.

use super::values::{Value, Values};
use super::{Local, Operation, ToolCall, Tools};
use crate::process::{Process, lock};
use crate::thread::{self, Thread};
use rankscope_format::activity::{Activity, CopyKind};
use rankscope_sdk::abi::{self, DOMAIN_COPY, DOMAIN_KERNEL};
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// A graph's launch has any amount of work, so nothing says when its ids can be forgotten.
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

/// The latest launches, and those before them. Work that a tool has launched has no subscribers.
#[derive(Default)]
pub(super) struct Shared(Mutex<[FxHashMap<u64, Arc<LaunchIds>>; 2]>);

#[derive(Default)]
struct LaunchIds {
    correlation: u64,
    thread: u32,
    /// Each context that was started, by number, with its external id.
    subscribers: Vec<(usize, u64)>,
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

pub fn launching(launch: Launch) {
    // SAFETY: the reference ends with this function.
    let (thread, process) = (unsafe { Thread::current() }, Process::get());
    let ids = thread.with_state(|state| {
        let tools = Tools::of(process)?;
        let local = &thread.tools;
        let mut open = state.calls[..state.depth].iter();
        let around = open.rfind(|call| call.hook.is_some_and(|hook| hook.tool_operation.is_some()));
        let (around, mut tool_call) = (around.map(|call| &call.tool_call), ToolCall::default());
        if let Some(operation) = launch.kind.operation(tools) {
            let name =
                launch.kernel.map(|kernel| process.names.text(process.name(kernel.to_bytes())));
            let values = [(c"function", Value::Text(launch.function))];
            let name = name.unwrap_or(launch.function);
            tool_call.begin(operation, name, &Values::Listed(&values), around);
        }
        let calls = || [&tool_call].into_iter().chain(around);
        let correlation = calls().map(|call| call.correlation).find(|&id| id != 0);
        let operations = LaunchKind::OF_WORK.iter().filter_map(|kind| kind.operation(tools));
        let started =
            operations.flat_map(|it| &it.contexts).filter(|it| it.is_started.load(Relaxed));
        let subscribers = started.map(|context| {
            let own = calls().find_map(|call| call.subscriber(context));
            (context.number, own.map_or_else(|| local.external(context), |it| it.external))
        });
        let subscribers = subscribers.collect();
        let correlation = correlation.unwrap_or_else(|| local.new_id());
        let ids = LaunchIds { correlation, thread: thread::id(), subscribers };
        local.launches.borrow_mut().push(tool_call);
        Some(ids)
    });
    if let Some(Some(tools)) = process.tools.get() {
        let [latest, earlier] = &mut *lock(&tools.gpu.0);
        if latest.len() >= REMEMBERED {
            *earlier = std::mem::take(latest);
        }
        latest.insert(launch.tracers_id, Arc::new(ids.flatten().unwrap_or_default()));
    }
}

pub fn launched(launch: Launch, result: i64) {
    thread::with_state(|_| {
        let tool_call = Local::with(|local| local.launches.borrow_mut().pop());
        let values = [(c"function", Value::Text(launch.function))];
        tool_call.map(|mut tool_call| tool_call.end(&Values::Listed(&values), result))
    });
}

/// For each activity that the GPU's tracer has reported.
pub fn gpu_work_ended(process: &Process, activity: &Activity) -> Option<()> {
    let tools = process.tools.get()?.as_ref()?;
    let (kind, name, bytes, start, duration, tracers_id, stream, device) = match *activity {
        Activity::Kernel(it) => {
            let kind = LaunchKind::Kernel;
            (kind, it.name, 0, it.start, it.duration, it.correlation, it.stream, it.device)
        }
        Activity::MemoryCopy(it) => {
            let kind =
                if it.kind == CopyKind::Memset { LaunchKind::Memset } else { LaunchKind::Copy };
            let name = process.name(it.kind.name().as_bytes());
            (kind, name, it.bytes, it.start, it.duration, it.correlation, it.stream, it.device)
        }
        _ => return None,
    };
    let operation = kind.operation(tools)?;
    let ids = lock(&tools.gpu.0).iter().find_map(|launches| launches.get(&tracers_id)).cloned();
    let record = abi::Record {
        size: size_of::<abi::Record>(),
        domain: operation.entry.domain,
        operation: operation.entry.id,
        name: process.names.text(name).as_ptr(),
        correlation: ids.as_ref().map_or(0, |ids| ids.correlation),
        external: 0,
        result: 0,
        thread: ids.as_ref().map_or(0, |ids| ids.thread),
        device,
        stream,
        start_ns: start.0,
        end_ns: (start + duration).0,
        bytes_sent: bytes,
        bytes_received: bytes,
    };
    let add_to_buffers = |_| {
        for context in &operation.contexts {
            let external = match &ids {
                Some(ids) => {
                    ids.subscribers.iter().find(|it| it.0 == context.number).map(|it| it.1)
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
