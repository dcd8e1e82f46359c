//! Where and when GPU work, runtime calls and regions are drawn. Both readings of a rank ask here.

use super::arrow_ends::HEAD_START_NS;
use super::canvas::{Cause, Link};
use super::track_group::{OfComm, OfGpu, OfThread, TrackGroup};
use crate::Cut;
use crate::names::RankNames;
use rankscope_format::activity::{Activity, GpuTime, Probed, StackSample};
use rankscope_format::capture;
use rankscope_format::definition::Thread;
use rankscope_format::event::CommId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Operation, Region};
use rankscope_model::JobTime;

/// A slice without its name and arguments.
#[derive(Clone, Copy)]
pub struct Extent {
    pub group: TrackGroup,
    pub begin: JobTime,
    pub end: JobTime,
    pub link: Option<Link>,
    /// Of a region or a probe that nests with the others of its group.
    pub depth: Option<u32>,
}

/// What is known of an operation's time on the GPU.
#[derive(Clone, Copy, PartialEq)]
pub enum OperationState {
    Timed,
    NeverFinished,
    NeverStarted,
    Untimed,
}

pub struct Placer<'a> {
    pub names: &'a RankNames<'a>,
    /// The last operation that the library has said was over, with or without its times.
    finished: Option<u64>,
}

impl Extent {
    pub fn is_in(&self, cut: &Cut) -> bool {
        cut.shows(self.begin, self.end)
    }
}

impl<'a> Placer<'a> {
    pub fn new(names: &'a RankNames<'a>) -> Self {
        Self { names, finished: None }
    }

    pub fn span(&self, group: TrackGroup, begin: LocalTime, end: LocalTime) -> Extent {
        let [begin, end] = [begin, end].map(|time| self.names.rank.job_time(time));
        Extent { group, begin, end: end.max(begin), link: None, depth: None }
    }

    /// Call it for every activity. None for one that is not a slice by itself.
    pub fn activity(
        &mut self,
        thread: &Thread,
        time: LocalTime,
        activity: &Activity,
    ) -> Option<Extent> {
        let cause = |id| (id != 0).then_some(Cause::Correlation(id));
        let stream = |device, stream| TrackGroup::Gpu(device, OfGpu::Stream(stream));
        let (tracks, start, duration, link) = match *activity {
            Activity::Kernel(kernel) => {
                let link = cause(kernel.correlation).map(Link::Follows);
                (stream(kernel.device, kernel.stream), kernel.start, kernel.duration, link)
            }
            Activity::MemoryCopy(copy) => {
                let link = cause(copy.correlation).map(Link::Follows);
                (stream(copy.device, copy.stream), copy.start, copy.duration, link)
            }
            Activity::RuntimeCall(call) => {
                let link = cause(call.correlation).map(Link::Is);
                (TrackGroup::of_calls(call.thread), call.start, call.duration, link)
            }
            Activity::ChannelSpan(span) => {
                let start = self.host_time(span.comm, span.start);
                let start = start.unwrap_or(time - span.duration);
                (self.group(span.comm, OfComm::Channel(span.channel)), start, span.duration, None)
            }
            Activity::ProxyStep(step) => {
                let part = OfComm::Proxy { channel: step.channel, is_send: step.is_send };
                let waits = [step.first_wait, step.second_wait, step.third_wait];
                let duration = waits.into_iter().fold(0, u64::saturating_add);
                (self.group(step.comm, part), step.start, duration, None)
            }
            Activity::Probed(probed) => {
                let Probed { start, duration, kernel, device, stream, block, group, .. } = probed;
                let lane = TrackGroup::Gpu(device, OfGpu::Probes { kernel, stream, block, group });
                let clock = self.names.rank.gpu_clocks().get(&device)?;
                let end = clock.host_time(GpuTime(start.0.saturating_add(duration)));
                let span = self.span(lane, clock.host_time(start), end);
                return Some(Extent { depth: Some(probed.depth), ..span });
            }
            Activity::Collection(it) => {
                (TrackGroup::Thread(thread.id, OfThread::Collections), it.start, it.duration, None)
            }
            Activity::Mark(_) => (TrackGroup::Thread(thread.id, OfThread::Marks), time, 0, None),
            Activity::Finished(finished) => {
                self.finished = Some(finished.operation);
                return None;
            }
            _ => return None,
        };
        Some(Extent { link, ..self.span(tracks, start, start + duration) })
    }

    pub fn operation(&self, operation: &Operation) -> Extent {
        let comm = operation.what.comm;
        let start = operation.start.map(|seen| self.host_time(comm, seen.gpu).unwrap_or(seen.host));
        // Within its error, the clock may put an operation before its cause.
        let after_call = operation.origin.map(|call| call.entered + HEAD_START_NS);
        let earliest = after_call.max(operation.not_before).unwrap_or_default();
        let begin = start.unwrap_or(operation.enqueued).max(earliest);
        let end = match self.state(operation) {
            OperationState::NeverFinished => self.names.rank.last_seen(),
            _ => begin + operation.duration().unwrap_or(0),
        };
        let link = operation.origin.map(|origin| Link::Follows(Cause::Call(origin.call)));
        Extent { link, ..self.span(self.group(comm, OfComm::Operations), begin, end) }
    }

    pub fn region(&self, region: &Region, end: LocalTime) -> Extent {
        let nested = |_| TrackGroup::Thread(region.thread, OfThread::Regions);
        let group = region.depth.map_or(TrackGroup::Ranges, nested);
        Extent { depth: region.depth, ..self.span(group, region.start, end) }
    }

    /// The default's samples are too far apart to draw. Each would cover many calls.
    pub fn shows(&self, sample: &StackSample) -> bool {
        let definitions = self.names.rank.definitions();
        let mut captures = definitions.captures_of(capture::Kind::Sample);
        sample.state.has_stack()
            && (definitions.sampling.is_none_or(|it| it.is_asked_for)
                || captures.any(|it| {
                    (it.from..it.until.unwrap_or(LocalTime::MAX)).contains(&sample.start)
                }))
    }

    pub fn sample(&self, &StackSample { start, duration, thread, .. }: &StackSample) -> Extent {
        self.span(TrackGroup::Thread(thread, OfThread::Stacks), start, start + duration)
    }

    pub fn state(&self, Operation { what, start, end, .. }: &Operation) -> OperationState {
        match (start, end) {
            (Some(_), Some(_)) => OperationState::Timed,
            _ if !what.is_timed || self.finished == Some(what.operation) => OperationState::Untimed,
            (Some(_), None) => OperationState::NeverFinished,
            (None, _) => OperationState::NeverStarted,
        }
    }

    fn host_time(&self, comm: CommId, time: GpuTime) -> Option<LocalTime> {
        self.names.rank.time_on_gpu(self.names.device(comm), time)
    }

    fn group(&self, comm: CommId, part: OfComm) -> TrackGroup {
        TrackGroup::Gpu(self.names.device(comm), OfGpu::Comm(self.names.comm_number(comm), part))
    }
}
