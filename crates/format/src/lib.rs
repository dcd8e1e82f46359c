//! The bytes of a recording, and the table of traced functions.
//!
//! Together with the ledger, this crate is the only bridge between the recorder and everything that
//! reads. A call travels through it like this:
//!
//! ```text
//! hook ── ring ── log::Encoder ── batches ── log::Decoder
//! ```
//!
//! Every stage speaks [`event::Sink`]. `docs/format.md` describes the bytes.
#![forbid(unsafe_code)]

pub mod activity;
pub mod capture;
pub mod clock;
pub mod definition;
pub mod event;
pub mod functions;
pub mod kernel_state;
pub mod kernels;
pub mod launch;
pub mod layout;
pub mod log;
pub mod members;
pub mod probes;
pub mod process;
#[cfg_attr(target_arch = "aarch64", path = "processor/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "processor/x86_64.rs")]
mod processor;
pub mod python_files;
pub mod rank;
pub mod ring;
pub mod settings;
pub mod stat;
pub mod table;
pub mod time;

/// The version of the log. Version 2 differs from 1 in its checkpoints and its batches.
/// A reader opens every version up to its own.
pub const VERSION: u32 = 2;

/// The name of the region in which a program waits by design.
pub const IDLE_REGION: &str = "(idle)";
/// The region in which PyTorch waits for its next batch.
pub const DATA_LOADER_REGION: &str = "data loader";

#[cfg(any(test, feature = "testing"))]
pub mod testing;

/// What an import has for a trace that names no host.
pub const UNKNOWN_HOST: &str = "unknown host";
