//! Change points in a series of step times, by binary segmentation.
//!
//! It goes by medians and by the Mann-Whitney test, so that a few long steps change nothing.

use rankscope_model::median;
use std::ops::Range;

pub const LEAST_CHANGE: f64 = 0.05;
/// On each side of a change.
const FEWEST_STEPS: usize = 5;
/// The series is halved at most this many times over.
const DEEPEST: u32 = 6;
/// Scores of the test, in standard deviations. The best of many places is tested, so they are high.
const LIKELY: f64 = 3.0;
const CERTAIN: f64 = 5.0;
/// A likely change counts if it is this many times the steps' scatter. Short runs can show no more.
const FAR_APART: u64 = 8;

/// Steps that take about the same time.
pub struct Level {
    pub steps: Range<usize>,
    pub median_ns: u64,
}

impl Level {
    fn of(times: &[u64], steps: Range<usize>) -> Self {
        Self { median_ns: median(times[steps.clone()].iter().copied()).unwrap_or(0), steps }
    }
}

/// The median distance from the median.
pub fn scatter(times: &[u64]) -> u64 {
    let middle = median(times.iter().copied()).unwrap_or(0);
    median(times.iter().map(|time| time.abs_diff(middle))).unwrap_or(0)
}

/// In order. Together they are all of the steps.
pub fn levels(times: &[u64]) -> Vec<Level> {
    let mut levels: Vec<Level> = Vec::new();
    for part in split(times, 0..times.len(), DEEPEST) {
        let mut level = Level::of(times, part);
        while let Some(before) = levels.pop() {
            let (before, after) = with_best_border(times, before, level);
            if differ(times, &before, &after) {
                levels.push(before);
                level = after;
                break;
            }
            level = Level::of(times, before.steps.start..after.steps.end);
        }
        levels.push(level);
    }
    levels
}

/// Splits more than is right, since a slow stretch in the middle shows only after two splits.
fn split(times: &[u64], steps: Range<usize>, depth: u32) -> Vec<Range<usize>> {
    if depth == 0 || steps.len() < 2 * FEWEST_STEPS {
        return vec![steps];
    }
    let scores = scores(&times[steps.clone()]);
    let places = FEWEST_STEPS..=steps.len() - FEWEST_STEPS;
    let best = places.max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
    match best.filter(|&place| scores[place] >= LIKELY).map(|place| steps.start + place) {
        Some(at) => {
            [split(times, steps.start..at, depth - 1), split(times, at..steps.end, depth - 1)]
                .concat()
        }
        None => vec![steps],
    }
}

/// For each place, how clearly the times before it differ from the rest.
fn scores(times: &[u64]) -> Vec<f64> {
    let mut sorted = Vec::from_iter(times.iter().copied().zip(0..));
    sorted.sort_unstable();
    // Each time's place in that order, from the middle. Equal times share theirs.
    let (mut orders, mut below, all) = (vec![0.0; times.len()], 0.0, times.len() as f64);
    for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
        let order = below + (equal.len() as f64 - all) / 2.0;
        equal.iter().for_each(|&(_, index): &(u64, usize)| orders[index] = order);
        below += equal.len() as f64;
    }
    let (mut scores, mut sum) = (Vec::new(), 0.0_f64);
    for (before, order) in orders.into_iter().enumerate() {
        let variance = before as f64 * (all - before as f64) * (all + 1.0) / 12.0;
        scores.push(sum.abs() / variance.sqrt().max(1.0));
        sum += order;
    }
    scores
}

/// Moves the border to where the steps on each side are nearest to that side's median.
fn with_best_border(times: &[u64], before: Level, after: Level) -> (Level, Level) {
    if !is_large_change(&before, &after) {
        return (before, after);
    }
    let (start, end) = (before.steps.start, after.steps.end);
    let (mut cost, mut best) = (0, (0, start + FEWEST_STEPS));
    for (step, time) in times.iter().enumerate().take(end - FEWEST_STEPS).skip(best.1) {
        cost += i128::from(time.abs_diff(before.median_ns));
        cost -= i128::from(time.abs_diff(after.median_ns));
        best = best.min((cost, step + 1));
    }
    (Level::of(times, start..best.1), Level::of(times, best.1..end))
}

fn is_large_change(before: &Level, after: &Level) -> bool {
    let change = after.median_ns.abs_diff(before.median_ns);
    change > 0 && change as f64 >= LEAST_CHANGE * before.median_ns as f64
}

fn differ(times: &[u64], before: &Level, after: &Level) -> bool {
    if !is_large_change(before, after) {
        return false;
    }
    let score = scores(&times[before.steps.start..after.steps.end])[before.steps.len()];
    let noise = scatter(&times[before.steps.clone()]).max(scatter(&times[after.steps.clone()]));
    let is_far = after.median_ns.abs_diff(before.median_ns) >= noise.saturating_mul(FAR_APART);
    score >= CERTAIN || (score >= LIKELY && is_far)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    /// Each part is a number of steps and their time. `noise` is a share of that.
    fn changes(seed: u64, noise: f64, parts: &[(usize, u64)]) -> Vec<usize> {
        let mut random = Rng::with_seed(seed);
        let times = parts.iter().flat_map(|&(steps, time)| vec![time as f64; steps]);
        let times = Vec::from_iter(times.map(|time| (time * (1.0 + noise * random.f64())) as u64));
        levels(&times)[1..].iter().map(|level| level.steps.start).collect()
    }

    #[test]
    fn changes_of_five_percent_are_found_where_they_are() {
        for seed in 0..20 {
            assert_eq!(changes(seed, 0.01, &[(70, 1000), (30, 1070)]), [70]);
            assert_eq!(changes(seed, 0.01, &[(80, 1000), (40, 1500), (80, 1000)]), [80, 120]);
            assert!(changes(seed, 0.01, &[(70, 1000), (30, 1030)]).is_empty());
        }
    }

    #[test]
    fn noise_and_stalls_are_no_change() {
        for seed in 0..200 {
            assert!(changes(seed, 0.5, &[(200, 1000)]).is_empty());
            assert!(
                changes(seed, 0.02, &[(2, 9000), (50, 1000), (1, 90_000), (50, 1000)]).is_empty()
            );
        }
    }
}
