//! Packs events into a batch.

use super::block::{self, Kind};
use super::coding::*;
use super::varint::Writer;
use super::{activities, loops, serialise};
use crate::activity::Activity;
use crate::definition::Definition;
use crate::event::{Enter, Exit, LaneId, Sink, SiteId, Status, Tally};
use crate::functions::FunctionId;
use crate::process::Heartbeat;
use crate::ring::Loop;
use crate::table::Table;
use crate::time::LocalTime;

#[derive(Default)]
pub struct Encoder {
    streams: Streams,
    /// A site's number is its row, plus one.
    predictions: Table<(SiteId, FunctionId), Prediction>,
    /// Stands in as site 0, until the batch's first entry.
    no_site: Prediction,
    activities: activities::Predictions,
    current: u32,
}

#[derive(Default)]
struct Streams {
    shapes: Writer,
    values: Writer,
    times: Writer,
    /// Those of the last event.
    lane: LaneId,
    time: u64,
}

impl Encoder {
    /// Appends the events so far as one block, and starts afresh.
    pub fn finish(&mut self, beat: &Heartbeat, out: &mut Vec<u8>) {
        let Streams { shapes, values, times, lane, time } = &mut self.streams;
        block::append(Kind::Batch, out, |out| {
            serialise(beat, out);
            if !shapes.bytes().is_empty() {
                for stream in
                    [times.bytes(), &lz4_flex::block::compress_prepend_size(values.bytes())]
                {
                    serialise(&stream.len(), out);
                    out.extend(stream);
                }
                out.extend(lz4_flex::block::compress_prepend_size(shapes.bytes()));
            }
        });
        [shapes, values, times].into_iter().for_each(Writer::clear);
        (self.current, *lane, *time) = (0, LaneId(0), 0);
        self.predictions.take();
        self.activities.clear();
        self.no_site = Prediction::default();
    }

    /// Writes an event's opening varint, with the site's number, and makes that site current.
    #[inline(always)]
    fn begin_at_site(
        &mut self,
        kind: u64,
        site: SiteId,
        function: FunctionId,
    ) -> (&mut Streams, &mut Prediction) {
        let (known, shapes) = (self.predictions.entries().len() as u32, &mut self.streams.shapes);
        let (row, prediction) = self.predictions.find((site, function), Prediction::default);
        self.current = row + 1;
        shapes.put(u64::from(row + 1) << KIND_BITS | kind);
        if row == known {
            shapes.put(site.0.into());
            shapes.put(function.0.into());
        }
        (&mut self.streams, prediction)
    }

    #[inline(always)]
    fn at_current_site(&mut self) -> (&mut Streams, &mut Prediction) {
        let prediction = self.predictions.row(self.current.wrapping_sub(1));
        (&mut self.streams, prediction.unwrap_or(&mut self.no_site))
    }
}

impl Streams {
    #[inline(always)]
    fn switch_if_needed(&mut self, lane: LaneId, time: u64) {
        if lane != self.lane || time < self.time {
            self.switch(lane, time.min(self.time));
        }
    }

    #[inline(always)]
    fn stamp(&mut self, lane: LaneId, LocalTime(time): LocalTime) {
        self.switch_if_needed(lane, time);
        self.times.put(time - std::mem::replace(&mut self.time, time));
    }

    /// Returns `at_once`, for the event's mask, if it needs no time of its own.
    #[inline(always)]
    fn stamp_unless_at_once(&mut self, lane: LaneId, time: LocalTime, at_once: u64) -> u64 {
        if (lane, time.0) == (self.lane, self.time) {
            return at_once;
        }
        self.stamp(lane, time);
        0
    }

    #[cold]
    fn switch(&mut self, lane: LaneId, time: u64) {
        self.shapes.put(u64::from(lane.0) << KIND_BITS | SWITCH);
        self.times.put(self.time - time);
        (self.lane, self.time) = (lane, time);
    }

    fn begin_untimed(&mut self, lane: LaneId, kind: u64) {
        self.switch_if_needed(lane, self.time);
        self.shapes.put(kind);
    }

    /// Writes the changes of the fields from `first` on, and returns their mask.
    #[inline(always)]
    fn put_values<const N: usize>(
        &mut self,
        first: usize,
        expected: &mut [u64; N],
        fields: [u64; N],
    ) -> u64 {
        let mut mask = 0;
        for field in first..N {
            if expected[field] != fields[field] {
                self.values.put_change(&mut expected[field], fields[field]);
                mask |= 1 << field;
            }
        }
        mask
    }

