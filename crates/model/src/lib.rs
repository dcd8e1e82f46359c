//! One model of a recorded job, for every analysis and export.
//!
//! [`Model::open`] reads each rank's log once. It aligns the hosts' clocks, finds the members of
//! each communicator, resolves the symbols, and says what the evidence lacks.
//!
//! ```no_run
//! let model = rankscope_model::Model::open("job".as_ref())?;
//! for rank in &model.ranks {
//!     let end = rank.job_time(rank.last_seen());
//!     println!("rank {} made {} calls in {} ns", rank.id, rank.ledger.calls, end.0);
//! }
//! model.warnings.iter().for_each(|warning| eprintln!("{warning}"));
//! # Ok::<(), rankscope_trace::Error>(())
//! ```
//!
//! [`Model::stream`] reads the logs a second time, side by side, as one [`stream`] of events in
//! which messages and collectives are matched across ranks. A [`Snapshot`] is the job as it
//! stands, from the logs' ends alone.

#![forbid(unsafe_code)]

pub mod clocks;
mod communicators;
pub mod first_pass;
pub mod gpu_unions;
mod idle;
mod kernel_groups;
pub mod matching;
mod median;
mod model;
mod rank;
mod rank_set;
pub mod shard;
mod snapshot;
pub mod steps;
pub mod stream;
mod suspensions;
mod traffic;
mod warnings;
pub mod work;

pub use clocks::JobTime;
pub use communicators::{Communicators, Member, Route};
pub use idle::IdleAt;
pub use median::median;
pub use model::Model;
pub use rank::Rank;
pub use rank_set::RankSet;
pub use snapshot::{BusyThreads, Snapshot, SnapshotOfRank};
pub use suspensions::{JobSuspensions, RunningClock, RunningTime};
pub use traffic::{Pair, Traffic};
