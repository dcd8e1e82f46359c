//! Where a straggler spent more time than its peers.

use super::Facts;
use crate::annotations::RegionRow;
use rankscope_format::kernels::is_communication_kernel;
use rankscope_format::rank::WorldRank;
use rankscope_model::median;
use rankscope_model::stream::{CallSite, SiteIndex};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::hash::Hash;

const MOST_FUNCTIONS: usize = 12;

#[derive(Debug)]
pub struct ExtraTime {
    /// The calls that it came after and before. The first is None at the start of the run.
    pub between: Option<(Option<CallSite>, CallSite)>,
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
    pub(super) fn of(facts: Facts, group: usize) -> Self {
        let (waits, rank) = (facts.waits, facts.waits.groups[group].rank);
        let work_excess = greatest_excess(facts, group);
        let site = |index: SiteIndex| waits.sites[index as usize].clone();
        let least = work_excess.map_or(0, |(_, excess, _)| excess / 2).max(1);

        let ranks = facts.model.ranks.len();
        // Its peers' waiting would hide what it did in the same region.
        let regions = facts.annotations.regions.iter().map(|row| {
            let RegionRow { named, in_calls_ns, .. } = row;
            let work = named.times.time_ns.saturating_sub(*in_calls_ns) as u64;
            let suspended = waits.suspended.in_region(named.rank, &named.name);
            (named.rank, &*named.name, work.saturating_sub(suspended))
        });
        // Every region around it has the excess too, and the innermost is the shortest.
        let regions =
            excesses(rank, ranks, regions).into_iter().filter(|&(_, excess, _)| excess >= least);
        let region = regions.min_by_key(|&(name, _, time)| (time, name));

        let computing =
            facts.gpu.kernels.rows.iter().filter(|row| !is_communication_kernel(&row.name.0));
        let times = computing.map(|row| (row.rank, &*row.name.0, row.times.time_ns as u64));
        let kernels = excesses(rank, ranks, times);
        let kernel = kernels.into_iter().max_by_key(|&(name, excess, _)| (excess, name));
        let time_ns = Self::in_all(facts, group, work_excess);
        let mut sampled = Among::ALL.into_iter().map(|it| functions(facts, rank, it, time_ns / 4));
        Self {
            functions: sampled.find(|functions| !functions.is_empty()).unwrap_or_default(),
            between: work_excess
                .map(|((from, to), ..)| ((from != 0).then(|| site(from)), site(to))),
            region: region.map(|(name, ..)| name.into()),
            kernel: kernel.filter(|&(_, excess, _)| excess >= least).map(|(name, ..)| name.into()),
        }
    }

    pub(super) fn time_ns(facts: Facts, group: usize) -> u64 {
        Self::in_all(facts, group, greatest_excess(facts, group))
    }

    /// In all, or between those two sites if its peers work there too, whichever is more.
    fn in_all(Facts { waits, .. }: Facts, group: usize, work_excess: Option<WorkExcess>) -> u64 {
        let work = waits.active().map(|(other, totals)| (other, (), totals.useful()));
        let in_all = excesses(group, waits.active().count(), work).pop();
        let shared = work_excess.filter(|&(_, excess, time)| excess < time);
        in_all.map_or(0, |(_, excess, _)| excess).max(shared.map_or(0, |(_, excess, _)| excess))
    }
}

/// For the work between two call sites: those sites, its excess and its whole time.
type WorkExcess = ((SiteIndex, SiteIndex), u64, u64);

fn greatest_excess(Facts { waits, .. }: Facts, group: usize) -> Option<WorkExcess> {
    let between = waits.active().flat_map(|(other, totals)| {
        totals.work_between.iter().map(move |(&sites, &time)| (other, sites, time))
    });
    let excesses = excesses(group, waits.active().count(), between);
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

fn functions(facts: Facts, rank: WorldRank, among: Among, least: u64) -> Vec<ExtraFunction> {
    let wanted = (among != Among::OtherThreads, among == Among::ItsSystemCalls);
    let rows = facts.samples.sampled_functions.iter();
    let rows = rows.filter(|row| (row.main_thread, row.is_system) == wanted);
    let own = rows.clone().filter(|row| row.rank == rank);
    let own = FxHashMap::from_iter(own.map(|row| (&*row.name, row)));
    let times = rows.map(|row| {
        let suspended = facts.waits.suspended.in_function(row);
        (row.rank, &*row.name, row.times.time_ns.saturating_sub(suspended))
    });
    let mut found = excesses(rank, facts.model.ranks.len(), times);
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

/// Each of the straggler's things that took it longer than the median of the others, among `all`: the
/// thing, by how much, and its whole time. One that has no row for a thing spent no time in it.
fn excesses<Who: PartialEq, Thing: Copy + Eq + Hash>(
    straggler: Who,
    all: usize,
    rows: impl Iterator<Item = (Who, Thing, u64)>,
) -> Vec<(Thing, u64, u64)> {
    let mut things = FxHashMap::<Thing, (u64, Vec<u64>)>::default();
    for (who, thing, time) in rows {
        let (own, others) = things.entry(thing).or_default();
        if who == straggler { *own = own.saturating_add(time) } else { others.push(time) }
    }
    let compared =
        things.into_iter().filter(|(_, (own, _))| *own > 0).map(|(thing, (own, mut others))| {
            others.resize(others.len().max(all.saturating_sub(1)), 0);
            (thing, own.saturating_sub(median(others).unwrap_or(0)), own)
        });
    compared.filter(|&(_, excess, _)| excess > 0).collect()
}
