//! The program's steps.

use std::cmp::Reverse;
use std::iter::once;

use rankscope_analysis::annotations::Steps;

use super::{Evidence, SPREAD, Section, spread};
use crate::text::duration;

const MOST_CHANGES: usize = 3;

impl<'a> Evidence<'a> {
    /// Those that were inferred, or else those that the program has marked.
    pub fn listed_steps(self) -> &'a Steps {
        let inferred = self.report.iteration.as_ref().and_then(|it| it.inferred_steps.as_ref());
        inferred.unwrap_or(&self.report.annotations.steps)
    }

    pub(super) fn steps(self) -> Section {
        let (steps, iteration) = (self.listed_steps(), self.report.iteration.as_ref());
        let mut rows = Vec::from_iter(&steps.steps);
        rows.sort_by_key(|row| Reverse(row.time_per_rank.max_ns));
        let mut note = String::from("Min, mean and max are over the ranks.");
        if iteration.is_some_and(|it| it.inferred) && steps.steps_left_out > 0 {
            note += " These are the longest of a sample.";
        }
        for change in iteration.iter().flat_map(|it| &it.changes).take(MOST_CHANGES) {
            let (before, after) = (duration(change.before_ns), duration(change.after_ns));
            note += &format!(" At step {}, the median went from {before} to {after}.", change.step);
        }
        let rows = rows.iter().map(|it| once(it.step.to_string()).chain(spread(&it.time_per_rank)));
        self.section("Longest steps", note, &[&["Step"][..], &SPREAD].concat(), rows)
    }

    pub(super) fn step_time(self) -> Option<String> {
        let iteration = self.report.iteration.as_ref()?;
        let (median, p95) = (duration(iteration.median_ns), duration(iteration.p95_ns));
        Some(format!("The median step took {median}, and 95% took at most {p95}."))
    }
}
