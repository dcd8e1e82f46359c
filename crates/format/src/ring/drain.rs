//! The reading side of the lanes: merges them by time into one stream of events.

use super::AtomicU64;
use super::lane::{Lane, TALLY_WORDS, tally};
use super::record::{self, ACTIVITY_WORDS, ENTER_WORDS, EXIT_WORDS, PREFIX_WORDS, STATUS_WORDS};
use crate::activity::{Activity, RegionBegun, RegionEnded};
use crate::clock::TickScale;
use crate::event::{Enter, Exit, LaneId, NameId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::time::{LocalTime, Ticks};
use std::array;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;

const CALL_WORDS: usize = ENTER_WORDS + EXIT_WORDS;
/// Fewer equal calls in a row are not worth a loop of their own.
const SHORTEST_RUN: usize = 7;

type CallCells = [AtomicU64; CALL_WORDS];

/// How far a lane has been read.
pub struct Cursor<'a> {
    pub lane: Lane<'a>,
    pub position: u64,
    /// Set when a record made no sense. The rest of the lane is then passed over.
    pub damaged: bool,
    /// Times in a lane never run backwards, though each drain draws its line anew.
    latest: LocalTime,
}

/// Feeds `sink` the records stamped before the tick `until`, and stops early after about `budget`
/// words. Returns whether it got through them all.
///
/// Take `until` before calling. Whatever caused such a record on another thread was committed
/// before `until` too, so it is in this drain or an earlier one, and comes first.
pub fn drain(
    cursors: &mut [Cursor],
    Ticks(until): Ticks,
    line: &TickScale,
    mut budget: u64,
    sink: &mut impl Sink,
) -> bool {
    let heads: Vec<u64> = cursors.iter().map(|cursor| cursor.lane.head()).collect();
    let next = |cursor: &Cursor, lane: usize| {
        let time = cursor.lane.word(cursor.position.wrapping_add(1)).load(Relaxed);
        (cursor.position < heads[lane] && time < until).then_some(Reverse((time, lane)))
    };
    let mut waiting: BinaryHeap<_> =
        cursors.iter().enumerate().filter_map(|(lane, cursor)| next(cursor, lane)).collect();
    let mut scratch = Vec::new();

    while let Some(Reverse((_, lane))) = waiting.pop() {
        if budget == 0 {
            return false;
        }
        let cursor = &mut cursors[lane];
        let start = cursor.position;
        let turn = Turn {
            lane: LaneId(lane as u32),
            head: heads[lane],
            stop: heads[lane].min(start.saturating_add(budget)),
            latest_tick: waiting.peek().map_or(until - 1, |Reverse((time, _))| *time),
        };
        if cursor.take(&turn, line, &mut scratch, sink).is_none() {
            (cursor.damaged, cursor.position) = (true, turn.head);
        }
        budget = budget.saturating_sub(cursor.position - start);
        waiting.extend(next(cursor, lane));
    }
    true
}

/// One lane's records, up to the moment at which another lane has the earlier one.
struct Turn {
    lane: LaneId,
    head: u64,
    stop: u64,
    latest_tick: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(lane: Lane<'a>, position: u64) -> Self {
        Self { lane, position, damaged: false, latest: LocalTime::ZERO }
    }

    /// The tallies that are still growing, if every record before them has been read.
    pub fn pending(&self, line: &TickScale) -> impl Iterator<Item = Tally> {
        self.lane.pending(self.position).into_iter().map(|words| self.tally(words, line))
    }

    fn tally(&self, words: [u64; TALLY_WORDS], line: &TickScale) -> Tally {
        // A tally may be hours older than the line, which is then a poor guide to its start.
        let first = line.time(Ticks(words[tally::FIRST])).max(self.latest);
        Tally {
            site: SiteId(words[tally::KEY] as u32),
            function: FunctionId(record::high(words[tally::KEY])),
            first,
            last: line.time(Ticks(words[tally::LAST])).max(first),
            calls: words[tally::CALLS],
            time: line.duration(words[tally::TIME]),
            sent: words[tally::SENT],
            received: words[tally::RECEIVED],
            lost: words[tally::LOST],
        }
    }

