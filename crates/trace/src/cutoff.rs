//! Keeps the events after some moment from a ledger, which then shows the process as it was then.

use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally};
use rankscope_format::time::LocalTime;

pub struct Cutoff {
    /// A tally's time before this is left out too.
    pub from: LocalTime,
    pub time: LocalTime,
    pub is_reached: bool,
}

/// See [`Cutoff::apply`].
pub struct CutSink<'a, S> {
    cutoff: &'a mut Cutoff,
    sink: S,
}

impl Default for Cutoff {
    fn default() -> Self {
        Self::after(LocalTime::MAX)
    }
}

impl Cutoff {
    pub fn after(time: LocalTime) -> Self {
        Self { from: LocalTime::ZERO, time, is_reached: false }
    }

    pub fn is_set(&self) -> bool {
        (self.from, self.time) != (LocalTime::ZERO, LocalTime::MAX)
    }

    pub fn apply<S: Sink>(&mut self, sink: S) -> CutSink<'_, S> {
        CutSink { cutoff: self, sink }
    }
}

impl<S> CutSink<'_, S> {
    /// Events come in the order of time, so one that has none follows the one before it.
    fn pass(&mut self, time: Option<LocalTime>, event: impl FnOnce(&mut S)) {
        self.cutoff.is_reached |= time > Some(self.cutoff.time);
        if !self.cutoff.is_reached {
            event(&mut self.sink);
        }
    }
}

impl<S: Sink> Sink for CutSink<'_, S> {
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.pass(Some(enter.time), |sink| sink.enter(lane, enter, arguments));
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.pass(None, |sink| sink.arguments(lane, arguments));
    }

    fn status(&mut self, lane: LaneId, status: &Status) {
        self.pass(Some(status.time), |sink| sink.status(lane, status));
    }

    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.pass(Some(exit.time), |sink| sink.exit(lane, exit));
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.pass(None, |sink| sink.define(lane, definition));
    }

    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.pass(Some(time), |sink| sink.activity(lane, time, activity));
    }

    /// A tally is written when it ends, and may have begun long before.
    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        let Cutoff { from, time: to, .. } = *self.cutoff;
        if tally.first <= to {
            let (first, last) = (tally.first.max(from), tally.last.min(to).max(from));
            let share = u128::from(tally.time) * u128::from(last.since(first));
            let time = share.checked_div(tally.last.since(tally.first).into());
            let time = time.map_or(tally.time, |time| time as u64);
            self.sink.tally(lane, &Tally { first, last, time, ..*tally });
        }
    }
}
