//! Perfetto's own format: a stream of protobuf packets, on one sequence.

mod proto;
mod strings;
mod wire;

use crate::output::Output;
use crate::timeline::{Canvas, Counter, Point, Slice, Track, Value};
use proto::*;
use rankscope_format::activity::Number;
use std::io::{self, Write};
use strings::Strings;
use wire::Wire;

const SEQUENCE: u64 = 1;
/// The reader gives launches small numbers of its own, from which messages must keep apart.
const MESSAGE_FLOW: u64 = 1 << 62;

pub struct Perfetto<W> {
    output: Output<W>,
    strings: Strings,
}

impl<W: Write> Perfetto<W> {
    pub fn new(file: W) -> Self {
        let mut perfetto = Self { output: Output::new(file), strings: Strings::default() };
        perfetto
            .write(|wire, _| wire.number(packet::SEQUENCE_FLAGS, SEQ_INCREMENTAL_STATE_CLEARED));
        // Track 0 stands for the whole trace.
        perfetto.describe(0, |wire| {
            wire.number(track_descriptor::PROCESS_ORDERING, PROCESS_ORDERING_EXPLICIT)
        });
        perfetto
    }

    fn describe(&mut self, track: u32, fill: impl FnOnce(&mut Wire)) {
        self.write(|wire, _| {
            wire.message(packet::TRACK_DESCRIPTOR, |wire| {
                wire.number(track_descriptor::UUID, track.into());
                fill(wire);
            });
        });
    }

    #[inline(always)]
    fn event(&mut self, time: u64, track: Track, fill: impl FnOnce(&mut Wire)) {
        self.write(|wire, _| fill_event(wire, time, track, fill));
    }

    /// For an event that names strings by their numbers.
    #[inline(always)]
    fn named_event(&mut self, time: u64, track: Track, fill: impl FnOnce(&mut Wire, &mut Strings)) {
        self.write(|wire, strings| {
            fill_event(wire, time, track, |wire| fill(wire, strings));
            wire.number(packet::SEQUENCE_FLAGS, SEQ_NEEDS_INCREMENTAL_STATE);
            strings.write_new(wire);
        });
    }

    #[inline(always)]
    fn write(&mut self, fill: impl FnOnce(&mut Wire, &mut Strings)) {
        Wire(&mut self.output.buffer).message(TRACE_PACKET, |wire| {
            wire.number(packet::TRUSTED_PACKET_SEQUENCE_ID, SEQUENCE);
            fill(wire, &mut self.strings);
        });
        self.output.spill_if_full();
    }
}

#[inline(always)]
fn fill_event(wire: &mut Wire, time: u64, track: Track, fill: impl FnOnce(&mut Wire)) {
    wire.number(packet::TIMESTAMP, time);
    wire.message(packet::TRACK_EVENT, |wire| {
        wire.number(track_event::TRACK_UUID, track.id.into());
        fill(wire);
    });
}

#[inline(always)]
fn annotate(wire: &mut Wire, strings: &mut Strings, name: &'static str, value: &Value) {
    use annotation::*;
    wire.number(NAME_IID, strings.argument_names.id_of_constant(name));
    match *value {
        Value::Flag(flag) => wire.number(BOOL_VALUE, flag.into()),
        Value::Signed(number) => wire.number(INT_VALUE, number as u64),
        Value::Unsigned(number) => wire.number(UINT_VALUE, number),
        Value::Address(address) => wire.number(POINTER_VALUE, address),
        Value::Label(text) => wire.number(STRING_VALUE_IID, strings.labels.id(text)),
        Value::Text(ref text) => wire.text(STRING_VALUE, text),
    }
}

impl<W: Write> Canvas for Perfetto<W> {
    fn process(&mut self, id: u32, name: &str, label: &str) {
        self.describe(id, |wire| {
            wire.message(track_descriptor::PROCESS, |wire| {
                wire.number(process_descriptor::PID, id.into());
                wire.number(process_descriptor::LEGACY_SORT_INDEX, id.into());
                wire.text(process_descriptor::PROCESS_NAME, name);
                wire.text(process_descriptor::PROCESS_LABELS, label);
            });
            wire.number(track_descriptor::SIBLING_ORDER_RANK, id.into());
        });
    }

    fn thread(&mut self, track: Track, name: &str) {
        self.describe(track.id, |wire| {
            wire.message(track_descriptor::THREAD, |wire| {
                wire.number(thread_descriptor::PID, track.process.into());
                wire.number(thread_descriptor::TID, track.id.into());
                wire.text(thread_descriptor::THREAD_NAME, name);
            });
        });
    }

    fn slice(&mut self, track: Track, slice: &Slice) {
        use track_event::*;
        let is_instant = slice.begin == slice.end;
        self.named_event(slice.begin, track, |wire, strings| {
            wire.number(TYPE, if is_instant { TYPE_INSTANT } else { TYPE_SLICE_BEGIN });
            wire.number(NAME_IID, strings.event_names.id(&slice.name));
            wire.number(CATEGORY_IIDS, strings.categories.id_of_constant(slice.category));
            for (name, value) in &slice.arguments {
                wire.message(DEBUG_ANNOTATIONS, |wire| annotate(wire, strings, name, value));
            }
            let Slice { arrows_out, arrows_in, .. } = slice;
            arrows_out.iter().for_each(|id| wire.fixed(FLOW_IDS, id | MESSAGE_FLOW));
            arrows_in.iter().for_each(|id| wire.fixed(TERMINATING_FLOW_IDS, id | MESSAGE_FLOW));
        });
        if !is_instant {
            // The reader sorts by time, so this may come before the slices inside.
            self.event(slice.end, track, |wire| wire.number(TYPE, TYPE_SLICE_END));
        }
    }

    /// Only the older kind of flow can be added to a slice that has been written.
    fn launch(&mut self, number: u64, from: Point, to: Point) {
        for (phase, Point { track, time }) in [(b's', from), (b'f', to)] {
            self.named_event(time, track, |wire, strings| {
                wire.number(track_event::NAME_IID, strings.event_names.id_of_constant("launch"));
                wire.message(track_event::LEGACY_EVENT, |wire| {
                    wire.number(legacy_event::PHASE, phase.into());
                    wire.number(legacy_event::UNSCOPED_ID, number);
                    wire.number(legacy_event::BIND_TO_ENCLOSING, 1);
                });
            });
        }
    }

    fn counter(&mut self, Counter { track, name, unit }: &Counter) {
        self.describe(track.id, |wire| {
            wire.text(track_descriptor::NAME, name);
            wire.number(track_descriptor::PARENT_UUID, track.process.into());
            wire.message(track_descriptor::COUNTER, |wire| match *unit {
                Counter::BYTES => wire.number(counter_descriptor::UNIT, UNIT_SIZE_BYTES),
                unit => wire.text(counter_descriptor::UNIT_NAME, unit),
            });
        });
    }

    fn sample(&mut self, counter: &Counter, time: u64, value: Number) {
        use track_event::*;
        self.event(time, counter.track, |wire| {
            wire.number(TYPE, TYPE_COUNTER);
            match value {
                Number::Integer(value) if value <= i64::MAX as u64 => {
                    wire.number(COUNTER_VALUE, value)
                }
                _ => wire.fixed(DOUBLE_COUNTER_VALUE, value.to_f64().to_bits()),
            }
        });
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
