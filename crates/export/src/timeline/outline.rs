//! Where and when GPU work, runtime calls and regions are drawn. Both readings of a rank ask here.

use super::canvas::{Cause, Link};
use super::describe::Describer;
use super::landing::HEAD_START_NS;
use super::shelf::{OfComm, OfGpu, OfThread, Shelf};
use rankscope_format::activity::{Activity, GpuTime, Kernel, MemoryCopy, Probed, StackSample};
use rankscope_format::definition::Thread;
use rankscope_format::event::CommId;
use rankscope_format::ledger::{Operation, Region};
use rankscope_trace::{GpuClock, History, Rank};
use std::collections::BTreeMap;

/// A slice without its name and arguments.
#[derive(Clone, Copy)]
pub struct Outline {
    pub shelf: Shelf,
    pub begin: u64,
    pub end: u64,
    pub link: Option<Link>,
}

/// What is known of an operation's time on the GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Timed,
    NeverFinished,
    NeverStarted,
    Untimed,
}

#[derive(Clone)]
pub struct Outliner<'a> {
    pub rank: &'a Rank,
    pub describer: &'a Describer<'a>,
    clocks: &'a BTreeMap<u32, GpuClock>,
    /// The last moment at which the process is known to have lived.
    log_end: u64,
    /// The last operation that the library has said was over, with or without its times.
    finished: Option<u64>,
}

impl<'a> Outliner<'a> {
    pub fn new(rank: &'a Rank, history: &'a History, describer: &'a Describer<'a>) -> Self {
        let log_end = rank.identity.started.ns.saturating_add(history.wall_ns);
        Self { rank, describer, clocks: history.gpu_clocks(), log_end, finished: None }
    }

    pub fn span(&self, shelf: Shelf, begin: u64, end: u64) -> Outline {
        let [begin, end] = [begin, end].map(|time| self.rank.world_time(time));
        Outline { shelf, begin, end: end.max(begin), link: None }
    }

    /// Must hear every activity. None for one that is not a slice by itself.
    pub fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) -> Option<Outline> {
        let cause = |id| (id != 0).then_some(Cause::Correlation(id));
        let (shelf, start, duration, link) = match *activity {
            Activity::Kernel(Kernel { start, duration, correlation, device, stream, .. })
            | Activity::MemoryCopy(MemoryCopy {
                start,
                duration,
                correlation,
                device,
                stream,
                ..
            }) => {
                let link = cause(correlation).map(Link::Follows);
                (Shelf::Gpu(device, OfGpu::Stream(stream)), start, duration, link)
            }
            Activity::RuntimeCall(call) => {
                let link = cause(call.correlation).map(Link::Is);
                (Shelf::of_calls(call.thread), call.start, call.duration, link)
            }
            Activity::ChannelSpan(span) => {
                let start = self.host_time(span.comm, span.start);
                let start = start.unwrap_or(time.saturating_sub(span.duration));
                (self.shelf(span.comm, OfComm::Channel(span.channel)), start, span.duration, None)
            }
            Activity::ProxyStep(step) => {
                let part = OfComm::Proxy { channel: step.channel, is_send: step.is_send };
                let waits = [step.first_wait, step.second_wait, step.third_wait];
                let duration = waits.into_iter().fold(0, u64::saturating_add);
                (self.shelf(step.comm, part), step.start, duration, None)
            }
            Activity::Probed(Probed {
                start,
                duration,
                kernel,
                device,
                stream,
                block,
                group,
                ..
            }) => {
                let lane = Shelf::Gpu(device, OfGpu::Probes { kernel, stream, block, group });
                let clock = self.clock_of(device)?;
                let end = clock.host_time(GpuTime(start.0.saturating_add(duration)));
                return Some(self.span(lane, clock.host_time(start), end));
            }
            Activity::Mark(_) => (Shelf::Thread(thread.id, OfThread::Marks), time, 0, None),
            Activity::Finished(finished) => {
                self.finished = Some(finished.operation);
                return None;
            }
            _ => return None,
        };
        Some(Outline { link, ..self.span(shelf, start, start.saturating_add(duration)) })
    }

    pub fn operation(&self, operation: &Operation) -> Outline {
        let comm = operation.what.comm;
        let start = operation.start.map(|seen| self.host_time(comm, seen.gpu).unwrap_or(seen.host));
        // Within its error, the clock may put an operation before its cause.
        let after_call = operation.origin.map(|call| call.entered.saturating_add(HEAD_START_NS));
        let earliest = after_call.max(operation.not_before).unwrap_or(0);
        let begin = start.unwrap_or(operation.enqueued).max(earliest);
        let end = match self.fate(operation) {
            Fate::NeverFinished => self.log_end,
            _ => begin.saturating_add(operation.duration().unwrap_or(0)),
        };
        let link = operation.origin.map(|origin| Link::Follows(Cause::Call(origin.call)));
        Outline { link, ..self.span(self.shelf(comm, OfComm::Operations), begin, end) }
    }

    pub fn region(&self, region: &Region, end: u64) -> Outline {
        let nested = |_| Shelf::Thread(region.thread, OfThread::Regions);
        self.span(region.depth.map_or(Shelf::Ranges, nested), region.start, end)
    }

    pub fn sample(&self, &StackSample { start, duration, thread, .. }: &StackSample) -> Outline {
        self.span(Shelf::Thread(thread, OfThread::Stacks), start, start.saturating_add(duration))
    }

    pub fn fate(&self, Operation { what, start, end, .. }: &Operation) -> Fate {
        match (start, end) {
            (Some(_), Some(_)) => Fate::Timed,
            _ if !what.is_timed || self.finished == Some(what.operation) => Fate::Untimed,
            (Some(_), None) => Fate::NeverFinished,
            (None, _) => Fate::NeverStarted,
        }
    }

    /// That of the communicator's GPU. None if no operation has finished there.
    pub fn clock(&self, comm: CommId) -> Option<&GpuClock> {
        self.clock_of(self.describer.definitions().device_of(comm))
    }

    pub fn clock_of(&self, device: u32) -> Option<&GpuClock> {
        self.clocks.get(&device)
    }

    fn host_time(&self, comm: CommId, time: GpuTime) -> Option<u64> {
        Some(self.clock(comm)?.host_time(time))
    }

    fn shelf(&self, comm: CommId, part: OfComm) -> Shelf {
        let device = self.describer.definitions().device_of(comm);
        Shelf::Gpu(device, OfGpu::Comm(self.describer.comm_number(comm), part))
    }
}
