//! Work that varies from step to step, so that a different rank is last each time.

use super::explanation::GC_ADVICE;
use super::stalls::Stalls;
use super::wording::{mostly_at, saved};
use super::{COSTLY, Facts, Finding};
use crate::causes::{Cause, FileRow};
use crate::units::counted;
use rankscope_format::activity::ThreadTime;
use rustc_hash::FxHashSet;

/// A busy machine gives any job a few short stalls, so they must cost more than other faults.
const STALLS: f64 = 0.05;
const RECURRING: u64 = 3;

/// With `has_stragglers`, their own variation is told already.
pub fn find(facts: Facts, has_stragglers: bool) -> Option<Finding> {
    let plan = facts.experiments;
    let evened = if has_stragglers { plan.steady_peers } else { plan.steady };
    let steady = facts.saving(evened);
    // What all ranks do at once is part of the program, and evening it out saves nothing.
    let stalls = plan.without_stalls.filter(|_| !has_stragglers).and_then(|scenario| {
        let (stalls, saving) = (Stalls::of(facts, scenario)?, facts.saving(scenario));
        let is_most = saving >= steady / 5 * 3 && steady >= saving / 3;
        let least = if stalls.count >= RECURRING { STALLS } else { COSTLY };
        (is_most && facts.share_of_run(saving) >= least).then_some((scenario, stalls, saving))
    });

    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let site = sites.max_by_key(|(_, totals)| totals.split.waiting()).map(|(site, _)| site);
    // What the ranks lost one after another, of which the cause must be able to account for half.
    let lost =
        stalls.as_ref().map_or(steady as f64, |(_, stalls, _)| stalls.cuts as f64 * stalls.mean_ns);
    let cause = cause(facts.work_of(0..facts.model.ranks.len()), lost as u64);
    let scenario = stalls.as_ref().map_or(evened, |&(scenario, ..)| scenario);
    let moment = stalls.as_ref().map(|(_, stalls, _)| stalls.moment);
    let (saving, what, advice) = match stalls {
        Some((scenario, stalls, saving)) => {
            let groups = facts.waits.predictions[scenario].cuts.iter().map(|cut| cut.group);
            let ranks = counted(FxHashSet::from_iter(groups).len() as u64, "rank");
            let advice = "Have all ranks do it in the same step, or in the background.";
            (saving, format!("The job waits for {stalls}, on {ranks} in turn"), advice)
        }
        None if facts.share_of_run(steady) >= COSTLY => {
            let advice = "Give the ranks equal work in each step, for example by batching inputs of like size.";
            (
                steady,
                "The ranks' work varies from step to step, so a different rank is late each time"
                    .into(),
                advice,
            )
        }
        None => return None,
    };
    facts.is_notable(saving).then_some(())?;
    let (why, advice) = match cause {
        Some(Cause::Gc) => (" Cause: Python's garbage collector.".into(), GC_ADVICE),
        Some(Cause::NoCore) => (
            " Cause: the ranks wait for a core.".into(),
            "Bind each rank to a core that nothing else uses.",
        ),
        Some(Cause::Io) => {
            let files = FileRow::describe(facts.model.ranks.iter()).map(|it| format!(", {it}"));
            (format!(" Cause: file I/O{}.", files.unwrap_or_default()), advice)
        }
        _ => (String::new(), advice),
    };
    let text = format!(
        "{what}. Fixing it would save {}.{why} They wait{}.",
        saved(facts, saving),
        mostly_at(site).trim_start_matches(',')
    );
    let caused = || facts.waits.active().map(|(group, totals)| (totals.caused.total(), group));
    let cost = caused().fold(0, |sum, (cost, _)| cost.saturating_add(sum));
    let finding =
        facts.finding("shifting_imbalance", facts.rank_of(caused().max()?.1).id, cost, site, text);
    Some(Finding {
        saving_ns: Some(saving),
        scenario: Some(scenario),
        moment,
        cause,
        advice: advice.into(),
        ..finding
    })
}

/// There are no peers to compare with, so it goes by what all ranks' `work` has enough of.
fn cause(work: ThreadTime, lost: u64) -> Option<Cause> {
    let others = [
        (Cause::Gc, work.gc),
        (Cause::NoCore, work.no_core),
        (Cause::Io, work.io),
        (Cause::Blocked, work.asleep),
    ];
    let enough = Vec::from_iter(others.into_iter().filter(|&(_, time)| time >= lost / 2));
    match enough[..] {
        [] => (work.user() >= lost / 2).then_some(Cause::Work),
        // Collections and lost cores come when they like. The others may be the same in every step.
        [(cause @ (Cause::Gc | Cause::NoCore), time), ref rest @ ..]
            if rest.is_empty() || time >= lost =>
        {
            Some(cause)
        }
        [(cause, _)] if work.user() < lost / 2 => Some(cause),
        _ => None,
    }
}
