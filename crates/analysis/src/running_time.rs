//! World time, on a clock that stands still while the whole job is suspended.
//!
//! The analysis of waits runs on it, so a suspension is nobody's wait and nobody's work. A rank that
//! alone was stopped has no such excuse.

use rankscope_trace::{Rank, Suspensions};

/// Takes times on one rank's own clock.
#[derive(Clone, Copy)]
pub struct RunningTime<'a> {
    pub rank: &'a Rank,
    pub suspensions: &'a Suspensions,
}

impl RunningTime<'_> {
    #[inline]
    pub fn at(self, own_time: u64) -> u64 {
        from_world(self.suspensions, self.rank.world_time(own_time))
    }

    #[inline]
    pub fn between(self, start: u64, end: u64) -> u64 {
        end.saturating_sub(start).saturating_sub(self.suspended(start, end))
    }

    #[inline]
    pub fn suspended(self, start: u64, end: u64) -> u64 {
        if self.suspensions.is_empty() {
            return 0;
        }
        self.suspensions.within(self.rank.world_time(start)..self.rank.world_time(end))
    }
}

#[inline]
pub fn from_world(suspensions: &Suspensions, time: u64) -> u64 {
    if suspensions.is_empty() { time } else { time - suspensions.within(0..time) }
}

pub fn to_world(suspensions: &Suspensions, time: u64) -> u64 {
    let spans = suspensions.spans().iter();
    spans.fold(time, |time, span| match span.start < time {
        true => time.saturating_add(span.end - span.start),
        false => time,
    })
}
