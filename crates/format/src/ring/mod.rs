//! The ring: a small file that a process maps, and into which its hooks write.
//!
//! It is a page of header, then a [`Lane`] for each thread that makes calls at the same time.
//! All of it is 64-bit words that are read and written atomically, so the same code serves the
//! live mapping and a copy of what a killed process left.

mod drain;
mod lane;
mod life;
mod origin;
mod producer;
mod record;

pub use drain::{Cursor, drain};
pub use lane::Lane;
pub use life::{Death, LIFE_WORDS, Life};
pub use origin::Origin;
pub use producer::{MAX_ARGUMENTS, Producer, TallySlot};
pub use record::{ACTIVITY_WORDS, ENTER_WORDS, EXIT_WORDS, STATUS_WORDS, definition_words};

use crate::process::Standing;
use std::sync::atomic::{AtomicU64, Ordering::*};

pub const HEADER_WORDS: usize = 512;
const LANE_HEADER_WORDS: usize = 1024;

const MAGIC: u64 = u32::from_le_bytes(*b"RSRG") as u64 | (crate::VERSION as u64) << 32;
const STANDING: usize = 1;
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

    pub fn standing(&self) -> Standing {
        Standing::from_word(self.0[STANDING].load(Acquire))
    }

    pub fn set_standing(&self, standing: Standing) {
        self.0[STANDING].store(standing.to_word(), Release);
    }

    pub fn life(&self) -> Life<'a> {
        let words = &self.0[LIFE_WORDS];
        Life { futex: &words[0], ended_at: &words[1], stage: &words[2] }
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
    pub fn origin(&self) -> Option<Origin> {
        let words = self.0[ORIGIN + 1..].get(..self.0[ORIGIN].load(Acquire) as usize)?;
        let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        postcard::from_bytes(&Vec::from_iter(bytes)).ok()
    }

    /// Does nothing if its path is too long for the header.
    pub fn set_origin(&self, origin: &Origin) {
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
