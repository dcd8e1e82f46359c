//! Holds the ranks' loops against each other, so that a step's number means the same on all.

use super::{MainLoop, Repetition};
use crate::Rank;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Leaves a loop only to the ranks that go round with most others, and to none if any marks its steps.
pub fn keep_agreed_loops(ranks: &mut [Rank]) {
    let is_annotated = ranks.iter().any(|it| matches!(it.notes.repetition, Repetition::Annotated));
    let steps = if is_annotated { None } else { agreed_steps(ranks) };
    for rank in ranks {
        if let Some(&own) = rank.main_loop() {
            let fitted = steps.and_then(|steps| fit(own, steps));
            rank.notes.repetition = fitted.map_or(Repetition::None, Repetition::Inferred);
        }
    }
}

/// None if the ranks go round each at its own pace, as workers that fetch tasks do.
fn agreed_steps(ranks: &[Rank]) -> Option<u64> {
    let loops = || ranks.iter().filter_map(Rank::main_loop);
    let mut votes = BTreeMap::<u64, usize>::new();
    loops().for_each(|it| *votes.entry(it.steps).or_default() += 1);
    let (steps, _) = votes.into_iter().max_by_key(|&(steps, ranks)| (ranks, Reverse(steps)))?;
    let agreeing = loops().filter(|it| fit(**it, steps).is_some()).count();
    // Logs that have lost events differ in their counts, whatever the job did.
    let has_losses = ranks.iter().any(|rank| rank.notes.has_gaps);
    (agreeing * 2 >= loops().count() || has_losses).then_some(steps)
}

/// The ranks of a job that was stopped may be a step apart. A server may go round once for each client.
fn fit(own: MainLoop, steps: u64) -> Option<MainLoop> {
    if own.steps.abs_diff(steps) <= 1 {
        return Some(own);
    }
    own.steps.is_multiple_of(steps).then(|| own.grouped(own.steps / steps))
}
