//! Ranks without whose extra work the job would be shorter.

use super::experiments::Suspect;
use super::explanation::Explanation;
use super::extra_time::ExtraTime;
use super::stalls::Stalls;
use super::wording::{self, saved, who};
use super::{COSTLY, Facts, Finding, serialised};
use crate::units::{duration, whole_percent};
use crate::waits::{GroupTotals, TimeBins};
use crate::{causes, layout};
use rankscope_model::stream::GroupIndex;
use rankscope_model::{JobTime, RankSet, median};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;

/// Of the run. Smaller savings are not worth a further sentence.
const SMALL: f64 = 0.05;
/// Any rank may lose its core once or twice. What does not recur must cost more to be named. A rank
/// that stalls must also do so this many times as often as any other.
const RECURRING: u64 = 3;
/// It must also be longer than a scheduler or a disk may hold up any process.
const SHORTEST_ONCE_NS: u64 = 50_000_000;
/// Peers with less than this share of the stragglers' work are idle, and no measure of how fast those could be.
const IDLE: f64 = 0.1;
/// A rank's own role is to blame if it holds this share of the time that ranks lose by running in turn.
const MOST_OF_THE_TURNS: f64 = 0.75;

/// For how long a GPU runs one process before the next.
const TIME_SLICE_NS: f64 = 2.5e6;

const BY_BALANCE: &str = " The saving is that of spreading the work evenly over all ranks.";

pub fn find(facts: Facts) -> Vec<Finding> {
    let plan = facts.experiments;
    let mut named = Vec::from_iter(plan.heavy.iter().flat_map(|it| apart_or_together(facts, it)));
    if named.is_empty() {
        named.extend(plan.all_heavy.iter().filter(|it| is_real(facts, it)));
    }
    let mut findings = Vec::from_iter(named.iter().map(|it| finding(facts, it)));
    if let Some(first) = findings.first_mut() {
        first.text += &hidden_ranks(facts, &named).unwrap_or_default();
    }
    // The majority has those ranks in it, and is no finding if they account for most of its saving.
    let told = findings.iter().filter_map(|it| it.saving_ns).fold(0, u64::saturating_add);
    let says_more = |it: &Finding| told < it.saving_ns.unwrap_or(0) / 3 * 2;
    findings.extend(plan.majority.iter().filter_map(|it| majority(facts, it)).filter(says_more));

    let turns = serialised::loss(facts) as f64;
    let own_roles = plan.own_roles.iter().map(|it| (it, facts.saving(it.scenario)));
    let alone = own_roles.filter(|&(_, saving)| {
        facts.share_of_run(turns as u64) >= COSTLY && saving as f64 >= MOST_OF_THE_TURNS * turns
    });
    // If several are, it is the order of the exchanges that is to blame.
    if let [(suspect, saving)] = Vec::from_iter(alone)[..] {
        findings.push(works_alone(facts, suspect, saving));
    }
    findings
}

/// Ranks that are slow at different times each save their own share. Those that are slow at the same
/// time save nothing one by one.
fn apart_or_together<'a>(facts: Facts, suspect: &'a Suspect) -> Vec<&'a Suspect> {
    let apart = Vec::from_iter(suspect.alone.iter().filter(|it| is_real(facts, it)));
    let their_sum = apart.iter().fold(0, |sum, it| facts.saving(it.scenario).saturating_add(sum));
    if their_sum >= facts.saving(suspect.scenario) / 3 * 2 && !is_one_unit(facts, suspect) {
        return apart;
    }
    // Half the ranks may be workers, and the other half their servers.
    let is_a_role = suspect.groups.len() > 1
        && 2 * suspect.groups.len() >= facts.waits.groups.len()
        && suspect.excess.total_ns - suspect.excess.shared_ns
            > (1.0 - IDLE) * work_of(facts, suspect);
    Vec::from_iter((!is_a_role && is_real(facts, suspect)).then_some(suspect))
}

fn is_one_unit(facts: Facts, suspect: &Suspect) -> bool {
    let ranks = ranks_of(facts, &suspect.groups);
    ranks.len() > 1 && layout::describe(facts.model, &ranks).is_some()
}

fn work_of(facts: Facts, suspect: &Suspect) -> f64 {
    facts.model.work().total_ns(suspect.groups[suspect.groups.len() / 2])
}

fn ranks_of(facts: Facts, groups: &[GroupIndex]) -> RankSet {
    groups.iter().map(|&group| facts.waits.groups[group as usize].rank).collect()
}

