//! Waits for one request after another, which the replay takes like one wait for all of them.
//!
//! A later request's data was already moving during the earlier waits. What is left of its transfer
//! when its own wait begins must not be added to theirs. Nor is their waiting part of its transfer.

use rankscope_model::RunningTime;
use std::ops::Range;

/// Waits that follow each other this closely have no work between them. One that is over this soon
/// found its request complete.
pub const AT_ONCE_NS: u64 = 20_000;

pub struct WaitRun {
    /// When its first wait began, or its last partner so far came: as recorded, and in each scenario.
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

    /// Takes a wait, its start in each scenario, and when its last partner came. Returns from when its
    /// transfer counts.
    #[inline]
    pub fn add<'a>(
        &'a mut self,
        wait: Range<RunningTime>,
        replayed: &'a [f64],
        (released, arrivals): (RunningTime, &[f64]),
    ) -> (RunningTime, &'a [f64]) {
        let before = self.end.replace(wait.end);
        if before.is_none_or(|before| wait.start.since(before) >= AT_ONCE_NS) {
            self.since = wait.start;
            self.replayed.copy_from_slice(replayed);
        }
        self.since = self.since.max(released);
        self.replayed.iter_mut().zip(arrivals).for_each(|(it, arrival)| *it = it.max(*arrival));
        match wait.end.since(wait.start) >= AT_ONCE_NS {
            true => (self.since, &self.replayed),
            false => (wait.start, replayed),
        }
    }
}

#[test]
fn a_second_wait_does_not_take_the_firsts_waiting_for_its_own_transfer() {
    let time = |us: u64| RunningTime(1000 * us);
    let mut run = WaitRun::new(1);
    // The first partner came at 900 us, and comes at 100 us in the replay.
    run.add(time(0)..time(910), &[0.0], (time(900), &[100e3]));
    let begun = run.add(time(911)..time(990), &[111e3], (time(5), &[5e3]));
    assert_eq!(begun, (time(900), &[100e3][..]));
}
