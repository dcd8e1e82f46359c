//! Packs events into a batch.

use super::activities;
use super::block::{self, Kind};
use super::coding::*;
use super::serialise;
use super::varint::{Short, put, put_change, put_pair};
use crate::activity::Activity;
use crate::definition::Definition;
use crate::event::{Enter, Exit, LaneId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::process::Heartbeat;
use crate::table::Table;
use crate::time::LocalTime;

#[derive(Default)]
pub struct Encoder {
    shapes: Vec<u8>,
    times: Vec<u8>,
    /// A site's number is its row, plus one.
    predictions: Table<(SiteId, FunctionId), Prediction>,
    /// Stands in as site 0, until the batch's first entry.
    no_site: Prediction,
    activities: activities::Predictions,
    current: u32,
    lane: LaneId,
    time: u64,
}

/// The bytes that say: the same call again, at one site.
#[derive(Clone, Copy)]
pub struct Repeat {
    site_number: u32,
    bytes: Short,
}

impl Encoder {
    /// Good for as long as that site sees no other event.
    pub fn last_call(&self) -> Repeat {
        let opening = Short::of(u64::from(self.current) << KIND_BITS | ENTER);
        let bytes = opening.then(Short::of(0)).then(Short::of(EXIT));
        Repeat { site_number: self.current, bytes }
    }

    #[inline(always)]
    pub fn repeat(&mut self, repeat: Repeat, start: LocalTime, end: LocalTime) {
        let (gap, duration) = (start.0.wrapping_sub(self.time), end.0.wrapping_sub(start.0));
        (self.current, self.time) = (repeat.site_number, end.0);
        put_pair(&mut self.times, gap, duration);
        repeat.bytes.put(&mut self.shapes);
    }

    /// The same for many, where that site's call is the last that was encoded.
    #[inline(always)]
    pub fn repeat_many(&mut self, repeat: Repeat, calls: impl Iterator<Item = [LocalTime; 2]>) {
        let (mut times, mut time, mut count) = (std::mem::take(&mut self.times), self.time, 0);
        for [LocalTime(start), LocalTime(end)] in calls {
            put_pair(&mut times, start.wrapping_sub(time), end.wrapping_sub(start));
            (time, count) = (end, count + 1);
        }
        (self.times, self.time) = (times, time);
        repeat.bytes.put_many(&mut self.shapes, count);
    }

    /// Appends the events so far as one block, and starts afresh.
    pub fn finish(&mut self, beat: &Heartbeat, out: &mut Vec<u8>) {
        block::append(Kind::Batch, out, |out| {
            serialise(beat, out);
            if !self.shapes.is_empty() {
                serialise(&self.times.len(), out);
                out.extend(&self.times);
                out.extend(lz4_flex::block::compress_prepend_size(&self.shapes));
            }
        });
        self.shapes.clear();
        self.times.clear();
        self.predictions.take();
        self.activities.clear();
        self.no_site = Prediction::default();
        (self.current, self.lane, self.time) = (0, LaneId(0), 0);
    }

    #[inline(always)]
    fn stamp(&mut self, lane: LaneId, LocalTime(time): LocalTime) {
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
    fn begin_at_site(
        &mut self,
        kind: u64,
        site: SiteId,
        function: FunctionId,
    ) -> (&mut Vec<u8>, &mut Prediction) {
        let known = self.predictions.entries().len() as u32;
        let (row, prediction) = self.predictions.find((site, function), Prediction::default);
        self.current = row + 1;
        put(&mut self.shapes, u64::from(row + 1) << KIND_BITS | kind);
        if row == known {
            put(&mut self.shapes, site.0.into());
            put(&mut self.shapes, function.0.into());
        }
        (&mut self.shapes, prediction)
    }

    #[inline(always)]
    fn at_current_site(&mut self) -> (&mut Vec<u8>, &mut Prediction) {
        let prediction = self.predictions.row(self.current.wrapping_sub(1));
        (&mut self.shapes, prediction.unwrap_or(&mut self.no_site))
    }
}

#[inline(always)]
fn changed<const N: usize>(expected: &[u64; N], fields: &[u64; N]) -> u64 {
    (0..N).map(|field| u64::from(expected[field] != fields[field]) << field).sum()
}

#[inline(always)]
fn put_fields<const N: usize>(
    out: &mut Vec<u8>,
    mask: u64,
    expected: &mut [u64; N],
    fields: [u64; N],
) {
    for field in set_bits::<N>(mask) {
        put_change(out, &mut expected[field], fields[field]);
    }
}

fn put_arguments(out: &mut Vec<u8>, expected: &mut Vec<u64>, arguments: &[u64]) {
    put(out, arguments.len() as u64);
    expected.resize(arguments.len(), 0);
    for (expected, &argument) in expected.iter_mut().zip(arguments) {
        put_change(out, expected, argument);
    }
}

#[inline(always)]
fn put_enter(out: &mut Vec<u8>, prediction: &mut Prediction, enter: &Enter, arguments: &[u64]) {
    prediction.ended = 0;
    let fields = enter.fields();
    let mask = changed(&prediction.enter, &fields);
    let same_arguments =
        prediction.arguments.len() == arguments.len() && prediction.arguments.iter().eq(arguments);
    put(out, if same_arguments { mask } else { mask | ARGUMENTS_CHANGED });
    put_fields(out, mask, &mut prediction.enter, fields);
    if !same_arguments {
        put_arguments(out, &mut prediction.arguments, arguments);
    }
}

/// For the kinds whose mask is in their opening varint.
#[inline(always)]
fn put_event<const N: usize>(
    out: &mut Vec<u8>,
    kind: u64,
    expected: &mut [u64; N],
    fields: [u64; N],
) {
    let mask = changed(expected, &fields);
    put(out, mask << KIND_BITS | kind);
    put_fields(out, mask, expected, fields);
}

impl Sink for Encoder {
    #[inline(always)]
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.stamp(lane, enter.time);
        let (out, prediction) = self.begin_at_site(ENTER, enter.site, enter.function);
        put_enter(out, prediction, enter, arguments);
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.begin_untimed(lane, ARGUMENTS);
        let (out, prediction) = self.at_current_site();
        put_arguments(out, &mut prediction.arguments, arguments);
    }

    #[inline(always)]
    fn status(&mut self, lane: LaneId, status: &Status) {
        self.stamp(lane, status.time);
        let (out, prediction) = self.at_current_site();
        prediction.expect_next_request();
        put_event(out, STATUS, &mut prediction.status, status.fields());
    }

    #[inline(always)]
    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        self.stamp(lane, exit.time);
        let (out, prediction) = self.at_current_site();
        put_event(out, EXIT, &mut prediction.exit, exit.fields());
    }

    #[inline(always)]
    fn whole_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        self.stamp(lane, enter.time);
        put(&mut self.times, exit.time.0.wrapping_sub(enter.time.0));
        self.time = exit.time.0;
        let (out, prediction) = self.begin_at_site(ENTER, enter.site, enter.function);
        put_enter(out, prediction, enter, &[]);
        put_event(out, EXIT, &mut prediction.exit, exit.fields());
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        self.stamp(lane, tally.last);
        self.begin_at_site(TALLY, tally.site, tally.function);
        for value in [tally.last.0.wrapping_sub(tally.first.0), tally.time, tally.calls] {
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

    #[inline(always)]
    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.stamp(lane, time);
        self.activities.encode(activity, &mut self.shapes, &mut self.times);
    }
}
