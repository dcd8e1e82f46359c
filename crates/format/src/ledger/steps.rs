//! The program's steps. Each lasts until the next begins.

use super::regions::Now;
use super::{Durations, Observer};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steps {
    /// Of those that no pause has touched.
    pub durations: Durations,
    begun: u64,
    /// The start of the last, and the phase of the pauses then.
    last: Option<(u64, u64)>,
}

impl Steps {
    pub(super) fn begin(&mut self, Now(time, reading): Now, observer: &mut impl Observer) {
        let last = self.last.replace((time, reading.phase));
        if let Some((start, _)) =
            last.filter(|&(_, phase)| phase == reading.phase && phase % 2 == 0)
        {
            self.durations.add(time.saturating_sub(start));
            observer.step(self.begun.wrapping_sub(1), start, time);
        }
        self.begun = self.begun.wrapping_add(1);
    }

    /// The beginnings of others may be among lost events.
    pub(super) fn give_up(&mut self) {
        self.last = None;
    }
}