    /// The common case, in a loop of its own: an entry without arguments, and then its exit.
    #[inline(always)]
    fn take_whole_calls(&mut self, turn: &Turn, line: &TickScale, sink: &mut impl Sink) {
        let start = self.position as usize & (self.lane.data.len() - 1);
        let unwrapped = &self.lane.data[start..];
        let all = unwrapped[..unwrapped.len().min((turn.stop - self.position) as usize)]
            .as_chunks::<CALL_WORDS>()
            .0;
        let (mut calls, mut latest, line) = (all, self.latest, *line);
        while let [cells, rest @ ..] = calls {
            let word = |index: usize| cells[index].load(Relaxed);
            if !record::is(word(0), record::ENTER, ENTER_WORDS)
                || !record::is(word(ENTER_WORDS), record::EXIT, EXIT_WORDS)
                || word(1).max(word(ENTER_WORDS + 1)) > turn.latest_tick
            {
                break;
            }
            let enter =
                Enter::from_words(array::from_fn(word), line.time(Ticks(word(1))).max(latest));
            latest = line.time(Ticks(word(ENTER_WORDS + 1))).max(enter.time);
            let exit = Exit::from_words(array::from_fn(|index| word(ENTER_WORDS + index)), latest);
            sink.whole_call(turn.lane, &enter, &exit);
            calls = rest;
            if rest.get(SHORTEST_RUN).is_some_and(|later| is_same_call(cells, later)) {
                (calls, latest) = take_run(cells, rest, latest, turn, line, sink);
            }
        }
        self.position += ((all.len() - calls.len()) * CALL_WORDS) as u64;
        self.latest = latest;
    }

    /// Regions come as fast as calls do. With their kind a constant, the sink's general code for
    /// activities shrinks to the few steps that they need.
    #[inline(never)]
    fn take_regions(&mut self, turn: &Turn, line: &TickScale, sink: &mut impl Sink) {
        const BEGUN: u64 = record::activity_header(RegionBegun::KIND, 2);
        const ENDED: u64 = record::activity_header(RegionEnded::KIND, 1);
        let (mut at, mut latest, line) = (self.position, self.latest, *line);
        while at < turn.stop {
            let [header, ticks, range] = read(self.lane, at);
            let end = at + record::length(header);
            if end > turn.head || ticks > turn.latest_tick || range != 0 {
                break;
            }
            let time = line.time(Ticks(ticks)).max(latest);
            match header {
                BEGUN => {
                    let name = NameId(self.lane.word(end - 1).load(Relaxed) as u32);
                    sink.activity(turn.lane, time, &RegionBegun { range: 0, name }.into());
                }
                ENDED => sink.activity(turn.lane, time, &RegionEnded { range: 0 }.into()),
                _ => break,
            }
            (at, latest) = (end, time);
        }
        (self.position, self.latest) = (at, latest);
    }

