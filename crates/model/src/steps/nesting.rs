//! Which of a rank's nested loops is the one over its steps.
//!
//! A rarer call is either the step's own, around an inner loop, or an extra that comes every so many
//! steps. The search begins at the most frequent call, and moves out only on a sign of an inner loop.

use super::series::Series;
use crate::median;
use std::cmp::Reverse;

/// Up to this many repeats are taken for dimensions, stages or buckets within a step.
const FEW_REPEATS: usize = 4;
/// Fewer rounds of an outer loop say too little about how its inner loop varies.
const FEWEST_ROUNDS: u64 = 5;
/// A collective of this size carries the step's data, and not a figure for the log.
const DATA_BYTES: u64 = 64 << 10;
/// See [`Series::unevenness`].
pub const IN_BURSTS: f64 = 10.0;
const UNEVEN: f64 = 1.25;
const MOST_COMPARED: usize = 64;
/// Counts that differ by no more are of one loop, whose call was also made before or after it.
const STRAY_CALLS: u64 = 2;

/// Those that come once in each step. They have one count.
pub fn once_a_step(all: &[Series]) -> Vec<&Series> {
    let longest = all.iter().map(Series::duration).fold(0.0, f64::max);
    let is_lasting = |it: &&Series| it.duration() > 0.0 && it.duration() >= longest / 3.0;
    let mut lasting = Vec::from_iter(all.iter().filter(is_lasting));
    lasting.sort_by_key(|it| Reverse(it.count()));
    let Some(mut step) = lasting.first().copied() else { return Vec::new() };
    while let Some(outer) = lasting.iter().find(|outer| is_inner_loop(step, outer, &lasting)) {
        step = outer;
    }

    let counts = || lasting.iter().map(|it| it.count());
    let near = counts().filter(|count| count.abs_diff(step.count()) <= STRAY_CALLS);
    let usual =
        near.max_by_key(|&count| (counts().filter(|&it| it == count).count(), Reverse(count)));
    lasting.retain(|it| Some(it.count()) == usual);
    lasting
}

fn is_rarer(rare: &Series, than: &Series) -> bool {
    rare.count() * 3 <= than.count() * 2
}

/// The value that more than two thirds of them have.
pub fn usual(counts: &[usize]) -> Option<usize> {
    usual_within(counts, |_| 0)
}

/// The same within a twentieth, since a step may make a call once more or once less now and then.
fn nearly_usual(counts: &[usize]) -> Option<usize> {
    usual_within(counts, |middle| middle / 20)
}

fn usual_within(counts: &[usize], tolerance: fn(usize) -> usize) -> Option<usize> {
    let middle = median(counts.iter().copied())?;
    let near = counts.iter().filter(|it| it.abs_diff(middle) <= tolerance(middle));
    (near.count() * 3 > counts.len() * 2).then_some(middle)
}

fn is_inner_loop(inner: &Series, outer: &Series, all: &[&Series]) -> bool {
    if !is_rarer(outer, inner) {
        return false;
    }
    let counts = inner.counts_between(outer);
    // The outer loop's calls may come several in a row.
    let rounds = Vec::from_iter(counts.iter().copied().filter(|&count| count > 0));
    match usual(&rounds).filter(|_| rounds.len() >= 2) {
        // The inner loop is so long that no whole round of it was kept.
        None if counts.is_empty() => is_over_microbatches(inner, outer),
        None => is_solver(inner, outer, &counts, all),
        Some(1) => false,
        Some(repeats @ ..=FEW_REPEATS) if misses_rounds(&rounds, repeats) => {
            is_solver(inner, outer, &counts, all)
        }
        Some(repeats) => {
            repeats <= FEW_REPEATS
                || is_over_peers(inner, outer)
                || is_over_buckets(inner, outer)
                || is_over_microbatches(inner, outer)
                || (outer.count() >= FEWEST_ROUNDS
                    && inner.unevenness() >= IN_BURSTS
                    && runs(inner, all.iter().copied()).is_none())
        }
    }
}

/// Whether the outer call is left out of some steps, so that their inner calls go with the next one's.
fn misses_rounds(rounds: &[usize], repeats: usize) -> bool {
    let longer = rounds.iter().filter(|&&count| count > repeats && count.is_multiple_of(repeats));
    longer.count() as u64 > STRAY_CALLS
}

/// Calls that come in runs of one length, which take turns with another call's, as the directions of two
/// halo exchanges do. Returns the last of the first run, and that length.
pub fn runs<'a>(series: &Series, all: impl Iterator<Item = &'a Series>) -> Option<(usize, usize)> {
    let beside = |other: &Series| {
        let mut ends = series.counts_before(other);
        ends.dedup();
        let lengths = Vec::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0]));
        let length =
            usual(&lengths).filter(|&it| it > 1 && lengths.len() as u64 >= FEWEST_ROUNDS)?;
        Some((median(ends.iter().map(|end| (end + length - 1) % length))?, length))
    };
    let alike = all.filter(|other| !is_rarer(other, series) && !is_rarer(series, other));
    alike.take(MOST_COMPARED).filter_map(beside).max_by_key(|&(_, length)| length)
}

/// A site serves its peers in turn, and `outer` is its call for one of them.
fn is_over_peers(inner: &Series, outer: &Series) -> bool {
    let is_as_frequent = inner.count().abs_diff(outer.of_site) <= outer.of_site / 4;
    outer.is_part_of_site() && !outer.is_collective() && is_as_frequent
}

fn carries_data(series: &Series) -> bool {
    series.is_collective() && series.kind.arguments.is_some_and(|it| it.bytes >= DATA_BYTES)
}

/// Buckets of gradients differ in size. They come from one site, or in one part of the step.
fn is_over_buckets(inner: &Series, outer: &Series) -> bool {
    let is_one_site = inner.kind.source == outer.kind.source;
    carries_data(outer) && (is_one_site || (inner.is_on_gpu() && inner.unevenness() >= UNEVEN))
}

/// Microbatches and layers are exchanged in a pipeline or within a group of GPUs. Gradients are then
/// reduced in another group.
fn is_over_microbatches(inner: &Series, outer: &Series) -> bool {
    let comm = |series: &Series| series.kind.arguments.map(|it| it.comm);
    let is_other_group = carries_data(outer) && comm(inner) != comm(outer);
    inner.is_on_gpu() && outer.is_collective() && (!inner.is_collective() || is_other_group)
}

/// A solver runs in every step, until it converges. But if the program does something after a fixed
/// number of the inner rounds, it counts those, so they are its steps.
fn is_solver(inner: &Series, outer: &Series, counts: &[usize], all: &[&Series]) -> bool {
    let is_in_every_round = counts.iter().filter(|&&count| count < 2).count() <= counts.len() / 10;
    let is_counted = |other: &&Series| {
        is_rarer(other, inner) && {
            let counts = inner.counts_between(other);
            counts.len() >= 2 && nearly_usual(&counts).is_some_and(|repeats| repeats > FEW_REPEATS)
        }
    };
    outer.count() >= FEWEST_ROUNDS
        && !outer.is_part_of_site()
        && is_in_every_round
        && !all.iter().any(is_counted)
}
