//! How busy a party has been lately, beside the others.
//!
//! A master waits for its workers by design. None of them is late for working more than it does, so
//! a party that works clearly less than the median one is credited with the difference.

/// Of the median party's share of time at work.
const CLEARLY_LESS: f64 = 0.8;
/// A party is judged by its last so many steps: few at first, and then enough for many rounds.
const STEPS: std::ops::RangeInclusive<u64> = 16..=256;

#[derive(Clone, Copy, Default)]
pub struct Duty {
    /// The share of its time that it worked.
    busy: Option<f64>,
    steps: u64,
    /// Its steps, work and time when it was last judged.
    judged: (u64, u64, u64),
}

impl Duty {
    /// `work` and `time` are totals so far.
    pub fn step(&mut self, work: u64, time: u64) {
        self.steps += 1;
        let (steps, work_before, time_before) = self.judged;
        if self.steps - steps >= steps.clamp(*STEPS.start(), *STEPS.end()) && time > time_before {
            self.busy = Some(work.saturating_sub(work_before) as f64 / (time - time_before) as f64);
            self.judged = (self.steps, work, time);
        }
    }

    /// The same party, with totals that begin again from 0.
    pub fn restarted(self) -> Self {
        Self { judged: (self.steps, 0, 0), ..self }
    }

    /// The work that it would have done in `elapsed` as well, had it been as busy as is `usual`.
    pub fn shortfall(&self, usual: f64, elapsed: u64) -> u64 {
        let idle = self.busy.filter(|&busy| busy < CLEARLY_LESS * usual);
        idle.map_or(0, |busy| ((usual - busy) * elapsed as f64) as u64)
    }

    /// The median share. Those that have taken too few steps go by `so_far`.
    pub fn usual(all: impl Iterator<Item = (Self, f64)>) -> f64 {
        let shares = all.map(|(duty, so_far)| duty.busy.unwrap_or(so_far));
        let mut shares = Vec::from_iter(shares.filter(|share| share.is_finite()));
        let middle = shares.len().checked_sub(1).map(|last| last / 2);
        middle.map_or(0.0, |middle| *shares.select_nth_unstable_by(middle, f64::total_cmp).1)
    }
}
