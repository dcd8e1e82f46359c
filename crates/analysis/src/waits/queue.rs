//! One party's steps, and the turns at which they are taken among all others'.

use super::step::{Exchange, Kind, Part, Step};
use std::collections::VecDeque;

/// Messages that are posted within this time take one turn, while their rank's state is in the cache.
const BURST_NS: u64 = 10_000;

#[derive(Default)]
pub struct Queue {
    pub steps: VecDeque<Step>,
    /// Each is a turn, and how many steps take it. A turn is about their time, and never goes back.
    pub turns: VecDeque<(u64, u32)>,
    last_turn: u64,
}

impl Queue {
    /// An ending takes its turn late by `slack`, so that it comes after whatever caused it even if
    /// that is on a clock that is a little ahead.
    #[inline]
    pub fn push(&mut self, step: Step, slack: u64) {
        let turn = match step.kind {
            Kind::Done(_) => step.time.saturating_add(slack),
            Kind::Post(Exchange { part: Part::Send(..) | Part::Receive(..), .. })
                if step.time <= self.last_turn.saturating_add(BURST_NS) =>
            {
                self.last_turn
            }
            _ => step.time,
        };
        self.last_turn = self.last_turn.max(turn);
        match self.turns.back_mut() {
            Some((turn, steps)) if *turn == self.last_turn => *steps += 1,
            _ => self.turns.push_back((self.last_turn, 1)),
        }
        self.steps.push_back(step);
    }

    /// How many of `turns` are due by `time`.
    pub fn due(&self, time: u64) -> usize {
        self.turns.partition_point(|&(turn, _)| turn <= time)
    }

    /// Whether about `quota` steps are due by `time`.
    #[inline]
    pub fn has(&self, quota: usize, time: impl FnOnce() -> u64) -> bool {
        let turns = || quota * self.turns.len() / self.steps.len();
        self.steps.len() > quota && self.turns[turns()].0 <= time()
    }
}
