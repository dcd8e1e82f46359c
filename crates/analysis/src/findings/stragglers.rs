//! Ranks and hosts that kept the others waiting.
//!
//! Some rank is last to every collective, so all cause some waiting. A straggler is one that causes a
//! notable amount, and far more than the others do.

use super::extra_time::ExtraTime;
use super::wording::{self, LatenessStats, mostly_at, of_the_run, who};
use super::{Facts, Finding, NOTABLE};
use crate::units::{counted, duration, whole_percent};
use crate::waits::{GroupTotals, TimeBins};
use rankscope_model::{JobTime, median};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Times the median rank's share, over the whole run.
const STANDS_OUT: u64 = 2;
/// The same over a part of it. There are many parts for noise to try its luck in.
const STANDS_OUT_IN_PART: u64 = 6;
/// Any rank may lose its core once or twice. What does not recur must cost more to be named.
const NOTABLE_ONCE: f64 = 0.1;
const RECURRING: u64 = 5;
/// A job that waits for less than this in all is not slow, however short it is.
const LEAST_COST_NS: u64 = 10_000_000;
const SHIFTING: f64 = 0.2;

/// Why a rank that seems late may not be to blame.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// Most of the waiting is estimated from the hosts' calls.
    HostTimes,
    /// For much of its extra time, it may have been waiting itself.
    OwnWaitUnseen,
}

pub fn find(facts: Facts) -> Vec<Finding> {
    let mut stragglers = BTreeSet::from_iter(standing_out(facts, 0..TimeBins::BINS, STANDS_OUT));
    stragglers.retain(|&group| has_worked_more(facts, group));
    for bins in [32, 16, 8, 4] {
        for start in (0..=TimeBins::BINS - bins).step_by(bins / 2) {
            let part = start..start + bins;
            // In a short part, whichever rank's turn it was stands out.
            let is_its_time =
                |it: &GroupTotals| it.caused.sum(part.clone()) > it.caused.total() / 5 * 4;
            let mut found = standing_out(facts, part.clone(), STANDS_OUT_IN_PART);
            found.retain(|&group| facts.waits.totals[group].as_ref().is_some_and(is_its_time));
            stragglers.extend(found);
        }
    }
    stragglers.retain(|&group| is_not_just_its_clock(facts, group));
    let mut findings = slow_hosts(facts, &mut stragglers);
    findings.extend(stragglers.into_iter().filter_map(|group| straggler(facts, group)));
    // That no rank stands out can only be said where all waiting is seen.
    if findings.is_empty() && !facts.waits.blind_spots.work_is_unknown {
        findings.extend(shifting_imbalance(facts));
    }
    findings
}

fn standing_out(facts: Facts, bins: Range<usize>, factor: u64) -> Vec<usize> {
    let caused = || facts.waits.active().map(|(group, it)| (it.caused.sum(bins.clone()), group));
    let most = caused().max();
    // The median of the others, for one that is above it.
    let usual = median(caused().filter(|&one| Some(one) != most).map(|(cost, _)| cost));
    let least = usual.map_or(u64::MAX, |usual| LEAST_COST_NS.max(usual.saturating_mul(factor)));
    let notable = caused().filter(|&(cost, _)| cost >= least && facts.share(cost) >= NOTABLE);
    notable.map(|(_, group)| group).collect()
}

/// Noise makes a rank late as often as early, so it causes waiting without doing more in all.
fn has_worked_more(facts: Facts, group: usize) -> bool {
    facts.waits.totals[group].as_ref().is_some_and(|totals| {
        let extra = ExtraTime::time_ns(facts, group);
        extra.saturating_mul(totals.victims.into()) >= totals.caused.total() / 2
    })
}

