//! Finds [`Loop`]s among a lane's records. The guess for an iteration's length is how long ago the same
//! two sites last followed each other: one site alone may come several times in each.

use super::AtomicU64;
use super::loops::{CallPlace, Loop, MOST_LOOP_WORDS};
use super::record::{self, PLACE, TIME};
use crate::event::{Exit, Status, Token};
use crate::time::{LocalTime, Ticks};
use std::mem::replace;
use std::sync::atomic::Ordering::Relaxed;

/// A shorter loop would cost more, in time and in bytes, than its calls do one by one.
const FEWEST_ITERATIONS: usize = 5;
const FEWEST_WORDS: usize = 512;
/// A longer one is taken in pieces, since it is read several times and should stay in the cache.
const MOST_WORDS: usize = 32 << 10;

pub struct LoopFinder {
    /// By a hash of two sites, where the second last followed the first.
    last_seen: [u64; 256],
    last_site: u8,
    /// There is no use in looking before this position.
    next_try: u64,
    /// Of the loop that was found last.
    first: Vec<u64>,
    calls: Vec<CallPlace>,
    changing: Vec<u64>,
    times: Vec<[LocalTime; 2]>,
}

impl Default for LoopFinder {
    fn default() -> Self {
        let (first, calls, changing, times) = Default::default();
        Self { last_seen: [0; _], last_site: 0, next_try: 0, first, calls, changing, times }
    }
}

impl LoopFinder {
    /// Positions of different lanes cannot be compared.
    pub fn change_lane(&mut self) {
        self.next_try = 0;
    }

    /// `cells` begin with an entry, at `position`. If a loop begins within its first iteration, this gives
    /// the cells before it, and those of its iterations that have ended by `latest_tick`.
    #[inline(always)]
    pub fn find<'c>(
        &mut self,
        cells: &'c [AtomicU64],
        position: u64,
        latest_tick: u64,
    ) -> Option<[&'c [AtomicU64]; 2]> {
        let place = cells.get(PLACE)?.load(Relaxed);
        let pair = replace(&mut self.last_site, place as u8).wrapping_mul(37) ^ place as u8;
        let period =
            position.wrapping_sub(replace(&mut self.last_seen[usize::from(pair)], position));
        let period = period as usize;
        let recurs = |times: usize| {
            cells.get(times * period + PLACE).is_some_and(|cell| cell.load(Relaxed) == place)
        };
        if position < self.next_try
            || !(1..=MOST_LOOP_WORDS).contains(&period)
            || !(1..FEWEST_ITERATIONS).all(recurs)
            || !recurs(FEWEST_WORDS / period)
        {
            return None;
        }
        let found = self.examine(cells, period, latest_tick);
        if found.is_none() {
            self.next_try = position + (2 * period) as u64;
        }
        found
    }

    #[inline(never)]
    fn examine<'c>(
        &mut self,
        cells: &'c [AtomicU64],
        period: usize,
        latest_tick: u64,
    ) -> Option<[&'c [AtomicU64]; 2]> {
        self.read_first(&cells[..period])?;
        let (before, cells) = cells.split_at(self.end_of_earlier_requests() % period);
        if !before.is_empty() {
            self.read_first(&cells[..period])?;
        }
        let fixed = Vec::from_iter(self.fixed_words().map(|at| (at, self.first[at])));
        // A call that `--skip` leaves out may end a request inside another call, at a time of its own.
        let with_statuses =
            self.calls.iter().filter_map(|it| Some([it.statuses().next()?.0, it.exit]));
        let at_once = Vec::from_iter(with_statuses.map(|records| records.map(|at| at + TIME)));
        let last_time = self.calls.last()?.exit + TIME;
        let belongs = |row: &&[AtomicU64]| {
            fixed.iter().all(|&(at, word)| row[at].load(Relaxed) == word)
                && at_once.iter().all(|&[a, b]| row[a].load(Relaxed) == row[b].load(Relaxed))
                && row[last_time].load(Relaxed) <= latest_tick
        };
        let count =
            cells.chunks_exact(period).take(MOST_WORDS / period).take_while(belongs).count();
        (count >= FEWEST_ITERATIONS && count * period >= FEWEST_WORDS)
            .then(|| [before, &cells[..count * period]])
    }

    fn read_first(&mut self, cells: &[AtomicU64]) -> Option<()> {
        self.first.clear();
        self.first.extend(cells.iter().map(|cell| cell.load(Relaxed)));
        self.calls = CallPlace::all_in(&self.first)?;
        Some(())
    }

    /// The words that make calls the same: the headers, and each entry's site and function.
    fn fixed_words(&self) -> impl Iterator<Item = usize> {
        self.calls.iter().flat_map(|call| call.records().chain([call.enter + PLACE]))
    }

    /// An iteration that begins here ends its own requests, if any does.
    fn end_of_earlier_requests(&self) -> usize {
        let (mut open, mut end) = (Vec::new(), 0);
        for call in &self.calls {
            for status in call.statuses() {
                let request = Status::in_words(&self.first[status.0..], LocalTime::ZERO).request;
                match open.iter().position(|&handle| handle == request.handle()) {
                    Some(place) => _ = open.swap_remove(place),
                    None if request != Token::NONE => end = call.exit + record::EXIT_WORDS,
                    None => {}
                }
            }
            let made = Exit::in_words(&self.first[call.exit..], LocalTime::ZERO).made;
            open.extend((made != Token::NONE).then(|| made.handle()));
        }
        end
    }

    /// `cells` are the loop that [`Self::find`] has just given. `time` is asked in order.
    #[inline(never)]
    pub fn read<'a>(
        &'a mut self,
        cells: &'a [AtomicU64],
        mut time: impl FnMut(Ticks) -> LocalTime,
    ) -> Loop<'a> {
        let period = self.first.len();
        let mut changing = vec![u64::MAX; period];
        self.fixed_words().for_each(|at| changing[at] = 0);
        for at in self.calls.iter().flat_map(|call| call.records()) {
            (self.first[at + TIME], changing[at + TIME]) = (0, 0);
        }
        for (at, bits) in changing.iter_mut().enumerate().filter(|(_, bits)| **bits != 0) {
            let (rows, first) = (cells.chunks_exact(period), self.first[at]);
            *bits = rows.fold(0, |bits, row| bits | row[at].load(Relaxed) ^ first);
        }
        self.changing = changing;

        self.times.resize(cells.len() / period * self.calls.len(), [LocalTime::ZERO; 2]);
        let places =
            Vec::from_iter(self.calls.iter().flat_map(|it| [it.enter + TIME, it.exit + TIME]));
        let times = self.times.as_flattened_mut().chunks_exact_mut(places.len());
        for (row, times) in cells.chunks_exact(period).zip(times) {
            for (&at, own) in places.iter().zip(times) {
                *own = time(Ticks(row[at].load(Relaxed)));
            }
        }
        let Self { first, changing, calls, times, .. } = self;
        Loop { cells, first, changing, calls, times }
    }
}
