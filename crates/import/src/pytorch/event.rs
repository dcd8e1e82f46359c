//! One trace event, in the spellings of all of Kineto's releases.

use crate::json::Loose;
use crate::process::LATEST;
use serde::Deserialize;
use std::ops::Range;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    ph: Loose<'a>,
    cat: Loose<'a>,
    pub name: Loose<'a>,
    pub pid: Loose<'a>,
    tid: Loose<'a>,
    ts: Loose<'a>,
    dur: Loose<'a>,
    pub args: Loose<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct GpuArguments<'a> {
    device: Loose<'a>,
    stream: Loose<'a>,
    pub correlation: Loose<'a>,
    #[serde(rename = "graph id")]
    pub graph: Loose<'a>,
    pub grid: Loose<'a>,
    pub block: Loose<'a>,
    #[serde(rename = "registers per thread")]
    pub registers: Loose<'a>,
    #[serde(rename = "shared memory")]
    pub shared_memory: Loose<'a>,
    pub bytes: Loose<'a>,
    #[serde(rename = "Collective name")]
    pub collective: Loose<'a>,
}

pub enum Category {
    Metadata,
    Operator,
    Annotation,
    Runtime,
    Kernel,
    Copy,
    Counters,
    Other,
}

impl Event<'_> {
    #[inline]
    pub fn category(&self) -> Category {
        match (self.ph.text().as_deref(), self.cat.text().as_deref().unwrap_or_default()) {
            (Some("M"), _) => Category::Metadata,
            (Some("X"), "cpu_op" | "Operator") => Category::Operator,
            (Some("X"), "user_annotation") => Category::Annotation,
            (Some("X"), "cuda_runtime" | "cuda_driver" | "Runtime") => Category::Runtime,
            (Some("X"), "kernel" | "Kernel") => Category::Kernel,
            (Some("X"), "gpu_memcpy" | "gpu_memset" | "Memcpy" | "Memset") => Category::Copy,
            (Some("X"), "cuda_profiler_range") => Category::Counters,
            _ => Category::Other,
        }
    }

    #[inline]
    pub fn during(&self) -> Option<Range<u64>> {
        let start = nanoseconds(&self.ts.text()?)?;
        Some(start..start + nanoseconds(&self.dur.text()?)?)
    }

    /// It may be a `pthread_t`, whose low half still tells threads apart.
    #[inline]
    pub fn thread(&self) -> u32 {
        self.tid.number::<i128>().unwrap_or(0) as u32
    }

    #[inline]
    pub fn correlation(&self) -> u64 {
        let arguments = self.args.parse::<GpuArguments>();
        arguments.and_then(|arguments| arguments.correlation.number()).unwrap_or(0)
    }

    /// The device and the stream.
    #[inline]
    pub fn queue(&self, arguments: &GpuArguments) -> (u32, u64) {
        let device = arguments.device.number().or_else(|| self.pid.number());
        let of_track = || self.tid.text()?.trim_start_matches("stream ").parse().ok();
        (device.unwrap_or(0), arguments.stream.number().or_else(of_track).unwrap_or(0))
    }
}

/// From microseconds. As a float, a time since 1970 would be off by a quarter of one.
#[inline]
fn nanoseconds(text: &str) -> Option<u64> {
    let exact = || {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let mut digits = fraction.chars().chain(['0'; 4]).map(|digit| digit.to_digit(10));
        let tenths = digits.by_ref().take(4).try_fold(0, |sum, digit| Some(10 * sum + digit?))?;
        let whole = whole.parse::<u64>().ok().filter(|_| digits.all(|digit| digit.is_some()))?;
        whole.checked_mul(1000)?.checked_add(u64::from(tenths + 5) / 10)
    };
    let rough =
        || Some((text.parse::<f64>().ok().filter(|&time| time >= 0.0)? * 1e3).round() as u64);
    exact().or_else(rough).filter(|&time| time < LATEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_are_read_exactly() {
        let texts =
            ["1682725898094377.001", "30669.0", "7", "0.29999999", "1.5e-2", "-1", "1e99", "x"];
        let times = [
            Some(1682725898094377001),
            Some(30669000),
            Some(7000),
            Some(300),
            Some(15),
            None,
            None,
            None,
        ];
        assert_eq!(texts.map(nanoseconds), times);
    }
}
