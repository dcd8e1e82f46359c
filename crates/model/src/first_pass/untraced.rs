//! The stretches of a rank's life of which the recording shows nothing.

use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::Tally;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, Ledger, Observer};
use std::ops::Range;

pub struct UntracedFinder {
    found: Vec<Range<LocalTime>>,
    /// The start of the stretch that has not ended yet.
    since: Option<LocalTime>,
    is_paused: bool,
}

impl UntracedFinder {
    /// `checkpoint` is the one with which the log begins.
    pub fn new(checkpoint: &Ledger) -> Self {
        let (is_paused, is_trimmed) = (checkpoint.activities.pauses.is_on(), checkpoint.calls > 0);
        let since = (is_paused || is_trimmed).then_some(LocalTime::ZERO);
        Self { found: Vec::new(), since, is_paused }
    }

    pub fn finish(mut self) -> Vec<Range<LocalTime>> {
        self.found.extend(self.since.map(|since| since..LocalTime::MAX));
        self.found
    }

    #[inline]
    fn note_event(&mut self, time: LocalTime) {
        if self.is_paused {
            self.gap(time);
        } else if let Some(since) = self.since.take() {
            self.found.push(since..time.max(since));
        }
    }
}

impl Observer for UntracedFinder {
    #[inline]
    fn wants_calls(&self) -> bool {
        self.since.is_some()
    }

    #[inline]
    fn entered(&mut self, _: &Thread, call: &Call) {
        self.is_paused = call.is_paused;
        self.note_event(call.enter.time);
    }

    fn tally(&mut self, _: &Thread, tally: &Tally) {
        if tally.lost > 0 {
            self.gap(tally.first);
        }
        self.note_event(tally.last);
    }

    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        match activity {
            Activity::Paused(_) => self.is_paused = true,
            Activity::Resumed(_) => self.is_paused = false,
            _ => {}
        }
        self.note_event(time);
    }

    fn gap(&mut self, since: LocalTime) {
        // Stretches stay in order, whatever a damaged log says.
        let earliest = self.found.last().map_or(since, |last| last.end);
        self.since.get_or_insert(since.max(earliest));
    }
}
