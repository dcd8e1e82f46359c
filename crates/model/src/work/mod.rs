//! What each rank does between its exchanges, in pieces that can be compared across ranks.
//!
//! A *piece* of work is what lies between two call sites, or between two operations on a GPU, or it
//! is a kernel. It runs many times, and each time is an *instance*. `boundaries` finds where
//! instances begin and end, and `cutter` measures them. The first reading of the logs keeps a
//! [`Histogram`] of each piece. The second puts the same instances into the stream, where a replay
//! can make them shorter or longer.

mod boundaries;
mod cutter;
mod histogram;
mod launches;
mod notes;
mod polling;
mod profile;
mod speedups;

pub(crate) use boundaries::{Boundaries, END_TOLERANCE_NS, Hold, InstanceSink};
pub(crate) use cutter::{Instance, LocalPiece};
pub use cutter::{MOST_LAUNCHES, Site};
pub(crate) use histogram::SHORTEST_NS;
pub use histogram::{Bucket, Histogram, bucket_of};
pub(crate) use notes::{LogTraits, WorkNotes};
pub(crate) use polling::{PollRun, PollRuns};
pub(crate) use profile::LocalRows;
pub use profile::{Piece, PieceIndex, Row, WorkProfile};
pub use speedups::Speedups;
