//! Perfetto's own format: a stream of protobuf packets, on one sequence.

mod proto;
mod strings;

use crate::output::Output;
use crate::timeline::{Canvas, Counter, Point, Process, Slice, Track, Value};
use proto::*;
use rankscope_format::activity::Number;
use std::io::{self, Write};
use strings::Strings;

const SEQUENCE: u32 = 1;
/// The reader gives launches small numbers of its own, from which messages must keep apart.
const MESSAGE_FLOW: u64 = 1 << 62;

pub struct Perfetto<W> {
    output: Output<W>,
    strings: Strings,
}

impl<W: Write> Perfetto<W> {
    pub fn new(file: W) -> Self {
        let mut perfetto = Self { output: Output::new(file), strings: Strings::default() };
        perfetto.write(TracePacket {
            sequence_flags: SEQ_INCREMENTAL_STATE_CLEARED,
            ..Default::default()
        });
        // Track 0 stands for the whole trace.
        perfetto.describe(TrackDescriptor {
            uuid: 0,
            process_ordering: PROCESS_ORDERING_EXPLICIT,
            ..Default::default()
        });
        perfetto
    }

    fn describe(&mut self, track: TrackDescriptor) {
        self.write(TracePacket { track_descriptor: Some(Box::new(track)), ..Default::default() });
    }

    fn event(&mut self, time: u64, track: Track, event: TrackEvent) {
        let packet = TracePacket {
            timestamp: Some(time),
            sequence_flags: if event.name_iid == 0 { 0 } else { SEQ_NEEDS_INCREMENTAL_STATE },
            track_event: Some(TrackEvent { track_uuid: track.id.into(), ..event }),
            interned_data: self.strings.take_unwritten(),
            ..Default::default()
        };
        self.write(packet);
    }

    fn write(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = SEQUENCE;
        prost::encoding::message::encode(TRACE_PACKET, &packet, &mut self.output.buffer);
        self.output.spill_if_full();
    }

    fn annotation(&mut self, name: &str, value: &Value) -> DebugAnnotation {
        let value = match *value {
            Value::Flag(flag) => AnnotationValue::Bool(flag),
            Value::Signed(number) => AnnotationValue::Int(number),
            Value::Unsigned(number) => AnnotationValue::Uint(number),
            Value::Address(address) => AnnotationValue::Pointer(address),
            Value::Label(text) => AnnotationValue::StringIid(self.strings.labels.id(text)),
            Value::Text(ref text) => AnnotationValue::String(text.clone()),
        };
        DebugAnnotation { name_iid: self.strings.argument_names.id(name), value: Some(value) }
    }
}

impl<W: Write> Canvas for Perfetto<W> {
    fn process(&mut self, &Process { id, name, label }: &Process) {
        let pid = id as i32;
        let process = ProcessDescriptor {
            pid,
            legacy_sort_index: pid,
            process_name: name.into(),
            process_labels: vec![label.into()],
        };
        self.describe(TrackDescriptor {
            uuid: id.into(),
            process: Some(process),
            sibling_order_rank: pid,
            ..Default::default()
        });
    }

    fn thread(&mut self, track: Track, name: &str) {
        let thread = ThreadDescriptor {
            pid: track.process as i32,
            tid: track.id.into(),
            thread_name: name.into(),
        };
        self.describe(TrackDescriptor {
            uuid: track.id.into(),
            thread: Some(thread),
            ..Default::default()
        });
    }

    fn slice(&mut self, track: Track, slice: &Slice) {
        let is_instant = slice.begin == slice.end;
        let flows = |arrows: &[u64]| arrows.iter().map(|arrow| arrow | MESSAGE_FLOW).collect();
        let begin = TrackEvent {
            r#type: if is_instant { TYPE_INSTANT } else { TYPE_SLICE_BEGIN },
            name_iid: self.strings.event_names.id(&slice.name),
            category_iids: self.strings.categories.id(slice.category),
            debug_annotations: slice
                .arguments
                .iter()
                .map(|(name, value)| self.annotation(name, value))
                .collect(),
            flow_ids: flows(&slice.arrows_out),
            terminating_flow_ids: flows(&slice.arrows_in),
            ..Default::default()
        };
        self.event(slice.begin, track, begin);
        if !is_instant {
            // The reader sorts by time, so this may come before the slices inside.
            let end = TrackEvent { r#type: TYPE_SLICE_END, ..Default::default() };
            self.event(slice.end, track, end);
        }
    }

    /// Only the older kind of flow can be added to a slice that has been written.
    fn launch(&mut self, unscoped_id: u64, from: Point, to: Point) {
        let name_iid = self.strings.event_names.id("launch");
        for (phase, Point { track, time }) in [(b's', from), (b'f', to)] {
            let legacy_event =
                Some(LegacyEvent { phase: phase.into(), unscoped_id, bind_to_enclosing: true });
            self.event(time, track, TrackEvent { name_iid, legacy_event, ..Default::default() });
        }
    }

    fn counter(&mut self, Counter { track, name, unit }: &Counter) {
        let counter = match *unit {
            Counter::BYTES => CounterDescriptor { unit: UNIT_SIZE_BYTES, ..Default::default() },
            unit => CounterDescriptor { unit_name: unit.into(), ..Default::default() },
        };
        self.describe(TrackDescriptor {
            uuid: track.id.into(),
            parent_uuid: track.process.into(),
            name: name.clone(),
            counter: Some(counter),
            ..Default::default()
        });
    }

    fn sample(&mut self, counter: &Counter, time: u64, value: Number) {
        let mut event = TrackEvent { r#type: TYPE_COUNTER, ..Default::default() };
        match value {
            Number::Integer(value) if value <= i64::MAX as u64 => {
                event.counter_value = Some(value as i64)
            }
            _ => event.double_counter_value = Some(value.to_f64()),
        }
        self.event(time, counter.track, event);
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}
