//! Where a straggler spent more time than its peers.

use super::{Facts, Finding, wording};
use crate::annotations::RegionRow;
use rankscope_format::kernels::is_communication_kernel;
use rankscope_model::median;
use rankscope_model::stream::{CallSite, GroupIndex, SiteIndex};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;

#[derive(Debug)]
pub struct ExtraTime {
    /// The call at which it kept others waiting most, and whether that is an operation on its GPU.
    pub late_to: Option<CallSite>,
    pub is_on_gpu: bool,
    /// The calls that it came after and before. The first is None at the start of the run.
    pub between: Option<(Option<CallSite>, CallSite)>,
    /// These two only if they hold a good part of it.
    pub region: Option<String>,
    pub kernel: Option<String>,
    /// The next two are of all its work, and not of the narrowest of those three.
    pub is_all_work: bool,
    /// Its time there, and the median peer's.
    pub own_ns: u64,
    pub peers_ns: u64,
}

impl ExtraTime {
    /// Its peers are all but these `groups`, of which it is one.
    pub(super) fn of(facts: Facts, group: usize, groups: &[GroupIndex]) -> Self {
        let (waits, rank) = (facts.waits, facts.waits.groups[group].rank);
        let among_groups = &Subject::group(facts, group, groups);
        let (work_excess, in_all) =
            (greatest_excess(facts, among_groups), total_excess(facts, among_groups));
        let site = |index: SiteIndex| waits.sites[index as usize].clone();
        let least = work_excess.map_or(0, |(_, excess, _)| excess / 2).max(1);

        let stragglers = groups.iter().map(|&it| waits.groups[it as usize].rank).collect();
        let subject = &Subject { who: rank, stragglers, all: facts.model.ranks.len() };
        // Its peers' waiting would hide what it did in the same region.
        let regions = facts.annotations.regions.iter().map(|row| {
            let RegionRow { named, in_calls_ns, .. } = row;
            let work = named.times.time_ns.saturating_sub(*in_calls_ns) as u64;
            let suspended = waits.suspended.in_region(named.rank, &named.name);
            (named.rank, &*named.name, work.saturating_sub(suspended))
        });
        // Every region around it has the excess too, and the innermost is the shortest.
        let regions =
            excesses(subject, regions).into_iter().filter(|&(_, excess, _)| excess >= least);
        let region = regions.min_by_key(|&(name, _, time)| (time, name));

        let computing =
            facts.gpu.kernels.rows.iter().filter(|row| !is_communication_kernel(&row.name.0));
        let times = computing.map(|row| (row.rank, &*row.name.0, row.times.time_ns as u64));
        let kernels = excesses(subject, times);
        let kernel = kernels.into_iter().max_by_key(|&(name, excess, _)| (excess, name));
        let kernel = kernel.filter(|&(_, excess, _)| excess >= least);
        let narrowest = kernel.or(region).map(|(_, excess, time)| (excess, time));
        // A poll in passing cuts the work wherever a message happens to come, so only the sum compares.
        let polls = &facts.model.work().overlapped_polls;
        let at_poll = work_excess
            .and_then(|((from, to), ..)| [from, to].into_iter().find(|it| polls.contains(it)));
        let work_excess = at_poll
            .map_or(work_excess, |poll| in_all.map(|(excess, time)| ((poll, poll), excess, time)));
        let there = narrowest.or(work_excess.map(|it| (it.1, it.2))).unwrap_or_default();
        // Peers that lack the place may do the same work between other calls.
        let in_all = in_all.filter(|_| narrowest.is_none() && there.0 == there.1);
        let (excess, own_ns) = in_all.unwrap_or(there);
        let late_at = waits.totals[group].iter().flat_map(|totals| &totals.late_at);
        let late_to = late_at.max_by_key(|(site, late)| (late.cost, **site));
        Self {
            between: work_excess
                .map(|((from, to), ..)| ((from != 0).then(|| site(from)), site(to))),
            region: region.map(|(name, ..)| name.into()),
            kernel: kernel.map(|(name, ..)| name.into()),
            late_to: late_to.map(|(&index, _)| site(index)),
            is_on_gpu: late_to.is_some_and(|(_, late)| late.is_on_gpu),
            is_all_work: in_all.is_some(),
            own_ns,
            peers_ns: own_ns - excess,
        }
    }

    /// Adds where the time went to a straggler's finding.
    pub(super) fn locate(self, finding: Finding) -> Finding {
        Finding { place: wording::place(&self), region: self.region, ..finding }
    }

    /// In all, or between two sites if its peers work there too, whichever is more.
    pub(super) fn time_ns(facts: Facts, group: usize) -> u64 {
        let subject = &Subject::group(facts, group, &[]);
        let shared = greatest_excess(facts, subject).filter(|&(_, excess, time)| excess < time);
        total_excess(facts, subject).map_or(0, |it| it.0).max(shared.map_or(0, |it| it.1))
    }
}

/// The excess of all its work, and that work.
fn total_excess(facts: Facts, subject: &Subject<usize>) -> Option<(u64, u64)> {
    let work = facts.waits.active().map(|(other, totals)| (other, (), totals.useful()));
    excesses(subject, work).pop().map(|(_, excess, time)| (excess, time))
}

/// A rank or a group among `all` of them. Its peers are those that are not `stragglers`.
struct Subject<Who> {
    who: Who,
    stragglers: FxHashSet<Who>,
    all: usize,
}

impl Subject<usize> {
    fn group(facts: Facts, who: usize, stragglers: &[GroupIndex]) -> Self {
        let stragglers = stragglers.iter().map(|&it| it as usize).chain([who]).collect();
        Self { who, stragglers, all: facts.waits.active().count() }
    }
}

/// For the work between two call sites: those sites, its excess and its whole time.
type WorkExcess = ((SiteIndex, SiteIndex), u64, u64);

fn greatest_excess(facts: Facts, subject: &Subject<usize>) -> Option<WorkExcess> {
    let Facts { model, waits, .. } = facts;
    let between = waits.active().flat_map(|(other, totals)| {
        let idle = &model.global_defs().local_ids(waits.groups[other].rank_index).idle_sites;
        let busy = totals.work_between.iter().filter(|((_, to), _)| !idle.contains(to));
        busy.map(move |(&sites, &time)| (other, sites, time))
    });
    let excesses = excesses(subject, between);
    excesses.into_iter().max_by_key(|&(sites, excess, _)| (excess, sites))
}

/// Each of the straggler's things that took it longer than the median of its peers: the
/// thing, by how much, and its whole time. Where few have a row for a thing, the others spent no time in it.
fn excesses<Who: Eq + Hash, Thing: Copy + Eq + Hash>(
    Subject { who: straggler, stragglers, all }: &Subject<Who>,
    rows: impl Iterator<Item = (Who, Thing, u64)>,
) -> Vec<(Thing, u64, u64)> {
    let mut things = FxHashMap::<Thing, (u64, Vec<u64>)>::default();
    for (who, thing, time) in rows {
        let (own, others) = things.entry(thing).or_default();
        if who == *straggler {
            *own = own.saturating_add(time);
        } else if !stragglers.contains(&who) {
            others.push(time);
        }
    }
    let compared =
        things.into_iter().filter(|(_, (own, _))| *own > 0).map(|(thing, (own, mut others))| {
            // Where a good part of the peers have it, the rest play another role.
            let peers = all.saturating_sub(stragglers.len());
            others.resize(if 3 * others.len() >= peers { others.len() } else { peers }, 0);
            (thing, own.saturating_sub(median(others).unwrap_or(0)), own)
        });
    compared.filter(|&(_, excess, _)| excess > 0).collect()
}
