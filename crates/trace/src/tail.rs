//! Parts of a log, read without the checkpoint that they build on.

use crate::process::Process;
use rankscope_format::log::{Block, Found, Kind};
use rankscope_format::process::LogPosition;
use rankscope_format::time::LocalTime;
use std::ops::ControlFlow::{Break, Continue};

const FIRST_LOOK: u64 = 16 << 10;
const PROBE: usize = 4 << 10;
const READ_AT_ONCE: usize = 64 << 10;

/// Blocks can only be read forwards, so whoever looks back reads ever longer tails.
pub fn ever_longer() -> impl Iterator<Item = u64> {
    std::iter::successors(Some(FIRST_LOOK), |bytes| bytes.checked_mul(4))
}

impl Process {
    /// Shows `visit` the batches in the last `bytes` of the log, but for those that cannot be read.
    /// Returns whether that was the whole log.
    pub fn walk_tail(&self, mut bytes: u64, mut visit: impl FnMut(&Block)) -> bool {
        let tail = |number| {
            let length = self.segment_path(number).metadata().map_or(0, |file| file.len());
            let start = length.saturating_sub(bytes);
            bytes -= length - start;
            (number, start..length)
        };
        let tails = Vec::from_iter(self.current_segments().into_iter().rev().map(tail));
        for (number, range) in tails.into_iter().rev().filter(|(_, range)| !range.is_empty()) {
            let _ = self.walk(number, range, READ_AT_ONCE, |found| {
                if let Found::Block(block) = found
                    && block.kind == Kind::Batch
                {
                    visit(&block);
                }
                Continue(())
            });
        }
        bytes > 0
    }

    /// A checkpoint from before `time`, and no more than a few batches earlier than it must be, or
    /// else the log's start. It is found by bisection.
    pub fn checkpoint_before(&self, time: LocalTime) -> LogPosition {
        let first_beat = |segment, range| {
            let mut beat = None;
            let _ = self.walk(segment, range, PROBE, |found| {
                if let Found::Block(block) = found
                    && block.kind == Kind::Batch
                {
                    beat = block.heartbeat().ok();
                }
                if beat.is_some() { Break(()) } else { Continue(()) }
            });
            beat.filter(|beat| beat.now.time < time)
        };
        let length = |segment| self.segment_path(segment).metadata().map_or(0, |file| file.len());
        let segments = self.current_segments();
        let earlier = segments.partition_point(|&it| first_beat(it, 0..length(it)).is_some());
        let Some(&segment) = segments[..earlier].last() else { return LogPosition::default() };

        let (mut found, end) = (LogPosition { segment, offset: 0 }, length(segment));
        let (mut low, mut high) = (0, end);
        while high - low > PROBE as u64 {
            let middle = low.midpoint(high);
            match first_beat(segment, middle..end) {
                Some(beat) => (low, found) = (middle, beat.checkpoint),
                None => high = middle,
            }
        }
        found
    }
}
