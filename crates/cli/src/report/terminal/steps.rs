//! The program's steps.

use std::cmp::Reverse;
use std::iter::once;

use rankscope_analysis::Times;

use super::{SPREAD, View, section, spread};
use crate::text::{counted, duration};

impl View<'_> {
    pub(super) fn steps(&self, top: usize) -> String {
        let steps = &self.report.annotations.steps;
        let mut all = Times::default();
        steps.step_totals.iter().for_each(|rank| all.add(rank.times));
        let mut rows = Vec::from_iter(&steps.steps);
        rows.sort_by_key(|row| Reverse(row.time_per_rank.max_ns));
        let most = steps.step_totals.iter().map(|rank| rank.times.count).max().unwrap_or(0);
        let (number, mean) = (counted(most, "step"), duration(all.mean_ns()));
        let title = format!(
            "Steps ({number} of {mean} on average; the longest first, with each rank's time)"
        );
        let rows = rows.iter().map(|it| once(it.step.to_string()).chain(spread(&it.time_per_rank)));
        section(&title, &[&["Step"][..], &SPREAD].concat(), rows, top)
    }
}
