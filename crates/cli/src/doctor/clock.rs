//! The clock that the recorder will read.

use rankscope_format::clock::distrust_of_counter;

use super::check::{Check, Outcome};

pub fn checks() -> Vec<Check> {
    vec![match distrust_of_counter() {
        None => Check::ok("clock", "the processor's cycle counter"),
        Some(reason) => Check::new(
            "clock",
            Outcome::Limited,
            format!("CLOCK_MONOTONIC, which costs more for each call, because {reason}"),
            "dmesg | grep -i tsc; a virtual machine needs the processor flag invtsc",
        ),
    }]
}
