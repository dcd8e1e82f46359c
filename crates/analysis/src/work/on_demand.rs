//! Work that a master hands to whichever worker is free.
//!
//! A slow worker then runs fewer tasks, and is as busy as the others. A replay cannot hand the tasks
//! out afresh. It shortens every worker's instead, by as much as the pool's throughput would rise.

use crate::replay::{Change, Changes};
use rankscope_model::stream::GroupIndex;
use rankscope_model::work::{Histogram, PieceIndex, WorkProfile};
use rustc_hash::FxHashSet;

/// The workers' counts of tasks differ by more than this factor, and their times by less than the next.
const UNEVEN_COUNTS: f64 = 1.05;
const EVEN_TIMES: f64 = 1.3;
/// Of the run, for each worker.
const MOSTLY: f64 = 0.25;

pub fn pieces(work: &WorkProfile) -> Vec<PieceIndex> {
    let is_on_demand = |&piece: &PieceIndex| {
        let range = |of: fn(&Histogram) -> f64| {
            let each = workers(work, piece).map(|(_, times)| of(times));
            each.fold((f64::INFINITY, 0.0), |(least, most), it| (it.min(least), it.max(most)))
        };
        let (counts, times) = (range(Histogram::count), range(Histogram::total_ns));
        counts.1 > UNEVEN_COUNTS * counts.0 + 1.0
            && times.1 < EVEN_TIMES * times.0
            && times.0 >= MOSTLY * work.run_ns
    };
    (0..work.pieces.len() as PieceIndex)
        .filter(|_| work.has_wildcards)
        .filter(is_on_demand)
        .collect()
}

fn workers(
    work: &WorkProfile,
    piece: PieceIndex,
) -> impl Iterator<Item = (GroupIndex, &Histogram)> {
    let groups = 0..work.groups.len() as GroupIndex;
    groups.filter_map(move |group| Some((group, &work.row(group, piece)?.times)))
}

/// As if none of `mended` took longer than `usual_ns` for a task.
pub fn mend(
    work: &WorkProfile,
    piece: PieceIndex,
    usual_ns: f64,
    mended: &FxHashSet<GroupIndex>,
) -> Changes {
    let (mut before, mut after) = (0.0, 0.0);
    for (group, times) in workers(work, piece) {
        let mean = times.mean_ns();
        before += 1.0 / mean;
        after += 1.0 / if mended.contains(&group) { mean.min(usual_ns) } else { mean };
    }
    let change = || vec![Change::Scale(before / after)];
    workers(work, piece).map(|(group, _)| ((group, piece), change())).collect()
}
