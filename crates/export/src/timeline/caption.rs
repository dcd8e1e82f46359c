//! The names and the arguments of slices that are not MPI or NCCL calls.

use super::canvas::Value::*;
use super::canvas::{Argument, Arguments, Slice, if_known, unless_zero};
use super::describe;
use super::extent::OperationState;
use crate::names::RankNames;
use rankscope_format::activity::{Activity, Dimensions, Kernel, ProxyStep};
use rankscope_format::event::{NameId, known_size};
use rankscope_format::rank::CommRank;
use rankscope_ledger::{Operation, Region};
use rankscope_trace::short_kernel_name;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

const UNNAMED: &str = "unnamed";
const LONGEST_NAME: usize = 120;

/// Makes slices that have no times yet.
pub struct Captions<'a> {
    names: &'a RankNames<'a>,
    /// Most names are not kernels', and are never shortened.
    short_kernels: FxHashMap<NameId, OnceCell<String>>,
}

fn launch_arguments(graph: u64, correlation: u64) -> Arguments<'static> {
    let mut arguments = Vec::with_capacity(7);
    arguments.push(("correlation", Unsigned(correlation)));
    arguments.extend(unless_zero("graph", graph));
    arguments
}

impl<'a> Captions<'a> {
    pub fn new(names: &'a RankNames<'a>) -> Self {
        let ids = names.rank.definitions().names.keys();
        Self { names, short_kernels: ids.map(|&id| (id, OnceCell::new())).collect() }
    }

    pub fn activity(&self, activity: &Activity) -> Option<Slice<'_>> {
        Some(match activity {
            Activity::Kernel(kernel) => self.kernel(kernel),
            Activity::MemoryCopy(copy) => {
                let mut arguments = launch_arguments(copy.graph, copy.correlation);
                arguments.extend(unless_zero("bytes", copy.bytes));
                Slice::new(copy.kind.name(), "memory", arguments)
            }
            Activity::RuntimeCall(call) => {
                let mut arguments = vec![("correlation", Unsigned(call.correlation))];
                arguments.extend((call.result != 0).then(|| ("error", Signed(call.result.into()))));
                Slice::new(self.name(call.name), "runtime", arguments)
            }
            Activity::ChannelSpan(span) => {
                let mut arguments = vec![("operation", Unsigned(span.operation))];
                arguments.extend(self.clock_error(self.names.device(span.comm)));
                Slice::new("channel", "channel", arguments)
            }
            Activity::ProxyStep(step) => self.proxy_step(step),
            Activity::Probed(probed) => {
                let arguments = match probed.depth {
                    0 => Vec::from_iter(self.clock_error(probed.device)),
                    _ => vec![("size", Unsigned(probed.size)), ("value", Unsigned(probed.value))],
                };
                let category = if probed.is_instant { "probe instant" } else { "probe" };
                Slice::new(self.name(probed.name), category, arguments)
            }
            Activity::Collection(collection) => {
                let arguments = vec![("generation", Unsigned(collection.generation.into()))];
                Slice::new("garbage collection", "gc", arguments)
            }
            Activity::Mark(mark) => Slice::new(self.name(mark.name), "mark", Vec::new()),
            _ => return None,
        })
    }

    pub fn operation(&self, operation: &Operation, state: OperationState) -> Slice<'_> {
        let Operation { what, origin, .. } = operation;
        let function = what.function.function();
        let mut arguments = Vec::with_capacity(14);
        arguments.extend(origin.and_then(|call| describe::site(self.names, call.site)));
        arguments.extend([
            ("operation", Unsigned(what.operation)),
            ("channels", Unsigned(what.channels.into())),
            ("replay", Flag(operation.is_replay)),
            ("enqueued_ns", Unsigned(self.names.rank.job_time(operation.enqueued).0)),
        ]);
        arguments.extend(if_known("bytes", known_size(what.bytes)));
        arguments.extend(if_known("communicator", self.names.comm_number(what.comm)));
        arguments.extend(if_known("sequence", operation.sequence));
        arguments.extend(operation.start.and(self.clock_error(self.names.device(what.comm))));
        let choices = [("algorithm", what.algorithm), ("protocol", what.protocol)];
        let choices = choices.into_iter().filter(|&(_, id)| id != NameId::default());
        arguments.extend(choices.map(|(key, id)| (key, Label(self.name(id)))));
        if what.peer != CommRank::NONE {
            let key = if function.is_collective() { "root" } else { "peer" };
            arguments.push((key, describe::peer(self.names, what.comm, what.peer)));
        }
        let (flag, words) = match state {
            OperationState::Timed => return Slice::new(&function.name, "operation", arguments),
            OperationState::NeverFinished => ("never_finished", "never finished"),
            OperationState::NeverStarted => ("never_started", "never started"),
            OperationState::Untimed => ("untimed", "untimed"),
        };
        arguments.push((flag, Flag(true)));
        Slice::new(format!("{} ({words})", function.name), "operation", arguments)
    }

    pub fn region(&self, region: &Region, was_ended: bool) -> Slice<'_> {
        let arguments = Vec::from_iter((!was_ended).then_some(("never_ended", Flag(true))));
        Slice::new(self.name(region.name), "region", arguments)
    }

    fn kernel(&self, kernel: &Kernel) -> Slice<'_> {
        let full = self.names.kernel(kernel.name).filter(|it| !it.is_empty()).unwrap_or(UNNAMED);
        let short = self.short_kernels.get(&kernel.name);
        let short =
            short.map_or(full, |short| short.get_or_init(|| short_kernel_name(full, LONGEST_NAME)));
        let shape = |[x, y, z]: Dimensions| Text(format!("{x}x{y}x{z}"));
        let mut arguments = launch_arguments(kernel.graph, kernel.correlation);
        // An imported kernel may lack these.
        if kernel.block != Dimensions::default() {
            arguments.extend([("grid", shape(kernel.grid)), ("block", shape(kernel.block))]);
            arguments.extend(unless_zero("registers", kernel.registers));
            arguments.push(("shared_memory", Unsigned(kernel.shared_memory.into())));
        }
        arguments.extend(unless_zero("bytes", kernel.bytes));
        arguments.extend((full != short).then_some(("full_name", Label(full))));
        Slice::new(short, "kernel", arguments)
    }

    fn proxy_step(&self, step: &ProxyStep) -> Slice<'_> {
        let (name, waits) = match step.is_send {
            true => ("send step", ["gpu_wait_ns", "peer_wait_ns", "network_wait_ns"]),
            false => ("receive step", ["network_wait_ns", "flush_wait_ns", "gpu_wait_ns"]),
        };
        let mut arguments = vec![
            ("operation", Unsigned(step.operation)),
            ("step", Unsigned(step.step.into())),
            ("bytes", Unsigned(step.bytes)),
            ("peer", describe::peer(self.names, step.comm, step.peer)),
        ];
        arguments.drain(..usize::from(step.operation == 0));
        let times = [step.first_wait, step.second_wait, step.third_wait];
        arguments.extend(waits.into_iter().zip(times.map(Unsigned)));
        Slice::new(name, "proxy", arguments)
    }

    fn clock_error(&self, device: u32) -> Option<Argument<'static>> {
        if_known("clock_error_ns", self.names.rank.gpu_clocks().get(&device)?.error_ns)
    }

    fn name(&self, id: NameId) -> &'a str {
        let name = self.names.rank.definitions().name(id);
        if name.is_empty() { UNNAMED } else { name }
    }
}
