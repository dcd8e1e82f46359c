//! The writing side of a lane.

use super::AtomicU64;
use super::lane::{HEAD, Lane, MAX_TALLIES, TALLIED_AT, TALLIES_USED, TALLY_WORDS, tally::*};
use super::record::{self, EXIT_WORDS, PREFIX_WORDS};
use crate::activity::{Activity, Words};
use crate::event::{Enter, Exit, SiteId, Status};
use crate::functions::FunctionId;
use crate::time::Ticks;
use std::sync::atomic::Ordering::*;

/// Longer argument lists continue in further records.
pub const MAX_ARGUMENTS: usize = 1024;

/// Kept free at all times, so that a call that was entered can always exit, however deep it is,
/// and tallies can always be written out first.
const RESERVE: u64 = (16 * EXIT_WORDS + MAX_TALLIES * (PREFIX_WORDS + TALLY_WORDS)) as u64;

/// Appends records to a lane. Ask [`Producer::has_room`] first; nobody sees them until
/// [`Producer::commit`].
#[derive(Clone)]
pub struct Producer<'a> {
    lane: Lane<'a>,
    position: u64,
    /// Up to here there is room, as of the last look at the reader's side.
    limit: u64,
    tallies: usize,
}

/// A tally that can be added to until the next record is written.
#[derive(Clone, Copy)]
pub struct TallySlot {
    slot: usize,
    position: u64,
}

impl<'a> Producer<'a> {
    pub fn new(lane: Lane<'a>) -> Self {
        Self { lane, position: lane.head(), limit: 0, tallies: 0 }
    }

    /// True when `words` certainly fit. On false, [`Producer::find_room`] looks again.
    #[inline(always)]
    pub fn has_room(&self, words: usize) -> bool {
        self.position + words as u64 <= self.limit
    }

    /// Whether `words` fit now. [`Producer::has_room`] then holds for at most a 64th of the
    /// lane, which brings the caller back in time to wake the reader.
    pub fn find_room(&mut self, words: usize) -> bool {
        let end = (self.lane.tail() + self.lane.capacity()).saturating_sub(RESERVE);
        self.limit = end.min(self.position + (words as u64).max(self.lane.capacity() / 64));
        self.has_room(words)
    }

