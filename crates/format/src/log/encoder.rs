//! Packs events into a batch.

use super::block::{self, Kind};
use super::coding::*;
use super::serialise;
use super::varint::{put, put_change};
use crate::definition::Definition;
use crate::event::{Enter, Exit, LaneId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::process::Beat;
use rustc_hash::FxHashMap;

pub struct Encoder {
    shapes: Vec<u8>,
    times: Vec<u8>,
    numbers: FxHashMap<(SiteId, FunctionId), usize>,
    /// The first stands in until the batch's first entry.
    habits: Vec<Habit>,
    current: usize,
    lane: LaneId,
    time: u64,
}

impl Default for Encoder {
    fn default() -> Self {
        let (shapes, times, numbers, lane) = Default::default();
        Self { shapes, times, numbers, habits: vec![Habit::default()], current: 0, lane, time: 0 }
    }
}

impl Encoder {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// Appends the events so far as one block, and starts afresh.
    pub fn finish(&mut self, beat: &Beat, out: &mut Vec<u8>) {
        block::append(Kind::Batch, out, |out| {
            serialise(beat, out);
            if !self.is_empty() {
                serialise(&self.times.len(), out);
                out.extend(&self.times);
                out.extend(lz4_flex::block::compress_prepend_size(&self.shapes));
            }
        });
        self.shapes.clear();
        self.times.clear();
        self.numbers.clear();
        self.habits.clear();
        self.habits.push(Habit::default());
        (self.current, self.lane, self.time) = Default::default();
    }

    #[inline(always)]
    fn stamp(&mut self, lane: LaneId, time: u64) {
        if lane != self.lane || time < self.time {
            self.switch(lane, time.min(self.time));
        }
        put(&mut self.times, time - std::mem::replace(&mut self.time, time));
    }

    #[cold]
    fn switch(&mut self, lane: LaneId, time: u64) {
        put(&mut self.shapes, u64::from(lane.0) << KIND_BITS | SWITCH);
        put(&mut self.times, self.time - time);
        (self.lane, self.time) = (lane, time);
    }

    fn begin_untimed(&mut self, lane: LaneId, kind: u64) {
        if lane != self.lane {
            self.switch(lane, self.time);
        }
        put(&mut self.shapes, kind);
    }

    /// Writes an event's opening varint, with the site's number, and makes that site current.
    #[inline(always)]
    fn begin_at_site(&mut self, kind: u64, site: SiteId, function: FunctionId) {
        let habit = &self.habits[self.current];
        if (habit.site, habit.function) != (site, function) {
            match self.numbers.get(&(site, function)) {
                Some(&number) => self.current = number,
                None => return self.begin_at_new_site(kind, site, function),
            }
        }
        put(&mut self.shapes, (self.current as u64) << KIND_BITS | kind);
    }

    #[cold]
    fn begin_at_new_site(&mut self, kind: u64, site: SiteId, function: FunctionId) {
        self.current = self.habits.len();
        self.numbers.insert((site, function), self.current);
        self.habits.push(Habit { site, function, ..Habit::default() });
        for value in [(self.current as u64) << KIND_BITS | kind, site.0.into(), function.0.into()] {
            put(&mut self.shapes, value);
        }
    }
}

#[inline(always)]
fn changed<const N: usize>(expected: &[u64; N], fields: &[u64; N]) -> u64 {
    // The common answer is "none", and this finds it without a branch for each field.
    if (0..N).fold(0, |any, field| any | expected[field] ^ fields[field]) == 0 {
        return 0;
    }
    (0..N).map(|field| u64::from(expected[field] != fields[field]) << field).sum()
}

#[inline(always)]
fn put_fields<const N: usize>(
    out: &mut Vec<u8>,
    mask: u64,
    expected: &mut [u64; N],
    fields: [u64; N],
) {
    if mask != 0 {
        for field in (0..N).filter(|field| mask >> field & 1 == 1) {
            put_change(out, &mut expected[field], fields[field]);
        }
    }
}

fn put_arguments(out: &mut Vec<u8>, expected: &mut Vec<u64>, arguments: &[u64]) {
    put(out, arguments.len() as u64);
    expected.resize(arguments.len(), 0);
    for (expected, &argument) in expected.iter_mut().zip(arguments) {
        put_change(out, expected, argument);
    }
}

impl Sink for Encoder {
    #[inline(always)]
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.stamp(lane, enter.time);
        self.begin_at_site(ENTER, enter.site, enter.function);
        let habit = &mut self.habits[self.current];
        habit.ended = 0;
        let fields = enter.fields();
        let mask = changed(&habit.enter, &fields);
        let same_arguments = habit.arguments.iter().eq(arguments);
        put(&mut self.shapes, if same_arguments { mask } else { mask | ARGUMENTS_CHANGED });
        put_fields(&mut self.shapes, mask, &mut habit.enter, fields);
        if !same_arguments {
            put_arguments(&mut self.shapes, &mut habit.arguments, arguments);
        }
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.begin_untimed(lane, ARGUMENTS);
        put_arguments(&mut self.shapes, &mut self.habits[self.current].arguments, arguments);
    }

    #[inline(always)]
    fn status(&mut self, lane: LaneId, status: &Status) {
        self.stamp(lane, status.time);
        let habit = &mut self.habits[self.current];
        habit.expect_next_request();
        let fields = status.fields();
        let mask = changed(&habit.status, &fields);
        put(&mut self.shapes, mask << KIND_BITS | STATUS);
        put_fields(&mut self.shapes, mask, &mut habit.status, fields);
    }

    #[inline(always)]
    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.stamp(lane, exit.time);
        let habit = &mut self.habits[self.current];
        let fields = exit.fields();
        let mask = changed(&habit.exit, &fields);
        put(&mut self.shapes, mask << KIND_BITS | EXIT);
        put_fields(&mut self.shapes, mask, &mut habit.exit, fields);
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        self.stamp(lane, tally.last);
        self.begin_at_site(TALLY, tally.site, tally.function);
        for value in [tally.last.wrapping_sub(tally.first), tally.time, tally.calls] {
            put(&mut self.times, value);
        }
        for value in [tally.sent, tally.received, tally.lost] {
            put(&mut self.shapes, value);
        }
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.begin_untimed(lane, DEFINITION);
        serialise(definition, &mut self.shapes);
    }
}
