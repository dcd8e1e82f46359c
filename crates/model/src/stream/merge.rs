//! All ranks' events in the order of time, read a little of each log at a time.

use super::gpu::GpuEvents;
use super::host::HostEvents;
use super::queue::EventQueue;
use super::{Event, RankOutcome};
use crate::matching::EarlierMessages;
use crate::{Model, Rank, RunningClock, RunningTime};
use rankscope_ledger::{Ledger, MERGED_TAGS, Observer, Peer};
use rankscope_trace::LogReader;
use rayon::prelude::*;
use std::sync::mpsc;

/// A round should be worth a hand-over between threads, and still fit in the cache.
const ROUND: usize = 1 << 16;
const FEWEST_OF_A_RANK: usize = 96;
/// For the fit between hosts, which may leave a message arriving just before it was sent.
const HOST_SLACK_NS: u64 = 20_000;

pub struct Merge<'a, O> {
    /// Those whose logs have not ended.
    sources: Vec<Source<'a, O>>,
    ended: Vec<RankOutcome<'a, O>>,
    /// From when every rank's log has its events.
    pub start: RunningTime,
    pub earlier: Earlier,
}

/// The messages that were over before trimmed logs begin.
#[derive(Default)]
pub struct Earlier {
    pub exchanges: Vec<EarlierMessages>,
    /// As the calls made them. See [`super::message_steps`].
    pub calls: Vec<EarlierMessages>,
}

struct Source<'a, O> {
    rank: &'a Rank,
    /// None once it has ended.
    reader: Option<LogReader<'a>>,
    events: HostEvents<'a>,
    observer: O,
    work_before: u64,
    quota: usize,
    /// It has no further events from before this.
    reached: RunningTime,
}

impl<'a, O: Observer + Send> Merge<'a, O> {
    pub fn open(
        model: &'a Model,
        observer: impl Fn(&'a Rank) -> O + Sync,
        with_messages: bool,
    ) -> Self {
        let slack = if model.clocks.rows.len() > 1 { HOST_SLACK_NS } else { 0 };
        let quota = (ROUND / model.ranks.len().max(1)).max(FEWEST_OF_A_RANK);
        let defs = model.global_defs();
        let open = |(index, rank): (usize, &'a Rank)| {
            let clock = RunningClock { rank, suspensions: &model.suspensions };
            let gpu = GpuEvents::new(clock, defs.local_ids(index), slack);
            let mut events =
                HostEvents::new(clock, defs.local_ids(index), gpu, slack, with_messages);
            let mut reader = rank.log.reader();
            reader.read_checkpoint(&mut ());
            events.resume_from(reader.ledger());
            let work_before = work_before(rank, reader.ledger());
            let (reader, observer, reached) = (Some(reader), observer(rank), RunningTime::ZERO);
            Source { rank, reader, events, observer, work_before, quota, reached }
        };
        let sources: Vec<_> = model.ranks.par_iter().enumerate().map(open).collect();

        let (mut start, mut earlier) = (RunningTime::ZERO, Earlier::default());
        for Source { reader, events, .. } in &sources {
            let checkpoint = reader.as_ref().map(LogReader::ledger);
            if let Some(checkpoint) = checkpoint.filter(|it| it.calls > 0) {
                start = start.max(events.clock.at(checkpoint.latest));
                earlier.add(checkpoint, events);
            }
        }
        Self { sources, ended: Vec::new(), start, earlier }
    }

    pub fn work_before(&self, rank_index: usize) -> u64 {
        self.sources[rank_index].work_before
    }

    /// Reads on other threads, while this one takes the events.
    pub fn for_each(mut self, mut take: impl FnMut(&Event)) -> Vec<RankOutcome<'a, O>> {
        let ((sender, rounds), (hand_back, spent)) = (mpsc::sync_channel(1), mpsc::channel());
        std::thread::scope(|scope| {
            let merge = &mut self;
            scope.spawn(move || {
                let mut next = || merge.next_round(spent.try_recv().unwrap_or_default());
                while next().is_some_and(|round| sender.send(round).is_ok()) {}
            });
            for mut events in rounds {
                events.iter().for_each(&mut take);
                events.clear();
                let _ = hand_back.send(events);
            }
        });
        self.ended.sort_by_key(|ended| ended.rank.id);
        self.ended
    }

