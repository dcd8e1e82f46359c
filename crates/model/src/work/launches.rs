//! Whether a GPU's kernels waited for one another, or for their host to launch them.
//!
//! A faster kernel shortens a job only as far as the next one has been launched already.

use crate::stream::KernelStart;
use rankscope_format::time::LocalTime;
use std::collections::VecDeque;

/// With this many launches ahead, the host may have been held up by a full queue.
const FULL_QUEUE: usize = 512;
const MOST_KEPT: usize = 1 << 13;

/// A process's recent calls of its GPU's runtime.
#[derive(Default)]
pub struct KernelLaunches {
    /// Each one's correlation id, which rises, and when it returned.
    calls: VecDeque<(u64, LocalTime)>,
    has_waited: bool,
}

/// Whether a runtime's function of this name can return only once some kernel has ended.
pub fn waits_for_gpu(name: &str) -> bool {
    let is_copy = name.contains("Memcpy") && !name.contains("Async");
    is_copy || ["Synchronize", "EventQuery", "StreamQuery"].iter().any(|it| name.contains(it))
}

impl KernelLaunches {
    pub fn called(&mut self, correlation: u64, end: LocalTime) {
        let place = self.calls.partition_point(|&(known, _)| known < correlation);
        self.calls.insert(place, (correlation, end));
        if self.calls.len() > MOST_KEPT {
            self.calls.pop_front();
        }
    }

    /// The host has waited for its GPU.
    pub fn waited(&mut self) {
        self.has_waited = true;
    }

    /// For a kernel that begins at `start`, on a GPU whose kernel before ended at `idle_since`.
    pub fn start(
        &mut self,
        correlation: u64,
        start: LocalTime,
        idle_since: LocalTime,
    ) -> KernelStart {
        let found = self.calls.binary_search_by_key(&correlation, |&(known, _)| known).ok();
        let launch = found.filter(|&place| self.calls.len() - place < FULL_QUEUE);
        match launch.map(|place| self.calls[place].1) {
            _ if std::mem::take(&mut self.has_waited) => KernelStart::AfterWait,
            Some(launched) if launched > idle_since => {
                KernelStart::AtLaunch(start.since(idle_since))
            }
            Some(launched) => KernelStart::Queued(start.since(launched)),
            None => KernelStart::AfterWait,
        }
    }
}
