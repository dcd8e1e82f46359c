//! Work that varies from step to step, so that a different rank is last each time.

use super::stalls::Stalls;
use super::wording::{mostly_at, saved};
use super::{COSTLY, Facts, Finding};
use crate::units::counted;
use rustc_hash::FxHashSet;

/// A busy machine gives any job a few short stalls, so they must cost more than other faults.
const STALLS: f64 = 0.05;
const RECURRING: u64 = 3;

/// With `has_stragglers`, their own variation is told already.
pub fn find(facts: Facts, has_stragglers: bool) -> Option<Finding> {
    let plan = facts.experiments;
    let steady = facts.saving(if has_stragglers { plan.steady_peers } else { plan.steady });
    // What all ranks do at once is part of the program, and evening it out saves nothing.
    let stalls = plan.without_stalls.filter(|_| !has_stragglers).and_then(|scenario| {
        let (stalls, saving) = (Stalls::of(facts, scenario)?, facts.saving(scenario));
        let is_most = saving >= steady / 5 * 3 && steady >= saving / 3;
        let least = if stalls.count >= RECURRING { STALLS } else { COSTLY };
        (is_most && facts.share_of_run(saving) >= least).then_some((scenario, stalls, saving))
    });

    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let site = sites.max_by_key(|(_, totals)| totals.split.waiting()).map(|(site, _)| site);
    let (saving, what, advice) = match stalls {
        Some((scenario, stalls, saving)) => {
            let groups = facts.waits.predictions[scenario].cuts.iter().map(|cut| cut.group);
            let ranks = counted(FxHashSet::from_iter(groups).len() as u64, "rank");
            let advice = "Run with --sample to see what they do. If it is garbage collection, have all ranks collect in the same step.";
            (saving, format!("The job waits for {stalls}, on {ranks} in turn"), advice)
        }
        None if facts.share_of_run(steady) >= COSTLY => {
            let advice = "Give the ranks equal work in each step, for example by batching inputs of like size.";
            (
                steady,
                "The ranks' work varies from step to step, so they take turns at being last".into(),
                advice,
            )
        }
        None => return None,
    };
    facts.is_notable(saving).then_some(())?;
    let text = format!(
        "{what}. Fixing it would save {}. They wait{}.",
        saved(facts, saving),
        mostly_at(site).trim_start_matches(',')
    );
    let caused = || facts.waits.active().map(|(group, totals)| (totals.caused.total(), group));
    let cost = caused().fold(0, |sum, (cost, _)| cost.saturating_add(sum));
    let finding =
        facts.finding("shifting_imbalance", facts.rank_of(caused().max()?.1).id, cost, site, text);
    Some(Finding { saving_ns: Some(saving), advice: advice.into(), ..finding })
}
