use super::*;
use crate::clock::{Anchor, Line};
use crate::event::{Enter, Exit, LaneId, SiteId};
use crate::functions::FunctionId;
use crate::log::Packer;
use crate::testing::{Event, Events, play, seeded, summary};
use proptest::prelude::*;

fn memory() -> Vec<AtomicU64> {
    std::iter::repeat_with(AtomicU64::default).take(Lane::HEADER_WORDS + 2048).collect()
}

pub fn ticks_as_ns() -> Line {
    Line::between(Anchor::default(), Anchor { ticks: 1, ns: 1 })
}

fn take_all(cursors: &mut [Cursor], until: u64, events: &mut Events) {
    assert!(drain(cursors, until, &ticks_as_ns(), u64::MAX, events));
    cursors.iter().for_each(|cursor| cursor.lane.release(cursor.position));
}

pub fn entry(time: u64) -> Enter {
    Enter { time, sent: time, ..Enter::default() }
}

/// The calls that a reader would find if the writer were killed now.
fn calls_surviving(cursor: &Cursor, logged: &Events) -> u64 {
    let (mut cursors, mut events) = ([Cursor::new(cursor.lane, cursor.position)], logged.clone());
    drain(&mut cursors, u64::MAX, &ticks_as_ns(), u64::MAX, &mut events);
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
    take_all(&mut lanes.map(|lane| Cursor::new(lane, 0)), 7, &mut events);
    let expected = [(0, 1), (1, 2), (1, 3), (0, 4), (0, 5), (1, 6)];
    assert_eq!(
        events,
        expected.map(|(lane, time)| (LaneId(lane), Event::Enter(entry(time), vec![])))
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
            take_all(&mut cursors, u64::MAX, &mut events);
            assert!(!cursors[0].damaged);
            std::thread::yield_now();
        }
    });
    for (time, (_, event)) in (1..).zip(events) {
        assert_eq!(event, Event::Enter(entry(time), arguments(time)));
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
                Step::Drain => take_all(&mut cursors, u64::MAX, &mut logged),
                Step::Call | Step::NestedCall => for _ in 0..1 + usize::from(matches!(step, Step::NestedCall)) {
                    if producer.find_room(ENTER_WORDS) {
                        producer.enter(&entry(time), &[]);
                        prop_assert_eq!(calls_surviving(&cursors[0], &logged), happened);
                        producer.commit();
                        open += 1;
                    } else {
                        let tally = producer.tally(SiteId(0), FunctionId(0), time);
                        producer.count_call(tally);
                    }
                    happened += 1;
                },
                Step::Poll { site, finds } => {
                    let tally = producer.tally(SiteId(site), FunctionId(1), time);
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
                producer.exit(&Exit { time, ..Exit::default() });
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
        prop_assert!(drain(&mut cursors, u64::MAX, &ticks_as_ns(), u64::MAX, &mut Events::new()));
        prop_assert!(cursors[0].position <= lane.head());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn runs_of_equal_calls_pack_as_single_ones_do(
        runs in prop::collection::vec((0..4usize, 0..2u64, 1..20u64, 0..20_000u64), 0..8),
        until in 0..1_000_000u64,
    ) {
        let functions = ["MPI_Send", "MPI_Recv", "MPI_Barrier", "MPI_Isend"];
        let (words, mut time, mut written) = (memory(), 0, Events::new());
        let lane = Lane::create(&words).unwrap();
        let mut producer = Producer::new(lane);
        for (site, sent, count, pause) in runs {
            let function = crate::functions::named(functions[site]).unwrap().id;
            for call in 0..count {
                let enter = Enter { time: time + pause, site: SiteId(site as u32), function, sent, ..Enter::default() };
                time = enter.time + call * call;
                producer.enter(&enter, &[]);
                producer.exit(&Exit { time, ..Exit::default() });
                written.extend([Event::Enter(enter, vec![]), Event::Exit(Exit { time, ..Exit::default() })].map(|it| (LaneId(0), it)));
            }
        }
        producer.commit();
        let (mut bulk, mut single, mut cursors) = (Packer::default(), Packer::default(), [Cursor::new(lane, 0)]);
        for until in [until, u64::MAX] {
            drain(&mut cursors, until, &ticks_as_ns(), u64::MAX, &mut bulk);
        }
        play(&written, &mut single);
        let packed = |packer: &mut Packer| {
            let mut bytes = Vec::new();
            packer.finish(&Default::default(), &mut bytes);
            (bytes, summary(packer.ledger()))
        };
        prop_assert_eq!(packed(&mut bulk), packed(&mut single));
    }
}
