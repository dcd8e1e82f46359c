//! What changed between two runs, and whether that is more than noise. See `docs/reference/comparing.md`.

use crate::breakdown::{Breakdown, Subject};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

pub(crate) const STANDARD_ERRORS: f64 = 3.0;
/// Two runs differ by more than the parts of one do: each has its own cores, pages and neighbours.
pub(crate) const BETWEEN_RUNS: f64 = 0.05;
/// Fewer parts than this say nothing of the spread, which is then taken to be this large.
const FEWEST_BINS: usize = 6;
const UNKNOWN_SPREAD: f64 = 0.3;
const LAUNCH_NOISE_NS: f64 = 1e9;
/// A smaller share of the run is minor, however certain.
pub(crate) const NOTABLE: f64 = 0.02;

#[derive(Debug, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub subject: Subject,
    pub before: Amount,
    pub after: Amount,
    pub change_ns: i128,
    /// The largest change that could be chance.
    pub noise_ns: u128,
    pub verdict: Verdict,
}

/// The mean over the ranks, so that jobs of different sizes can be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Amount {
    pub count: f64,
    pub time_ns: u128,
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Slower,
    Faster,
    Minor,
    Noise,
}

impl Verdict {
    pub(crate) fn of(change_ns: f64, noise_ns: f64, notable_ns: f64) -> Self {
        match change_ns {
            change if change.abs() <= noise_ns => Self::Noise,
            change if change.abs() < notable_ns => Self::Minor,
            0.0.. => Self::Slower,
            _ => Self::Faster,
        }
    }
}

/// How far a run's time for one subject could be from another's by chance, for each rank.
#[derive(Default)]
struct Variation {
    variance: f64,
    /// What its worst part took beyond the rate of its neighbours: a stall, or a first call's set-up.
    stall: f64,
}

/// The largest come first.
pub fn changes(before: &Breakdown, after: &Breakdown) -> Vec<Change> {
    let subjects = BTreeSet::from_iter(before.subjects.keys().chain(after.subjects.keys()));
    let notable = NOTABLE * before.run_ns.min(after.run_ns) as f64;
    let mut changes = Vec::from_iter(subjects.into_iter().cloned().map(|subject| {
        let (before, old) = measure(before, &subject);
        let (after, new) = measure(after, &subject);
        let change_ns = after.time_ns as i128 - before.time_ns as i128;
        // Whether something happened at all is no matter of chance.
        let noise = match before.count.min(after.count) {
            0.0 => 0.0,
            _ => {
                STANDARD_ERRORS * (old.variance + new.variance).sqrt()
                    + old.stall.max(new.stall)
                    + if subject.is_up_to_launcher() { LAUNCH_NOISE_NS } else { 0.0 }
                    + BETWEEN_RUNS * before.time_ns.min(after.time_ns) as f64
            }
        };
        let verdict = Verdict::of(change_ns as f64, noise, notable);
        Change { subject, before, after, change_ns, noise_ns: noise as u128, verdict }
    }));
    changes.sort_by_key(|change| Reverse(change.change_ns.unsigned_abs()));
    changes
}

fn measure(run: &Breakdown, subject: &Subject) -> (Amount, Variation) {
    let Some(series) = run.subjects.get(subject) else { return Default::default() };
    let ranks = run.ranks as f64;
    let time = series.time() as f64 / ranks;
    let (count, bytes) = (series.count() as f64 / ranks, series.bytes as f64 / ranks);
    let amount = Amount { count, time_ns: time as u128, bytes };
    let bins = Vec::from_iter(series.bins.into_iter().filter(|bin| bin.count > 0));
    if bins.len() < FEWEST_BINS {
        let variance = (UNKNOWN_SPREAD * time / STANDARD_ERRORS).powi(2);
        return (amount, Variation { variance, stall: 0.0 });
    }
    // Parts are held against their neighbours, so that a slowdown which begins partway is no noise.
    let rate =
        |at: usize| bins.get(at).map_or(0.0, |bin| bin.time as f64 / bin.count as f64 / ranks);
    let count = |at: usize| bins[at].count as f64;
    let jump = |at| ((rate(at) - rate(at - 1)) * count(at).min(count(at - 1))).powi(2) / 2.0;
    let mut jumps = Vec::from_iter((1..bins.len()).map(jump));
    jumps.sort_by(f64::total_cmp);
    // A stall makes two large jumps, and is counted apart.
    jumps.truncate(jumps.len() - 2);
    let peak = |at: usize| (rate(at) - rate(at + 1).max(rate(at.wrapping_sub(1)))) * count(at);
    let variance = jumps.iter().sum::<f64>() / jumps.len() as f64 * bins.len() as f64;
    (amount, Variation { variance, stall: (0..bins.len()).map(peak).fold(0.0, f64::max) })
}
