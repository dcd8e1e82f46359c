//! What each thread keeps at hand. Between two launches CUDA runs enough code to empty the caches,
//! so a shared counter or a lock costs far more here than it seems to.

use super::event_timer::TimedLaunch;
use crate::process::Process;
use rankscope_format::event::NameId;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SERIALS_AT_ONCE: u64 = 256;

#[derive(Default)]
pub struct Local {
    serials: Range<u64>,
    /// From a launch until NCCL has listed its operations.
    pub timed: Option<TimedLaunch>,
    /// NCCL has about ten algorithms and protocols.
    names: Vec<(Box<[u8]>, NameId)>,
}

impl Local {
    /// A number that nothing else in the process has, and that is not 0.
    #[inline(always)]
    pub fn serial(&mut self) -> u64 {
        static TAKEN: AtomicU64 = AtomicU64::new(1);
        self.serials.next().unwrap_or_else(|| {
            let first = TAKEN.fetch_add(SERIALS_AT_ONCE, Relaxed);
            self.serials = first + 1..first + SERIALS_AT_ONCE;
            first
        })
    }

    pub fn name(&mut self, process: &Process, name: &[u8]) -> NameId {
        let known = self.names.iter().find(|known| *known.0 == *name).map(|known| known.1);
        known.unwrap_or_else(|| {
            let id = process.name(name);
            self.names.push((name.into(), id));
            id
        })
    }
}
