//! From the ticks that hooks read to the nanoseconds that the log holds.

pub use crate::processor::distrust_of_counter;
use crate::time::{LocalTime, Ticks};
use serde::{Deserialize, Serialize};

/// The running kernel's name for this boot of the host.
pub fn boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
}

/// Equal for processes that share a `CLOCK_MONOTONIC`: the boot id and the time namespace.
pub fn name() -> String {
    let time_namespace = std::fs::read_link("/proc/self/ns/time").unwrap_or_default();
    format!("{} {}", boot_id().unwrap_or_default(), time_namespace.display())
}

pub fn now() -> LocalTime {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    LocalTime(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}

/// The tick counter and `CLOCK_MONOTONIC`, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub ticks: Ticks,
    pub time: LocalTime,
}

impl Anchor {
    /// For a log that no recorder wrote, whose ticks are nanoseconds.
    pub fn at(time: LocalTime) -> Self {
        Self { ticks: Ticks(time.0), time }
    }
}

/// A straight line from ticks to nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct TickScale {
    through: Anchor,
    /// Nanoseconds a tick, in fixed point.
    slope: i64,
}

/// Leaves room for ticks of up to 128 ns.
const FRACTION_BITS: u32 = 56;

impl TickScale {
    pub fn between(earlier: Anchor, later: Anchor) -> Self {
        let rise = u128::from(later.time.since(earlier.time)) << FRACTION_BITS;
        let run = u128::from(later.ticks.since(earlier.ticks));
        let slope = rise.checked_div(run).map_or(1 << FRACTION_BITS, |slope| slope as i64);
        Self { through: later, slope }
    }

    #[inline(always)]
    pub fn time(&self, ticks: Ticks) -> LocalTime {
        let duration = self.duration(ticks.0.wrapping_sub(self.through.ticks.0));
        LocalTime(self.through.time.0.wrapping_add(duration))
    }

    /// Signed, in two's complement. The answer is the upper half of one multiplication.
    #[inline(always)]
    pub fn duration(&self, ticks: u64) -> u64 {
        let ticks = (ticks << (64 - FRACTION_BITS)) as i64;
        ((i128::from(ticks) * i128::from(self.slope)) >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_on_both_sides_of_its_anchors() {
        let at = |second: u64| Anchor {
            ticks: Ticks(5 + second * 3_000_000_000),
            time: LocalTime(second * 1_000_000_000),
        };
        let line = TickScale::between(at(600_000), at(600_001));
        for second in 599_999..600_004 {
            assert!(line.time(at(second).ticks).0.abs_diff(at(second).time.0) <= 2);
        }
    }
}
