//! The report for a terminal. Its length does not depend on the number of ranks.

mod calls;
mod causes;
mod clocks;
mod gpus;
mod kernels;
mod metrics;
mod probes;
mod regions;
mod samples;
mod steps;
mod waits;

use std::collections::BTreeSet;

use rankscope_analysis::{Report, Spread};
use rankscope_model::{Model, RankSet};
use rankscope_trace::{End, WorldInfo};

use super::sentences;
use super::table::section;
use crate::text::{self, counted, duration, percent, whole_percent};

const WIDTH: usize = 100;
const SUMMARY_ROWS: usize = 5;
const SUMMARY_GPU_ROWS: usize = 3;
const SUMMARY_FINDINGS: usize = 2;
const SUMMARY_WARNINGS: usize = 3;
const LONGEST_PLACE: usize = 64;
const SPREAD: [&str; 5] = ["Min", "Mean", "Max", "on rank", "Spread"];
const SPREAD_MEANS: &str = "min, mean and max are of each rank's total time";

pub struct View<'a> {
    pub model: &'a Model,
    pub report: &'a Report<'a>,
}

impl View<'_> {
    pub fn in_full(&self, top: usize) -> String {
        let profile = &self.report.profile;
        let clocks = if self.model.world.is_dump() { String::new() } else { self.clocks() };
        let mut parts = vec![
            self.findings(top),
            self.overview() + &self.efficiency() + &self.thread_efficiency() + &clocks,
            self.warnings(usize::MAX),
            self.in_flight(top),
        ];
        if !profile.functions.is_empty() {
            parts.extend([
                self.waiting(top),
                self.wait_paths(top),
                self.critical_path(top),
                self.functions(top),
                self.sites(&profile.site_summaries, top),
                self.ranks(top),
                self.thread_times(top),
                self.files(top),
                self.parallel_regions(top),
                self.sizes(),
                self.traffic(top),
            ]);
        }
        parts.extend([
            self.gpus(top),
            self.operations(top) + &self.clock_error(),
            self.kernels(top),
            self.probes(top),
            self.copies(),
            self.runtime_calls(top),
            self.regions(top),
            self.steps(top),
            self.marks(top),
            self.user_counters(top),
            self.sampled_functions(top),
            self.metrics() + &self.throttling(),
        ]);
        paragraphs(parts)
    }

    /// Fits on one screen.
    pub fn summary(&self) -> String {
        let mut parts = vec![format!("\nrankscope: {}", self.overview())];
        parts.push(self.costliest_operations(SUMMARY_GPU_ROWS));
        let sites = &self.report.profile.site_summaries;
        if !sites.is_empty() {
            let costliest = &sites[..sites.len().min(SUMMARY_ROWS)];
            parts.push(self.sites(costliest, SUMMARY_ROWS) + &self.messages());
        }
        parts.extend([
            self.costliest_kernels(SUMMARY_GPU_ROWS),
            self.probes(SUMMARY_ROWS),
            self.in_flight(SUMMARY_GPU_ROWS),
            self.throttling() + &self.warnings(SUMMARY_WARNINGS),
            self.findings(SUMMARY_FINDINGS),
        ]);
        if !self.report.profile.ranks.is_empty() {
            let WorldInfo { dir, number, worlds, .. } = &self.model.world;
            let dir = text::plain(&dir.to_string_lossy());
            let world = if *worlds > 1 { format!(" --world {number}") } else { String::new() };
            let dir = shlex::try_quote(&dir).unwrap_or_default();
            parts.push(format!("More: rankscope report {dir}{world}\n"));
        }
        paragraphs(parts)
    }

    fn all_ranks_time(&self) -> u128 {
        self.report.profile.ranks.iter().map(|rank| rank.recorded_ns()).sum()
    }

    fn overview(&self) -> String {
        let WorldInfo { dir, number, worlds, import, .. } = &self.model.world;
        let ranks = &self.report.profile.ranks;
        let Some(longest) = ranks.iter().map(|rank| rank.wall_ns).max() else {
            return format!("no calls in {}.\n", text::plain(&dir.to_string_lossy()));
        };
        let hosts: BTreeSet<_> = ranks.iter().map(|rank| &rank.host).collect();
        let mut states = Vec::new();
        let is_past = self.model.is_cut_short();
        let running = if is_past { "went on" } else { "still running" };
        for (end, state) in [(End::Unfinished, "did not finish"), (End::Running, running)] {
            let in_state = ranks.iter().filter(|rank| rank.end == end);
            let in_state = RankSet::from_iter(in_state.map(|rank| rank.rank));
            states
                .extend((!in_state.is_empty()).then(|| format!("{} {state}", in_state.describe())));
        }
        let (size, mut length) = (counted(ranks.len() as u64, "rank"), duration(longest));
        if let Some(window) = &self.report.window {
            length = crate::window::describe(window);
        }
        if ranks.iter().any(|rank| rank.paused_ns > 0) {
            let traced = ranks.iter().map(|rank| rank.recorded_ns()).max().unwrap_or(0);
            length = format!("{} traced of {length}", duration(traced));
        }
        let mut overview = match import {
            Some(import) if import.is_dump => {
                return format!("{size}, from {}.\n", text::plain(&import.tool));
            }
            Some(import) => format!("{size}, {length}, from {}.\n", text::plain(&import.tool)),
            None => format!(
                "{}, {size} on {}, {length}; {}.\n",
                text::plain(&ranks[0].program),
                counted(hosts.len() as u64, "host"),
                if states.is_empty() { "finished".into() } else { states.join(", ") },
            ),
        };
        let failures = crate::status::failures(self.model.ranks.iter().map(|rank| &rank.log));
        overview.extend(failures.iter().map(|line| paragraph(line)));
        overview.extend([
            self.step_time(),
            self.time_in_operations(),
            self.time_on_gpus(),
            self.time_in_calls(),
        ]);
        overview.extend(sentences::suspensions(self.report).map(|text| paragraph(&text)));
        if *worlds > 1 {
            overview += &format!(
                "This is world {number} of {worlds} launches; --world 0 to {} chooses.\n",
                worlds - 1
            );
        }
        overview
    }

    fn time_in_calls(&self) -> String {
        let ranks = &self.report.profile.ranks;
        let calls: u128 = ranks.iter().map(|rank| rank.totals.count).sum();
        if calls == 0 {
            return "No MPI, NCCL/RCCL or Gloo call was recorded.\n".into();
        }
        let time: u128 = ranks.iter().map(|rank| rank.totals.time_ns).sum();
        let has_threads = ranks.iter().any(|rank| rank.totals.time_ns > rank.wall_ns.into());
        format!(
            "{} took {} of the ranks' time{}{}.\n",
            counted(calls, "call"),
            percent(time, self.all_ranks_time()),
            if self.report.gpu.operations.summaries.is_empty() { "" } else { " on the host" },
            if has_threads { ", summed over threads" } else { "" },
        )
    }

    fn warnings(&self, most: usize) -> String {
        let warnings = &self.report.warnings;
        let more = (warnings.len() > most)
            .then(|| format!("and {} more in the report\n", warnings.len() - most));
        let lines = warnings.iter().map(|warning| format!("Warning: {}.\n", text::plain(warning)));
        lines.take(most).chain(more).collect()
    }
}

/// Safe to show, and wrapped.
fn paragraph(text: &str) -> String {
    let wrapping = textwrap::Options::new(WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&text::plain(text), wrapping) + "\n"
}

fn paragraphs(mut parts: Vec<String>) -> String {
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn spread(times: &Spread) -> [String; 5] {
    [
        duration(times.min_ns),
        duration(times.mean_ns),
        duration(times.max_ns),
        times.max_rank.to_string(),
        whole_percent(times.relative()),
    ]
}

/// If more than `top` rows are given, puts those with the least and the most first, since the odd
/// ones out are at one end or the other. Returns whether it did.
fn put_extremes_first<T, K: Ord>(rows: &mut [T], top: usize, key: impl Fn(&T) -> K) -> bool {
    if rows.len() > top {
        rows.sort_by_key(key);
        rows[top.div_ceil(2)..].rotate_right(top / 2);
    }
    rows.len() > top
}

fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}

/// Keeps the end, where the function's own name and its line are.
fn shortened(place: &str) -> String {
    let length = place.chars().count();
    if length <= LONGEST_PLACE {
        return place.into();
    }
    format!("...{}", String::from_iter(place.chars().skip(length + 3 - LONGEST_PLACE)))
}