    fn put_arguments(&mut self, expected: &mut Vec<u64>, arguments: &[u64]) {
        self.shapes.put_small(arguments.len() as u64);
        expected.resize(arguments.len(), 0);
        for (expected, &argument) in expected.iter_mut().zip(arguments) {
            self.shapes.put_change(expected, argument);
        }
    }

    #[inline(always)]
    fn put_enter(&mut self, prediction: &mut Prediction, enter: &Enter, arguments: &[u64]) {
        prediction.ended = 0;
        let mask = self.put_values(0, &mut prediction.enter, enter.fields());
        if prediction.arguments.len() == arguments.len()
            && prediction.arguments.iter().eq(arguments)
        {
            self.shapes.put_small(mask);
        } else {
            self.shapes.put_small(mask | ARGUMENTS_CHANGED);
            self.put_arguments(&mut prediction.arguments, arguments);
        }
    }

    /// For the kinds whose mask is in their opening varint, and whose first field is a request.
    #[inline(always)]
    fn put_ending<const N: usize>(
        &mut self,
        kind: u64,
        at_once: u64,
        expected: &mut [u64; N],
        fields: [u64; N],
    ) {
        let mask = at_once | self.put_values(1, expected, fields);
        if expected[0] == fields[0] && mask == 0 {
            self.shapes.put_small(kind);
        } else if expected[0] == fields[0] {
            self.shapes.put(mask << KIND_BITS | kind);
        } else {
            self.shapes.put((mask | REQUEST_CHANGED) << KIND_BITS | kind);
            self.shapes.put_change(&mut expected[0], fields[0]);
        }
    }
}

impl Sink for Encoder {
    #[inline(always)]
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]) {
        self.streams.stamp(lane, enter.time);
        let (streams, prediction) = self.begin_at_site(ENTER, enter.site, enter.function);
        streams.put_enter(prediction, enter, arguments);
    }

    fn arguments(&mut self, lane: LaneId, arguments: &[u64]) {
        self.streams.begin_untimed(lane, ARGUMENTS);
        let (streams, prediction) = self.at_current_site();
        streams.put_arguments(&mut prediction.arguments, arguments);
    }

    #[inline(always)]
    fn status(&mut self, lane: LaneId, status: &Status) {
        let (streams, prediction) = self.at_current_site();
        let at_once = streams.stamp_unless_at_once(lane, status.time, STATUS_AT_ONCE);
        streams.put_ending(STATUS, at_once, prediction.next_status(STATUS_PLACES), status.fields());
    }

    #[inline(always)]
    fn exit(&mut self, lane: LaneId, exit: &Exit) {
        let (streams, prediction) = self.at_current_site();
        let at_once = streams.stamp_unless_at_once(lane, exit.time, EXIT_AT_ONCE);
        streams.put_ending(EXIT, at_once, &mut prediction.exit, exit.fields());
    }

    #[inline(always)]
    fn whole_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        self.streams.stamp(lane, enter.time);
        let (streams, prediction) = self.begin_at_site(ENTER, enter.site, enter.function);
        streams.put_enter(prediction, enter, &[]);
        streams.times.put(exit.time.0.wrapping_sub(enter.time.0));
        streams.time = exit.time.0;
        streams.put_ending(EXIT, 0, &mut prediction.exit, exit.fields());
    }

    fn whole_loop(&mut self, lane: LaneId, calls: &Loop) {
        self.streams.switch_if_needed(lane, calls.times[0][0].0);
        let Streams { shapes, values, times, time, .. } = &mut self.streams;
        shapes.put(LOOP);
        loops::encode(calls, [shapes, values, times], time);
    }

    fn tally(&mut self, lane: LaneId, tally: &Tally) {
        self.streams.stamp(lane, tally.last);
        let (streams, _) = self.begin_at_site(TALLY, tally.site, tally.function);
        for value in [tally.last.0.wrapping_sub(tally.first.0), tally.time, tally.calls] {
            streams.times.put(value);
        }
        for value in [tally.sent, tally.received, tally.lost] {
            streams.shapes.put(value);
        }
    }

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.streams.begin_untimed(lane, DEFINITION);
        self.streams.shapes.extend(&definition.to_bytes());
    }

    #[inline(always)]
    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.streams.stamp(lane, time);
        self.activities.encode(activity, &mut self.streams.shapes, &mut self.streams.times);
    }
}
