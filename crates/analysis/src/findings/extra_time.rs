//! Where a late rank spent more time than its peers.

use super::{Facts, median};
use crate::waits::Site;
use rankscope_trace::is_communication_kernel;
use rustc_hash::FxHashMap;
use std::hash::Hash;

#[derive(Debug)]
pub struct ExtraTime {
    /// In all, or in that one stretch if its peers have it too, whichever is more.
    pub time_ns: u64,
    /// The calls that it came after and before. The first is None at the start of the run.
    pub between: Option<(Option<Site>, Site)>,
    /// These two only if they hold a good part of it.
    pub region: Option<String>,
    pub kernel: Option<String>,
}

impl ExtraTime {
    pub(super) fn of(facts: Facts, party: usize) -> Self {
        let (waits, rank) = (facts.waits, facts.waits.parties[party].rank);
        let gaps = waits.active().flat_map(|(other, totals)| {
            totals.gaps.iter().map(move |(&sites, &time)| (other, sites, time))
        });
        let gap = excesses(party, waits.active().count(), gaps)
            .into_iter()
            .max_by_key(|&(sites, excess, _)| (excess, sites));
        let site = |index: u32| waits.sites[index as usize].clone();
        let least = gap.map_or(0, |(_, excess, _)| excess / 2).max(1);

        let ranks = facts.world.ranks.len();
        let regions = facts
            .annotations
            .regions
            .iter()
            .map(|row| (row.rank, &*row.name, row.times.time_ns as u64));
        // Every region around it has the excess too, and the innermost is the shortest.
        let regions =
            excesses(rank, ranks, regions).into_iter().filter(|&(_, excess, _)| excess >= least);
        let region = regions.min_by_key(|&(name, _, time)| (time, name));

        let computing =
            facts.gpu.kernels.rows.iter().filter(|row| !is_communication_kernel(&row.name.0));
        let kernels = excesses(
            rank,
            ranks,
            computing.map(|row| (row.rank, &*row.name.0, row.times.time_ns as u64)),
        );
        let kernel = kernels.into_iter().max_by_key(|&(name, excess, _)| (excess, name));
        let work = waits.active().map(|(other, totals)| (other, (), totals.useful()));
        let in_all =
            excesses(party, waits.active().count(), work).pop().map_or(0, |(_, excess, _)| excess);
        let shared = gap.filter(|&(_, excess, time)| excess < time);
        Self {
            time_ns: in_all.max(shared.map_or(0, |(_, excess, _)| excess)),
            between: gap.map(|((from, to), ..)| ((from != 0).then(|| site(from)), site(to))),
            region: region.map(|(name, ..)| name.into()),
            kernel: kernel.filter(|&(_, excess, _)| excess >= least).map(|(name, ..)| name.into()),
        }
    }
}

/// Each of the culprit's things that took it longer than the median of the others, among `all`: the
/// thing, by how much, and its whole time. One that has no row for a thing spent no time in it.
fn excesses<Who: PartialEq, Thing: Copy + Eq + Hash>(
    culprit: Who,
    all: usize,
    rows: impl Iterator<Item = (Who, Thing, u64)>,
) -> Vec<(Thing, u64, u64)> {
    let mut things = FxHashMap::<Thing, (u64, Vec<u64>)>::default();
    for (who, thing, time) in rows {
        let (own, others) = things.entry(thing).or_default();
        if who == culprit { *own = own.saturating_add(time) } else { others.push(time) }
    }
    let compared =
        things.into_iter().filter(|(_, (own, _))| *own > 0).map(|(thing, (own, mut others))| {
            others.resize(others.len().max(all.saturating_sub(1)), 0);
            (thing, own.saturating_sub(median(others).unwrap_or(0)), own)
        });
    compared.filter(|&(_, excess, _)| excess > 0).collect()
}
