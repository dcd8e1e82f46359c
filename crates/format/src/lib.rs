//! The bytes of a recording, and the table of traced functions.
//!
//! This crate is the only bridge between the recorder and everything that reads. A call travels
//! through it like this:
//!
//! ```text
//! hook ── ring ── log::Packer ──┬── batches ── log::Decoder ── the reader's Ledger
//!                               └── the recorder's Ledger ── checkpoints
//! ```
//!
//! Every stage speaks [`event::Sink`]. `docs/format.md` describes the bytes.
#![forbid(unsafe_code)]

pub mod activity;
pub mod clock;
pub mod definition;
pub mod event;
pub mod functions;
pub mod kernels;
pub mod launch;
pub mod layout;
pub mod ledger;
pub mod log;
pub mod probes;
pub mod process;
pub mod ranks;
pub mod ring;
pub mod settings;
pub mod stat;
mod table;

/// The version of the log and of the ring. A reader opens every version up to its own.
pub const VERSION: u32 = 1;

#[cfg(test)]
mod testing;
