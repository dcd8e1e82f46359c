//! The program's own regions, marks and counters.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::annotations::{TreeRow, UserCounterRow};

use super::{Evidence, SPREAD, SPREAD_MEANS, Section, spread};
use crate::text::{count, percent};

impl Evidence<'_> {
    pub(super) fn regions(self) -> Section {
        let (tree, whole) = (&self.report.annotations.region_tree, self.all_ranks_time());
        // A region outlasts those inside it, so the costliest are a tree too.
        let mut costliest = Vec::from_iter(0..tree.len());
        costliest.sort_by_key(|&at| (Reverse(tree[at].sums.times.time_ns), tree[at].path.len()));
        costliest[..self.top.min(tree.len())].sort_unstable();
        let rows = costliest.into_iter().map(|at| {
            let TreeRow { path, sums, time_per_rank } = &tree[at];
            let name = "  ".repeat(path.len() - 1) + path.last().map_or("", String::as_str);
            let shares = [sums.times.time_ns, sums.self_ns, sums.in_calls_ns]
                .map(|time| percent(time, whole));
            [name, count(sums.times.count)].into_iter().chain(shares).chain(spread(time_per_rank))
        });
        let headings = [&["<Region", "Count", "Total", "Self", "In calls"][..], &SPREAD].concat();
        self.section("Regions", SPREAD_MEANS, &headings, rows)
    }

    pub(super) fn user_counters(self) -> Section {
        let mut counters = BTreeMap::<&str, Vec<&UserCounterRow>>::new();
        for row in &self.report.annotations.user_counters {
            counters.entry(&row.name).or_default().push(row);
        }
        let rows = counters.into_iter().map(|(name, rows)| {
            let values: u64 = rows.iter().map(|row| row.count).sum();
            let figures = [
                rows.iter().map(|row| row.min).fold(f64::NAN, f64::min),
                rows.iter().map(|row| row.mean * row.count as f64).sum::<f64>() / values as f64,
                rows.iter().map(|row| row.max).fold(f64::NAN, f64::max),
                rows.iter().map(|row| row.last).sum::<f64>() / rows.len() as f64,
            ];
            [name.into(), count(values)].into_iter().chain(figures.map(real))
        });
        let headings = ["<Counter", "Values", "Min", "Mean", "Max", "Mean of last"];
        self.section("The program's counters", "", &headings, rows)
    }

    pub(super) fn marks(self) -> Section {
        let mut marks = BTreeMap::<&str, u128>::new();
        for mark in &self.report.annotations.marks {
            *marks.entry(&mark.name).or_default() += mark.count;
        }
        let mut marks = Vec::from_iter(marks);
        marks.sort_by_key(|&(_, times)| Reverse(times));
        let rows = marks.into_iter().map(|(name, times)| [name.into(), count(times)]);
        self.section("Marks", "", &["<Mark", "Count"], rows)
    }
}

fn real(value: f64) -> String {
    match value.abs() {
        0.0 | 0.001..1e9 => {
            format!("{value:.4}").trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => format!("{value:.3e}"),
    }
}
