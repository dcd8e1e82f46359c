//! A ledger as it is stored in a log.
//!
//! The current version's checkpoint is the ledger's own image, and may change with the ledger until
//! that version is released. A released version has frozen types in a module here, and a migration.

mod migrate;
mod v1;
mod v1_starts;

use crate::Ledger;
use migrate::Migrate;
use rankscope_format::log::{self, Block, Malformed};

impl Ledger {
    /// Reads a checkpoint of any version.
    pub fn from_checkpoint(block: &Block) -> Result<Self, Malformed> {
        match block.version {
            1 => block.checkpoint().map(v1::Ledger::migrate).map(v1_starts::give_up_counts),
            _ => block.checkpoint(),
        }
    }

    pub(crate) fn append_checkpoint(&self, out: &mut Vec<u8>) {
        log::append_checkpoint(self.calls, self, out);
    }
}
