//! Whether kernels that are matched by their order can each have involved all ranks.
//!
//! No member leaves an all-reduce before the last has entered it. Ranks in separate groups break that
//! rule as soon as one group is later than another, which is also when matching them would mislead.

use crate::process::Operation;
use crate::windows::Round;
use rankscope_format::functions::Flow;

/// The ranks' clocks are taken not to drift apart within this many kernels.
const AT_A_TIME: usize = 64;
/// For the error of the tools' clocks.
const SLACK_NS: i64 = 50_000;
/// A few kernels may have wrong times.
const MOST_IMPOSSIBLE: f64 = 0.01;

/// For each rank, a kernel's start and end.
type Collective = Vec<[i64; 2]>;

/// All ranks of the `round` ran the same series of functions.
pub fn fits(round: &Round) -> bool {
    let ranks = Vec::from_iter(round.values().filter(|own| !own.is_empty()));
    let times = |it: &Operation| {
        // The wait analysis takes a kernel that is not known for an all-reduce.
        let needs_all =
            matches!(it.function.function().flow(), Some(Flow::AllToAll | Flow::Unknown));
        it.progress.during().filter(|_| needs_all).map(|(start, end)| [start as i64, end as i64])
    };
    let shared = 0..ranks.iter().map(|own| own.len()).min().unwrap_or(0);
    let all: Vec<Collective> =
        shared.filter_map(|place| ranks.iter().map(|own| times(&own[place])).collect()).collect();
    let impossible: usize = all.chunks(AT_A_TIME).map(count_impossible).sum();
    impossible as f64 <= MOST_IMPOSSIBLE * all.len() as f64
}

/// By the clocks as they are, or as the kernels' ends align them, whichever fits better.
fn count_impossible(collectives: &[Collective]) -> usize {
    let ranks = collectives[0].len();
    let offset = |rank: usize| {
        let mut each =
            Vec::from_iter(collectives.iter().map(|it| it[rank][1].saturating_sub(it[0][1])));
        *each.select_nth_unstable(collectives.len() / 2).1
    };
    let count =
        |offsets: Vec<i64>| collectives.iter().filter(|it| ends_too_soon(it, &offsets)).count();
    count(vec![0; ranks]).min(count((0..ranks).map(offset).collect()))
}

fn ends_too_soon(collective: &Collective, offsets: &[i64]) -> bool {
    let edges = |edge: usize| {
        collective.iter().zip(offsets).map(move |(it, by)| it[edge].saturating_sub(*by))
    };
    edges(0)
        .max()
        .zip(edges(1).min())
        .is_some_and(|(last_start, first_end)| last_start > first_end.saturating_add(SLACK_NS))
}
