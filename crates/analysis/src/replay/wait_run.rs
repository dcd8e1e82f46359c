//! Waits for one request after another, which the replay takes like one wait for all of them.
//!
//! A later request's data was already moving during the earlier waits. What is left of its transfer
//! when its own wait begins must not be added to theirs.

use rankscope_model::RunningTime;
use std::ops::Range;

/// Waits that follow each other this closely have no work between them. One that is over this soon
/// found its request complete.
const AT_ONCE_NS: u64 = 20_000;

pub struct WaitRun {
    /// When its first wait began: as recorded, and in each scenario.
    since: RunningTime,
    replayed: Box<[f64]>,
    /// None once something has been posted.
    end: Option<RunningTime>,
}

impl WaitRun {
    pub fn new(scenarios: usize) -> Self {
        Self { since: RunningTime::ZERO, replayed: vec![0.0; scenarios].into(), end: None }
    }

    #[inline]
    pub fn end(&mut self) {
        self.end = None;
    }

    /// Takes a wait, and its start in each scenario. Returns from when its transfer counts.
    #[inline]
    pub fn add<'a>(
        &'a mut self,
        wait: Range<RunningTime>,
        replayed: &'a [f64],
    ) -> (RunningTime, &'a [f64]) {
        let before = self.end.replace(wait.end);
        if before.is_none_or(|before| wait.start.since(before) >= AT_ONCE_NS) {
            self.since = wait.start;
            self.replayed.copy_from_slice(replayed);
        }
        match wait.end.since(wait.start) >= AT_ONCE_NS {
            true => (self.since, &self.replayed),
            false => (wait.start, replayed),
        }
    }
}