/// Operations without times do not align the hosts' clocks. One that is ahead makes all of its ranks
/// seem late alike, so a late rank must be late beside those too.
fn is_not_just_its_clock(facts: Facts, group: usize) -> bool {
    let Some(totals) = &facts.waits.totals[group] else { return false };
    let clock = |group: usize| facts.rank_of(group).log.clock();
    let beside = facts.waits.active().filter(|&(it, _)| it != group && clock(it) == clock(group));
    let (caused, victims) = (totals.caused.total(), u64::from(totals.victims.max(1)));
    let proved = caused.saturating_sub(totals.caused_unaligned);
    let each = || proved.checked_div(beside.count() as u64);
    proved >= caused / 2 || each().is_some_and(|each| each >= caused / victims / 2)
}

fn straggler(facts: Facts, index: usize) -> Option<Finding> {
    let (group, totals) = (facts.waits.groups[index], facts.waits.totals[index].as_ref()?);
    let (margins, largest) = totals.late_at.values().fold((0u64, 0), |(sum, largest), late| {
        (sum.saturating_add(late.margins), late.largest_margin.max(largest))
    });
    let cost = totals.caused.total();
    if margins / RECURRING < largest && facts.share(cost) < NOTABLE_ONCE {
        return None;
    }
    let latest = totals.late_at.iter().max_by_key(|(site, late)| (late.cost, **site));
    let stats = latest.map(|(site, late)| {
        let calls =
            totals.postings.get(site).map_or(0, |postings| postings.count).max(late.occasions);
        let (occasions, margins) = match late.largest_margin > late.margins / 5 * 4 {
            true => (1, late.largest_margin),
            false => (late.occasions, late.margins),
        };
        LatenessStats { occasions, calls, mean_margin_ns: margins / occasions.max(1) }
    });
    let site = latest.map(|(&site, _)| &facts.waits.sites[site as usize]);
    let doubt = doubt(facts, totals);
    let on_gpu = latest.is_some_and(|(_, late)| late.is_on_gpu) && doubt != Some(Doubt::HostTimes);
    let device = group.device.filter(|_| on_gpu);
    let extra = ExtraTime::of(facts, index);
    // A single wait ends at one moment, whenever it was earned.
    let during = during(facts, totals).filter(|_| stats.is_some_and(|stats| stats.occasions > 1));
    let during =
        during.map(|it| format!(", between {} and {}", duration(it.start.0), duration(it.end.0)));
    let (kept, caveat) = doubt_in_words(doubt);
    let text = format!(
        "Rank {} {kept} {} waiting, {}{}.{}{}{caveat}",
        who(facts, group.rank, device),
        counted(totals.victims, "rank"),
        of_the_run(facts, cost),
        during.unwrap_or_default(),
        wording::lateness(site.zip(stats), &extra),
        wording::sampled(&extra.functions),
    );
    Some(Finding {
        device,
        place: wording::place(site, &extra),
        region: extra.region,
        functions: extra.functions,
        tentative: doubt.is_some(),
        ..facts.finding("late_rank", group.rank, cost, None, text)
    })
}

/// The verb for what a straggler did to the others, and a sentence to close with.
fn doubt_in_words(doubt: Option<Doubt>) -> (&'static str, &'static str) {
    let caveat = match doubt {
        None => return ("kept", ""),
        Some(Doubt::HostTimes) => {
            " This is an estimate from the hosts' calls, without GPU times. A host may run ahead of \
             its GPU, so the others may still have had work to do."
        }
        Some(Doubt::OwnWaitUnseen) => {
            " Not all of its own waiting could be seen, so it may have been held up by another."
        }
    };
    ("may have kept", caveat)
}

fn doubt(facts: Facts, totals: &GroupTotals) -> Option<Doubt> {
    let caused = totals.caused.total();
    if totals.caused_by_estimate > caused / 2 {
        return Some(Doubt::HostTimes);
    }
    let may_have_waited = totals.unseen_work().saturating_mul(totals.victims.into()) > caused / 2;
    (may_have_waited || facts.waits.blind_spots.is_filtered).then_some(Doubt::OwnWaitUnseen)
}

