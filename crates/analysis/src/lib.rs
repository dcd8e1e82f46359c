//! Pure functions from a trace to results. Nothing here knows of files, terminals or vendors.
//!
//! Throughout, `histories` holds one history for each of the world's ranks, in the same order.
#![forbid(unsafe_code)]

pub mod annotations;
pub mod breakdown;
pub mod clocks;
pub mod diff;
pub mod evidence;
pub mod exit;
pub mod findings;
pub mod gpu;
pub mod hang;
pub mod metrics;
pub mod pairing;
pub mod profile;
mod rank_set;
mod running_time;
pub mod samples;
mod spread;
pub mod survey;
mod suspended;
mod times;
pub mod traffic;
pub mod waits;

pub use rank_set::RankSet;
pub use spread::Spread;
pub use times::Times;
