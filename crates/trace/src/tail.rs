//! The end of a log, read without the checkpoint that it builds on.

use crate::blocks;
use crate::process::Process;
use rankscope_format::log::{Block, Found, Kind};
use rankscope_format::process::LogPosition;
use rankscope_format::time::LocalTime;
use std::ops::ControlFlow::Continue;

const FIRST_LOOK: u64 = 16 << 10;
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
            let path = self.segment_path(number);
            let length = path.metadata().map_or(0, |file| file.len());
            let start = length.saturating_sub(bytes);
            bytes -= length - start;
            (path, start..length)
        };
        let tails = Vec::from_iter(self.current_segments().into_iter().rev().map(tail));
        for (path, range) in tails.into_iter().rev().filter(|(_, range)| !range.is_empty()) {
            let _ = blocks::walk(&path, range, READ_AT_ONCE, |found| {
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

    /// The last checkpoint from before `time`, or else the log's start.
    pub fn checkpoint_before(&self, time: LocalTime) -> LogPosition {
        let mut found = None;
        for bytes in ever_longer() {
            let is_whole = self.walk_tail(bytes, |batch| {
                let beat = batch.heartbeat().ok().filter(|beat| beat.now.time < time);
                found = beat.map(|beat| beat.checkpoint).or(found);
            });
            if is_whole || found.is_some() {
                break;
            }
        }
        found.unwrap_or_default()
    }
}
