//! From the ticks that hooks read to the nanoseconds that the log holds.

use serde::{Deserialize, Serialize};

/// The tick counter and `CLOCK_MONOTONIC`, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub ticks: u64,
    pub ns: u64,
}

/// A straight line from ticks to nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    through: Anchor,
    /// Nanoseconds a tick, in 32.32 fixed point.
    slope: u64,
}

impl Line {
    pub fn between(earlier: Anchor, later: Anchor) -> Self {
        let rise = u128::from(later.ns.saturating_sub(earlier.ns)) << 32;
        let run = u128::from(later.ticks.saturating_sub(earlier.ticks));
        Self { through: later, slope: rise.checked_div(run).map_or(1 << 32, |slope| slope as u64) }
    }

    #[inline]
    pub fn time(&self, ticks: u64) -> u64 {
        let ahead = ticks.wrapping_sub(self.through.ticks) as i64;
        let ahead = (i128::from(ahead) * i128::from(self.slope as i64)) >> 32;
        self.through.ns.wrapping_add(ahead as u64)
    }

    pub fn duration(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.slope)) >> 32) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_on_both_sides_of_its_anchors() {
        let at =
            |second: u64| Anchor { ticks: 5 + second * 3_000_000_000, ns: second * 1_000_000_000 };
        let line = Line::between(at(600_000), at(600_001));
        for second in 599_999..600_004 {
            assert!(line.time(at(second).ticks).abs_diff(at(second).ns) <= 2);
        }
    }
}
