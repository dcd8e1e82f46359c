//! The ring: a small file that a process maps, and into which its hooks write.
//!
//! It is a page of header, then a [`Lane`] for each thread that makes calls at the same time.
//! All of it is 64-bit words that are read and written atomically, so the same code serves the
//! live mapping and a copy of what a killed process left.

mod drain;
mod exit_words;
mod lane;
mod loop_finder;
mod loops;
mod origin;
mod producer;
mod record;

pub use drain::{Cursor, drain};
pub use exit_words::{Death, EXIT_WORDS_IN_HEADER, ExitWords};
pub use lane::Lane;
pub(crate) use loops::MOST_LOOP_WORDS;
pub use loops::{CallPlace, Iteration, Loop, StatusPlace};
pub use origin::HomeRecording;
pub use producer::{MAX_ARGUMENTS, Producer, TallySlot};
pub use record::{ACTIVITY_WORDS, ENTER_WORDS, EXIT_WORDS, STATUS_WORDS, definition_words};

use crate::process::RankInfo;
use std::sync::atomic::{AtomicU64, Ordering::*};

pub const HEADER_WORDS: usize = 512;
const LANE_HEADER_WORDS: usize = 1024;

/// A ring's layout has not changed with the log's.
const RING_VERSION: u64 = 1;
const MAGIC: u64 = u32::from_le_bytes(*b"RSRG") as u64 | RING_VERSION << 32;
const RANK_INFO: usize = 1;
const LANES: usize = 2;
const PARTIAL: usize = 6;
/// How many words of origin follow this one.
const ORIGIN: usize = 7;

#[derive(Clone, Copy)]
pub struct Header<'a>(&'a [AtomicU64; HEADER_WORDS]);

impl<'a> Header<'a> {
    pub fn create(words: &'a [AtomicU64; HEADER_WORDS]) -> Self {
        words[0].store(MAGIC, Release);
        Self(words)
    }

    pub fn open(words: &'a [AtomicU64]) -> Option<Self> {
        words.first_chunk().filter(|words| words[0].load(Acquire) == MAGIC).map(Self)
    }

    pub fn rank_info(&self) -> RankInfo {
        RankInfo::from_word(self.0[RANK_INFO].load(Acquire))
    }

    pub fn set_rank_info(&self, rank_info: RankInfo) {
        self.0[RANK_INFO].store(rank_info.to_word(), Release);
    }

    pub fn exit_words(&self) -> ExitWords<'a> {
        let words = &self.0[EXIT_WORDS_IN_HEADER];
        ExitWords { futex: &words[0], ended_at: &words[1], stage: &words[2] }
    }

    /// How many lanes follow, one after another.
    pub fn lanes(&self) -> u64 {
        self.0[LANES].load(Acquire)
    }

    pub fn set_lanes(&self, lanes: u64) {
        self.0[LANES].store(lanes, Release);
    }

    /// Whether the process has further lanes, for which the file had no room.
    pub fn is_partial(&self) -> bool {
        self.0[PARTIAL].load(Acquire) != 0
    }

    pub fn set_partial(&self) {
        self.0[PARTIAL].store(1, Release);
    }

    /// None for a ring that was made in its recording.
    pub fn origin(&self) -> Option<HomeRecording> {
        let words = self.0[ORIGIN + 1..].get(..self.0[ORIGIN].load(Acquire) as usize)?;
        let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        postcard::from_bytes(&Vec::from_iter(bytes)).ok()
    }

    /// Does nothing if its path is too long for the header.
    pub fn set_origin(&self, origin: &HomeRecording) {
        let mut bytes = postcard::to_allocvec(origin).unwrap_or_default();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let Some(words) = self.0[ORIGIN + 1..].get(..bytes.len() / 8) else { return };
        for (word, bytes) in words.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), Relaxed);
        }
        self.0[ORIGIN].store(words.len() as u64, Release);
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
