//! One thread's circular buffer, with one writer and one reader.
//!
//! `head` and `tail` count words from the lane's birth and never wrap. The writer publishes whole
//! records with one store to `head`. The reader moves `tail` once records are safe in the log.

use super::{AtomicU64, LANE_HEADER_WORDS};
use std::sync::atomic::Ordering::*;

// The two sides' words are on different cache lines.
const CAPACITY: usize = 0;
const TAIL: usize = 1;
pub(super) const HEAD: usize = 8;
/// The tallies count only until `head` passes this. So the store that publishes their records also
/// retires them, and no kill can fall between the two.
pub(super) const TALLIED_AT: usize = 9;
pub(super) const TALLIES_USED: usize = 10;
const TALLIES: usize = 16;

pub(super) const TALLY_WORDS: usize = 8;
pub(super) const MAX_TALLIES: usize = (Lane::HEADER_WORDS - TALLIES) / TALLY_WORDS;

/// The words of a tally, in its slot and in its record.
pub(super) mod tally {
    pub const KEY: usize = 0;
    pub const FIRST: usize = 1;
    pub const LAST: usize = 2;
    pub const CALLS: usize = 3;
    pub const TIME: usize = 4;
    pub const SENT: usize = 5;
    pub const RECEIVED: usize = 6;
    pub const LOST: usize = 7;
}

#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub(super) header: &'a [AtomicU64; Lane::HEADER_WORDS],
    /// Its length is a power of two.
    pub(super) data: &'a [AtomicU64],
}

impl<'a> Lane<'a> {
    pub const HEADER_WORDS: usize = LANE_HEADER_WORDS;

    /// Makes a lane of zeroed words: the header, and a power of two more.
    pub fn create(words: &'a [AtomicU64]) -> Option<Self> {
        let capacity = words.len().checked_sub(Self::HEADER_WORDS)?;
        words.first()?.store(capacity as u64, Release);
        Self::open(words)
    }

    /// The lane at the start of `words`.
    pub fn open(words: &'a [AtomicU64]) -> Option<Self> {
        let (header, rest) = words.split_first_chunk()?;
        let data = rest.get(..Self::capacity_in(header[CAPACITY].load(Acquire))?)?;
        Some(Self { header, data })
    }

    /// The words of a lane that is only as large as this one's unreleased records need, and holds
    /// them at the same positions. `read` is given a place in the data, and a count of words.
    pub fn excerpt(
        mut header: Vec<AtomicU64>,
        read: impl Fn(usize, usize) -> Option<Vec<AtomicU64>>,
    ) -> Option<Vec<AtomicU64>> {
        let word = |index: usize| Some(header.get(index)?.load(Relaxed));
        let (capacity, tail) = (Self::capacity_in(word(CAPACITY)?)?, word(TAIL)? as usize);
        let unreleased = (word(HEAD)? as usize).wrapping_sub(tail).min(capacity);
        let (first, smaller) = (tail % capacity, unreleased.next_power_of_two());
        let mut data = read(first, unreleased.min(capacity - first))?;
        data.extend(read(0, unreleased - data.len())?);
        data.resize_with(smaller, AtomicU64::default);
        data.rotate_right(tail % smaller);
        header[CAPACITY] = AtomicU64::new(smaller as u64);
        header.append(&mut data);
        Some(header)
    }

    /// The capacity that a lane's first word declares.
    pub fn capacity_in(first_word: u64) -> Option<usize> {
        Some(first_word as usize).filter(|capacity| capacity.is_power_of_two())
    }

    /// It tells a process's lanes apart.
    pub fn address(&self) -> usize {
        self.header.as_ptr().addr()
    }

    pub fn capacity(&self) -> u64 {
        self.data.len() as u64
    }

    pub fn head(&self) -> u64 {
        self.header[HEAD].load(Acquire)
    }

    pub fn tail(&self) -> u64 {
        self.header[TAIL].load(Acquire)
    }

    /// The next `words` that will be written, in two pieces since they may wrap.
    pub fn ahead(&self, words: usize) -> [&'a [AtomicU64]; 2] {
        let (start, rest) = self.data.split_at((self.head() % self.capacity()) as usize);
        let first = words.min(rest.len());
        [&rest[..first], &start[..(words - first).min(start.len())]]
    }

    /// Hands the words before `position` back to the writer.
    pub fn release(&self, position: u64) {
        self.header[TAIL].store(position, Release);
    }

    #[inline(always)]
    pub(super) fn word(&self, position: u64) -> &'a AtomicU64 {
        &self.data[position as usize & (self.data.len() - 1)]
    }

    #[inline(always)]
    pub(super) fn tally(&self, slot: usize) -> &'a [AtomicU64; TALLY_WORDS] {
        &self.header[TALLIES..].as_chunks().0[slot]
    }

    pub(super) fn pending(&self, read_to: u64) -> Vec<[u64; TALLY_WORDS]> {
        if self.header[TALLIED_AT].load(Acquire) < read_to {
            return Vec::new();
        }
        let used = (self.header[TALLIES_USED].load(Acquire) as usize).min(MAX_TALLIES);
        let read = |slot| self.tally(slot).each_ref().map(|word| word.load(Acquire));
        let tallies = (0..used).map(read).collect();
        // A writer that has moved on may have reused the slots while they were read.
        if self.head() == read_to { tallies } else { Vec::new() }
    }
}
