//! Chrome's trace event format, in its object form, with an event on each line.

use crate::output::Output;
use crate::timeline::{Canvas, Counter, Point, Slice, Track, Value};
use rankscope_format::activity::Number;
use std::io::{self, Write};

pub struct Chrome<W> {
    output: Output<W>,
    separator: &'static str,
}

impl<W: Write> Chrome<W> {
    pub fn new(file: W) -> Self {
        let mut chrome = Self { output: Output::new(file), separator: "\n" };
        chrome.raw(r#"{"displayTimeUnit":"ns","traceEvents":["#);
        chrome
    }

    /// Begins an event, and leaves its object open.
    fn event(&mut self, phase: &str, name: &str, track: Track) -> &mut Self {
        self.output.spill_if_full();
        let separator = std::mem::replace(&mut self.separator, ",\n");
        self.raw(separator).raw(r#"{"ph":""#).raw(phase).raw(r#"","name":"#).text(name);
        self.raw(r#","pid":"#).number(track.process).raw(r#","tid":"#).number(track.id)
    }

    fn metadata(&mut self, name: &str, track: Track, key: &str, value: &Value) {
        self.event("M", name, track).raw(r#","args":{"#).argument(key, value).raw("}}");
    }

    /// The end of an arrow binds to the slice that is innermost at its time.
    fn arrow_end(&mut self, phase: &str, kind: &str, at: Point, arrow: u64) -> &mut Self {
        self.event(phase, kind, at.track).raw(r#","cat":""#).raw(kind);
        self.raw(r#"","id":"#).number(arrow).raw(r#","ts":"#).microseconds(at.time)
    }

    fn arrow_out(&mut self, kind: &str, at: Point, arrow: u64) {
        self.arrow_end("s", kind, at, arrow).raw("}");
    }

    fn arrow_in(&mut self, kind: &str, at: Point, arrow: u64) {
        self.arrow_end("f", kind, at, arrow).raw(r#","bp":"e"}"#);
    }

    /// The names of arguments are our own, and need no escapes.
    fn argument(&mut self, name: &str, value: &Value) -> &mut Self {
        self.raw("\"").raw(name).raw("\":");
        match value {
            Value::Flag(flag) => self.raw(if *flag { "true" } else { "false" }),
            Value::Signed(number) => self.number(*number),
            Value::Unsigned(number) => self.number(*number),
            Value::Address(address) => self.text(&format!("{address:#x}")),
            Value::Label(text) => self.text(text),
            Value::Text(text) => self.text(text),
        }
    }

    /// Written from integers, so that no nanosecond is rounded away.
    fn microseconds(&mut self, ns: u64) -> &mut Self {
        let digit = |place: u64| b'0' + (ns / place % 10) as u8;
        self.number(ns / 1000).output.buffer.extend([b'.', digit(100), digit(10), digit(1)]);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        crate::text::write_json(&mut self.output.buffer, text).expect("a Vec takes any string");
        self
    }

    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    fn raw(&mut self, json: &str) -> &mut Self {
        self.output.buffer.extend_from_slice(json.as_bytes());
        self
    }
}

impl<W: Write> Canvas for Chrome<W> {
    fn process(&mut self, id: u32, name: &str, label: &str) {
        let track = Track { process: id, id };
        self.metadata("process_name", track, "name", &Value::Label(name));
        self.metadata("process_labels", track, "labels", &Value::Label(label));
        self.metadata("process_sort_index", track, "sort_index", &Value::Unsigned(id.into()));
    }

    fn thread(&mut self, track: Track, name: &str) {
        self.metadata("thread_name", track, "name", &Value::Label(name));
    }

    fn slice(&mut self, track: Track, slice: &Slice) {
        let phase = if slice.begin == slice.end { "i" } else { "X" };
        self.event(phase, &slice.name, track).raw(r#","cat":""#).raw(slice.category);
        self.raw(r#"","ts":"#).microseconds(slice.begin);
        match slice.end - slice.begin {
            0 => self.raw(r#","s":"t""#),
            duration => self.raw(r#","dur":"#).microseconds(duration),
        };
        self.raw(r#","args":{"#);
        for (index, (name, value)) in slice.arguments.iter().enumerate() {
            self.raw(if index == 0 { "" } else { "," }).argument(name, value);
        }
        self.raw("}}");
        let here = Point { track, time: slice.begin };
        slice.arrows_out.iter().for_each(|&arrow| self.arrow_out("message", here, arrow));
        slice.arrows_in.iter().for_each(|&arrow| self.arrow_in("message", here, arrow));
    }

    fn launch(&mut self, number: u64, from: Point, to: Point) {
        self.arrow_out("launch", from, number);
        self.arrow_in("launch", to, number);
    }

    fn counter(&mut self, _: &Counter) {}

    fn sample(&mut self, counter: &Counter, time: u64, value: Number) {
        // A counter belongs to a process. Any other tid would show as an empty thread.
        let track = Track { id: counter.track.process, ..counter.track };
        // Viewers join the names of the event and of its argument with a space.
        let (name, series) = counter.name.rsplit_once(' ').unwrap_or(("", &counter.name));
        self.event("C", name, track).raw(r#","ts":"#).microseconds(time);
        self.raw(r#","args":{"#).text(series).raw(":");
        match value {
            Number::Integer(value) => self.number(value),
            // Perfetto misreads a fraction of 20 digits or more, which a small value would have.
            Number::Real(value) => self.raw(&format!("{value:e}")),
        };
        self.raw("}}");
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.raw("\n]}\n").flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_stay_exact_in_a_long_job() {
        let (mut file, week) = (Vec::new(), 604_800_000_000_000);
        let arguments = vec![("bytes_sent", Value::Unsigned((1 << 53) + 1))];
        let slice = Slice { begin: week + 7, end: week + 1_027, arguments, ..Slice::default() };
        let mut chrome = Chrome::new(&mut file);
        chrome.slice(Track { process: 1, id: 2 }, &slice);
        chrome.finish().unwrap();
        let json = String::from_utf8(file).unwrap();
        assert!(
            json.contains(
                r#""ts":604800000000.007,"dur":1.020,"args":{"bytes_sent":9007199254740993}"#
            ),
            "{json}"
        );
    }
}
