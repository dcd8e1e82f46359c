//! One rank's events, of its threads, its GPUs and its work, in one order.

use super::event::{Event, EventKind};
use super::gpu::GpuEvents;
use super::host::HostEvents;
use super::idle::IdleCalls;
use super::queue::EventQueue;
use super::work::WorkEvents;
use crate::work::{Boundaries, END_TOLERANCE_NS, Hold, Speedups};
use crate::{Model, RunningClock, RunningTime};
use rankscope_format::functions::Api;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Ledger, Observer};
use rankscope_trace::LogReader;
use std::collections::VecDeque;

/// The log learns of an operation's start or end late by up to this much.
const OPERATION_LAG_NS: u64 = 100_000_000;
/// Kernels and samples that are later still are not waited for, and a replay leaves them as they were.
const LONGEST_LAG_NS: u64 = 3_000_000_000;
const LAST: (RunningTime, u8) = (RunningTime::MAX, u8::MAX);

pub struct RankEvents<'a> {
    pub queue: EventQueue,
    pub host: HostEvents<'a>,
    /// It has no further events from before this.
    pub reached: RunningTime,
    work: Option<Boundaries<WorkEvents<'a>>>,
    /// How far behind the log its events may be.
    lag: u64,
    /// Some events reach the log late, as a GPU's do.
    has_late_events: bool,
    slack: u64,
}

impl<'a> RankEvents<'a> {
    /// It has events of work only with `speedups`, which may be empty.
    pub fn new(
        model: &'a Model,
        rank_index: usize,
        checkpoint: &Ledger,
        speedups: Option<Speedups>,
        with_messages: bool,
        slack: u64,
    ) -> Self {
        let (rank, defs) = (&model.ranks[rank_index], model.global_defs());
        let clock = RunningClock { rank, suspensions: &model.suspensions };
        let ids = defs.local_ids(rank_index);
        let gpu = GpuEvents::new(clock, ids);
        let mut host =
            HostEvents::new(clock, ids, gpu, &model.work().overlapped_polls, with_messages);
        host.idle = IdleCalls::of(&rank.ledger, &model.symbols);
        host.resume_from(checkpoint);

        let traits = &rank.notes.log_traits;
        let lags = [
            (!rank.gpu_clocks().is_empty()).then_some(OPERATION_LAG_NS),
            speedups.as_ref().and(traits.kernel_lag),
            speedups.as_ref().and(traits.kernel_lag).and(traits.runtime_call_lag),
            speedups.as_ref().filter(|it| !it.frames.is_empty()).and(traits.sample_lag),
        ];
        let lag = lags.into_iter().max().flatten().map(|lag| lag.min(LONGEST_LAG_NS) + 1);
        let work = speedups.map(|speedups| {
            let (rows, wants_all) = (&model.work().local_rows[rank_index], lag.is_some());
            let sink =
                WorkEvents { events: VecDeque::new(), clock, defs, rank_index, rows, wants_all };
            let hold = if lag.is_some() { Hold::UntilReleased } else { Hold::None };
            Boundaries::new(sink, hold, rank.log.identity.pid, checkpoint, speedups)
        });
        let has_late_events =
            lag.is_some() || Api::ALL.into_iter().any(|it| it.runs_on_gpu() && rank.uses(it));
        let (queue, reached) = (EventQueue::default(), RunningTime::ZERO);
        Self { queue, host, reached, work, lag: lag.unwrap_or(0), has_late_events, slack }
    }

    /// Reads until about `quota` events are due. Returns false once the log has ended.
    pub fn fill(
        &mut self,
        reader: &mut LogReader,
        observer: &mut impl Observer,
        quota: usize,
    ) -> bool {
        while !self.queue.has(quota, self.reached) {
            // With a long lag, sorting what is held must not be repeated for every few events.
            let held = self.host.pending() + self.work.as_ref().map_or(0, Boundaries::held);
            let enough = self.host.pending() + quota.max(held / 4);
            let goes_on = match &mut self.work {
                Some(work) => {
                    let most_held = work.held() + work.sink.events.len() + 4 * quota.max(held / 4);
                    let mut all = (&mut (&mut self.host, work), &mut *observer);
                    reader.read_while(&mut all, |((host, work), _), _| {
                        host.pending() <= enough
                            && work.held() + work.sink.events.len() <= most_held
                    })
                }
                None => {
                    let mut all = (&mut self.host, &mut *observer);
                    reader.read_while(&mut all, |(host, _), _| host.pending() <= enough)
                }
            };
            if !goes_on {
                self.host.gpu.finish();
                self.release(LocalTime::MAX);
                self.reached = RunningTime::MAX;
                return false;
            }
            let latest = reader.ledger().latest;
            let pending = self.host.gpu.unreported.pending_since();
            self.release(pending.map_or(latest, |since| since.min(latest)) - self.lag);
        }
        true
    }

    /// Queues the events from before `time`. Each source's keep their order.
    fn release(&mut self, time: LocalTime) {
        let until =
            if time == LocalTime::MAX { RunningTime::MAX } else { self.host.clock.at(time) };
        let none = &mut VecDeque::new();
        let work = self.work.as_mut().map_or(none, |work| {
            work.release(time);
            if self.has_late_events {
                // A kernel that overlaps another counts only from that one's end.
                work.sink.events.make_contiguous().sort_by_key(|event| event.time);
            }
            &mut work.sink.events
        });
        let HostEvents { events: host, gpu: GpuEvents { timed, untimed, .. }, .. } = &mut self.host;
        if !self.has_late_events {
            // The two are in order as far as they go, so they need not wait for `until`.
            for instance in work.drain(..) {
                while let Some(event) = host.pop_front_if(|it| order(it) < order(&instance)) {
                    self.queue.push(event, self.slack);
                }
                self.queue.push(instance, self.slack);
            }
            // A send's posting may yet turn out to have been all of it.
            let is_open = |it: &Event| matches!(it.kind, EventKind::Post(_));
            let ready = host.len() - usize::from(host.back().is_some_and(is_open));
            host.drain(..ready).for_each(|event| self.queue.push(event, self.slack));
        }
        let sources = [work, host, timed, untimed];
        let head = |source: &VecDeque<Event>| source.front().map_or(LAST, order);
        let mut heads = sources.each_ref().map(|source| head(source));
        while let Some(first) = (0..heads.len()).min_by_key(|&it| heads[it])
            && heads[first].0 < until
        {
            heads[first] = (until, 0);
            let next = heads.into_iter().min().unwrap_or(LAST);
            // Nothing may come between a call's ends of exchanges and its return.
            while let Some(event) = sources[first].pop_front() {
                self.queue.push(event, self.slack);
                if head(sources[first]) >= next && !matches!(event.kind, EventKind::Done(_)) {
                    break;
                }
            }
            heads[first] = head(sources[first]);
        }
        self.reached = self.reached.max(until);
    }
}

/// At one moment, what ends comes first, then the work that leads to a posting, and then that.
fn order(event: &Event) -> (RunningTime, u8) {
    match event.kind {
        EventKind::Done(_) if event.is_on_gpu() => (event.time - END_TOLERANCE_NS, 0),
        EventKind::Done(_) | EventKind::Return(_) => (event.time, 0),
        EventKind::Work(_) => (event.time, 1),
        _ => (event.time, 2),
    }
}
