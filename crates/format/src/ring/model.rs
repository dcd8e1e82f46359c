//! The lane's own source once more, over loom's atomics, which try every order that the memory
//! model allows. Its header is smaller here, so that it wraps after a few records.

#![allow(dead_code, clippy::duplicate_mod)]

#[path = "drain.rs"]
mod drain;
#[path = "lane.rs"]
mod lane;
#[path = "producer.rs"]
mod producer;

/// No loop fits in so small a lane.
mod loop_finder {
    use super::AtomicU64;
    use crate::ring::Loop;
    use crate::time::{LocalTime, Ticks};

    #[derive(Default)]
    pub struct LoopFinder;

    impl LoopFinder {
        pub fn change_lane(&self) {}

        pub fn find<'c>(&self, _: &'c [AtomicU64], _: u64, _: u64) -> Option<[&'c [AtomicU64]; 2]> {
            None
        }

        pub fn read(&self, _: &[AtomicU64], _: impl FnMut(Ticks) -> LocalTime) -> Loop<'_> {
            unreachable!()
        }
    }
}

use super::record::{self, ENTER_WORDS};
use super::tests::{drained_entry, entry, ticks_as_ns};
use crate::event::{Exit, SiteId};
use crate::functions::FunctionId;
use crate::testing::{Event, Events};
use crate::time::Ticks;
use drain::{Cursor, drain};
use lane::Lane;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use producer::Producer;

const LANE_HEADER_WORDS: usize = 32;
const CAPACITY: usize = 128;

/// Runs `read` while another thread runs `write`, and then once more. It is told which time it is.
fn explore(write: fn(&mut Producer), read: fn(&mut Cursor, &mut Events, bool)) {
    let mut model = loom::model::Builder::new();
    (model.max_branches, model.preemption_bound) = (100_000, Some(2));
    model.check(move || {
        let words = std::iter::repeat_with(AtomicU64::default).take(LANE_HEADER_WORDS + CAPACITY);
        let words = Arc::new(Vec::from_iter(words));
        let (lane, its_words) = (Lane::create(&words).unwrap(), words.clone());
        let writer =
            thread::spawn(move || write(&mut Producer::new(Lane::open(&its_words).unwrap())));
        let (mut cursor, mut events) = (Cursor::new(lane, 0), Events::new());
        read(&mut cursor, &mut events, false);
        writer.join().unwrap();
        read(&mut cursor, &mut events, true);
    });
}

fn take(cursor: &mut Cursor, events: &mut Events) {
    drain(std::slice::from_mut(cursor), Ticks::MAX, &ticks_as_ns(), u64::MAX, events);
    assert!(!cursor.damaged);
    cursor.lane.release(cursor.position);
}

#[test]
fn records_arrive_whole_and_in_order() {
    const ARGUMENTS: usize = 44;
    explore(
        |lane| {
            // Each fits only once the reader has released the one before, and the third wraps.
            for time in 1..=3 {
                if !lane.find_room(ENTER_WORDS + ARGUMENTS) {
                    return;
                }
                lane.enter(&entry(time), &[time; ARGUMENTS]);
                lane.commit();
            }
        },
        |cursor, events, is_over| {
            (0..2).for_each(|_| take(cursor, events));
            for (time, (_, event)) in (1..).zip(&*events) {
                assert_eq!(*event, Event::Enter(drained_entry(time), vec![time; ARGUMENTS]));
            }
            assert!(!is_over || !events.is_empty());
        },
    );
}

#[test]
fn a_reused_tally_is_never_counted_twice() {
    explore(
        |lane| {
            let found = lane.tally(SiteId(1), FunctionId(1), Ticks(1));
            lane.count_call(found);
            lane.enter_from_tally(found, &entry(1), &[]);
            lane.exit(&Exit { time: Ticks(2), ..Exit::default() });
            lane.commit();
            let empty = lane.tally(SiteId(2), FunctionId(1), Ticks(3));
            (0..2).for_each(|_| lane.count_call(empty));
        },
        |cursor, events, is_over| {
            take(cursor, events);
            let mut calls = [0; 3];
            calls[1] =
                events.iter().filter(|(_, it)| matches!(it, Event::Enter(..))).count() as u64;
            cursor.pending(&ticks_as_ns()).for_each(|it| calls[it.site.0 as usize] += it.calls);
            assert!(calls[0] == 0 && calls[1] <= 1 && calls[2] <= 2 * calls[1], "{calls:?}");
            assert!(!is_over || calls == [0, 1, 2], "{calls:?}");
        },
    );
}
