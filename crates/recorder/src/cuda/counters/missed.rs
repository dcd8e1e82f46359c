//! Launches that were wanted and have no counters.

use super::pending::Obstacle;
use crate::gpu::note_launches_without_counters;
use crate::process::{Process, lock};
use std::collections::BTreeMap;
use std::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Communicates,
    Graph,
    Behind(Obstacle),
    /// Another note gives the cause.
    Failed,
}

#[derive(Default)]
pub struct Missed(Mutex<BTreeMap<Reason, u64>>);

impl Reason {
    fn describe(self) -> &'static str {
        match self {
            Self::Communicates => "of communication kernels, which must not run alone",
            Self::Graph => "of CUDA graphs",
            Self::Behind(Obstacle::Communication) => "while a communication kernel was in flight",
            Self::Behind(Obstacle::Work) => "behind other work that did not end within a second",
            Self::Behind(Obstacle::Capture) => "while a stream was being captured",
            Self::Failed => "for which CUPTI gave none",
        }
    }
}

impl Missed {
    pub fn add(&self, reason: Reason) {
        let mut counts = lock(&self.0);
        let count = counts.entry(reason).or_default();
        *count += 1;
        // The totals come at the end, which a killed process does not reach.
        if *count == 1 && matches!(reason, Reason::Behind(_)) {
            drop(counts);
            Process::get().note(format!("counters skip launches {}", reason.describe()));
        }
    }

    pub fn report(&self) {
        let counts = std::mem::take(&mut *lock(&self.0));
        note_launches_without_counters(counts.iter().map(|(why, &count)| (count, why.describe())));
    }
}
