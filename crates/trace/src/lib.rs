//! Reads a recording of any version: its worlds, each rank's events, and their symbols.
//!
//! ```no_run
//! let world = rankscope_trace::Recording::open("job".as_ref())?.into_world(None)?;
//! for log in &world.ranks {
//!     println!("rank {} made {} calls", log.rank, log.read(&mut ()).ledger.calls);
//! }
//! # Ok::<(), rankscope_trace::Error>(())
//! ```
//!
//! Damage is data: once a recording has opened, reading it cannot fail. A [`LogSummary`] holds what
//! survived, and its [`Gap`]s say what did not.
#![forbid(unsafe_code)]

mod blocks;
mod cutoff;
mod exit;
mod gap;
mod grouping;
mod kernel_names;
mod leftovers;
mod names;
mod paths;
mod process;
mod reader;
mod recent_past;
mod recording;
mod remote;
mod rescue;
mod ring;
mod stacks;
mod suspension;
mod symbols;
mod tail;
mod window;
mod world;

pub use exit::{ExitCause, Interruption, ProcessExit};
pub use gap::Gap;
pub use kernel_names::{kernel_name, short_kernel_name};
pub use leftovers::Leftovers;
pub use paths::{CallPath, PathFrame, Service};
pub use process::End;
pub use reader::{Liveness, LogReader, LogSummary, RankSnapshot, bytes_read};
pub use recent_past::RecentPast;
pub use recording::{Error, Recording};
pub use remote::{Remote, UploadedState};
pub use rescue::{owner_of_new_ring, rescue_rings};
pub use stacks::{Stack, StackFunction, as_called, is_interpreter, is_systems};
pub use suspension::{Heartbeats, SHORTEST_SUSPENSION_NS, Suspensions};
pub use symbols::{Place, Symbols, source_position};
pub use window::{Part, Window};
pub use world::{JoinedWorld, RankLog, World, WorldInfo};
