//! Cuts a rank's log into the steps of its main loop.

use super::MainLoop;
use super::calls::{CallKind, CallObserver, CallSink, Occurrence};
use crate::Rank;
use rankscope_format::time::LocalTime;
use std::ops::Range;

pub trait StepSink {
    /// Steps are numbered from 0. Those that a pause or a gap has touched are left out.
    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime);
}

pub struct StepCutter<'a, S> {
    pub sink: S,
    /// Of the calls that end steps. None if the rank has no inferred steps.
    kind: Option<CallKind>,
    calls_a_step: u64,
    /// The step under way, and how many calls it has yet to make before its last.
    number: u64,
    start: LocalTime,
    calls_left: u64,
    /// Those that have not ended before that step.
    untraced: &'a [Range<LocalTime>],
}

impl<'a, S: StepSink> StepCutter<'a, S> {
    pub fn observer(rank: &'a Rank, sink: S) -> CallObserver<Self> {
        let found: Option<&MainLoop> = rank.main_loop();
        CallObserver(Self {
            sink,
            kind: found.map(|it| it.kind),
            calls_a_step: found.map_or(1, |it| it.calls_a_step),
            number: 0,
            start: found.map_or(LocalTime::ZERO, |it| it.start),
            calls_left: found.map_or(0, |it| it.first_end),
            untraced: &rank.notes.untraced,
        })
    }

    fn end_step(&mut self, end: LocalTime) {
        let (start, end) = (self.start, end.max(self.start));
        while self.untraced.first().is_some_and(|span| span.end <= start) {
            self.untraced = &self.untraced[1..];
        }
        if self.untraced.first().is_none_or(|span| span.start >= end) {
            self.sink.step(self.number, start, end);
        }
        (self.number, self.start, self.calls_left) = (self.number + 1, end, self.calls_a_step - 1);
    }
}

impl<S: StepSink> CallSink for StepCutter<'_, S> {
    #[inline(always)]
    fn add(&mut self, kind: CallKind, occurrence: Occurrence) {
        let is_meant = |meant: &CallKind| {
            meant.source == kind.source
                && (meant.arguments.is_none() || meant.arguments == kind.arguments)
        };
        if self.kind.as_ref().is_some_and(is_meant) {
            match self.calls_left.checked_sub(1) {
                Some(left) => self.calls_left = left,
                None => self.end_step(occurrence.ended),
            }
        }
    }
}
