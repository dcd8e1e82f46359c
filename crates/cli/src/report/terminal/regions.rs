//! The program's own regions and marks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::annotations::NamedSummary;

use super::{SPREAD, SPREAD_MEANS, View, section, shortened, spread};
use crate::text::{count, percent};

impl View<'_> {
    pub(super) fn regions(&self, top: usize) -> String {
        self.named_times("Regions", "<Region", &self.results.annotations.region_summaries, top)
    }

    pub(super) fn marks(&self, top: usize) -> String {
        let mut marks = BTreeMap::<&str, u128>::new();
        for mark in &self.results.annotations.marks {
            *marks.entry(&mark.name).or_default() += mark.count;
        }
        let mut marks = Vec::from_iter(marks);
        marks.sort_by_key(|&(_, times)| Reverse(times));
        let rows = marks.into_iter().map(|(name, times)| [shortened(name), count(times)]);
        section("Marks (over all ranks)", &["<Mark", "Count"], rows, top)
    }

    pub(super) fn named_times(
        &self,
        title: &str,
        heading: &str,
        rows: &[NamedSummary],
        top: usize,
    ) -> String {
        let all_ranks_time = self.all_ranks_time();
        let rows = rows.iter().map(|NamedSummary { name, times, time_per_rank }| {
            let own = [shortened(name), count(times.count), percent(times.time_ns, all_ranks_time)];
            own.into_iter().chain(spread(time_per_rank))
        });
        let headings = [&[heading, "Count", "Share"][..], &SPREAD].concat();
        section(&format!("{title} ({SPREAD_MEANS})"), &headings, rows, top)
    }
}