/// Whether its replay saves enough, and more than noise would.
fn is_real(facts: Facts, suspect: &Suspect) -> bool {
    let saving = facts.saving(suspect.scenario);
    // Peers that take no part in the exchanges have no work either, and are held up by nobody.
    let least_work = facts.waits.active().map(|(_, totals)| totals.useful()).min().unwrap_or(0);
    if facts.waits.measured_ns.saturating_sub(least_work) < saving / 2
        || only_awaits_its_turn(facts, suspect)
    {
        return false;
    }
    let is_much = facts.share_of_run(saving) >= COSTLY && saving >= SHORTEST_ONCE_NS;
    let Some(stalls) = Stalls::of(facts, suspect.scenario) else {
        let recurs = suspect.excess.once_ns < suspect.excess.total_ns / 2.0;
        let is_enough = facts.is_notable(saving) && (recurs || is_much);
        return is_enough && suspect.excess.is_beyond_chance();
    };
    let mut counts = FxHashMap::<GroupIndex, u64>::default();
    let all =
        facts.experiments.without_stalls.iter().flat_map(|&it| &facts.waits.predictions[it].cuts);
    let long = all.filter(|cut| cut.length_ns >= stalls.mean_ns / 4.0);
    long.for_each(|cut| *counts.entry(cut.group).or_default() += 1);
    counts.retain(|group, _| !suspect.groups.contains(group));

    let (each, others) = (stalls.cuts / suspect.groups.len() as u64, counts.into_values().max());
    let is_costly = suspect.groups.len() == 1 && is_much;
    facts.is_notable(saving)
        && (each >= RECURRING || is_costly)
        && each >= RECURRING * others.unwrap_or(0)
}

/// Ranks that share a GPU get it in turns, so some are always last to start an operation.
fn only_awaits_its_turn(facts: Facts, suspect: &Suspect) -> bool {
    let (excess, group) = (&suspect.excess, suspect.groups[suspect.groups.len() / 2]);
    if excess.on_gpu_ns(facts.model.work(), group) <= excess.total_ns / 2.0 {
        return false;
    }
    let rank = facts.rank_of(group as usize);
    let mut shared = causes::shared_gpus(facts.model).into_iter();
    let others = shared
        .find(|on_one| on_one.iter().any(|it| it.0.id == rank.id))
        .map_or(0, |it| it.len() - 1);
    let operations: f64 =
        rank.ledger.activities.operations.totals.values().map(|it| it.enqueued as f64).sum();
    excess.total_ns <= operations * others as f64 * TIME_SLICE_NS
}

/// A sentence on the heavy ranks that would be last once those that are `named` were mended.
fn hidden_ranks(facts: Facts, named: &[&Suspect]) -> Option<String> {
    let plan = facts.experiments;
    let all = plan.all_heavy.as_ref().or(plan.heavy.first())?;
    let mut hidden = BTreeSet::from_iter(all.groups.iter().copied());
    named.iter().flat_map(|it| &it.groups).for_each(|group| _ = hidden.remove(group));
    let so_far = named.iter().fold(0, |sum, it| facts.saving(it.scenario).saturating_add(sum));
    let saving = facts.saving(all.scenario);
    let hidden = ranks_of(facts, &Vec::from_iter(hidden));
    (!hidden.is_empty() && facts.share_of_run(saving.saturating_sub(so_far)) >= SMALL).then(|| {
        format!(
            " Once that is fixed, {} would hold the job up. Fixing both would save {}.",
            hidden.describe(),
            saved(facts, saving)
        )
    })
}

fn majority(facts: Facts, suspect: &Suspect) -> Option<Finding> {
    let (balanced, steady) =
        (facts.saving(facts.experiments.balanced?), facts.saving(facts.experiments.steady));
    (facts.is_notable(balanced.saturating_sub(steady)) && is_real(facts, suspect)).then_some(())?;
    Some(finding(facts, suspect))
}

/// That of balancing the work, if half the ranks or more have nearly all of it.
fn saving_if_peers_are_idle(facts: Facts, suspect: &Suspect) -> Option<u64> {
    let are_idle = 2 * suspect.groups.len() >= facts.waits.groups.len()
        && suspect.excess.total_ns > (1.0 - IDLE) * work_of(facts, suspect);
    let saving = facts.experiments.balanced.filter(|_| are_idle).map(|it| facts.saving(it));
    saving.filter(|&saving| facts.is_notable(saving))
}

