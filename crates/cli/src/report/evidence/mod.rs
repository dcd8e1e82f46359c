//! What the terminal and the page both show of a report: sentences on the job, and tables.

mod calls;
mod causes;
mod clocks;
mod gpus;
mod kernels;
mod metrics;
mod overview;
mod probes;
mod regions;
mod samples;
mod steps;
mod waits;

use rankscope_analysis::{Report, Spread};
use rankscope_model::Model;

use crate::text::{bytes, duration};

const SPREAD: [&str; 4] = ["Min", "Mean", "Max", "Max on"];
const SPREAD_MEANS: &str = "Min, mean and max are of each rank's total time.";
const OVER_ALL_RANKS: &str = "Times are summed over all ranks.";

#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    pub model: &'a Model,
    pub report: &'a Report<'a>,
    /// How many rows a table has at most.
    pub top: usize,
}

/// A table. Its text is the job's own, so whoever shows it must make it safe.
pub struct Section {
    pub title: &'static str,
    /// How to read it, in sentences.
    pub note: String,
    /// One that starts with `<` is over text.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    pub left_out: usize,
}

impl<'a> Evidence<'a> {
    pub fn new(report: &'a Report<'a>, top: usize) -> Self {
        Self { model: report.model, report, top }
    }

    /// Sentences on the whole job, beyond those of the overview.
    pub fn details(self) -> Vec<String> {
        let single = [
            self.step_time(),
            self.thread_efficiency(),
            self.messages(),
            self.clocks(),
            self.gpu_clocks(),
        ];
        self.efficiency()
            .into_iter()
            .chain(single.into_iter().flatten())
            .chain(self.metrics())
            .collect()
    }

    /// Those for which the job has something.
    pub fn sections(self) -> Vec<Section> {
        let of_calls = [
            self.calls(),
            self.wait_paths(),
            self.critical_path(),
            self.ranks(),
            self.thread_times(),
            self.files(),
            self.parallel_regions(),
            self.sizes(),
            self.traffic(),
        ];
        let others = [
            self.in_flight(),
            self.gpus(),
            self.operations(),
            self.kernels(),
            self.counters(),
            self.probes(),
            self.copies(),
            self.runtime_calls(),
            self.regions(),
            self.steps(),
            self.marks(),
            self.user_counters(),
            self.sampled_functions(),
        ];
        let has_calls = !self.report.profile.functions.is_empty();
        let all = of_calls.into_iter().filter(|_| has_calls).chain(others);
        all.filter(|section| !section.rows.is_empty() || section.left_out > 0).collect()
    }

    fn section<R: IntoIterator<Item = String>>(
        self,
        title: &'static str,
        note: impl Into<String>,
        headings: &[&'static str],
        rows: impl ExactSizeIterator<Item = R>,
    ) -> Section {
        let left_out = rows.len().saturating_sub(self.top);
        let rows = rows.take(self.top).map(Vec::from_iter).collect();
        Section { title, note: note.into(), headings: headings.into(), rows, left_out }
    }

    fn all_ranks_time(self) -> u128 {
        self.report.profile.ranks.iter().map(|rank| rank.recorded_ns()).sum()
    }

    /// If there are more rows than are shown, puts those with the least and the most first, since the
    /// odd ones out are at one end or the other. Returns a sentence that says so.
    fn put_extremes_first<T, K: Ord>(
        self,
        rows: &mut [T],
        what: &str,
        key: impl Fn(&T) -> K,
    ) -> String {
        if rows.len() <= self.top {
            return String::new();
        }
        rows.sort_by_key(key);
        rows[self.top.div_ceil(2)..].rotate_right(self.top / 2);
        format!(" These have the least and the most {what}.")
    }
}

fn spread(times: &Spread) -> [String; 4] {
    [
        duration(times.min_ns),
        duration(times.mean_ns),
        duration(times.max_ns),
        times.max_rank.to_string(),
    ]
}

fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

fn time_or_dash(ns: u64) -> String {
    or_dash(Some(ns).filter(|&ns| ns > 0), duration)
}

fn bytes_or_dash(size: impl Into<u128>) -> String {
    or_dash(Some(size.into()).filter(|&size| size > 0), bytes)
}
