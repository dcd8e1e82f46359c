//! Sees the calls of an RCCL that our exports cannot stand in for, as when it is linked statically.
//!
//! Each of RCCL's public functions calls through a table. Its slots get entry points that lead to
//! the same hooks as the exports. A call that came through an export is open by then, so the slot
//! takes it for the library's own business, and it counts once.

use crate::arch::TABLE_ENTRIES;
use crate::hook::Export;
use std::sync::OnceLock;

/// What the slots held before.
static REAL: OnceLock<Vec<usize>> = OnceLock::new();

/// A second RCCL in one process is left alone.
pub fn take_over(slots: &mut [usize]) {
    if REAL.set(slots.to_vec()).is_ok() {
        let filled = slots.iter_mut().zip(TABLE_ENTRIES).filter(|(slot, _)| **slot != 0);
        filled.for_each(|(slot, (_, entry))| *slot = *entry as usize);
    }
}

pub fn real(export: Export) -> Option<usize> {
    let slot =
        TABLE_ENTRIES.iter().position(|(own, _)| own.without_twin() == export.without_twin());
    REAL.get()?.get(slot?).copied().filter(|&real| real != 0)
}
