//! Writing a log. That takes a ledger, since the log's checkpoints are made of one.

mod checkpoints;
mod packer;
#[cfg(test)]
mod tests;
mod writer;

pub use checkpoints::Checkpoints;
pub use packer::Packer;
pub use writer::LogWriter;

use crate::Ledger;
use rankscope_format::process::Identity;
use std::ops::Range;

/// Appends the blocks that open a segment. Returns where the checkpoint is.
pub fn open_segment(identity: &Identity, ledger: &Ledger, out: &mut Vec<u8>) -> Range<u64> {
    rankscope_format::log::append_identity(identity, out);
    let start = out.len() as u64;
    ledger.append_checkpoint(out);
    start..out.len() as u64
}