fn finding(facts: Facts, suspect: &Suspect) -> Finding {
    let by_balance = saving_if_peers_are_idle(facts, suspect);
    let saving = by_balance.unwrap_or(facts.saving(suspect.scenario));
    let (heaviest, ranks) = (suspect.groups[0] as usize, ranks_of(facts, &suspect.groups));
    let (group, is_one) = (facts.waits.groups[heaviest], ranks.len() == 1);
    let (extra, why) = (
        ExtraTime::of(facts, heaviest, &suspect.groups),
        explain(facts, suspect, suspect.excess.total_ns),
    );
    let stalls = Stalls::of(facts, suspect.scenario);
    let device = group.device.filter(|_| extra.is_on_gpu && is_one);
    let totals =
        || suspect.groups.iter().filter_map(|&it| facts.waits.totals[it as usize].as_ref());

    let subject = if is_one {
        let when = totals().next().and_then(|it| during(facts, it)).filter(|_| stalls.is_none());
        let when =
            when.map(|it| format!(" between {} and {}", duration(it.start.0), duration(it.end.0)));
        format!(
            "Rank {} is a straggler{}. Fixing it",
            who(facts, group.rank, device),
            when.unwrap_or_default()
        )
    } else {
        let unit = layout::describe(facts.model, &ranks).map(|unit| format!(" ({unit})"));
        format!(
            "Ranks {ranks}{} are all stragglers. Fixing them together",
            unit.unwrap_or_default()
        )
    };
    let opening = match (&stalls, is_one) {
        (Some(stalls), true) => format!("It has {stalls},"),
        (Some(stalls), false) => format!("They have {stalls},"),
        (None, true) => "It spends".into(),
        (None, false) => format!("Rank {} spends", group.rank),
    };
    let spread = spreading(facts, saving).filter(|_| stalls.is_none() && why.advice().is_none());
    let text = format!(
        "{subject} would save {}.{}{}{}",
        saved(facts, saving),
        wording::extra_time(facts, &extra, &opening, stalls.is_some(), why.has_functions()),
        why.text(&extra),
        spread.as_deref().or(by_balance.and(Some(BY_BALANCE))).unwrap_or_default(),
    );
    let advice = why.advice().unwrap_or(match (&stalls, why.has_functions(), is_one) {
        (Some(_), ..) => "Do that occasional work in the background, or share it among the ranks.",
        (None, true, _) => "Move work to the other ranks, or make that code faster.",
        (None, false, true) => {
            "Move work from it to the other ranks, or find what slows it with --sample."
        }
        (None, false, false) => {
            "Move work from them to the other ranks, or find what slows them with --sample."
        }
    });
    let cost = totals().fold(0, |sum, it| it.caused.total().saturating_add(sum));
    let kind = if is_one { "late_rank" } else { "late_group" };
    Finding {
        device,
        ranks: ranks.iter().collect(),
        scenario: by_balance.and(facts.experiments.balanced).or(Some(suspect.scenario)),
        moment: stalls.as_ref().map(|stalls| stalls.moment),
        saving_ns: Some(saving),
        advice: advice.into(),
        ..why.add_to(extra.locate(facts.finding(kind, group.rank, cost, None, text)))
    }
}

fn explain<'a>(facts: Facts<'a>, suspect: &Suspect, extra_ns: f64) -> Explanation<'a> {
    let on_gpu =
        suspect.excess.on_gpu_ns(facts.model.work(), suspect.groups[suspect.groups.len() / 2]);
    Explanation::of(facts, &suspect.groups, extra_ns as u64, on_gpu > extra_ns / 2.0)
}

/// A sentence on balancing the work, if that would save much more or less than mending.
fn spreading(facts: Facts, mending: u64) -> Option<String> {
    let balanced = facts.saving(facts.experiments.balanced?);
    let is_other_fix = facts.share_of_run(balanced.abs_diff(mending)) >= SMALL;
    (is_other_fix && facts.is_notable(balanced) && facts.experiments.heavy.len() <= 1).then(|| {
        let share = whole_percent(facts.share_of_run(balanced));
        format!(" Spreading the work evenly over all ranks would save {share}.")
    })
}

/// A rank that has no more to do than the others, but does it while they all wait.
fn works_alone(facts: Facts, suspect: &Suspect, saving: u64) -> Finding {
    let index = suspect.groups[0] as usize;
    let (rank, extra) =
        (facts.waits.groups[index].rank, ExtraTime::of(facts, index, &suspect.groups));
    let why = explain(facts, suspect, suspect.excess.own_ns);
    let text = format!(
        "Rank {} works alone while the others wait. Fixing it would save {}.{}{}",
        who(facts, rank, None),
        saved(facts, saving),
        wording::extra_time(facts, &extra, "It spends", false, why.has_functions()),
        why.text(&extra),
    );
    let others = facts.waits.active().filter(|&(other, _)| other != index);
    let waited = Vec::from_iter(others.map(|(_, it)| it.split.waiting().min(saving)));
    let cost = median(waited.iter().copied()).unwrap_or(0).saturating_mul(waited.len() as u64);
    Finding {
        ranks: vec![rank],
        scenario: Some(suspect.scenario),
        saving_ns: Some(saving),
        advice: why
            .advice()
            .unwrap_or("Let the other ranks go on meanwhile, or share that work among them.")
            .into(),
        ..why.add_to(extra.locate(facts.finding("late_rank", rank, cost, None, text)))
    }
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
