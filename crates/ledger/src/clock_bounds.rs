//! What operations reveal about a GPU's timer.
//!
//! An operation cannot start before it was issued, and the host cannot see it end before it has.
//! Each bounds the offset between the two clocks from one side.

use crate::{GpuObservation, Operation};
use rankscope_format::activity::{ClockReading, GpuTime};
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

/// Windows begin at about 4 ms.
const FIRST_WIDTH_BITS: u32 = 22;
/// Some GPUs' timers advance in steps of up to 32 us.
const COARSEST_TICK_NS: i128 = 50_000;

/// The tightest pair of bounds in each window of a GPU's time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClockBounds {
    /// In the order of their keys.
    pub(crate) windows: Vec<(u64, Window)>,
    pub(crate) doublings: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) upper: Option<GpuObservation>,
    pub(crate) lower: Option<GpuObservation>,
}

impl GpuObservation {
    /// The host's time less the GPU's.
    pub fn offset(self) -> i128 {
        i128::from(self.host.0) - i128::from(self.gpu.0)
    }
}

impl ClockBounds {
    /// The most by which two clocks' rates differ: a crystal's error, and all that NTP may add.
    pub const MOST_DRIFT: f64 = 600e-6;

    /// Moments on the GPU, in order, each with a host time that it cannot be later than.
    pub fn upper(&self) -> impl Iterator<Item = GpuObservation> {
        self.windows.iter().filter_map(|(_, window)| window.upper)
    }

    /// The same, with a host time that it cannot be earlier than.
    pub fn lower(&self) -> impl Iterator<Item = GpuObservation> {
        self.windows.iter().filter_map(|(_, window)| window.lower)
    }

    pub(crate) fn add(&mut self, operation: &Operation) {
        let Some(start) = operation.start else { return };
        let lower = operation.not_before.map(|host| GpuObservation { host, ..start });
        self.tighten(Window { upper: Some(start), lower });
        self.tighten(Window { upper: operation.end, lower: None });
    }

    pub(crate) fn read(&mut self, &ClockReading { gpu, not_before, not_after, .. }: &ClockReading) {
        let [lower, upper] = [not_before, not_after].map(|host| Some(GpuObservation { gpu, host }));
        self.tighten(Window { upper, lower });
    }

    /// Whether the observations on either side of `gpu` prove that it came before `host`.
    pub(crate) fn is_before(&self, gpu: GpuTime, host: LocalTime) -> bool {
        let at = self.place(self.key(gpu));
        let near = [at.wrapping_sub(1), at].map(|at| self.windows.get(at));
        near.into_iter().filter_map(|window| window?.1.upper).any(|seen| {
            let drift = (seen.gpu.0.abs_diff(gpu.0) as f64 * Self::MOST_DRIFT) as u64;
            seen.offset() + i128::from(drift) + COARSEST_TICK_NS
                < GpuObservation { gpu, host }.offset()
        })
    }

    /// Of the first window from `key` on. That is nearly always at the end.
    fn place(&self, key: u64) -> usize {
        match self.windows.last() {
            Some(&(last, _)) if last <= key => self.windows.len() - usize::from(last == key),
            _ => self.windows.partition_point(|window| window.0 < key),
        }
    }

    fn key(&self, gpu: GpuTime) -> u64 {
        gpu.0.unbounded_shr(FIRST_WIDTH_BITS.saturating_add(self.doublings))
    }

    fn tighten(&mut self, by: Window) {
        let Some(GpuObservation { gpu, .. }) = by.upper.or(by.lower) else { return };
        let (key, at) = (self.key(gpu), self.place(self.key(gpu)));
        match self.windows.get_mut(at).filter(|window| window.0 == key) {
            Some((_, window)) => window.tighten(by),
            None => self.windows.insert(at, (key, by)),
        }
    }

    pub(crate) fn widen_beyond(&mut self, most_windows: usize) {
        while self.windows.len() > most_windows {
            self.doublings = self.doublings.saturating_add(1);
            self.windows.iter_mut().for_each(|(key, _)| *key >>= 1);
            self.windows.dedup_by(|(key, next), (kept_key, kept)| {
                (key == kept_key).then(|| kept.tighten(*next)).is_some()
            });
        }
    }
}

impl Window {
    fn tighten(&mut self, by: Self) {
        self.upper = self.upper.into_iter().chain(by.upper).min_by_key(|seen| seen.offset());
        self.lower = self.lower.into_iter().chain(by.lower).max_by_key(|seen| seen.offset());
    }
}
