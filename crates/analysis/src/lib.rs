//! Answers about a job, from its [`Model`](rankscope_model::Model). Nothing here knows of files,
//! terminals or vendors.
//!
//! [`Report::of`] says what made a job slow, and [`hang`] why it is stuck. [`diff`] compares the
//! [`breakdown`]s of two runs.
#![forbid(unsafe_code)]

pub mod annotations;
mod batches;
pub mod breakdown;
pub mod causes;
pub mod diff;
pub mod exit;
pub mod findings;
pub mod gpu;
pub mod hang;
pub mod iteration;
pub mod layout;
pub mod metrics;
pub mod profile;
pub mod recent;
pub mod replay;
mod report;
pub mod samples;
pub mod scaling;
mod second_pass;
mod slots;
mod spread;
pub mod summary;
mod suspended;
mod time_spent;
mod times;
mod unbuffered;
pub mod units;
pub mod waits;
pub mod whatif;
mod work;
pub mod work_change;

pub use report::Report;
pub use second_pass::Depth;
pub use spread::Spread;
pub use time_spent::TimeSpent;
pub use times::{NamedRow, NamedSummary, Times};
