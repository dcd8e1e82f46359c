//! Starts a ledger's totals again, for a reader that wants only a later part of the log.

use crate::{Activities, Ledger, ThreadTimes};
use rankscope_format::time::LocalTime;
use std::mem::take;

impl Ledger {
    /// Forgets what has ended, and lets what is open begin `now`. All that later events are matched
    /// by is kept: the definitions, the numbers of calls and collectives, and the counts of messages.
    pub fn restart_totals(&mut self, now: LocalTime) {
        let now = now.max(self.latest);
        (self.latest, self.lost) = (now, 0);
        self.totals.restart();
        self.traffic.hide();
        self.activities.restart(now);
        let unpaused = self.activities.pauses.read(now);
        for lane in self.other_lanes.values_mut().chain([&mut self.lane]) {
            lane.latest = now;
            for call in lane.calls.iter_mut().take(lane.open) {
                call.enter.time = now;
                let region = lane.regions.innermost();
                self.totals.get(call.row).into_iter().for_each(|it| it.add_calls(1, region));
            }
            lane.regions.calling = 0;
            lane.regions.open.iter_mut().for_each(|open| open.restart(now, unpaused));
        }
        self.activities.regions.ranges.values_mut().for_each(|open| open.restart(now, unpaused));
    }
}

impl Activities {
    fn restart(&mut self, now: LocalTime) {
        let Self {
            mut operations, misreported, mut regions, mut pauses, mut steps, threads, ..
        } = take(self);
        operations.restart();
        regions.restart();
        pauses.restart(now);
        (steps.durations, steps.last) = Default::default();
        let threads = ThreadTimes { latest_stacks: threads.latest_stacks, ..Default::default() };
        *self = Self { operations, misreported, regions, pauses, steps, threads, ..take(self) };
    }
}
