//! The program's steps.

use std::cmp::Reverse;
use std::iter::once;

use rankscope_analysis::Times;

use super::{SPREAD, View, section, spread};
use crate::text::{counted, duration};

impl View<'_> {
    pub(super) fn steps(&self, top: usize) -> String {
        let iteration = self.report.iteration.as_ref();
        let steps = iteration.and_then(|it| it.inferred_steps.as_ref());
        let steps = steps.unwrap_or(&self.report.annotations.steps);
        let mut all = Times::default();
        steps.step_totals.iter().for_each(|rank| all.add(rank.times));
        let mut rows = Vec::from_iter(&steps.steps);
        rows.sort_by_key(|row| Reverse(row.time_per_rank.max_ns));
        let most = steps.step_totals.iter().map(|rank| rank.times.count).max().unwrap_or(0);
        let (number, mean) = (counted(most, "step"), duration(all.mean_ns()));
        let inferred =
            iteration.and_then(|it| it.inferred_from).map(|name| format!(", inferred from {name}"));
        let title = format!(
            "Steps ({number} of {mean} on average{}; the longest {}, with each rank's time)",
            inferred.as_deref().unwrap_or_default(),
            if inferred.is_some() && steps.steps_left_out > 0 { "of a sample" } else { "first" }
        );
        let rows = rows.iter().map(|it| once(it.step.to_string()).chain(spread(&it.time_per_rank)));
        section(&title, &[&["Step"][..], &SPREAD].concat(), rows, top) + &self.step_changes(top)
    }

    pub(super) fn step_time(&self) -> String {
        let Some(iteration) = &self.report.iteration else { return String::new() };
        let (median, p95) = (duration(iteration.median_ns), duration(iteration.p95_ns));
        let inferred = iteration.inferred_from.map(|name| format!(" (inferred from {name})"));
        let inferred = inferred.unwrap_or_default();
        format!("The median step{inferred} took {median}, and 95% took at most {p95}.\n")
    }

    fn step_changes(&self, top: usize) -> String {
        let changes = self.report.iteration.iter().flat_map(|iteration| &iteration.changes);
        String::from_iter(changes.take(top).map(|change| {
            let (before, after) = (duration(change.before_ns), duration(change.after_ns));
            format!("  At step {}, the median went from {before} to {after}.\n", change.step)
        }))
    }
}
