//! One rank's events, and when each is due among all others'.

use super::event::{Event, EventKind, Exchange, Part};
use super::{MessageAction, MessageStep};
use crate::RunningTime;
use std::collections::VecDeque;

/// Messages that are posted within this time are due together, while their rank's state is in the cache.
const BURST_NS: u64 = 10_000;

#[derive(Default)]
pub struct EventQueue {
    pub events: VecDeque<Event>,
    /// When each run of events is due, and its length. That is about their time, and never goes back.
    pub runs: VecDeque<(RunningTime, u32)>,
    last_due: RunningTime,
}

impl EventQueue {
    /// An ending is due late by `slack`, so that it comes after whatever caused it even if that is on
    /// a clock that is a little ahead.
    #[inline]
    pub fn push(&mut self, event: Event, slack: u64) {
        let is_in_burst = event.time <= self.last_due + BURST_NS;
        let due = match event.kind {
            EventKind::Done(_)
            | EventKind::Message(MessageStep { action: MessageAction::Receive, .. }) => {
                event.time + slack
            }
            EventKind::Post(Exchange { part: Part::Send(..) | Part::Receive(..), .. })
            | EventKind::Message(_)
                if is_in_burst =>
            {
                self.last_due
            }
            // It touches only its own rank's clocks.
            EventKind::Work(_) => self.last_due,
            _ => event.time,
        };
        self.last_due = self.last_due.max(due);
        match self.runs.back_mut() {
            Some((due, length)) if *due == self.last_due => *length += 1,
            _ => self.runs.push_back((self.last_due, 1)),
        }
        self.events.push_back(event);
    }

    pub fn runs_due_by(&self, time: RunningTime) -> usize {
        self.runs.partition_point(|&(due, _)| due <= time)
    }

    /// Whether about `quota` events are due by `time`.
    #[inline]
    pub fn has(&self, quota: usize, time: RunningTime) -> bool {
        let runs = || quota * self.runs.len() / self.events.len();
        self.events.len() > quota && self.runs[runs()].0 <= time
    }
}
