//! Splits a log's events at the start of a window. One record can hold events on both sides of it.

use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally};
use rankscope_format::time::LocalTime;

/// The window's first events, which were decoded together with the last ones before it.
#[derive(Default)]
pub struct HeldEvents(Vec<(LaneId, Event)>);

enum Event {
    Enter(Enter, Vec<u64>),
    Arguments(Vec<u64>),
    Status(Status),
    Exit(Exit),
    Tally(Tally),
    Definition(Definition),
    Activity(LocalTime, Activity),
}

/// Gives `sink` the events up to `from`, and holds the rest.
pub struct Holder<'a, S> {
    pub from: LocalTime,
    pub held: &'a mut HeldEvents,
    pub sink: S,
}

impl HeldEvents {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn release(&mut self, sink: &mut impl Sink) {
        std::mem::take(&mut self.0).into_iter().for_each(|(lane, event)| event.give(lane, sink));
    }
}

impl Event {
    fn give(self, lane: LaneId, sink: &mut impl Sink) {
        match self {
            Self::Enter(enter, arguments) => sink.enter(lane, &enter, &arguments),
            Self::Arguments(arguments) => sink.arguments(lane, &arguments),
            Self::Status(status) => sink.status(lane, &status),
            Self::Exit(exit) => sink.exit(lane, &exit),
            Self::Tally(tally) => sink.tally(lane, &tally),
            Self::Definition(definition) => sink.define(lane, &definition),
            Self::Activity(time, activity) => sink.activity(lane, time, &activity),
        }
    }
}

impl<S: Sink> Holder<'_, S> {
    fn take(&mut self, lane: LaneId, time: Option<LocalTime>, event: Event) {
        match self.held.is_empty() && time <= Some(self.from) {
            true => event.give(lane, &mut self.sink),
            false => self.held.0.push((lane, event)),
        }
    }
}

impl<S: Sink> Sink for Holder<'_, S> {
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.take(lane, Some(enter.time), Event::Enter(*enter, arguments.into()));
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.take(lane, None, Event::Arguments(arguments.into()));
    }

    fn status(&mut self, lane: LaneId, status: &Status) {
        self.take(lane, Some(status.time), Event::Status(*status));
    }

    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.take(lane, Some(exit.time), Event::Exit(*exit));
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        self.take(lane, Some(tally.last), Event::Tally(*tally));
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.take(lane, None, Event::Definition(definition.clone()));
    }

    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.take(lane, Some(time), Event::Activity(time, *activity));
    }
}
