//! Restates the SDK's records as activities.

use super::counters::Reading;
use super::symbols;
use crate::ccl::GroupPayload;
use crate::gpu::{ForeignClock, amd_device, record};
use crate::process::Process;
use crate::sampling;
use rankscope_format::activity::{CopyKind, Discarded, Kernel, MemoryCopy, RuntimeCall};
use rankscope_format::definition::Definition;
use rankscope_format::event::NameId;
use rankscope_vendor::amd::sdk::{self, Dispatch, Gpu, HipCall, Record, Sdk, Transfer, hip_number};
use rankscope_vendor::stamps;
use rustc_hash::FxHashMap;
use std::{array, env};

/// Copies have no queue. Those of kernels are numbered from 1.
const STREAM_OF_COPIES: u64 = 0;

#[derive(Default)]
pub struct RocmConverter {
    clock: ForeignClock,
    /// None until the first record is written.
    gpus: Option<Vec<Gpu>>,
    /// By agent.
    devices: FxHashMap<u64, u32>,
    queues: FxHashMap<u64, u64>,
    call_names: FxHashMap<i32, NameId>,
    /// By the kernel's id and the kinds of its payload.
    kernels: FxHashMap<(u64, u16), Known>,
    reading: Option<Reading>,
}

#[derive(Clone, Copy)]
struct Known {
    name: NameId,
    registers: u32,
    communicates: bool,
    is_ours: bool,
}

impl RocmConverter {
    pub fn write(&mut self, sdk: &Sdk, records: Vec<Record>, lost: u64) {
        let process = Process::get();
        self.gpus.get_or_insert_with(|| {
            process.define(&Definition::GpuTracer(sdk.to_string()));
            sdk.gpus().unwrap_or_default()
        });
        self.clock.follow(|| sdk.now().ok());
        for record in records {
            match record {
                Record::Call(call) => self.call(sdk, &call),
                Record::Dispatch(dispatch) => self.kernel(&dispatch),
                Record::Copy(copy) => self.copy(&copy),
                Record::Counted(counted) => {
                    let kernel = self.known(counted.launch.kernel, GroupPayload::default()).name;
                    let device = self.device(counted.launch.agent);
                    let unfinished = self.reading.replace(Reading::new(&counted, kernel, device));
                    unfinished
                        .into_iter()
                        .for_each(|reading| process.rocm.counters.record(reading));
                }
                Record::Value { instance, value } => {
                    let whole =
                        self.reading.take_if(|it| it.add(sdk.counter_of(instance).ok(), value));
                    whole.into_iter().for_each(|reading| process.rocm.counters.record(reading));
                }
            }
        }
        if lost != 0 {
            record(Discarded { records: lost });
        }
    }

    fn call(&mut self, sdk: &Sdk, call: &HipCall) {
        if Some(call.thread) == sampling::calling_thread() {
            return;
        }
        let name = || Process::get().name(sdk.call_name(call.operation).as_bytes());
        record(RuntimeCall {
            start: self.clock.ours(call.start),
            duration: call.end.saturating_sub(call.start),
            correlation: call.correlation,
            name: *self.call_names.entry(call.operation).or_insert_with(name),
            thread: call.thread,
            result: 0,
        });
    }

    fn kernel(&mut self, Dispatch { work, launch }: &Dispatch) {
        let payload = GroupPayload::from_word(work.label);
        let Known { name, registers, communicates, is_ours } = self.known(launch.kernel, payload);
        if is_ours {
            return;
        }
        let next_queue = self.queues.len() as u64 + 1;
        record(Kernel {
            start: self.clock.ours(work.start),
            duration: work.end.saturating_sub(work.start),
            correlation: work.correlation,
            name,
            device: self.device(launch.agent),
            stream: *self.queues.entry(launch.queue).or_insert(next_queue),
            graph: 0,
            grid: array::from_fn(|axis| launch.grid[axis].div_ceil(launch.workgroup[axis].max(1))),
            block: launch.workgroup,
            registers,
            shared_memory: launch.group_memory,
            bytes: if communicates { payload.bytes() } else { 0 },
        });
    }

    /// RCCL has one kernel for all its collectives, so the name says which this one carried out.
    fn known(&mut self, kernel: u64, payload: GroupPayload) -> Known {
        *self.kernels.entry((kernel, payload.kinds())).or_insert_with(|| {
            let symbol = symbols::of(kernel);
            let communicates = symbol.communicates();
            let name = match communicates && payload.kinds() != 0 {
                true => format!("{} [{payload}]", symbol.name),
                false => symbol.name.to_string(),
            };
            let name = Process::get().name(name.as_bytes());
            let is_ours = symbol.name.as_bytes() == stamps::KERNEL.to_bytes();
            Known { name, registers: symbol.registers, communicates, is_ours }
        })
    }

    fn copy(&mut self, &Transfer { work, to, from, bytes }: &Transfer) {
        let (kind, agent) = match work.operation {
            sdk::HOST_TO_DEVICE => (CopyKind::HostToDevice, to),
            sdk::DEVICE_TO_HOST => (CopyKind::DeviceToHost, from),
            sdk::DEVICE_TO_DEVICE if to == from => (CopyKind::WithinDevice, from),
            sdk::DEVICE_TO_DEVICE => (CopyKind::BetweenDevices, from),
            sdk::HOST_TO_HOST => (CopyKind::HostToHost, from),
            _ => (CopyKind::Other, from),
        };
        record(MemoryCopy {
            start: self.clock.ours(work.start),
            duration: work.end.saturating_sub(work.start),
            correlation: work.correlation,
            kind,
            device: self.device(agent),
            stream: STREAM_OF_COPIES,
            graph: 0,
            bytes,
        });
    }

    /// 0 for an agent that is no GPU.
    fn device(&mut self, agent: u64) -> u32 {
        *self.devices.entry(agent).or_insert_with(|| {
            let Some(gpu) = self.gpus.iter().flatten().find(|gpu| gpu.agent == agent) else {
                return 0;
            };
            let number = hip_number(gpu.index, |name| env::var(name).ok());
            Process::get()
                .define(&Definition::Device(number, amd_device(gpu.name.clone(), gpu.address)));
            number
        })
    }
}
