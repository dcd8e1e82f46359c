//! All ranks' events in the order of time, read a little of each log at a time.

use super::comm_view::Partner;
use super::host::HostEvents;
use super::rank_events::RankEvents;
use super::{Event, RankOutcome};
use crate::matching::EarlierMessages;
use crate::work::Speedups;
use crate::{Model, Rank, RunningTime};
use rankscope_ledger::{Ledger, MERGED_TAGS, Observer, Peer};
use rankscope_trace::LogReader;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use std::sync::mpsc;

/// A round should be worth a hand-over between threads, and still fit in the cache.
const ROUND: usize = 1 << 16;
/// Each turn of a rank's brings its reader into the cache again, so longer turns are worth some memory.
const FEWEST_OF_A_RANK: usize = 96;
const ENOUGH_OF_A_RANK: usize = 256;
/// For the fit between hosts, which may leave a message arriving just before it was sent.
const HOST_SLACK_NS: u64 = 20_000;
/// Well above the error of a GPU clock's fit, and below most work between two operations.
const GPU_SLACK_NS: u64 = 200_000;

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
    events: RankEvents<'a>,
    observer: O,
    work_before: u64,
    quota: usize,
}

impl<'a, O: Observer + Send> Merge<'a, O> {
    pub fn open(
        model: &'a Model,
        observer: impl Fn(&'a Rank) -> O + Sync,
        work: Option<&(dyn Fn(&Rank) -> Speedups + Sync)>,
        with_messages: bool,
    ) -> Self {
        let has_gpus = model.ranks.iter().any(|rank| !rank.gpu_clocks().is_empty());
        let slack = if model.clocks.rows.len() > 1 { HOST_SLACK_NS } else { 0 };
        let slack = slack + if has_gpus { GPU_SLACK_NS } else { 0 };
        let share = ROUND / model.ranks.len().max(1);
        let quota = share.max((4 * share).clamp(FEWEST_OF_A_RANK, ENOUGH_OF_A_RANK));
        // Made here, since the threads below would all wait for it.
        model.work();
        let open = |(index, rank): (usize, &'a Rank)| {
            let mut reader = rank.log.reader();
            reader.read_checkpoint(&mut ());
            let (checkpoint, speedups) = (reader.ledger(), work.map(|of_rank| of_rank(rank)));
            let events = RankEvents::new(model, index, checkpoint, speedups, with_messages, slack);
            let (work_before, observer) = (work_before(rank, checkpoint), observer(rank));
            Source { rank, reader: Some(reader), events, observer, work_before, quota }
        };
        let sources: Vec<_> = model.ranks.par_iter().enumerate().map(open).collect();

        let (mut start, mut earlier) = (RunningTime::ZERO, Earlier::default());
        for Source { reader, events, .. } in &sources {
            let checkpoint = reader.as_ref().map(LogReader::ledger);
            if let Some(checkpoint) = checkpoint.filter(|it| it.calls > 0) {
                start = start.max(events.host.clock.at(checkpoint.latest));
                earlier.add(checkpoint, &events.host);
            }
        }
        Self { sources, ended: Vec::new(), start, earlier }
    }

    pub fn work_before(&self, rank_index: usize) -> u64 {
        self.sources[rank_index].work_before
    }

    /// Reads on other threads, while this one takes the events. Yet another shows them to `follow`.
    pub fn for_each(
        mut self,
        mut take: impl FnMut(&Event),
        mut follow: impl FnMut(&[Event]) + Send,
    ) -> Vec<RankOutcome<'a, O>> {
        let ((sender, rounds), (hand_back, spent)) = (mpsc::sync_channel(1), mpsc::channel());
        let (pass_on, taken) = mpsc::sync_channel::<Vec<Event>>(1);
        // Callers like this one may be blocking all threads of the global pool.
        let readers = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build();
        let readers = readers.expect("a thread can be started");
        std::thread::scope(|scope| {
            let merge = &mut self;
            scope.spawn(move || {
                readers.install(move || {
                    let mut next = || merge.next_round(spent.try_recv().unwrap_or_default());
                    while next().is_some_and(|round| sender.send(round).is_ok()) {}
                })
            });
            scope.spawn(move || {
                for mut events in taken {
                    follow(&events);
                    events.clear();
                    let _ = hand_back.send(events);
                }
            });
            for events in rounds {
                events.iter().for_each(&mut take);
                let _ = pass_on.send(events);
            }
            drop(pass_on);
        });
        self.ended.sort_by_key(|ended| ended.rank.id);
        self.ended
    }