    fn take(
        &mut self,
        turn: &Turn,
        line: &TickScale,
        scratch: &mut Vec<u64>,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let (lane, id) = (self.lane, turn.lane);
        if turn.head - self.position > lane.capacity() || turn.head > u64::MAX / 2 {
            return None;
        }
        while self.position < turn.stop {
            self.take_whole_calls(turn, line, sink);
            let at = self.position;
            if at >= turn.stop {
                break;
            }
            let [header, ticks] = read(lane, at);
            if ticks > turn.latest_tick {
                break;
            }
            if record::kind(header) == record::ACTIVITY {
                self.take_regions(turn, line, sink);
                if self.position != at {
                    continue;
                }
            }
            let end = at + record::length(header);
            let length = (end <= turn.head).then_some(record::length(header) as usize)?;
            let time = line.time(Ticks(ticks)).max(self.latest);
            let mut rest = |skipped: usize| {
                scratch.clear();
                scratch.extend((at + skipped as u64..end).map(|at| lane.word(at).load(Relaxed)));
            };
            match (record::kind(header), length) {
                (record::EXIT, EXIT_WORDS) => {
                    sink.exit(id, &Exit::from_words(read(lane, at), time))
                }
                (record::STATUS, STATUS_WORDS) => {
                    sink.status(id, &Status::from_words(read(lane, at), time));
                }
                (record::ENTER, ENTER_WORDS..) => {
                    rest(ENTER_WORDS);
                    sink.enter(id, &Enter::from_words(read(lane, at), time), scratch);
                }
                (record::ARGUMENTS, PREFIX_WORDS..) => {
                    rest(PREFIX_WORDS);
                    sink.arguments(id, scratch);
                }
                (record::TALLY, length) if length == PREFIX_WORDS + TALLY_WORDS => {
                    sink.tally(id, &self.tally(read(lane, at + PREFIX_WORDS as u64), line));
                }
                (record::DEFINITION, PREFIX_WORDS..) => {
                    rest(PREFIX_WORDS);
                    let bytes: Vec<u8> =
                        scratch.iter().flat_map(|word| word.to_le_bytes()).collect();
                    let bytes = bytes.get(..record::high(header) as usize)?;
                    sink.define(id, &postcard::from_bytes(bytes).ok()?);
                }
                (record::ACTIVITY, PREFIX_WORDS..=ACTIVITY_WORDS) => {
                    let mut words = [0; _];
                    for (word, at) in words.iter_mut().zip(at + PREFIX_WORDS as u64..end) {
                        *word = lane.word(at).load(Relaxed);
                    }
                    let kind = record::high(header).try_into().ok()?;
                    sink.activity(id, time, &Activity::from_words(kind, &words)?);
                }
                _ => return None,
            }
            self.position = end;
            // Tallies that are written together cover the same stretch of time.
            if record::kind(header) != record::TALLY {
                self.latest = time;
            }
        }
        Some(())
    }
}

/// Whether they differ in nothing but their times.
#[inline(always)]
fn is_same_call(a: &CallCells, b: &CallCells) -> bool {
    [2, 3, 4, 5, 0, 6, 8].iter().all(|&word| a[word].load(Relaxed) == b[word].load(Relaxed))
}

/// Takes those of `calls` that repeat `first`. Returns the rest, and the last time.
#[inline(never)]
fn take_run<'a>(
    first: &CallCells,
    mut calls: &'a [CallCells],
    mut latest: LocalTime,
    turn: &Turn,
    line: TickScale,
    sink: &mut impl Sink,
) -> (&'a [CallCells], LocalTime) {
    let word = |index: usize| first[index].load(Relaxed);
    let enter = Enter::from_words(array::from_fn(word), LocalTime::ZERO);
    let exit = Exit::from_words(array::from_fn(|index| word(ENTER_WORDS + index)), LocalTime::ZERO);
    let latest_tick = turn.latest_tick;
    let times = std::iter::from_fn(|| {
        let (cells, rest) = calls.split_first().filter(|(cells, _)| is_same_call(first, cells))?;
        let [start, end] = [1, ENTER_WORDS + 1].map(|word| cells[word].load(Relaxed));
        (start.max(end) <= latest_tick).then(|| {
            let start = line.time(Ticks(start)).max(latest);
            (calls, latest) = (rest, line.time(Ticks(end)).max(start));
            [start, latest]
        })
    });
    sink.same_calls(turn.lane, &enter, &exit, times);
    (calls, latest)
}

#[inline(always)]
fn read<const N: usize>(lane: Lane, at: u64) -> [u64; N] {
    let start = at as usize & (lane.data.len() - 1);
    match lane.data[start..].first_chunk::<N>() {
        Some(cells) => array::from_fn(|word| cells[word].load(Relaxed)),
        None => array::from_fn(|word| lane.word(at + word as u64).load(Relaxed)),
    }
}
