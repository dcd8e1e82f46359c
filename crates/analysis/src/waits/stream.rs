//! All ranks' steps in the order of time, read a little of each log at a time.

use super::blind_spots::Counts;
use super::feed::Feed;
use super::gpu_feed::GpuFeed;
use super::queue::Queue;
use super::roster::Roster;
use super::step::{Exchange, Step};
use crate::running_time::RunningTime;
use rankscope_format::ledger::{Direction, MERGED_TAGS, Observer};
use rankscope_trace::{History, Player, Suspensions, World};
use rayon::prelude::*;
use std::sync::mpsc;

/// A round should be worth a hand-over between threads, and still fit in the cache.
const ROUND: usize = 1 << 16;
const FEWEST_OF_A_RANK: usize = 96;
/// For the fit between hosts, which may leave a message arriving just before it was sent.
const HOST_SLACK_NS: u64 = 20_000;

pub struct Stream<'a> {
    sources: Vec<Source<'a>>,
    /// From when every rank's log has its events.
    pub start: u64,
    /// The messages that were over before a trimmed log begins, with their number.
    pub earlier: Vec<(Exchange, u64)>,
    /// Those among them whose pair of ranks has no true count for each tag.
    pub uncounted: Vec<Exchange>,
    /// For each of the world's ranks: about how much work it had done when its log begins.
    pub head_starts: Vec<u64>,
    /// The same, of those whose logs have ended.
    counts: Vec<Counts>,
}

struct Source<'a> {
    /// Among the world's ranks.
    index: usize,
    clock: RunningTime<'a>,
    /// None once it has ended.
    player: Option<Player<'a>>,
    feed: Feed<'a>,
    quota: usize,
    /// It has no further steps from before this.
    reached: u64,
}

impl<'a> Stream<'a> {
    pub fn open(
        world: &'a World,
        histories: &'a [History],
        roster: &'a Roster,
        suspensions: &'a Suspensions,
    ) -> Self {
        let has_one_clock = world.ranks.windows(2).all(|pair| pair[0].clock() == pair[1].clock());
        let slack = if has_one_clock { 0 } else { HOST_SLACK_NS };
        let quota = (ROUND / world.ranks.len().max(1)).max(FEWEST_OF_A_RANK);
        let each = world.ranks.par_iter().zip(histories).zip(&roster.glossaries).enumerate();
        let sources = each.map(|(index, ((rank, history), glossary))| {
            let clock = RunningTime { rank, suspensions };
            let gpu = GpuFeed::new(clock, history, glossary, slack);
            let feed = Feed::new(clock, glossary, gpu, slack);
            let mut player = rank.player();
            player.cue(&mut ());
            Source { index, clock, player: Some(player), feed, quota, reached: 0 }
        });
        let mut sources: Vec<_> = sources.collect();
        let mut stream = Self {
            sources: Vec::new(),
            start: 0,
            earlier: Vec::new(),
            uncounted: Vec::new(),
            head_starts: Vec::new(),
            counts: vec![Counts::default(); sources.len()],
        };
        sources.iter_mut().for_each(|source| stream.take_up(source));
        Self { sources, ..stream }
    }

