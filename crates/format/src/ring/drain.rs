//! The reading side of the lanes: merges them by time into one stream of events.

use super::AtomicU64;
use super::lane::{Lane, TALLY_WORDS, tally};
use super::loop_finder::LoopFinder;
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

const REGION_BEGUN: u64 = record::activity_header(RegionBegun::KIND, 2);
const REGION_ENDED: u64 = record::activity_header(RegionEnded::KIND, 1);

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
    let mut scratch = Scratch::default();

    while let Some(Reverse((_, lane))) = waiting.pop() {
        if budget == 0 {
            return false;
        }
        let cursor = &mut cursors[lane];
        let start = cursor.position;
        scratch.loops.change_lane();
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

/// Kept for their allocations.
#[derive(Default)]
struct Scratch {
    arguments: Vec<u64>,
    loops: LoopFinder,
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

    fn take(
        &mut self,
        turn: &Turn,
        line: &TickScale,
        scratch: &mut Scratch,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let lane = self.lane;
        if turn.head - self.position > lane.capacity() || turn.head > u64::MAX / 2 {
            return None;
        }
        while self.position < turn.stop {
            let (at, word) = (self.position, |at| lane.word(at).load(Relaxed));
            let end = at + record::length(word(at));
            if word(at + 1) > turn.latest_tick {
                break;
            } else if !(at + PREFIX_WORDS as u64..=turn.head).contains(&end) {
                return None;
            }
            let unwrapped = &lane.data[at as usize & (lane.data.len() - 1)..];
            let wanted = (turn.stop.max(end) - at) as usize;
            let copy: Vec<AtomicU64>;
            let cells = if (end - at) as usize <= unwrapped.len() {
                &unwrapped[..wanted.min(unwrapped.len())]
            } else {
                copy = (at..end).map(|at| AtomicU64::new(word(at))).collect();
                &copy
            };
            self.take_records(cells, turn, line, scratch, sink)?;
        }
        Some(())
    }

    /// Stops at a record that is not due, or of which `cells` have only the beginning.
    fn take_records(
        &mut self,
        mut cells: &[AtomicU64],
        turn: &Turn,
        line: &TickScale,
        Scratch { arguments, loops }: &mut Scratch,
        sink: &mut impl Sink,
    ) -> Option<()> {
        while let Some([header, ticks]) = read(cells)
            && ticks <= turn.latest_tick
            && record::length(header) as usize <= cells.len()
        {
            if let REGION_BEGUN | REGION_ENDED = header {
                let rest = self.take_regions(cells, turn, *line, sink);
                if rest.len() < std::mem::replace(&mut cells, rest).len() {
                    continue;
                }
            }
            let is_entry = record::kind(header) == record::ENTER;
            let found = is_entry.then(|| loops.find(cells, self.position, turn.latest_tick));
            let Some([mut before, looped]) = found.flatten() else {
                cells = self.take_record(cells, turn, line, arguments, sink)?;
                continue;
            };
            cells = &cells[before.len() + looped.len()..];
            while !before.is_empty() {
                before = self.take_record(before, turn, line, arguments, sink)?;
            }
            let (mut latest, line) = (self.latest, *line);
            let calls = loops.read(looped, move |ticks| {
                latest = line.time(ticks).max(latest);
                latest
            });
            sink.whole_loop(turn.lane, &calls);
            self.position += looped.len() as u64;
            self.latest = calls.times.last()?[1];
        }
        Some(())
    }

    /// Regions come as fast as calls do. With their kind a constant, the sink's general code for
    /// activities shrinks to the few steps that they need. Returns the rest.
    #[inline(never)]
    fn take_regions<'c>(
        &mut self,
        cells: &'c [AtomicU64],
        turn: &Turn,
        line: TickScale,
        sink: &mut impl Sink,
    ) -> &'c [AtomicU64] {
        let (mut rest, mut latest) = (cells, self.latest);
        while let Some([header, ticks, 0]) = read(rest).filter(|it| it[1] <= turn.latest_tick)
            && let Some((whole, mut after)) = rest.split_at_checked(record::length(header) as usize)
        {
            let mut time = line.time(Ticks(ticks)).max(latest);
            match (header, whole) {
                (REGION_BEGUN, [.., name])
                    if let Some(ended @ [REGION_ENDED, ticks, 0]) = read(after)
                        && ticks <= turn.latest_tick =>
                {
                    let times = [time, line.time(Ticks(ticks)).max(time)];
                    sink.whole_region(turn.lane, NameId(name.load(Relaxed) as u32), times);
                    (time, after) = (times[1], &after[ended.len()..]);
                }
                (REGION_BEGUN, [.., name]) => {
                    let name = NameId(name.load(Relaxed) as u32);
                    sink.activity(turn.lane, time, &RegionBegun { range: 0, name }.into())
                }
                (REGION_ENDED, _) => {
                    sink.activity(turn.lane, time, &RegionEnded { range: 0 }.into())
                }
                _ => break,
            }
            (rest, latest) = (after, time);
        }
        self.position += (cells.len() - rest.len()) as u64;
        self.latest = latest;
        rest
    }

    /// Takes the first, or the two of a whole call. Returns the rest, or None if it makes no sense.
    #[inline(never)]
    fn take_record<'c>(
        &mut self,
        cells: &'c [AtomicU64],
        turn: &Turn,
        line: &TickScale,
        arguments: &mut Vec<u64>,
        sink: &mut impl Sink,
    ) -> Option<&'c [AtomicU64]> {
        let [header, ticks] = read(cells)?;
        let (whole, mut rest) = cells.split_at_checked(record::length(header) as usize)?;
        let (lane, mut time) = (turn.lane, line.time(Ticks(ticks)).max(self.latest));
        match (record::kind(header), whole.len()) {
            (record::ENTER, ENTER_WORDS)
                if let Some(exit @ [header, ticks, _]) = read(rest)
                    && record::is(header, record::EXIT, EXIT_WORDS)
                    && ticks <= turn.latest_tick =>
            {
                let enter = Enter::from_words(read(whole)?, time);
                (time, rest) = (line.time(Ticks(ticks)).max(time), &rest[EXIT_WORDS..]);
                sink.whole_call(lane, &enter, &Exit::from_words(exit, time));
            }
            (record::ENTER, ENTER_WORDS..) => {
                let enter = Enter::from_words(read(whole)?, time);
                sink.enter(lane, &enter, copy_to(arguments, &whole[ENTER_WORDS..]));
            }
            (record::ARGUMENTS, PREFIX_WORDS..) => {
                sink.arguments(lane, copy_to(arguments, &whole[PREFIX_WORDS..]))
            }
            (record::STATUS, STATUS_WORDS) => {
                sink.status(lane, &Status::from_words(read(whole)?, time))
            }
            (record::EXIT, EXIT_WORDS) => sink.exit(lane, &Exit::from_words(read(whole)?, time)),
            // Tallies that are written together cover the same stretch of time.
            (record::TALLY, length) if length == PREFIX_WORDS + TALLY_WORDS => {
                sink.tally(lane, &self.tally(read(&whole[PREFIX_WORDS..])?, line));
                time = self.latest;
            }
            (record::ACTIVITY, PREFIX_WORDS..=ACTIVITY_WORDS) => {
                let word = |index| {
                    whole.get(PREFIX_WORDS + index).map_or(0, |it: &AtomicU64| it.load(Relaxed))
                };
                let kind = record::high(header).try_into().ok()?;
                sink.activity(lane, time, &Activity::from_words(kind, &array::from_fn(word))?);
            }
            (record::DEFINITION, PREFIX_WORDS..) => {
                let words = copy_to(arguments, &whole[PREFIX_WORDS..]).iter();
                let bytes = Vec::from_iter(words.flat_map(|word| word.to_le_bytes()));
                let bytes = bytes.get(..record::high(header) as usize)?;
                sink.define(lane, &postcard::from_bytes(bytes).ok()?);
            }
            _ => return None,
        }
        self.position += (cells.len() - rest.len()) as u64;
        self.latest = time;
        Some(rest)
    }
}

#[inline(always)]
fn read<const N: usize>(cells: &[AtomicU64]) -> Option<[u64; N]> {
    Some(cells.first_chunk::<N>()?.each_ref().map(|cell| cell.load(Relaxed)))
}

#[inline(always)]
fn copy_to<'a>(scratch: &'a mut Vec<u64>, cells: &[AtomicU64]) -> &'a [u64] {
    scratch.clear();
    scratch.extend(cells.iter().map(|cell| cell.load(Relaxed)));
    scratch
}
