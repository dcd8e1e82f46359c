//! Ranks and hosts that kept the others waiting.
//!
//! Some rank is last to every collective, so all cause some waiting. A culprit is one that causes a
//! notable amount, and far more than the others do.

use super::{Doubt, ExtraTime, Facts, Finding, Habit, NOTABLE, What, median};
use crate::waits::{PartyTotals, Timeline};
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

pub fn find(facts: Facts) -> Vec<Finding> {
    let mut culprits = BTreeSet::from_iter(standing_out(facts, 0..Timeline::BINS, STANDS_OUT));
    culprits.retain(|&party| has_worked_more(facts, party));
    for bins in [32, 16, 8, 4] {
        for start in (0..=Timeline::BINS - bins).step_by(bins / 2) {
            // In a short part, whichever rank's turn it was stands out.
            let is_its_time = |&party: &usize| {
                let caused = facts.waits.totals[party].as_ref().map(|totals| &totals.caused);
                caused
                    .is_some_and(|caused| caused.sum(start..start + bins) > caused.total() / 5 * 4)
            };
            culprits.extend(
                standing_out(facts, start..start + bins, STANDS_OUT_IN_PART)
                    .into_iter()
                    .filter(is_its_time),
            );
        }
    }
    culprits.retain(|&party| is_not_just_its_clock(facts, party));
    let mut findings = slow_hosts(facts, &mut culprits);
    findings.extend(culprits.into_iter().filter_map(|party| late_rank(facts, party)));
    // That no rank stands out can only be said where all waiting is seen.
    if findings.is_empty() && !facts.waits.blind_spots.work_is_unknown {
        findings.extend(shifting_imbalance(facts));
    }
    findings
}

fn standing_out(facts: Facts, bins: Range<usize>, factor: u64) -> Vec<usize> {
    let caused = || facts.waits.active().map(|(party, it)| (it.caused.sum(bins.clone()), party));
    let most = caused().max();
    // The median of the others, for one that is above it.
    let usual = median(caused().filter(|&one| Some(one) != most).map(|(cost, _)| cost));
    let least = usual.map_or(u64::MAX, |usual| LEAST_COST_NS.max(usual.saturating_mul(factor)));
    let notable = caused().filter(|&(cost, _)| cost >= least && facts.share(cost) >= NOTABLE);
    notable.map(|(_, party)| party).collect()
}

/// Noise makes a rank late as often as early, so it causes waiting without doing more in all.
fn has_worked_more(facts: Facts, party: usize) -> bool {
    facts.waits.totals[party].as_ref().is_some_and(|totals| {
        let extra = ExtraTime::time_ns(facts, party);
        extra.saturating_mul(totals.victims.into()) >= totals.caused.total() / 2
    })
}

/// Operations without times do not align the hosts' clocks. One that is ahead makes all of its ranks
/// seem late alike, so a late rank must be late beside those too.
fn is_not_just_its_clock(facts: Facts, party: usize) -> bool {
    let Some(totals) = &facts.waits.totals[party] else { return false };
    let clock = |party: usize| facts.world.ranks[facts.waits.parties[party].index].clock();
    let beside = facts.waits.active().filter(|&(it, _)| it != party && clock(it) == clock(party));
    let (caused, victims) = (totals.caused.total(), u64::from(totals.victims.max(1)));
    let proved = caused.saturating_sub(totals.caused_unaligned);
    proved >= caused / 2
        || proved
            .checked_div(beside.count() as u64)
            .is_some_and(|each| each >= caused / victims / 2)
}

fn late_rank(facts: Facts, index: usize) -> Option<Finding> {
    let (party, totals) = (facts.waits.parties[index], facts.waits.totals[index].as_ref()?);
    let (margins, largest) = totals.late_at.values().fold((0u64, 0), |(sum, largest), late| {
        (sum.saturating_add(late.margins), late.largest_margin.max(largest))
    });
    let cost = totals.caused.total();
    if margins / RECURRING < largest && facts.share(cost) < NOTABLE_ONCE {
        return None;
    }
    let latest = totals.late_at.iter().max_by_key(|(site, late)| (late.cost, **site));
    let habit = latest.map(|(site, late)| {
        let calls =
            totals.postings.get(site).map_or(0, |postings| postings.count).max(late.occasions);
        match late.largest_margin > late.margins / 5 * 4 {
            true => Habit { occasions: 1, calls, mean_margin_ns: late.largest_margin },
            false => Habit {
                occasions: late.occasions,
                calls,
                mean_margin_ns: late.margins / late.occasions.max(1),
            },
        }
    });
    let site = latest.map(|(&site, _)| facts.waits.sites[site as usize].clone());
    let doubt = doubt(facts, totals);
    let on_gpu = latest.is_some_and(|(_, late)| late.on_gpu) && doubt != Some(Doubt::HostTimes);
    let device = party.device.filter(|_| on_gpu);
    let (extra, during) = (ExtraTime::of(facts, index), during(facts, totals));
    // A single wait ends at one moment, whenever it was earned.
    let during = during.filter(|_| habit.is_some_and(|habit| habit.occasions > 1));
    let what = What::LateRank { victims: totals.victims, habit, extra, during };
    Some(Finding { doubt, ..facts.finding(party.rank, device, cost, site, what) })
}

