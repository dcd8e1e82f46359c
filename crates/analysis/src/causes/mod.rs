//! Why time went where it did: what the ranks' threads were doing, in which functions, and on which cores.
//!
//! The recorder notes where a thread's time went in each long *stretch*, which is a call or the work
//! before one. `usage` adds those up, `comparison` holds a rank's against its peers' to name a
//! [`Cause`], and `paths` does the same with call stacks. `sharing` finds ranks in each other's way.

mod comparison;
mod files;
mod openmp;
mod paths;
mod rows;
mod sharing;
mod sockets;
mod usage;

pub use comparison::Cause;
pub(crate) use comparison::Comparison;
pub use files::FileRow;
pub use openmp::{ParallelRegionRow, ThreadEfficiency};
pub(crate) use openmp::{tasks_hide_idle_threads, threads_of};
pub(crate) use paths::{ExtraPath, Source};
pub use rows::{CauseRows, ThreadTimeRow};
pub(crate) use sharing::{SharedCores, shared_gpus};
pub(crate) use sockets::doubt_of_sockets;
pub(crate) use usage::{RankUsage, Usage, without_data_loaders};