    pub fn lane(&self) -> Lane<'a> {
        self.lane
    }

    pub fn capacity(&self) -> usize {
        self.lane.data.len()
    }

    /// The words that the reader has yet to release.
    pub fn backlog(&self) -> u64 {
        self.position - self.lane.tail()
    }

    #[inline(always)]
    pub fn commit(&mut self) {
        self.lane.header[HEAD].store(self.position, Release);
    }

    #[inline(always)]
    pub fn enter(&mut self, enter: &Enter<Ticks>, arguments: &[u64]) {
        self.close_tallies();
        self.push(enter.to_words(arguments.len()));
        self.push_each(arguments);
    }

    pub fn arguments(&mut self, Ticks(time): Ticks, arguments: &[u64]) {
        self.close_tallies();
        self.push([record::header(record::ARGUMENTS, 0, PREFIX_WORDS + arguments.len(), 0), time]);
        self.push_each(arguments);
    }

    #[inline(always)]
    pub fn status(&mut self, status: &Status<Ticks>) {
        self.close_tallies();
        self.push(status.to_words());
    }

    /// Needs no room. Tallies from inside the call stay open if they would eat into the reserve.
    #[inline(always)]
    pub fn exit(&mut self, exit: &Exit<Ticks>) {
        if self.tallies != 0 && !self.find_room(EXIT_WORDS) {
            return self.exit_past_tallies(exit);
        }
        self.close_tallies();
        self.push(exit.to_words());
    }

    #[cold]
    fn exit_past_tallies(&mut self, exit: &Exit<Ticks>) {
        self.push(exit.to_words());
        self.lane.header[TALLIED_AT].store(self.position, Release);
    }

    #[inline(always)]
    pub fn activity(&mut self, Ticks(time): Ticks, activity: Activity) {
        self.close_tallies();
        let Words { kind, words, len } = activity.to_words();
        self.push([record::activity_header(kind, len), time]);
        self.push_each(&words[..len]);
    }

    /// `bytes` is a serialised [`crate::definition::Definition`].
    pub fn define(&mut self, Ticks(time): Ticks, bytes: &[u8]) {
        self.close_tallies();
        let words = record::definition_words(bytes);
        self.push([record::header(record::DEFINITION, 0, words, bytes.len() as u32), time]);
        for piece in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..piece.len()].copy_from_slice(piece);
            self.push([u64::from_le_bytes(word)]);
        }
    }

    #[inline(always)]
    fn push<const N: usize>(&mut self, words: [u64; N]) {
        let Lane { data, .. } = self.lane;
        let start = self.position as usize & data.len().wrapping_sub(1);
        match data.get(start..).and_then(<[_]>::first_chunk::<N>) {
            Some(cells) => (0..N).for_each(|word| cells[word].store(words[word], Relaxed)),
            None => return self.push_each(&{ words }),
        }
        self.position += N as u64;
    }

    #[inline(always)]
    fn push_each(&mut self, words: &[u64]) {
        let (lane, start) = (self.lane, self.position);
        for (offset, &word) in words.iter().enumerate() {
            lane.word(start + offset as u64).store(word, Relaxed);
        }
        self.position += words.len() as u64;
    }

    /// The tally of a site, opened if need be. It needs no room, so it is also where calls go
    /// when there is none. The last slot takes all sites that find no other.
    #[inline]
    pub fn tally(&mut self, site: SiteId, function: FunctionId, time: Ticks) -> TallySlot {
        let key = record::pair(site.0, function.0);
        let found = (0..self.tallies).find(|&slot| self.lane.tally(slot)[KEY].load(Relaxed) == key);
        let slot = found.unwrap_or_else(|| self.open_tally(key, time));
        TallySlot { slot, position: self.position }
    }

    fn open_tally(&mut self, key: u64, Ticks(time): Ticks) -> usize {
        if self.tallies < MAX_TALLIES {
            let mut fresh = [0; TALLY_WORDS];
            fresh[KEY] = if self.tallies + 1 < MAX_TALLIES { key } else { 0 };
            (fresh[FIRST], fresh[LAST]) = (time, time);
            let cells = self.lane.tally(self.tallies);
            cells.iter().zip(fresh).for_each(|(cell, word)| cell.store(word, Release));
            self.tallies += 1;
            self.lane.header[TALLIES_USED].store(self.tallies as u64, Release);
            self.lane.header[TALLIED_AT].store(self.position, Release);
        }
        self.tallies - 1
    }

    /// Whether no record has been written since the slot was handed out.
    #[inline]
    pub fn is_open(&self, tally: TallySlot) -> bool {
        tally.position == self.position
    }

    /// Counts a call before it is made, so that a kill inside it cannot lose it.
    #[inline]
    pub fn count_call(&mut self, tally: TallySlot) {
        add(&self.lane.tally(tally.slot)[CALLS], 1);
    }

    #[inline]
    pub fn count_time(&mut self, tally: TallySlot, start: Ticks, end: Ticks) {
        let cells = self.lane.tally(tally.slot);
        add(&cells[TIME], end.since(start));
        cells[LAST].store(end.0, Release);
    }

    pub fn count_loss(&mut self, tally: TallySlot, sent: u64, received: u64) {
        let cells = self.lane.tally(tally.slot);
        add(&cells[LOST], 1);
        add(&cells[SENT], sent);
        add(&cells[RECEIVED], received);
    }

    /// Enters a poll that was counted in `tally` and then found something. The call leaves the
    /// tally and joins the records in one commit.
    pub fn enter_from_tally(&mut self, tally: TallySlot, enter: &Enter<Ticks>, arguments: &[u64]) {
        self.write_tallies(Some(tally.slot));
        self.enter(enter, arguments);
    }

    #[inline(always)]
    pub fn close_tallies(&mut self) {
        if self.tallies != 0 {
            self.write_tallies(None);
        }
    }

    #[inline(never)]
    fn write_tallies(&mut self, one_call_less: Option<usize>) {
        for slot in 0..std::mem::take(&mut self.tallies) {
            let mut words = self.lane.tally(slot).each_ref().map(|cell| cell.load(Relaxed));
            words[CALLS] -= u64::from(one_call_less == Some(slot));
            if words[CALLS] != 0 || words[LOST] != 0 || words[TIME] != 0 {
                let header = record::header(record::TALLY, 0, PREFIX_WORDS + TALLY_WORDS, 0);
                self.push([header, words[LAST]]);
                self.push(words);
            }
        }
    }
}

/// There is one writer, so this needs no locked instruction. Whoever sees the sum must also see the
/// commit that freed the slot, or would give it to the slot's last site.
#[inline(always)]
fn add(cell: &AtomicU64, amount: u64) {
    cell.store(cell.load(Relaxed).wrapping_add(amount), Release);
}
