//! The ticks that hooks read: the processor's counter where it can be trusted, else nanoseconds.

use crate::arch;
use rankscope_format::clock::{Anchor, distrust_of_counter};
use rankscope_format::time::{LocalTime, Ticks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Counter,
    Monotonic,
}

impl Clock {
    pub fn choose() -> Self {
        if distrust_of_counter().is_none() { Self::Counter } else { Self::Monotonic }
    }

    #[inline(always)]
    pub fn ticks(self) -> Ticks {
        match self {
            Self::Counter => Ticks(arch::counter()),
            Self::Monotonic => Ticks(read(libc::CLOCK_MONOTONIC)),
        }
    }

    /// As measured over the process's life.
    pub fn nanoseconds_a_tick(self) -> f64 {
        let start = self.convert(crate::lifecycle::started());
        let (ticks, now) = (self.ticks(), read(libc::CLOCK_MONOTONIC));
        now.saturating_sub(start.time.0).max(1) as f64
            / ticks.0.saturating_sub(start.ticks.0).max(1) as f64
    }

    pub fn anchor(self) -> Anchor {
        self.convert(counter_anchor())
    }

    /// Restates an anchor from [`counter_anchor`] in this clock's ticks.
    pub fn convert(self, anchor: Anchor) -> Anchor {
        if self == Self::Counter { anchor } else { Anchor::at(anchor.time) }
    }
}

/// The tightest of a few tries, since any one may be interrupted.
pub fn counter_anchor() -> Anchor {
    let attempt = |_| {
        let (before, ns, after) = (arch::counter(), read(libc::CLOCK_MONOTONIC), arch::counter());
        (after.wrapping_sub(before), before.midpoint(after), ns)
    };
    let (_, ticks, ns) = (0..4).map(attempt).min().unwrap_or_default();
    Anchor { ticks: Ticks(ticks), time: LocalTime(ns) }
}

pub fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
