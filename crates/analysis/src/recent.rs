//! Follows a running job through reports of its last few steps.

use crate::Report;
use crate::findings::Finding;
use rankscope_format::rank::WorldRank;
use rankscope_trace::Window;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The fewest in which a rank's extra work is told from noise.
const STEPS_IN_A_WINDOW: u32 = 9;
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
/// A window in which no site is called this often may be too short to show the steps.
const CALLS_TO_SHOW_STEPS: u64 = 30;

const SHORTEST_WINDOW_FOR_ALERTS: Duration = Duration::from_secs(4);
const LOOKS_IN_A_WINDOW: u32 = 5;
/// A rank slows the job if mending it would save this share of a window.
const LEAST_SAVING: f64 = 0.025;
/// An episode is over when its rank has not been blamed for so many windows.
const WINDOWS_TO_RECOVER: u64 = 15;

/// A length of time that holds enough of a job's steps.
pub struct WindowLength {
    shortest: Duration,
    current: Duration,
}

impl WindowLength {
    pub fn at_least(shortest: Duration) -> Self {
        Self { shortest, current: shortest }
    }

    pub fn get(&self) -> Duration {
        self.current
    }

    /// Takes the report of a window of this length. Returns whether a longer one would tell much more.
    pub fn adapt(&mut self, report: &Report) -> bool {
        let Some(window) = report.window else { return false };
        let most_calls = report.profile.sites.iter().map(|site| site.totals.count).max();
        let has_marks =
            report.model.ranks.iter().any(|it| it.ledger.activities.steps.current().is_some());
        let length = Duration::from_nanos(window.to_ns - window.from_ns);
        let wanted = match &report.iteration {
            Some(steps) => Duration::from_nanos(steps.median_ns).saturating_mul(STEPS_IN_A_WINDOW),
            None if report.model.has_too_short_a_window() => 2 * length,
            // A job that stands still has no steps to wait for.
            None if !report.undecided.is_empty() && most_calls <= Some(1) => self.current,
            None if has_marks || most_calls < Some(CALLS_TO_SHOW_STEPS.into()) => 2 * length,
            None => self.shortest,
        };
        let before = self.current;
        self.current = wanted.min(LONGEST_WINDOW).max(self.shortest);
        let was_whole = window.from_ns > 0 && length >= before;
        was_whole && self.current > before.mul_f64(1.5)
    }
}

/// Finds the episodes in which a rank slows the job.
///
/// A rank must be blamed in two windows that do not overlap, and never be missing from two looks in a row.
/// So one long stall, such as a checkpoint, is no episode.
pub struct Slowdowns {
    pub length: WindowLength,
    /// The ranks that were blamed of late, each with the end of the first window that did, and whether the
    /// last one did not.
    suspects: BTreeMap<WorldRank, (u64, bool)>,
    /// The ranks that are in an episode, each with the end of the last window that blamed it.
    episodes: BTreeMap<WorldRank, u64>,
}

impl Default for Slowdowns {
    fn default() -> Self {
        let length = WindowLength::at_least(SHORTEST_WINDOW_FOR_ALERTS);
        Self { length, suspects: BTreeMap::new(), episodes: BTreeMap::new() }
    }
}

impl Slowdowns {
    /// How long to wait for the next report.
    pub fn pause(&self) -> Duration {
        self.length.get() / LOOKS_IN_A_WINDOW
    }

    /// Takes the report of the job's last [`length`](Self::length). Returns the ranks whose episodes begin.
    pub fn add(&mut self, report: &Report) -> Vec<WorldRank> {
        let Some(Window { from_ns, to_ns, .. }) = report.window else { return Vec::new() };
        self.length.adapt(report);
        let least = (LEAST_SAVING * (to_ns - from_ns) as f64) as u64;
        let firm = report.findings.iter().filter(|it| !it.tentative || it.is_rank_certain);
        let costly = firm.filter(|it| it.saving_ns >= Some(least));
        let blamed =
            BTreeSet::from_iter(costly.clone().flat_map(|finding| &finding.ranks).copied());
        self.suspects.retain(|rank, (_, was_missing)| {
            let is_missing = !blamed.contains(rank);
            !(std::mem::replace(was_missing, is_missing) && is_missing)
        });
        blamed.iter().for_each(|&rank| _ = self.suspects.entry(rank).or_insert((to_ns, false)));

        let recovery = WINDOWS_TO_RECOVER.saturating_mul(to_ns - from_ns);
        self.episodes.retain(|rank, last| {
            *last = if blamed.contains(rank) { to_ns } else { *last };
            to_ns.saturating_sub(*last) <= recovery
        });
        // Noise can put any rank in a group, so all of a finding's ranks must have been blamed before.
        let is_confirmed =
            |it: &&Finding| it.ranks.iter().all(|rank| self.suspects[rank].0 <= from_ns);
        let confirmed = costly.filter(is_confirmed).flat_map(|finding| &finding.ranks).copied();
        confirmed.filter(|&rank| self.episodes.insert(rank, to_ns).is_none()).collect()
    }
}

/// Of a window's length, from 0 to 1.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    pub waiting: f64,
    /// How long each of the others waited with this rank as the root cause, on average.
    pub lateness: f64,
}

impl Shares {
    /// A rank with several GPUs has the largest of theirs.
    pub fn by_rank(report: &Report) -> BTreeMap<WorldRank, Self> {
        let rows = report.waits.as_ref().map_or(&[][..], |waits| &waits.waits);
        let length =
            report.profile.ranks.iter().map(|rank| rank.wall_ns).max().unwrap_or(0).max(1) as f64;
        let others = rows.len().saturating_sub(1).max(1) as f64;
        let mut all = BTreeMap::<_, Self>::new();
        for row in rows {
            let own = all.entry(row.group.rank).or_default();
            own.waiting = own.waiting.max(row.waiting_ns as f64 / length).min(1.0);
            own.lateness = own.lateness.max(row.caused_ns as f64 / others / length).min(1.0);
        }
        all
    }
}
