//! Finds the boundaries of a rank's work in its log, and puts them in the order of time.

use super::cutter::{Boundary, Cutter, Instance, LocalPiece, PollsEnd, Site};
use super::launches::waits_for_gpu;
use super::{PollRun, PollRuns, Speedups};
use crate::median;
use crate::stream::{Listeners, is_collective_file_access};
use rankscope_format::activity::{Activity, Kernel, StretchKind};
use rankscope_format::capture;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{CommId, Enter, NameId, SiteId, Tally};
use rankscope_format::functions::{Function, Mode, Role};
use rankscope_format::kernels::is_communication_kernel;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CallEnd, CallPoint, GpuObservation, Ledger, Observer, Operation, Region, Transfer,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A host that has waited for its GPU goes on within microseconds, which is less than the error of the
/// fit between their clocks. So an operation's end is taken before what the host did this much earlier.
pub const END_TOLERANCE_NS: u64 = 100_000;
const FIRST_FEW: usize = 1 << 13;
const MANY: usize = 1 << 18;

/// Takes the instances, and knows the GPUs' clocks.
pub trait InstanceSink {
    fn instance(&mut self, instance: Instance);
    fn time_on_gpu(&mut self, device: u32, seen: GpuObservation) -> Option<LocalTime>;
    /// The thread has computed between the polls of a run that has just found something.
    fn worked_between_polls(&mut self, _: Site) {}
}

/// A GPU's records and samples reach the log late. Where there may be any, the boundaries are held
/// for a while, and then sorted.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    None,
    UntilReleased,
    /// For the first reading. It gives way to `None`, or once a GPU shows, to `Many`.
    FirstFew,
    Many,
}

enum OnGpu {
    Start(GpuObservation, u32, Boundary),
    End { start: GpuObservation, end: GpuObservation, device: u32 },
}

pub struct Boundaries<S> {
    pub sink: S,
    cutter: Cutter,
    hold: Hold,
    held: Vec<(LocalTime, Boundary)>,
    /// Their times are worked out when they are released, when more is known of the GPUs' clocks.
    on_gpus: Vec<OnGpu>,
    speedups: Speedups,
    is_paused: bool,
    /// Until then, its calls on a store are part of its start-up.
    has_comm: bool,
    polls: PollRuns,
    /// The site of the latest poll that found nothing, and when that ended.
    last_poll: (Site, LocalTime),
    /// The run that the last call has ended by finding something.
    found_by: Option<PollRun>,
    /// The call that is about to end has completed a transfer.
    has_completed: bool,
    listeners: Listeners,
    devices: FxHashMap<CommId, u32>,
    communication_kernels: FxHashSet<NameId>,
    /// A capture has begun or ended. Work with kernels cannot be compared with work without them.
    ignores_kernels: bool,
    /// The runtime's functions that wait for a GPU.
    synchronising: FxHashSet<NameId>,
    /// The operations that have yet to start.
    enqueued: FxHashMap<u64, Boundary>,
}

impl<S: InstanceSink> Boundaries<S> {
    /// `checkpoint` is the one with which the log begins.
    pub fn new(
        sink: S,
        hold: Hold,
        main_thread: u32,
        checkpoint: &Ledger,
        speedups: Speedups,
    ) -> Self {
        let definitions = &checkpoint.definitions;
        let devices = definitions.comms.iter().filter_map(|(&id, it)| Some((id, it.comm.device?)));
        let named = |is_meant: fn(&str) -> bool| {
            definitions.names.iter().filter(|(_, name)| is_meant(name)).map(|(&id, _)| id).collect()
        };
        Self {
            sink,
            cutter: Cutter::new(&speedups.factors),
            hold,
            held: Vec::new(),
            on_gpus: Vec::new(),
            speedups,
            is_paused: checkpoint.activities.pauses.is_on(),
            has_comm: !definitions.comms.is_empty(),
            polls: PollRuns::default(),
            last_poll: Default::default(),
            found_by: None,
            has_completed: false,
            listeners: Listeners::of(main_thread),
            devices: devices.collect(),
            communication_kernels: named(is_communication_kernel),
            ignores_kernels: false,
            synchronising: named(waits_for_gpu),
            enqueued: FxHashMap::default(),
        }
    }

