//! How long a stretch must be to be recorded, so that recording stays cheap.

/// Recording may take one part in this many of a thread's time.
const SHARE: u64 = 500;
/// What may be spent at once, after a quiet time.
const BURST_NS: i64 = 1_000_000;
/// A record that takes longer has met new frames, or has lost its core.
const MOST_COST_NS: u64 = 50_000;
const SHORTEST_NS: u64 = 50_000;
const LONGEST_NS: u64 = 10_000_000;

pub struct Budget {
    credit: i64,
    long: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { credit: BURST_NS, long: SHORTEST_NS }
    }
}

impl Budget {
    /// Takes the time since the last record, and this one's cost. Returns what is long from now on.
    pub fn charge(&mut self, elapsed: u64, cost: u64) -> u64 {
        let balance = (elapsed / SHARE) as i64 - cost.min(MOST_COST_NS) as i64;
        self.credit = (self.credit + balance).min(BURST_NS);
        let long = if self.credit < 0 { 2 * self.long } else { self.long / 4 * 3 };
        self.long = long.clamp(SHORTEST_NS, LONGEST_NS);
        self.long
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of stretches of this length that are recorded, at 2 us each.
    fn recorded(length: u64) -> f64 {
        let (mut budget, mut long, mut since, mut records) = (Budget::default(), SHORTEST_NS, 0, 0);
        for _ in 0..1_000_000 {
            since += length;
            if length >= long || since >= LONGEST_NS {
                (long, since, records) = (budget.charge(since, 2000), 0, records + 1);
            }
        }
        f64::from(records) / 1e6
    }

    #[test]
    fn all_are_recorded_that_can_be_afforded_and_no_more() {
        assert_eq!(recorded(1_100_000), 1.0);
        for length in [60_000, 200_000, 700_000] {
            let share = recorded(length) * 2000.0 / length as f64;
            assert!((0.0019..0.0021).contains(&share), "{length}: {share}");
        }
    }
}
