//! The locks that a process has asked for on a window, and has not given back.

use rankscope_format::event::{EXCLUSIVE_LOCK, Enter, SiteId};
use rankscope_format::functions::{FunctionId, WindowSync};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// By target. That of `MPI_Win_lock_all` is [`CommRank::NONE`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Locks(FxHashMap<CommRank, Lock>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub function: FunctionId,
    pub site: SiteId,
    pub since: LocalTime,
    pub is_shared: bool,
    /// A flush has ended. Until then, MPI may have put off taking the lock.
    pub is_confirmed: bool,
}

impl Lock {
    /// The one that a call of `MPI_Win_lock` or `MPI_Win_lock_all` asks for.
    pub fn asked_for(enter: &Enter) -> Self {
        // One of unknown type is thus in nobody's way.
        let is_shared = enter.tag != EXCLUSIVE_LOCK;
        let Enter { function, site, time: since, .. } = *enter;
        Self { function, site, since, is_shared, is_confirmed: false }
    }
}

impl Locks {
    pub fn all(&self) -> impl Iterator<Item = (CommRank, &Lock)> {
        self.0.iter().map(|(&target, lock)| (target, lock))
    }

    /// Takes a call that has succeeded.
    pub(crate) fn apply(&mut self, sync: WindowSync, enter: &Enter) {
        match sync {
            // `MPI_PROC_NULL` is a valid target.
            WindowSync::Lock | WindowSync::Unlock if enter.peer == CommRank::NONE => {}
            WindowSync::Lock | WindowSync::LockAll => {
                self.0.insert(enter.peer, Lock::asked_for(enter));
            }
            WindowSync::Unlock | WindowSync::UnlockAll => drop(self.0.remove(&enter.peer)),
            WindowSync::Flush if enter.peer != CommRank::NONE => {
                self.0.entry(enter.peer).and_modify(|lock| lock.is_confirmed = true);
            }
            _ => {}
        }
    }
}
