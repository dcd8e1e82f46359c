use super::*;
use crate::clock::{Anchor, TickScale};
use crate::event::{Enter, Exit, LaneId, SiteId};
use crate::functions::FunctionId;
use crate::testing::{Event, Events, seeded};
use crate::time::{LocalTime, Ticks};
use proptest::prelude::*;

fn memory() -> Vec<AtomicU64> {
    std::iter::repeat_with(AtomicU64::default).take(Lane::HEADER_WORDS + 2048).collect()
}

pub fn ticks_as_ns() -> TickScale {
    TickScale::between(Anchor::default(), Anchor::at(LocalTime(1)))
}

fn take_all(cursors: &mut [Cursor], until: Ticks, events: &mut Events) {
    assert!(drain(cursors, until, &ticks_as_ns(), u64::MAX, events));
    cursors.iter().for_each(|cursor| cursor.lane.release(cursor.position));
}

pub fn entry(time: u64) -> Enter<Ticks> {
    Enter { time: Ticks(time), sent: time, ..Enter::default() }
}

pub fn drained_entry(time: u64) -> Enter {
    Enter { time: LocalTime(time), sent: time, ..Enter::default() }
}

/// The calls that a reader would find if the writer were killed now.
fn calls_surviving(cursor: &Cursor, logged: &Events) -> u64 {
    let (mut cursors, mut events) = ([Cursor::new(cursor.lane, cursor.position)], logged.clone());
    drain(&mut cursors, Ticks::MAX, &ticks_as_ns(), u64::MAX, &mut events);
    let calls = events.iter().map(|(_, event)| match event {
        Event::Enter(..) => 1,
        Event::Tally(tally) => tally.calls,
        _ => 0,
    });
    calls.chain(cursors[0].pending(&ticks_as_ns()).map(|tally| tally.calls)).sum()
}

#[test]
fn lanes_are_merged_by_time_up_to_the_cut() {
    let memories = [memory(), memory()];
    let lanes = memories.each_ref().map(|words| Lane::create(words).unwrap());
    for (lane, times) in lanes.into_iter().zip([[1, 4, 5, 9], [2, 3, 6, 7]]) {
        let mut producer = Producer::new(lane);
        times.iter().for_each(|&time| producer.enter(&entry(time), &[]));
        producer.commit();
    }
    let mut events = Events::new();
    take_all(&mut lanes.map(|lane| Cursor::new(lane, 0)), Ticks(7), &mut events);
    let expected = [(0, 1), (1, 2), (1, 3), (0, 4), (0, 5), (1, 6)];
    assert_eq!(
        events,
        expected.map(|(lane, time)| (LaneId(lane), Event::Enter(drained_entry(time), vec![])))
    );
}

#[test]
fn a_reader_on_another_thread_gets_every_record_whole() {
    const CALLS: u64 = 50_000;
    let words = memory();
    let lane = Lane::create(&words).unwrap();
    let arguments = |time| vec![time; time as usize % 5];
    let mut events = Events::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut producer = Producer::new(lane);
            for time in 1..=CALLS {
                while !producer.find_room(ENTER_WORDS + 4) {
                    std::thread::yield_now();
                }
                producer.enter(&entry(time), &arguments(time));
                producer.commit();
            }
        });
        let mut cursors = [Cursor::new(lane, 0)];
        while (events.len() as u64) < CALLS {
            take_all(&mut cursors, Ticks::MAX, &mut events);
            assert!(!cursors[0].damaged);
            std::thread::yield_now();
        }
    });
    for (time, (_, event)) in (1..).zip(events) {
        assert_eq!(event, Event::Enter(drained_entry(time), arguments(time)));
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Call,
    /// A traced call from inside another, as an error handler makes.
    NestedCall,
    Poll {
        site: u32,
        finds: bool,
    },
    Drain,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    /// Recorded + declared = happened, wherever a kill falls and however full the lane is.
    #[test]
    fn every_call_survives_once(steps in prop::collection::vec(prop_oneof![
        60 => Just(Step::Call),
        20 => Just(Step::NestedCall),
        150 => (0..200u32, prop::bool::weighted(0.1)).prop_map(|(site, finds)| Step::Poll { site, finds }),
        1 => Just(Step::Drain),
    ], 0..600)) {
        let words = memory();
        let lane = Lane::create(&words).unwrap();
        let (mut producer, mut cursors) = (Producer::new(lane), [Cursor::new(lane, 0)]);
        let (mut logged, mut happened) = (Events::new(), 0);
        for (time, step) in (1..).zip(steps) {
            let mut open = 0;
            match step {
                Step::Drain => take_all(&mut cursors, Ticks::MAX, &mut logged),
                Step::Call | Step::NestedCall => for _ in 0..1 + usize::from(matches!(step, Step::NestedCall)) {
                    if producer.find_room(ENTER_WORDS) {
                        producer.enter(&entry(time), &[]);
                        prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
                        producer.commit();
                        open += 1;
                    } else {
                        let tally = producer.tally(SiteId(0), FunctionId(0), Ticks(time));
                        producer.count_call(tally);
                    }
                    happened += 1;
                },
                Step::Poll { site, finds } => {
                    let tally = producer.tally(SiteId(site), FunctionId(1), Ticks(time));
                    producer.count_call(tally);
                    happened += 1;
                    if finds && producer.find_room(ENTER_WORDS) {
                        producer.enter_from_tally(tally, &entry(time), &[]);
                        prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
                        producer.commit();
                        open += 1;
                    }
                }
            }
            for _ in 0..open {
                prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
                producer.exit(&Exit { time: Ticks(time), ..Exit::default() });
                prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
                producer.commit();
            }
            prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
        }
    }

    #[test]
    fn a_lane_of_garbage_ends(garbage in prop::collection::vec(prop_oneof![any::<u64>(), 0..4096u64], 64)) {
        let words = memory();
        let lane = Lane::create(&words).unwrap();
        lane.data.iter().zip(garbage.iter().cycle()).for_each(|(cell, &word)| cell.store(word, Relaxed));
        lane.header[super::lane::HEAD].store(garbage[0], Relaxed);
        let mut cursors = [Cursor::new(lane, 0)];
        prop_assert!(drain(&mut cursors, Ticks::MAX, &ticks_as_ns(), u64::MAX, &mut Events::new()));
        prop_assert!(cursors[0].position <= lane.head());
    }
}
