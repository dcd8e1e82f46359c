//! The stretches of a rank's life of which the recording shows nothing.

use crate::{Gap, History, Rank};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::ledger::{Call, Observer};
use std::ops::Range;

#[derive(Default)]
struct Finder {
    found: Vec<Range<u64>>,
    /// The start of the stretch that has not ended yet.
    since: Option<u64>,
    is_paused: bool,
    latest: u64,
}

impl Rank {
    /// Its pauses, and what was trimmed or lost, in order and on its own clock. That time is neither
    /// idle nor work. This reads the log again, unless the history rules out any.
    pub fn untraced(&self, history: &History) -> Vec<Range<u64>> {
        use Gap::{Damaged, Dropped, Overtaken, Paused, Recovered, Trimmed};
        let hides_time = |gap: &Gap| {
            matches!(gap, Paused { .. } | Dropped { .. } | Damaged { .. })
                || matches!(gap, Trimmed { .. } | Overtaken { .. } | Recovered { .. })
        };
        if !history.gaps.iter().any(hides_time) {
            return Vec::new();
        }
        let mut player = self.player();
        player.cue(&mut ());
        let is_paused = player.ledger().activities.pauses.is_on();
        let is_trimmed = history.gaps.iter().any(|gap| matches!(gap, Trimmed { .. }));
        let since = (is_paused || is_trimmed).then_some(0);
        let mut finder = Finder { since, is_paused, ..Finder::default() };
        player.finish(&mut finder);
        finder.found.extend(finder.since.map(|since| since..u64::MAX));
        finder.found
    }
}

impl Finder {
    fn see(&mut self, time: u64) {
        self.latest = self.latest.max(time);
        match self.is_paused {
            true => self.gap(),
            false => self.found.extend(self.since.take().map(|since| since..self.latest)),
        }
    }
}

impl Observer for Finder {
    fn entered(&mut self, _: &Thread, call: &Call) {
        self.is_paused = call.is_paused;
        self.see(call.enter.time);
    }

    fn tally(&mut self, _: &Thread, tally: &Tally) {
        if tally.lost > 0 {
            self.gap();
        }
        self.see(tally.last);
    }

    fn activity(&mut self, _: &Thread, time: u64, activity: &Activity) {
        match activity {
            Activity::Paused(_) => self.is_paused = true,
            Activity::Resumed(_) => self.is_paused = false,
            _ => {}
        }
        self.see(time);
    }

    fn gap(&mut self) {
        self.since.get_or_insert(self.latest);
    }
}
