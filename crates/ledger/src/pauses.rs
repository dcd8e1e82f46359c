//! When the recording was paused.
//!
//! A pause hides events from the totals and the timeline, and not from the log. Ranks pause at
//! different points, so without their events no later message or collective could be matched, and
//! no hang explained.

use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Enough for the records of kernels, which come up to a second late.
const REMEMBERED: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    pub(crate) since: Option<LocalTime>,
    /// The one that is on will not end.
    pub is_final: bool,
    /// How many have ended, and their time.
    pub(crate) ended: u64,
    pub(crate) time: u64,
    pub(crate) latest: VecDeque<(LocalTime, LocalTime)>,
}

/// A moment, on a clock that stands still during pauses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UnpausedTime {
    pub time: u64,
    /// Counts pauses and resumptions, so it is odd during a pause.
    pub phase: u64,
}

impl UnpausedTime {
    /// None if all of it lies within one pause.
    #[inline]
    pub fn since(self, earlier: Self) -> Option<u64> {
        let is_hidden = self.phase == earlier.phase && self.phase % 2 == 1;
        (!is_hidden).then(|| self.time.saturating_sub(earlier.time))
    }
}

impl Pauses {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.since.is_some()
    }

    pub fn has_any(&self) -> bool {
        self.is_on() || self.ended > 0
    }

    #[inline]
    pub fn time_until(&self, now: LocalTime) -> u64 {
        self.time.saturating_add(self.since.map_or(0, |since| now.since(since)))
    }

    /// For a moment of the recent past.
    #[inline]
    pub(crate) fn cover(&self, time: LocalTime) -> bool {
        let next = self.latest.partition_point(|&(_, end)| end <= time);
        let start = self.latest.get(next).map(|&(start, _)| start).or(self.since);
        start.is_some_and(|start| start <= time)
    }

    #[inline]
    pub(crate) fn read(&self, now: LocalTime) -> UnpausedTime {
        let phase = self.ended << 1 | u64::from(self.is_on());
        UnpausedTime { time: (now - self.time_until(now)).0, phase }
    }

    pub(crate) fn pause(&mut self, now: LocalTime, is_final: bool) {
        (self.since, self.is_final) = (self.since.or(Some(now)), is_final);
    }

    /// Forgets those before `now`. What began earlier and is recorded late stays hidden.
    pub(crate) fn restart(&mut self, now: LocalTime) {
        let (since, latest) = (self.since.map(|_| now), [(LocalTime::ZERO, now)].into());
        *self = Self { since, latest, ended: 0, time: 0, is_final: self.is_final };
    }

    pub(crate) fn resume(&mut self, now: LocalTime) {
        self.time = self.time_until(now);
        if let Some(since) = self.since.take() {
            self.ended = self.ended.wrapping_add(1);
            self.latest.push_back((since, now));
            self.latest.drain(..self.latest.len().saturating_sub(REMEMBERED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paused_time_does_not_pass() {
        let mut pauses = Pauses::default();
        let before = pauses.read(LocalTime(5));
        pauses.pause(LocalTime(10), false);
        let (early, late) = (pauses.read(LocalTime(12)), pauses.read(LocalTime(18)));
        pauses.resume(LocalTime(20));
        pauses.pause(LocalTime(30), false);
        assert_eq!((late.since(early), late.since(before)), (None, Some(5)));
        assert_eq!(pauses.read(LocalTime(35)).since(early), Some(10));
        let covered = [9, 10, 19, 20, 29, 30].map(|time| pauses.cover(LocalTime(time)));
        assert_eq!(covered, [false, true, true, false, false, true]);
    }
}
