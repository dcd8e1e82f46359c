//! The kernel's ways to look at a thread that is running.

mod perf;
mod ptrace;

pub use perf::{Counter, Event, Sample, Sampler, cpu_time, how_to_allow};
pub use ptrace::while_stopped;
