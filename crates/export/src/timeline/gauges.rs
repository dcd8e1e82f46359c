//! Counter tracks of a rank's sampled metrics, its hardware counters and the program's own.

use super::{Canvas, Counter, Drawing};
use crate::{Cut, counters};
use rankscope_format::activity::{Counted, Gauge, Metric, Number, Sample, Throttle, Unit};
use rankscope_format::event::NameId;
use rankscope_ledger::Definitions;
use rankscope_model::Rank;
use std::collections::BTreeMap;

/// A `u32` is a device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Metric(u32, Metric),
    Throttle(u32, &'static str),
    Hardware(u32, NameId),
    OfProgram(NameId),
}

pub struct Gauges<'a> {
    rank: &'a Rank,
    cut: &'a Cut,
    counters: BTreeMap<Key, Counter>,
    /// The metrics' last values before the window, which still hold at its start.
    carried: BTreeMap<Key, Number>,
    /// The time and the value of each running total's last sample.
    previous: BTreeMap<Key, (u64, u64)>,
}

impl<'a> Gauges<'a> {
    pub fn new(rank: &'a Rank, cut: &'a Cut) -> Self {
        Self {
            rank,
            cut,
            counters: BTreeMap::new(),
            carried: BTreeMap::new(),
            previous: BTreeMap::new(),
        }
    }

    pub fn sample(&mut self, drawing: &mut Drawing<impl Canvas>, time: u64, sample: &Sample) {
        let &Sample { metric, device, value } = sample;
        let (key, unit) = (Key::Metric(device, metric), metric.name_and_unit().1);
        if unit == Unit::Reasons {
            let totals = self.rank.ledger.activities.metrics.get(&(device, metric));
            for reason in Throttle::names(totals.map_or(0, |totals| totals.bits)) {
                let holds = Throttle::names(value).any(|name| name == reason);
                let key = Key::Throttle(device, reason);
                self.set(drawing, key, time, Number::Integer(holds.into()));
            }
        } else if !metric.is_cumulative() {
            let watts = (unit == Unit::Milliwatts).then(|| Number::Real(value as f64 / 1e3));
            self.set(drawing, key, time, watts.unwrap_or(Number::Integer(value)));
        } else if let Some((since, before)) = self.previous.insert(key, (time, value))
            && since < time
            // A total falls when a network interface goes away.
            && let Some(growth) = value.checked_sub(before)
        {
            // A viewer holds a value until the next, so a rate goes at the start of its interval.
            let per = if unit == Unit::Nanoseconds { 1.0 } else { 1e9 };
            let rate = growth as f64 * per / (time - since) as f64;
            self.set(drawing, key, since, Number::Real(rate));
        }
    }

    fn counted(&mut self, drawing: &mut Drawing<impl Canvas>, time: u64, counted: &Counted) {
        // JSON has no way to write the others.
        if (self.cut.from.0..=self.cut.to.0).contains(&time) && counted.value.to_f64().is_finite() {
            self.draw(drawing, Key::Hardware(counted.device, counted.counter), time, counted.value);
        }
    }

    pub fn of_program(&mut self, drawing: &mut Drawing<impl Canvas>, time: u64, gauge: &Gauge) {
        if gauge.value.to_f64().is_finite() {
            self.set(drawing, Key::OfProgram(gauge.name), time, gauge.value);
        }
    }

    pub fn finish(&mut self, drawing: &mut Drawing<impl Canvas>, log_end: u64) {
        for reading in counters::readings(self.rank) {
            self.counted(drawing, self.rank.job_time(reading.time).0, &reading.counted);
        }
        while self.cut.from.0 <= log_end
            && let Some((key, value)) = self.carried.pop_first()
        {
            self.draw(drawing, key, self.cut.from.0, value);
        }
    }

    fn set(&mut self, drawing: &mut Drawing<impl Canvas>, key: Key, time: u64, value: Number) {
        if time <= self.cut.from.0 {
            self.carried.insert(key, value);
        } else if time <= self.cut.to.0 {
            self.draw(drawing, key, time, value);
        }
    }

    fn draw(&mut self, drawing: &mut Drawing<impl Canvas>, key: Key, time: u64, value: Number) {
        let counter = self.counters.entry(key).or_insert_with(|| {
            let (name, unit) = name_and_unit(key, self.rank.definitions());
            drawing.new_counter(format!("{name} ({unit})"), unit)
        });
        drawing.canvas.sample(counter, time, value);
    }
}

fn name_and_unit(key: Key, definitions: &Definitions) -> (String, &'static str) {
    match key {
        Key::Metric(device, metric) => {
            let (name, unit) = metric.name_and_unit();
            let of_gpu = name.strip_prefix("gpu_").map(|name| format!("GPU {device} {name}"));
            let unit = match (unit, metric.is_cumulative()) {
                (Unit::Nanoseconds, _) => "cores",
                (Unit::Bytes, true) => "bytes/s",
                (Unit::Bytes, false) => Counter::BYTES,
                (Unit::Count, true) => "per second",
                (Unit::Count | Unit::Reasons, _) => "count",
                (Unit::Percent, _) => "%",
                (Unit::Milliwatts, _) => "W",
                (Unit::Celsius, _) => "°C",
                (Unit::Megahertz, _) => "MHz",
            };
            (of_gpu.unwrap_or(name.into()), unit)
        }
        Key::OfProgram(name) => (definitions.name(name).into(), "counter"),
        Key::Throttle(device, reason) => (format!("GPU {device} throttled by {reason}"), "0 or 1"),
        Key::Hardware(device, name) => {
            (format!("GPU {device} {}", definitions.name(name)), "per kernel")
        }
    }
}
