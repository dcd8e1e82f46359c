//! When a segment gets another checkpoint.
//!
//! `status` reads the last one and all that follows it, so they should be close together. Each is
//! paid for by a multiple of its own size in batches, so they stay a fixed share of the log and of
//! the writer's time, however large the ledger is.

use rankscope_format::time::LocalTime;

use crate::Ledger;
use rankscope_format::process::LogPosition;
use std::ops::Range;

const BUSY_MULTIPLE: u64 = 16;
/// A rank that makes no progress still writes beats and samples. They are slow to read for their
/// size, and a fifth of a trickle is little.
const QUIET_MULTIPLE: u64 = 4;
/// A small checkpoint counts as this large.
const LEAST_SIZE: u64 = 512;

/// A log is quiet once it has taken this long to grow by this much.
const QUIET_NS: u64 = 2_000_000_000;
const TRICKLE: u64 = 2048;

pub struct Checkpoints {
    last: LogPosition,
    size: u64,
    /// Bytes of batches since the last.
    since: u64,
    /// When the trickle that is being measured began, and its bytes so far.
    trickle: (LocalTime, u64),
    is_quiet: bool,
}

impl Checkpoints {
    /// For a segment that has its `first` checkpoint at these bytes.
    pub fn new(segment: u32, first: Range<u64>) -> Self {
        let (last, size) = (LogPosition { segment, offset: first.start }, first.end - first.start);
        Self { last, size, since: 0, trickle: (LocalTime::ZERO, TRICKLE), is_quiet: false }
    }

    pub fn last(&self) -> LogPosition {
        self.last
    }

    /// Call it for every batch.
    pub fn count_batch(&mut self, bytes: usize, now: LocalTime) {
        self.since += bytes as u64;
        self.trickle.1 += bytes as u64;
        self.is_quiet = now.since(self.trickle.0) >= QUIET_NS && self.trickle.1 <= TRICKLE;
        if self.trickle.1 > TRICKLE {
            self.trickle = (now, 0);
        }
    }

    pub fn is_due(&self) -> bool {
        let multiple = if self.is_quiet { QUIET_MULTIPLE } else { BUSY_MULTIPLE };
        self.since >= multiple * self.size.max(LEAST_SIZE)
    }

    /// A batch must follow at once: readers find a checkpoint through the last beat.
    pub fn append(&mut self, ledger: &Ledger, out: &mut Vec<u8>) {
        let start = out.len();
        ledger.append_checkpoint(out);
        self.last.offset += self.size + self.since;
        (self.size, self.since) = ((out.len() - start) as u64, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a checkpoint of `size` is due again, if each has a batch of this size.
    fn next_after(size: u64, batch: impl Fn(u64) -> usize) -> u64 {
        let mut checkpoints = Checkpoints::new(0, 0..size);
        let is_due = |&second: &u64| {
            checkpoints.count_batch(batch(second), LocalTime(second * 1_000_000_000));
            checkpoints.is_due()
        };
        (1..).find(is_due).unwrap()
    }

    #[test]
    fn a_larger_ledger_is_saved_less_often() {
        assert_eq!(next_after(1000, |_| 100_000), 1);
        assert_eq!(next_after(100_000, |_| 100_000), 16);
    }

    #[test]
    fn a_rank_that_stops_is_soon_saved() {
        assert_eq!(next_after(100_000, |second| if second <= 5 { 100_000 } else { 200 }), 7);
    }
}