    /// Fills `events` with those up to the moment that every log has reached.
    fn next_round(&mut self, mut events: Vec<Event>) -> Option<Vec<Event>> {
        self.sources.par_iter_mut().for_each(Source::fill);
        let watermark = self.sources.iter().map(|source| source.events.reached).min()?;

        let mut queues = Vec::from_iter(self.sources.iter_mut().map(|it| &mut it.events.queue));
        let mut runs = Vec::new();
        for (number, queue) in (0u32..).zip(&mut queues) {
            let due = queue.runs.drain(..queue.runs_due_by(watermark));
            runs.extend(due.map(|(due, length)| (due, number, length)));
        }
        runs.sort_by_key(|&(due, ..)| due);
        for (_, number, length) in runs {
            let queued = &mut queues[number as usize].events;
            events.extend((0..length).map_while(|_| queued.pop_front()));
        }

        // One rank may have most of the events.
        if let Some(slowest) =
            self.sources.iter_mut().find(|source| source.events.reached == watermark)
            && events.len() < ROUND / 8
        {
            slowest.quota = ROUND.min(2 * slowest.quota);
        }
        let ended = self.sources.extract_if(.., |it| it.has_ended());
        for Source { rank, events, observer, .. } in ended {
            self.ended.push(RankOutcome { rank, counts: events.host.gpu.counts, observer });
        }
        Some(events)
    }
}

impl<O: Observer> Source<'_, O> {
    fn has_ended(&self) -> bool {
        self.reader.is_none() && self.events.queue.events.is_empty()
    }

    fn fill(&mut self) {
        self.reader.take_if(|reader| !self.events.fill(reader, &mut self.observer, self.quota));
    }
}

fn work_before(rank: &Rank, checkpoint: &Ledger) -> u64 {
    let on_gpu = checkpoint.activities.operations.totals.values().map(|totals| totals.timed.time);
    let communicating = checkpoint.all_sites().map(|site| site.time).chain(on_gpu);
    let lived = if checkpoint.calls > 0 { checkpoint.latest.since(rank.started()) } else { 0 };
    communicating.fold(lived, u64::saturating_sub)
}

impl Earlier {
    fn add(&mut self, checkpoint: &Ledger, events: &HostEvents) {
        // A checkpoint counts partitioned and ordinary messages together.
        let has_partitioned = checkpoint.all_sites().any(|site| site.function.id.is_partitioned());
        let series: &[bool] = if has_partitioned { &[false, true] } else { &[false] };
        let each = checkpoint.channels().flat_map(|it| series.iter().map(move |&kind| (it, kind)));
        for ((channel, volume), is_partitioned) in each {
            let view = events.comms.get(channel.comm).filter(|it| it.can_reach(channel.peer));
            let Some(view) = view else { continue };
            let peer = Peer { rank: channel.peer, tag: channel.tag };
            let (comm, envelope) =
                view.channel(channel.direction, Partner { peer, is_partitioned });
            let count = (channel.tag != MERGED_TAGS && !has_partitioned).then_some(volume.messages);
            let calls = EarlierMessages { comm, envelope, direction: channel.direction, count };
            self.calls.extend(events.with_messages.then_some(calls));
            // NCCL's are counted when they are called, which is not when they take place.
            let count = count.filter(|_| !view.api.runs_on_gpu());
            self.exchanges.push(EarlierMessages { count, ..calls });
        }
    }
}
