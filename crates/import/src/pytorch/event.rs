//! One trace event, in the spellings of all of Kineto's releases.

use super::fields::fields;
use crate::process::LATEST;
use std::ops::Range;

fields! { pub Event {
    phase = b"ph",
    category = b"cat",
    name = b"name",
    pid = b"pid",
    tid = b"tid",
    start = b"ts",
    duration = b"dur",
    args = b"args",
}}

fields! { pub GpuArguments {
    device = b"device",
    stream = b"stream",
    correlation = b"correlation",
    graph = b"graph id",
    grid = b"grid",
    block = b"block",
    registers = b"registers per thread",
    shared_memory = b"shared memory",
    bytes = b"bytes",
    collective = b"Collective name",
}}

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

impl<'a> Event<'a> {
    #[inline]
    pub fn category(&self) -> Category {
        match (self.phase.bare(), self.category.bare()) {
            (b"M", _) => Category::Metadata,
            (b"X", b"cpu_op" | b"Operator") => Category::Operator,
            (b"X", b"user_annotation") => Category::Annotation,
            (b"X", b"cuda_runtime" | b"cuda_driver" | b"Runtime") => Category::Runtime,
            (b"X", b"kernel" | b"Kernel") => Category::Kernel,
            (b"X", b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset") => Category::Copy,
            (b"X", b"cuda_profiler_range") => Category::Counters,
            _ => Category::Other,
        }
    }

    #[inline]
    pub fn during(&self) -> Option<Range<u64>> {
        let start = nanoseconds(&self.start.text()?)?;
        Some(start..start + nanoseconds(&self.duration.text()?)?)
    }

    /// It may be a `pthread_t`, whose low half still tells threads apart.
    #[inline]
    pub fn thread(&self) -> u32 {
        self.tid.number::<i128>().unwrap_or(0) as u32
    }

    #[inline]
    pub fn arguments(&self) -> GpuArguments<'a> {
        GpuArguments::split(self.args.0).unwrap_or_default().0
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
