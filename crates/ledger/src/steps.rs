//! The program's steps. Each lasts until the next begins.

use crate::regions::Now;
use crate::{Durations, Observer};
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steps {
    /// Of those that no pause has touched.
    pub durations: Durations,
    pub(crate) begun: u64,
    /// The start of the last, and the phase of the pauses then.
    pub(crate) last: Option<(LocalTime, u64)>,
}

impl Steps {
    /// The number of the one that is under way, from 0.
    pub fn current(&self) -> Option<u64> {
        self.begun.checked_sub(1)
    }

    pub(crate) fn begin(&mut self, Now(time, reading): Now, observer: &mut impl Observer) {
        let last = self.last.replace((time, reading.phase));
        if let Some((start, _)) =
            last.filter(|&(_, phase)| phase == reading.phase && phase % 2 == 0)
        {
            self.durations.add(time.since(start));
            observer.step(self.begun.wrapping_sub(1), start, time);
        }
        self.begun = self.begun.wrapping_add(1);
    }
}
