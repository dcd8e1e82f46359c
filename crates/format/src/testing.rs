//! Events as values, for tests.

use crate::activity::Activity;
use crate::definition::Definition;
use crate::event::*;
use crate::functions::{self, FunctionId};
use crate::rank::CommRank;
use crate::time::LocalTime;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Enter(Enter, Vec<u64>),
    Arguments(Vec<u64>),
    Status(Status),
    Exit(Exit),
    Tally(Tally),
    Define(Definition),
    Activity(LocalTime, Activity),
}

pub type Events = Vec<(LaneId, Event)>;

pub fn play(events: &[(LaneId, Event)], sink: &mut impl Sink) {
    for (lane, event) in events.iter().map(|(lane, event)| (*lane, event)) {
        match event {
            Event::Enter(enter, arguments) => sink.enter(lane, enter, arguments),
            Event::Arguments(arguments) => sink.arguments(lane, arguments),
            Event::Status(status) => sink.status(lane, status),
            Event::Exit(exit) => sink.exit(lane, exit),
            Event::Tally(tally) => sink.tally(lane, tally),
            Event::Define(definition) => sink.define(lane, definition),
            Event::Activity(time, activity) => sink.activity(lane, *time, activity),
        }
    }
}

impl Sink for Events {
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.push((lane, Event::Enter(*enter, arguments.into())));
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.push((lane, Event::Arguments(arguments.into())));
    }

    fn status(&mut self, lane: LaneId, status: &Status) {
        self.push((lane, Event::Status(*status)));
    }

    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.push((lane, Event::Exit(*exit)));
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        self.push((lane, Event::Tally(*tally)));
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.push((lane, Event::Define(definition.clone())));
    }

    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.push((lane, Event::Activity(time, *activity)));
    }
}

/// Mostly small, so that values repeat and refer to each other, and now and then anything.
fn number() -> impl Strategy<Value = u64> {
    prop_oneof![6 => 0..3u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]
}

/// Events in no sensible order, of real functions.
pub fn any_events(most: usize) -> impl Strategy<Value = Events> {
    let function = (0..functions::all().len()).prop_map(|row| functions::all()[row].id);
    let arguments = prop::collection::vec(number(), 0..4);
    let event = (0..3u32, 0..9u8, function, prop::array::uniform8(number()), arguments);
    let event = event.prop_map(|(lane, kind, function, numbers, arguments)| {
        (LaneId(lane), event_from(kind, function, numbers, arguments))
    });
    prop::collection::vec(event, 0..most)
}

fn event_from(kind: u8, function: FunctionId, numbers: [u64; 8], arguments: Vec<u64>) -> Event {
    let [time, a, b, c, d, e, sent, received] = numbers;
    let time = LocalTime(time);
    let (site, depth, peer, tag) = (SiteId(a as u32), b as u8 & 15, CommRank(c as i32), d as i32);
    let token = Token(e.rotate_left(16));
    match kind {
        0 => {
            let comm = CommId(e as u32);
            Event::Enter(
                Enter { time, site, function, depth, comm, peer, tag, sent, received },
                arguments,
            )
        }
        1 => Event::Exit(Exit { time, depth, result: c as i32, made: token }),
        2 => {
            let outcome = Outcome::from_bits(a);
            Event::Status(Status { time, request: token, outcome, source: peer, tag, bytes: sent })
        }
        3 => Event::Tally(Tally {
            site,
            function,
            first: LocalTime(b),
            last: time,
            calls: c,
            time: d,
            sent,
            received,
            lost: e,
        }),
        4 => Event::Arguments(arguments),
        5 => Event::Define(Definition::Note(format!("{numbers:?}"))),
        _ => {
            let kinds = (0..=u8::MAX).filter(|&kind| Activity::moving_words(kind).is_some());
            let kind = kinds.cycle().nth(function.0 as usize % 1000).unwrap();
            // Clearing this bit keeps a real number from being a NaN, which equals nothing.
            let words = std::array::from_fn(|word| numbers[(word + 1) % 8] & !(1 << 62));
            Event::Activity(time, Activity::from_words(kind, &words).unwrap())
        }
    }
}
