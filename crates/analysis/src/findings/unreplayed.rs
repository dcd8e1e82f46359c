//! Ranks that seem to have kept the others waiting, in a job that cannot be replayed.
//!
//! Where waiting passes for work, or the clocks are far off, a replay cannot tell what a fix would save. The waiting that was
//! seen or estimated may still point at one rank far more than at the others.

use super::explanation::Explanation;
use super::extra_time::ExtraTime;
use super::wording::{self, who};
use super::{COSTLY, Facts, Finding, NOTABLE, SHORTEST_SAVING_NS};
use crate::units::{counted, whole_percent};
use crate::waits::GroupTotals;
use rankscope_model::median;

/// Times the median rank's share.
const STANDS_OUT: u64 = 2;

const BY_HOST_TIMES: &str = "This is an estimate from the hosts' calls, without GPU times. A host \
    may run ahead of its GPU, so the others may still have had work to do.";
const OWN_WAIT_UNSEEN: &str =
    "Not all of its own waiting could be seen, so it may have been held up by another.";
const OTHERS_UNSEEN: &str =
    "Events are missing or clocks are off, so what a fix would save cannot be told.";

pub fn find(facts: Facts) -> Vec<Finding> {
    let caused = || facts.waits.active().map(|(group, it)| (it.caused.total(), group));
    let most = caused().max();
    // The median of the others, for one that is above it.
    let usual = median(caused().filter(|&one| Some(one) != most).map(|(cost, _)| cost));
    let least = usual.map_or(u64::MAX, |it| SHORTEST_SAVING_NS.max(it.saturating_mul(STANDS_OUT)));
    let late = facts.waits.active().filter(|&(group, totals)| {
        let cost = totals.caused.total();
        let recurs = totals.caused.0.iter().filter(|&&part| part > cost / 100).count() > 2;
        cost >= least
            && facts.share(cost) >= if recurs { NOTABLE } else { COSTLY }
            && has_worked_more(facts, group, totals)
            && is_not_just_its_clock(facts, group, totals)
    });
    late.map(|(group, totals)| finding(facts, group, totals)).collect()
}

/// Noise makes a rank late as often as early, so it causes waiting without doing more in all.
fn has_worked_more(facts: Facts, group: usize, totals: &GroupTotals) -> bool {
    ExtraTime::time_ns(facts, group).saturating_mul(totals.victims.into())
        >= totals.caused.total() / 2
}

/// Operations without times do not align the hosts' clocks. One that is ahead makes all of its ranks
/// seem late alike, so a late rank must be late beside those too.
fn is_not_just_its_clock(facts: Facts, group: usize, totals: &GroupTotals) -> bool {
    let clock = |group: usize| facts.rank_of(group).log.clock();
    let beside = facts.waits.active().filter(|&(it, _)| it != group && clock(it) == clock(group));
    let (caused, victims) = (totals.caused.total(), u64::from(totals.victims.max(1)));
    let proved = caused.saturating_sub(totals.caused_unaligned);
    let each = || proved.checked_div(beside.count() as u64);
    proved >= caused / 2 || each().is_some_and(|each| each >= caused / victims / 2)
}

fn finding(facts: Facts, index: usize, totals: &GroupTotals) -> Finding {
    let (group, cost) = (facts.waits.groups[index], totals.caused.total());
    let may_have_waited = totals.unseen_work().saturating_mul(totals.victims.into()) > cost / 2;
    let (tentative, caveat) = if totals.caused_by_estimate > cost / 2 {
        (true, BY_HOST_TIMES)
    } else if may_have_waited || facts.waits.blind_spots.is_filtered {
        (true, OWN_WAIT_UNSEEN)
    } else {
        (false, OTHERS_UNSEEN)
    };
    let extra = ExtraTime::of(facts, index, &[index as u32]);
    let why = Explanation::of(facts, &[index as u32], ExtraTime::time_ns(facts, index), false);
    let device = group.device.filter(|_| extra.is_on_gpu && caveat != BY_HOST_TIMES);
    let text = format!(
        "Rank {} {} {} waiting, {} of the run.{}{} {caveat}",
        who(facts, group.rank, device),
        if tentative { "may have kept" } else { "kept" },
        counted(totals.victims, "rank"),
        whole_percent(facts.share(cost)),
        wording::extra_time(facts, &extra, "It spends", false, why.has_functions()),
        why.text(&extra),
    );
    let finding = facts.finding("late_rank", group.rank, cost, None, text);
    Finding {
        device,
        tentative,
        ranks: vec![group.rank],
        advice: why.advice().unwrap_or_default().into(),
        ..why.add_to(extra.locate(finding))
    }
}
