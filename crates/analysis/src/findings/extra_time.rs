//! Where a late rank spent more time than its peers.

use super::{Facts, median};
use crate::annotations::RegionRow;
use crate::waits::Site;
use rankscope_format::kernels::is_communication_kernel;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::hash::Hash;

const MOST_FUNCTIONS: usize = 12;

#[derive(Debug)]
pub struct ExtraTime {
    /// In all, or in that one stretch if its peers have it too, whichever is more.
    pub time_ns: u64,
    /// The calls that it came after and before. The first is None at the start of the run.
    pub between: Option<(Option<Site>, Site)>,
    /// These two only if they hold a good part of it.
    pub region: Option<String>,
    pub kernel: Option<String>,
    /// From samples: those that hold a good part of it, outermost first.
    pub functions: Vec<ExtraFunction>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ExtraFunction {
    pub name: String,
    /// Beyond the median of its peers' time there.
    pub extra_ns: u64,
    /// For most of its time there.
    pub asleep: bool,
}

impl ExtraTime {
    pub(super) fn of(facts: Facts, party: usize) -> Self {
        let (waits, rank) = (facts.waits, facts.waits.parties[party].rank);
        let gap = longest_gap(facts, party);
        let site = |index: u32| waits.sites[index as usize].clone();
        let least = gap.map_or(0, |(_, excess, _)| excess / 2).max(1);

        let ranks = facts.world.ranks.len();
        // Its peers' waiting would hide what it did in the same region.
        let regions =
            facts.annotations.regions.iter().map(|RegionRow { named, in_calls_ns, .. }| {
                let work = named.times.time_ns.saturating_sub(*in_calls_ns) as u64;
                let suspended = facts.waits.suspended.in_region(named.rank, &named.name);
                (named.rank, &*named.name, work.saturating_sub(suspended))
            });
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
        let time_ns = Self::in_all(facts, party, gap);
        Self {
            time_ns,
            functions: Among::ALL
                .into_iter()
                .map(|among| functions(facts, rank, among, time_ns / 4))
                .find(|functions| !functions.is_empty())
                .unwrap_or_default(),
            between: gap.map(|((from, to), ..)| ((from != 0).then(|| site(from)), site(to))),
            region: region.map(|(name, ..)| name.into()),
            kernel: kernel.filter(|&(_, excess, _)| excess >= least).map(|(name, ..)| name.into()),
        }
    }

    pub(super) fn time_ns(facts: Facts, party: usize) -> u64 {
        Self::in_all(facts, party, longest_gap(facts, party))
    }

    fn in_all(Facts { waits, .. }: Facts, party: usize, gap: Option<Gap>) -> u64 {
        let work = waits.active().map(|(other, totals)| (other, (), totals.useful()));
        let in_all = excesses(party, waits.active().count(), work).pop();
        let shared = gap.filter(|&(_, excess, time)| excess < time);
        in_all.map_or(0, |(_, excess, _)| excess).max(shared.map_or(0, |(_, excess, _)| excess))
    }
}

/// The sites around it, its excess and its whole time.
type Gap = ((u32, u32), u64, u64);

fn longest_gap(Facts { waits, .. }: Facts, party: usize) -> Option<Gap> {
    let gaps = waits.active().flat_map(|(other, totals)| {
        totals.gaps.iter().map(move |(&sites, &time)| (other, sites, time))
    });
    let excesses = excesses(party, waits.active().count(), gaps);
    excesses.into_iter().max_by_key(|&(sites, excess, _)| (excess, sites))
}

/// Where to look for functions, in this order.
#[derive(Clone, Copy, PartialEq)]
enum Among {
    MainThread,
    /// An interpreter has the same functions on its stack whatever it runs.
    ItsSystemCalls,
    /// These may only be idle for longer.
    OtherThreads,
}

impl Among {
    const ALL: [Self; 3] = [Self::MainThread, Self::ItsSystemCalls, Self::OtherThreads];
}

fn functions(facts: Facts, rank: u32, among: Among, least: u64) -> Vec<ExtraFunction> {
    let wanted = (among != Among::OtherThreads, among == Among::ItsSystemCalls);
    let rows = facts.samples.sampled_functions.iter();
    let rows = rows.filter(|row| (row.main_thread, row.is_system) == wanted);
    let own = FxHashMap::from_iter(
        rows.clone().filter(|row| row.rank == rank).map(|row| (&*row.name, row)),
    );
    let times = rows.map(|row| {
        (
            row.rank,
            &*row.name,
            row.times.time_ns.saturating_sub(facts.waits.suspended.in_function(row)),
        )
    });
    let mut found = excesses(rank, facts.world.ranks.len(), times);
    found.retain(|&(_, excess, _)| excess >= least);
    found.sort_by_key(|&(name, excess, _)| (Reverse(excess), own[name].depth, name));
    found.truncate(if among == Among::ItsSystemCalls { 1 } else { MOST_FUNCTIONS });
    found.sort_by_key(|&(name, ..)| own[name].depth);
    let function = |(name, extra_ns, time): (&str, _, u64)| ExtraFunction {
        name: name.into(),
        extra_ns,
        asleep: own[name].times.asleep_ns > time / 2,
    };
    found.into_iter().map(function).collect()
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
