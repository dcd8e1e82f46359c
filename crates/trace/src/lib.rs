//! Reads a recording as typed events on one clock, with communicators and symbols resolved.
//!
//! ```no_run
//! let recording = rankscope_trace::Recording::open("rankscope-20260101-120000".as_ref())?;
//! for rank in &recording.worlds.last().unwrap().ranks {
//!     let history = rank.replay(&mut ());
//!     println!("rank {} made {} calls", rank.rank, history.ledger.calls);
//! }
//! # Ok::<(), rankscope_trace::Error>(())
//! ```
//!
//! Damage is data: once a recording has opened, reading it cannot fail. A [`History`] holds what
//! survived, and its [`Gap`]s say what did not.
#![forbid(unsafe_code)]

mod blocks;
mod clock_errors;
mod cutoff;
mod departure;
mod gap;
mod gpu_clock;
mod grouping;
mod kernel_names;
mod leftovers;
mod membership;
mod names;
mod process;
mod recent_past;
mod recording;
mod replay;
mod rescue;
mod ring;
mod stacks;
mod suspension;
mod symbols;
mod tail;
mod timescale;
mod untraced;
mod world;

pub use clock_errors::ClockErrors;
pub use departure::{Cause, Departure, Interruption};
pub use gap::Gap;
pub use gpu_clock::GpuClock;
pub use kernel_names::{kernel_name, short_kernel_name};
pub use leftovers::Leftovers;
pub use membership::{Endpoint, Membership, Route};
pub use process::End;
pub use recent_past::RecentPast;
pub use recording::{Error, Recording};
pub use replay::{BusyThreads, Glimpse, History, Player, Presence, bytes_played};
pub use rescue::{owner_of_new_ring, rescue_rings};
pub use stacks::{Stack, StackFunction, as_called};
pub use suspension::{SHORTEST_SUSPENSION_NS, Suspensions};
pub use symbols::{Place, Symbols};
pub use timescale::Timescale;
pub use world::{Rank, World};
