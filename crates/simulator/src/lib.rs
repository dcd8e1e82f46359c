//! Runs made-up jobs in virtual time, and writes them as recordings.
//!
//! It shares nothing with the analysis but the format, and it knows the truth: who waited for how
//! long, and what would have happened without a fault. So the analysis can be held against it.
//!
//! ```
//! use rankscope_simulator::{Delay, Job, MILLISECOND, patterns};
//!
//! let mut job = Job::new(patterns::all_reduce(4, MILLISECOND, 8), 100);
//! job.delays.push(Delay::of(2, 0.5));
//! // In each of 100 rounds, three ranks wait half a millisecond.
//! assert_eq!(job.cost_of(2), 150 * MILLISECOND);
//! ```
#![forbid(unsafe_code)]

mod call;
mod engine;
mod job;
mod log;
mod machine;
mod network;
pub mod patterns;
mod program;
mod rank;
mod stream;
mod truth;

pub use job::{Delay, Job, Nccl, Recorder};
pub use machine::{Machine, SlowLink};
pub use program::{Action, Collective, Message, Program, Shape, Target};
pub use rankscope_format::definition::CommKind;
pub use truth::{RankTruth, Truth, Waiting};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

#[cfg(test)]
mod tests;