    /// Whether time in its calls is communication. Questions with local answers and a rank's own file
    /// accesses are part of its work. Most of NCCL's calls only enqueue.
    #[inline(always)]
    fn is_communication(&self, function: &Function) -> bool {
        match function.role {
            Role::Query => false,
            Role::Read | Role::Write => is_collective_file_access(function),
            Role::Create(_) | Role::Free | Role::Finalize => true,
            Role::AwaitKey | Role::SetKey => self.has_comm,
            _ => !function.api.runs_on_gpu(),
        }
    }

    pub fn held(&self) -> usize {
        self.held.len() + self.on_gpus.len()
    }

    /// Cuts at the boundaries before `time`.
    pub fn release(&mut self, time: LocalTime) {
        let (on_gpus, first) = (std::mem::take(&mut self.on_gpus), self.held.len());
        for on_gpu in on_gpus.into_iter().rev() {
            let placed = self.place(on_gpu);
            self.held.extend(placed);
        }
        self.held[first..].reverse();
        self.held.sort_by_key(|&(time, _)| time);
        for (time, boundary) in self.held.drain(..self.held.partition_point(|it| it.0 < time)) {
            self.cutter.take(time, boundary).into_iter().for_each(|it| self.sink.instance(it));
        }
    }

    fn place(&mut self, on_gpu: OnGpu) -> Option<(LocalTime, Boundary)> {
        match on_gpu {
            OnGpu::Start(seen, device, boundary) => {
                Some((self.sink.time_on_gpu(device, seen)?, boundary))
            }
            OnGpu::End { start, end, device } => {
                let length = end.gpu.0.saturating_sub(start.gpu.0);
                let end = self.sink.time_on_gpu(device, end)?;
                // It stays clear of its own start, which may be placed with another offset.
                let due = end - (length - length / 100).saturating_sub(10).min(END_TOLERANCE_NS);
                Some((due, Boundary::OperationEnd { device, end }))
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, time: LocalTime, boundary: Boundary) {
        if self.is_paused && !matches!(boundary, Boundary::Speedup { .. }) {
            return;
        }
        if self.hold != Hold::None {
            self.hold_back(time, boundary);
        } else if let Some(instance) = self.cutter.take(time, boundary) {
            self.sink.instance(instance);
        }
    }

    fn hold_back(&mut self, time: LocalTime, boundary: Boundary) {
        self.held.push((time, boundary));
        self.make_room();
    }

    fn make_room(&mut self) {
        if self.hold == Hold::FirstFew && self.held.len() >= FIRST_FEW {
            self.release(LocalTime::MAX);
            self.hold = Hold::None;
        } else if self.hold == Hold::Many && self.held() >= MANY {
            self.release(LocalTime::ZERO);
            self.release(median(self.held.iter().map(|it| it.0)).unwrap_or_default() + 1);
        }
    }

    fn see_gpu(&mut self) {
        if self.hold != Hold::UntilReleased {
            self.hold = Hold::Many;
        }
    }

    fn push_on_gpu(&mut self, device: u32, seen: GpuObservation, on_gpu: OnGpu) {
        if self.sink.time_on_gpu(device, seen).is_some() && !self.is_paused {
            self.see_gpu();
            self.on_gpus.push(on_gpu);
            self.make_room();
        }
    }

    #[inline(always)]
    fn enter(&mut self, thread: u32, enter: &Enter) {
        if let Some(run) = self.polls.end(thread) {
            self.end_polls(run, self.last_poll.1, PollsEnd::Unfinished);
        }
        if !self.listeners.is_listener(thread) {
            self.push(enter.time, Boundary::Enter((enter.site, enter.function)));
        }
    }

    #[inline(always)]
    fn leave(&mut self, thread: u32, enter: &Enter, end: LocalTime) {
        if !self.listeners.is_listening(thread, enter.time, end) {
            self.push(end, Boundary::Leave((enter.site, enter.function)));
        }
    }

    /// Only the main thread's polls are followed. Another's are most likely a progress thread's.
    fn add_polls(&mut self, thread: u32, site: Site, run: PollRun, end: LocalTime) {
        if self.listeners.is_main(thread) {
            if self.polls.add(thread, run) {
                self.push(run.since, Boundary::FirstPoll(site));
            }
            self.last_poll = (site, end);
        }
    }

    fn end_polls(&mut self, run: PollRun, time: LocalTime, end: PollsEnd) {
        let (site, is_tight) = (self.last_poll.0, run.is_tight(time.since(run.since)));
        let piece = (!is_tight).then_some(LocalPiece::BetweenPolls { site, end });
        self.push(time, Boundary::AfterPolls { site, piece, inside: run.inside });
    }

    fn poll(&mut self, thread: u32, call: &Call, end: LocalTime) {
        let (enter, site) = (&call.enter, (call.enter.site, call.enter.function));
        if !self.has_completed && call.status.is_none() {
            let run = PollRun { since: enter.time, polls: 1, inside: end.since(enter.time) };
            return self.add_polls(thread, site, run, end);
        }
        match self.polls.end(thread) {
            Some(run) if run.may_be_a_wait() => {
                self.found_by = Some(run);
                self.end_polls(run, enter.time, PollsEnd::Found)
            }
            Some(run) => self.end_polls(run, enter.time, PollsEnd::FoundSoon),
            None if self.listeners.is_main(thread) => self.enter(thread, enter),
            None => return,
        }
        self.leave(thread, enter, end);
    }

    fn start_operation(&mut self, operation: u64, seen: GpuObservation) {
        if let Some(boundary @ Boundary::OperationStart { device, .. }) =
            self.enqueued.remove(&operation)
        {
            self.push_on_gpu(device, seen, OnGpu::Start(seen, device, boundary));
        }
    }

    fn device(&self, operation: &Operation) -> u32 {
        self.devices.get(&operation.what.comm).copied().unwrap_or(0)
    }

    fn speed_up(&mut self, region: NameId, time: LocalTime, begins: bool) {
        if let Some(&index) = self.speedups.regions.get(&region) {
            self.push(time, Boundary::Speedup { index, begins });
        }
    }
}

impl<S: InstanceSink> Observer for Boundaries<S> {
    fn wants_calls(&self) -> bool {
        false
    }

    fn defined(&mut self, definition: &Definition) {
        match definition {
            Definition::Comm(id, comm) => {
                self.has_comm = true;
                self.devices.extend(comm.device.map(|it| (*id, it)))
            }
            Definition::Capture(it) if it.kind == capture::Kind::Gpu && !it.is_declined() => {
                self.ignores_kernels = true;
            }
            Definition::Name(id, name) if is_communication_kernel(name) => {
                self.communication_kernels.insert(*id);
            }
            Definition::Name(id, name) if waits_for_gpu(name) => _ = self.synchronising.insert(*id),
            _ => {}
        }
    }

    #[inline(always)]
    fn entered(&mut self, thread: &Thread, Call { function, enter, .. }: &Call) {
        (self.has_completed, self.found_by) = (false, None);
        if function.enqueues_operation() {
            self.push(enter.time, Boundary::Launch((enter.site, enter.function)));
        } else if function.mode != Mode::Poll && self.is_communication(function) {
            self.enter(thread.id, enter);
        }
    }

    #[inline(always)]
    fn transfer_ended(&mut self, _: &Transfer, completed: Option<CallPoint>) {
        self.has_completed |= completed.is_some();
    }

    #[inline(always)]
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        match call.function.mode {
            _ if !self.is_communication(call.function) => {}
            Mode::Poll => self.poll(thread.id, call, ending.time()),
            _ => self.leave(thread.id, &call.enter, ending.time()),
        }
    }

    #[inline(always)]
    fn brief_call(&mut self, thread: &Thread, function: &Function, enter: &Enter, end: LocalTime) {
        if function.api.runs_on_gpu() {
            return self.push(enter.time, Boundary::Launch((enter.site, enter.function)));
        }
        self.enter(thread.id, enter);
        self.leave(thread.id, enter, end);
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        if tally.lost != 0 {
            self.gap(tally.first);
        } else if self.is_communication(tally.function.function()) {
            let run = PollRun { since: tally.first, polls: tally.calls, inside: tally.time };
            self.add_polls(thread.id, (tally.site, tally.function), run, tally.last);
        }
    }

    fn gap(&mut self, since: LocalTime) {
        self.polls = PollRuns::default();
        self.push(since, Boundary::Break);
    }

    fn enqueued(&mut self, operation: &Operation) {
        let Operation { what, origin, is_replay, .. } = *operation;
        let site = origin.map_or((SiteId(0), what.function), |call| (call.site, call.function));
        let launched = origin.filter(|_| !is_replay).map(|call| call.entered);
        let start = Boundary::OperationStart { device: self.device(operation), site, launched };
        self.enqueued.insert(what.operation, start);
    }

    fn operation(&mut self, operation: &Operation) {
        let (id, device) = (operation.what.operation, self.device(operation));
        if let Some(start) = operation.start {
            self.start_operation(id, start);
        }
        self.enqueued.remove(&id);
        if let Some((start, end)) = operation.start.zip(operation.end) {
            self.push_on_gpu(device, end, OnGpu::End { start, end, device });
        }
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        self.speed_up(region.name, end, false);
    }

    #[inline]
    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        match *activity {
            Activity::RegionBegun(region) => self.speed_up(region.name, time, true),
            Activity::Started(started) => {
                let seen = GpuObservation { gpu: started.start, host: time };
                self.start_operation(started.operation, seen);
            }
            Activity::Kernel(_) | Activity::RuntimeCall(_) if self.ignores_kernels => {}
            Activity::Kernel(kernel) if !self.communication_kernels.contains(&kernel.name) => {
                let Kernel { start, device, name, duration, correlation, .. } = kernel;
                self.see_gpu();
                self.push(start, Boundary::Kernel { device, name, duration, correlation });
            }
            // Only a replay needs these.
            Activity::RuntimeCall(call) if self.hold == Hold::UntilReleased => {
                let (correlation, end) = (call.correlation, call.start + call.duration);
                match self.synchronising.contains(&call.name) {
                    true => self.push(end, Boundary::Synchronised),
                    false => self.push(call.start, Boundary::RuntimeCall { correlation, end }),
                }
            }
            Activity::Stretch(stretch) if stretch.kind == StretchKind::Polling => {
                let run = self.found_by.take().filter(|run| run.has_work(&stretch.time));
                run.inspect(|_| self.sink.worked_between_polls(self.last_poll.0));
            }
            Activity::StackSample(sample) => {
                let indices = self.speedups.frames.get(&sample.innermost).cloned();
                for index in indices.into_iter().flatten() {
                    let end = sample.start + sample.duration;
                    self.push(sample.start, Boundary::Speedup { index, begins: true });
                    self.push(end, Boundary::Speedup { index, begins: false });
                }
            }
            Activity::Paused(_) => {
                self.gap(time);
                self.is_paused = true;
            }
            Activity::Resumed(_) => {
                self.polls = PollRuns::default();
                self.is_paused = false;
            }
            _ => {}
        }
    }
}