/// When all but the first and last 2% of the waiting that it caused took place. None if
/// that was throughout.
fn during(facts: Facts, totals: &GroupTotals) -> Option<Range<JobTime>> {
    let (caused, period) = (&totals.caused, facts.waits.period);
    let fringe = caused.total() / 50;
    let first = (0..TimeBins::BINS).find(|&bin| caused.sum(0..bin + 1) > fringe)?;
    let last = (0..TimeBins::BINS).rfind(|&bin| caused.sum(bin..TimeBins::BINS) > fringe)?;
    let (from, to) = (period.time_of(first), period.time_of(last + 1));
    (to.since(from) < totals.span() / 4 * 3)
        .then(|| facts.waits.job_time(from)..facts.waits.job_time(to))
}

/// Hosts all of whose ranks work more slowly than the others. Takes the stragglers of those
/// hosts out of `stragglers`.
fn slow_hosts(facts: Facts, stragglers: &mut BTreeSet<usize>) -> Vec<Finding> {
    let mut hosts = BTreeMap::<&str, Vec<_>>::new();
    for (group, totals) in facts.waits.active() {
        hosts.entry(&facts.rank_of(group).log.identity.host).or_default().push((group, totals));
    }
    let work_of =
        |groups: &[(usize, &GroupTotals)]| Vec::from_iter(groups.iter().map(|(_, it)| it.useful()));
    let usual =
        median(hosts.values().filter_map(|groups| work_of(groups).into_iter().max())).unwrap_or(0);
    let slow = hosts.values().filter_map(|groups| {
        let ranks =
            BTreeSet::from_iter(groups.iter().map(|&(group, _)| facts.waits.groups[group].rank));
        let work = work_of(groups);
        let (least, most) = (work.iter().min()?.checked_sub(usual)?, work.iter().max()? - usual);
        let proved = |it: &GroupTotals| it.caused.total().saturating_sub(it.caused_unaligned);
        let cost = groups.iter().fold(0, |sum, (_, it)| proved(it).saturating_add(sum));
        let slower_by = least as f64 / usual.max(1) as f64;
        let is_slow = ranks.len() > 1 && least >= most / 2 && slower_by >= 2.0 * NOTABLE;
        (is_slow && cost >= LEAST_COST_NS && facts.share(cost) >= NOTABLE).then_some(())?;
        groups.iter().for_each(|(group, _)| _ = stragglers.remove(group));
        let &(worst, totals) = groups.iter().max_by_key(|(_, totals)| totals.caused.total())?;
        let (rank, doubt) = (facts.rank_of(worst).id, doubt(facts, totals));
        let (kept, caveat) = doubt_in_words(doubt);
        let text = format!(
            "Host {} {kept} the others waiting, {}. Each of its {} ranks took at least {} longer \
             over its work than those of other hosts.{caveat}",
            facts.host(rank),
            of_the_run(facts, cost),
            ranks.len(),
            whole_percent(slower_by)
        );
        let finding = facts.finding("slow_host", rank, cost, None, text);
        Some(Finding { tentative: doubt.is_some(), ..finding })
    });
    slow.collect()
}

/// Much waiting is caused by uneven work, but by no rank more than by the rest.
fn shifting_imbalance(facts: Facts) -> Option<Finding> {
    let caused = || facts.waits.active().map(|(group, totals)| (totals.caused.total(), group));
    let cost = caused().fold(0, |sum, (cost, _)| cost.saturating_add(sum));
    let (most, worst) = caused().max()?;
    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let site = sites.max_by_key(|(_, totals)| totals.split.waiting()).map(|(site, _)| site);
    let ranks = caused().filter(|&(cost, _)| cost >= most / 4).count() as u32;
    let text = format!(
        "Waiting for uneven work took {}{}. No rank stands out: {} took turns at being last.",
        of_the_run(facts, cost),
        mostly_at(site),
        counted(ranks, "rank")
    );
    let is_notable = ranks > 1 && facts.share(cost) >= SHIFTING && cost >= 10 * LEAST_COST_NS;
    is_notable
        .then(|| facts.finding("shifting_imbalance", facts.rank_of(worst).id, cost, site, text))
}