    /// Takes over from the checkpoint with which a trimmed log begins.
    fn take_up(&mut self, Source { clock, player, feed, .. }: &mut Source) {
        let ledger = player.as_ref().map(Player::ledger);
        if let Some(ledger) = ledger.filter(|ledger| ledger.activities.pauses.is_on()) {
            feed.pause(ledger.latest, true);
        }
        let Some(ledger) = ledger.filter(|ledger| ledger.calls > 0) else {
            return self.head_starts.push(0);
        };
        let on_gpu = ledger.activities.operations.totals.values().map(|totals| totals.timed.time);
        let communicating = ledger.all_sites().map(|site| site.time).chain(on_gpu);
        let lived = ledger.latest.saturating_sub(clock.rank.identity.started.ns);
        self.head_starts.push(communicating.fold(lived, u64::saturating_sub));
        (feed.first_call, self.start) = (ledger.calls, self.start.max(clock.at(ledger.latest)));
        ledger.definitions.comms.iter().for_each(|(&id, it)| feed.seats.define(id, &it.comm));
        let mut in_flight = Vec::from_iter(ledger.activities.operations.in_flight());
        in_flight.sort_by_key(|operation| operation.enqueued);
        in_flight.iter().for_each(|operation| feed.enqueued(operation));
        for (channel, volume) in ledger.channels() {
            let Some(seat) = feed.seats.get(channel.comm) else { continue };
            let exchange = match channel.direction {
                Direction::Sent => seat.send(0, channel.peer, channel.tag, 0, true),
                Direction::Received => seat.receive(0, channel.peer, channel.tag, 0),
            };
            self.earlier.extend(exchange.map(|exchange| (exchange, volume.messages)));
            // NCCL's are counted when they are called, which is not when they take place.
            self.uncounted
                .extend(exchange.filter(|_| channel.tag == MERGED_TAGS || seat.is_on_gpu));
        }
    }

    /// Reads on other threads, while this one takes the steps. Returns each rank's counts.
    pub fn for_each(mut self, mut take: impl FnMut(&Step)) -> Vec<Counts> {
        let ((sender, rounds), (hand_back, spent)) = (mpsc::sync_channel(1), mpsc::channel());
        std::thread::scope(|scope| {
            let stream = &mut self;
            scope.spawn(move || {
                let mut next = || stream.next_round(spent.try_recv().unwrap_or_default());
                while next().is_some_and(|round| sender.send(round).is_ok()) {}
            });
            for mut steps in rounds {
                steps.iter().for_each(&mut take);
                steps.clear();
                let _ = hand_back.send(steps);
            }
        });
        self.counts
    }

    /// Fills `steps` with those up to the moment that every log has reached.
    fn next_round(&mut self, mut steps: Vec<Step>) -> Option<Vec<Step>> {
        self.sources.par_iter_mut().for_each(Source::fill);
        let horizon = self.sources.iter().map(|source| source.reached).min()?;
        let feeds = self.sources.iter_mut().map(|source| &mut source.feed);
        let mut queues = Vec::from_iter(
            feeds.flat_map(|Feed { host, gpu, .. }| [host, &mut gpu.timed, &mut gpu.untimed]),
        );
        let mut turns = Vec::new();
        for (number, queue) in (0u32..).zip(&mut queues) {
            let due = queue.turns.drain(..queue.due(horizon));
            turns.extend(due.map(|(turn, length)| (turn, number, length)));
        }
        turns.sort_by_key(|&(turn, ..)| turn);
        for (_, number, length) in turns {
            let queued = &mut queues[number as usize].steps;
            steps.extend(queued.range(..length as usize));
            queued.drain(..length as usize);
        }
        // One rank may have most of the events.
        if let Some(slowest) = self.sources.iter_mut().find(|source| source.reached == horizon)
            && steps.len() < ROUND / 8
        {
            slowest.quota = ROUND.min(2 * slowest.quota);
        }
        for ended in self.sources.extract_if(.., |source| source.has_ended()) {
            self.counts[ended.index] = ended.feed.gpu.counts;
        }
        Some(steps)
    }
}

impl Source<'_> {
    fn has_ended(&self) -> bool {
        self.player.is_none() && queues(&self.feed).iter().all(|queue| queue.steps.is_empty())
    }

    fn fill(&mut self) {
        let Some(player) = &mut self.player else { return };
        let quota = self.quota;
        let wants_more = |feed: &Feed, latest| {
            !queues(feed).iter().any(|queue| queue.has(quota, || feed.gpu.reached(latest)))
        };
        if player.play_while(&mut self.feed, wants_more) {
            self.reached = self.feed.gpu.reached(player.ledger().latest);
        } else {
            self.feed.gpu.finish();
            (self.reached, self.player) = (u64::MAX, None);
        }
    }
}

fn queues<'a>(feed: &'a Feed) -> [&'a Queue; 3] {
    [&feed.host, &feed.gpu.timed, &feed.gpu.untimed]
}