fn doubt(facts: Facts, totals: &PartyTotals) -> Option<Doubt> {
    let caused = totals.caused.total();
    if totals.caused_by_estimate > caused / 2 {
        return Some(Doubt::HostTimes);
    }
    let may_have_waited = totals.unseen_work().saturating_mul(totals.victims.into()) > caused / 2;
    (may_have_waited || facts.waits.blind_spots.is_filtered).then_some(Doubt::OwnWaitUnseen)
}

/// When all but the first and last 2% of the waiting that it caused took place.
fn during(facts: Facts, totals: &PartyTotals) -> Option<(u64, u64)> {
    let (caused, period) = (&totals.caused, facts.waits.period);
    let fringe = caused.total() / 50;
    let first = (0..Timeline::BINS).find(|&bin| caused.sum(0..bin + 1) > fringe)?;
    let last = (0..Timeline::BINS).rfind(|&bin| caused.sum(bin..Timeline::BINS) > fringe)?;
    let (from, to) = (period.time_of(first), period.time_of(last + 1));
    (to.saturating_sub(from) < totals.span() / 4 * 3)
        .then(|| (facts.waits.world_time(from), facts.waits.world_time(to)))
}

/// Takes the culprits of those hosts out of `culprits`.
fn slow_hosts(facts: Facts, culprits: &mut BTreeSet<usize>) -> Vec<Finding> {
    let mut hosts = BTreeMap::<&str, Vec<_>>::new();
    for (party, totals) in facts.waits.active() {
        let rank = &facts.world.ranks[facts.waits.parties[party].index];
        hosts.entry(&rank.identity.host).or_default().push((party, totals));
    }
    let work_of = |parties: &[(usize, &PartyTotals)]| {
        Vec::from_iter(parties.iter().map(|(_, it)| it.useful()))
    };
    let usual = median(hosts.values().filter_map(|parties| work_of(parties).into_iter().max()))
        .unwrap_or(0);
    let slow = hosts.values().filter_map(|parties| {
        let ranks =
            BTreeSet::from_iter(parties.iter().map(|&(party, _)| facts.waits.parties[party].rank));
        let work = work_of(parties);
        let (least, most) = (work.iter().min()?.checked_sub(usual)?, work.iter().max()? - usual);
        let proved = |it: &PartyTotals| it.caused.total().saturating_sub(it.caused_unaligned);
        let cost = parties.iter().fold(0, |sum, (_, it)| proved(it).saturating_add(sum));
        let slower_by = least as f64 / usual.max(1) as f64;
        let is_slow = ranks.len() > 1 && least >= most / 2 && slower_by >= 2.0 * NOTABLE;
        (is_slow && cost >= LEAST_COST_NS && facts.share(cost) >= NOTABLE).then_some(())?;
        parties.iter().for_each(|(party, _)| _ = culprits.remove(party));
        let what = What::SlowHost { ranks: ranks.len() as u32, slower_by };
        let (worst, totals) = parties.iter().max_by_key(|(_, totals)| totals.caused.total())?;
        let finding = facts.finding(facts.waits.parties[*worst].rank, None, cost, None, what);
        Some(Finding { doubt: doubt(facts, totals), ..finding })
    });
    slow.collect()
}

fn shifting_imbalance(facts: Facts) -> Option<Finding> {
    let caused = || facts.waits.active().map(|(party, totals)| (totals.caused.total(), party));
    let cost = caused().fold(0, |sum, (cost, _)| cost.saturating_add(sum));
    let (most, worst) = caused().max()?;
    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let site = sites.max_by_key(|(_, totals)| totals.split.waiting()).map(|(site, _)| site.clone());
    let ranks = caused().filter(|&(cost, _)| cost >= most / 4).count() as u32;
    let what = What::ShiftingImbalance { ranks };
    let is_notable = ranks > 1 && facts.share(cost) >= SHIFTING && cost >= 10 * LEAST_COST_NS;
    is_notable.then(|| facts.finding(facts.waits.parties[worst].rank, None, cost, site, what))
}
