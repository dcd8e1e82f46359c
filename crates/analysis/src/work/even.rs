//! Changes that even out work: over the ranks, or over a rank's steps.

use super::on_demand;
use super::peers::is_cut_by_chance;
use crate::replay::{Change, Changes};
use rankscope_model::median;
use rankscope_model::stream::GroupIndex;
use rankscope_model::work::{Row, WorkProfile};

/// A group with less than this share of the median one's work has another role, and is given no more.
const A_WORKER: f64 = 0.75;
/// A group that would get more than this many times its own work has no code in which to put it.
const MOST_GROWTH: f64 = 5.0;
/// A stall is this many times as long as the piece's median instance, and longer by the next.
const STALL_FACTOR: f64 = 3.0;
const SHORTEST_STALL_NS: f64 = 10e6;
/// At most this share of a piece's instances are stalls.
const RARE: f64 = 0.2;

/// The rows whose instances are like one another.
fn regular_rows(work: &WorkProfile) -> impl Iterator<Item = (GroupIndex, &Row)> {
    let on_demand = on_demand::pieces(work);
    let all =
        (0..).zip(&work.groups).flat_map(|(group, rows)| rows.iter().map(move |it| (group, it)));
    all.filter(move |(_, row)| {
        !on_demand.contains(&row.piece) && !is_cut_by_chance(work, work.piece(row))
    })
}

/// After `changes`, gives each instance its piece's mean over all ranks and steps. Ranks that then
/// still differ, since they run different code, are scaled to their mean. Where half of them or more are
/// nearly idle, those stay as they are, and are taken to do their share while they wait.
pub fn balance(work: &WorkProfile, mut changes: Changes) -> Changes {
    let total = |changes: &Changes, group, Row { piece, times }: &Row| {
        Change::total_ns(changes.get(&(group, *piece)).map_or(&[], |it| it), times)
    };
    let mut sums = vec![(0.0, 0.0); work.pieces.len()];
    for (group, row) in regular_rows(work) {
        sums[row.piece as usize].0 += total(&changes, group, row);
        sums[row.piece as usize].1 += row.times.count();
    }
    for (group, row) in regular_rows(work) {
        let (time, count) = sums[row.piece as usize];
        changes.insert((group, row.piece), vec![Change::To(time / count)]);
    }

    let groups = || (0..).zip(&work.groups);
    let totals =
        groups().map(|(group, rows)| rows.iter().map(|it| total(&changes, group, it)).sum());
    let totals: Vec<f64> = totals.collect();
    let least =
        (A_WORKER * median(totals.iter().map(|&it| it as u64)).unwrap_or(0) as f64).max(1.0);
    let workers = || groups().filter(|&(group, _)| totals[group as usize] >= least);
    let mean = workers().map(|(it, _)| totals[it as usize]).sum::<f64>() / workers().count() as f64;
    for (group, rows) in workers().filter(|&(it, _)| mean <= MOST_GROWTH * totals[it as usize]) {
        let scale = Change::Scale(mean / totals[group as usize]);
        rows.iter()
            .for_each(|it| changes.entry((group, it.piece)).or_default().push(scale.clone()));
    }
    changes
}

/// Gives each instance the mean of its own group's, for the groups that `is_chosen`.
pub fn steady(work: &WorkProfile, is_chosen: impl Fn(GroupIndex) -> bool) -> Changes {
    let rows = regular_rows(work).filter(|&(group, _)| is_chosen(group));
    rows.map(|(group, it)| ((group, it.piece), vec![Change::To(it.times.mean_ns())])).collect()
}

/// Cuts the rare instances that are far longer than the rest down to the median.
pub fn without_stalls(work: &WorkProfile) -> Changes {
    let of_row = |(group, Row { piece, times }): (GroupIndex, &Row)| {
        let usual = times.mean_between(0.45, 0.55);
        let is_stall = |mean: f64| mean > (STALL_FACTOR * usual).max(usual + SHORTEST_STALL_NS);
        let buckets = || times.buckets().iter();
        let stalls: f64 = buckets().filter(|it| is_stall(it.mean_ns())).map(|it| it.count).sum();
        let factor = |mean| if is_stall(mean) { usual / mean } else { 1.0 };
        let factors = buckets().map(|it| (it.number, factor(it.mean_ns())));
        (stalls > 0.0 && stalls <= RARE * times.count())
            .then(|| ((group, *piece), vec![Change::ByLength(factors.collect())]))
    };
    regular_rows(work).filter_map(of_row).collect()
}
