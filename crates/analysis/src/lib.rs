//! Answers about a job, from its [`Model`](rankscope_model::Model). Nothing here knows of files,
//! terminals or vendors.
//!
//! [`Report::of`] says what made a job slow, and [`hang`] why it is stuck. [`diff`] compares the
//! [`breakdown`]s of two runs.
#![forbid(unsafe_code)]

pub mod annotations;
pub mod breakdown;
pub mod diff;
pub mod exit;
pub mod findings;
pub mod gpu;
pub mod hang;
pub mod metrics;
pub mod profile;
mod report;
pub mod samples;
mod second_pass;
mod spread;
mod suspended;
mod times;
pub mod units;
pub mod waits;

pub use report::Report;
pub use second_pass::Depth;
pub use spread::Spread;
pub use times::{NamedRow, NamedSummary, Times};