    /// Fills `events` with those up to the moment that every log has reached.
    fn next_round(&mut self, mut events: Vec<Event>) -> Option<Vec<Event>> {
        self.sources.par_iter_mut().for_each(Source::fill);
        let watermark = self.sources.iter().map(|source| source.reached).min()?;

        let of_ranks = self.sources.iter_mut().map(|source| &mut source.events);
        let mut queues =
            Vec::from_iter(of_ranks.flat_map(|HostEvents { queue, gpu, .. }| {
                [queue, &mut gpu.timed, &mut gpu.untimed]
            }));
        let mut runs = Vec::new();
        for (number, queue) in (0u32..).zip(&mut queues) {
            let due = queue.runs.drain(..queue.runs_due_by(watermark));
            runs.extend(due.map(|(due, length)| (due, number, length)));
        }
        runs.sort_by_key(|&(due, ..)| due);
        for (_, number, length) in runs {
            let queued = &mut queues[number as usize].events;
            events.extend(queued.range(..length as usize));
            queued.drain(..length as usize);
        }

        // One rank may have most of the events.
        if let Some(slowest) = self.sources.iter_mut().find(|source| source.reached == watermark)
            && events.len() < ROUND / 8
        {
            slowest.quota = ROUND.min(2 * slowest.quota);
        }
        let ended = self.sources.extract_if(.., |it| it.has_ended());
        for Source { rank, events, observer, .. } in ended {
            self.ended.push(RankOutcome { rank, counts: events.gpu.counts, observer });
        }
        Some(events)
    }
}

impl<O: Observer> Source<'_, O> {
    fn has_ended(&self) -> bool {
        self.reader.is_none() && queues(&self.events).iter().all(|queue| queue.events.is_empty())
    }

    fn fill(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        let quota = self.quota;
        let wants_more = |(events, _): &(&mut HostEvents, &mut O), latest| {
            !queues(events).iter().any(|queue| queue.has(quota, || events.gpu.reached(latest)))
        };
        if reader.read_while(&mut (&mut self.events, &mut self.observer), wants_more) {
            self.reached = self.events.gpu.reached(reader.ledger().latest);
        } else {
            self.events.gpu.finish();
            (self.reached, self.reader) = (RunningTime::MAX, None);
        }
    }
}

fn queues<'a>(events: &'a HostEvents) -> [&'a EventQueue; 3] {
    [&events.queue, &events.gpu.timed, &events.gpu.untimed]
}

fn work_before(rank: &Rank, checkpoint: &Ledger) -> u64 {
    let on_gpu = checkpoint.activities.operations.totals.values().map(|totals| totals.timed.time);
    let communicating = checkpoint.all_sites().map(|site| site.time).chain(on_gpu);
    let lived = if checkpoint.calls > 0 { checkpoint.latest.since(rank.started()) } else { 0 };
    communicating.fold(lived, u64::saturating_sub)
}

impl Earlier {
    fn add(&mut self, checkpoint: &Ledger, events: &HostEvents) {
        for (channel, volume) in checkpoint.channels() {
            let view = events.comms.get(channel.comm).filter(|it| it.can_reach(channel.peer));
            let Some(view) = view else { continue };
            let peer = Peer { rank: channel.peer, tag: channel.tag };
            let (comm, envelope) = view.channel(channel.direction, peer);
            let count = (channel.tag != MERGED_TAGS).then_some(volume.messages);
            let calls = EarlierMessages { comm, envelope, direction: channel.direction, count };
            self.calls.extend(events.with_messages.then_some(calls));
            // NCCL's are counted when they are called, which is not when they take place.
            let count = count.filter(|_| !view.api.runs_on_gpu());
            self.exchanges.push(EarlierMessages { count, ..calls });
        }
    }
}
