//! What operations reveal about a GPU's timer.
//!
//! Nothing is asked of the GPU. An operation cannot start before it was issued, and the host cannot
//! see it end before it has. Each bounds the offset between the two clocks from one side.

use super::{Operation, Seen};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Windows begin at about a quarter of a second.
const FIRST_WIDTH_BITS: u32 = 28;

/// The tightest pair of bounds in each window of a GPU's time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClockBounds {
    windows: BTreeMap<u64, Window>,
    doublings: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Window {
    upper: Option<Seen>,
    lower: Option<Seen>,
}

impl Seen {
    /// The host's time less the GPU's.
    pub fn offset(self) -> i128 {
        i128::from(self.host) - i128::from(self.gpu.0)
    }
}

impl ClockBounds {
    /// Moments on the GPU, in order, each with a host time that it cannot be later than.
    pub fn upper(&self) -> impl Iterator<Item = Seen> {
        self.windows.values().filter_map(|window| window.upper)
    }

    /// The same, with a host time that it cannot be earlier than.
    pub fn lower(&self) -> impl Iterator<Item = Seen> {
        self.windows.values().filter_map(|window| window.lower)
    }

    pub(super) fn add(&mut self, operation: &Operation) {
        let (Some(start), Some(end)) = (operation.start, operation.end) else { return };
        let lower = operation.not_before.map(|host| Seen { host, ..start });
        self.tighten(Window { upper: Some(start), lower });
        self.tighten(Window { upper: Some(end), lower: None });
    }

    fn tighten(&mut self, by: Window) {
        let Some(Seen { gpu, .. }) = by.upper.or(by.lower) else { return };
        let shift = FIRST_WIDTH_BITS.saturating_add(self.doublings);
        let window = self.windows.entry(gpu.0.unbounded_shr(shift)).or_default();
        window.upper = window.upper.into_iter().chain(by.upper).min_by_key(|seen| seen.offset());
        window.lower = window.lower.into_iter().chain(by.lower).max_by_key(|seen| seen.offset());
    }

    pub(super) fn widen_beyond(&mut self, most_windows: usize) {
        while self.windows.len() > most_windows {
            self.doublings = self.doublings.saturating_add(1);
            std::mem::take(&mut self.windows).into_values().for_each(|window| self.tighten(window));
        }
    }
}
