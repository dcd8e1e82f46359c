//! Ranks that run in turn because of the order of their exchanges, as in a pipeline's bubble.

use super::wording::{at, saved};
use super::{COSTLY, Facts, Finding};
use crate::units::whole_percent;

/// How long even the busiest rank would still wait, with even work and an ideal network.
pub fn loss(facts: Facts) -> u64 {
    let replayed = &facts.waits.predictions[facts.experiments.only_order];
    // A wait for a partner that is not known passes for transfer, and would be gone on that network.
    let is_known = facts.waits.blind_spots.undecided.is_empty();
    if is_known { replayed.run_ns.saturating_sub(replayed.most_work_ns) } else { 0 }
}

/// `uneven_ns` is the most that evening out some work would save. Where that is comparable, it decides
/// how long the turns take, and comes first. Where it is as much, nothing is left to tell.
pub fn find(facts: Facts, uneven_ns: u64) -> Option<Finding> {
    let loss = loss(facts);
    // A window's edge may cut the ranks in different steps, and the replay then has one without work.
    let edge = facts.model.world.window.and(facts.iteration).map_or(0, |steps| steps.p95_ns);
    let sure = loss.saturating_sub(edge);
    (facts.share_of_run(sure) >= COSTLY && facts.is_notable(sure) && uneven_ns < loss / 10 * 9)
        .then_some(())?;
    let sites = facts.waits.sites.iter().zip(&facts.waits.site_totals);
    let (site, _) = sites.max_by_key(|(_, it)| {
        it.split.late_sender_ns.max(it.split.late_receiver_ns).max(it.split.collective_ns / 4)
    })?;
    let saving_ns = Some(loss).filter(|&loss| uneven_ns < loss / 3);
    let saving = match saving_ns {
        Some(loss) => format!("Fixing it would save {}", saved(facts, loss)),
        None => format!(
            "With even work, that would still take {} of the present run",
            whole_percent(facts.share_of_run(loss))
        ),
    };
    let (what, advice) = if site.name.starts_with("MPI_Win_") {
        (
            "One-sided calls wait for a lock, or for a target that makes no progress while it computes",
            "Hold locks for less time, or turn on the MPI's asynchronous progress.",
        )
    } else {
        (
            "The order of the exchanges makes ranks run one after another, as in a pipeline's bubble",
            "Send before the work that does not depend on it, or split a step into more and smaller batches.",
        )
    };
    let text = format!("{what}. {saving}. The wait is at {}.", at(site));
    let (most, _) = facts.waits.active().max_by_key(|(_, totals)| totals.split.waiting())?;
    let cost = facts.waits.active().fold(0, |sum, (_, it)| it.split.waiting().saturating_add(sum));
    let finding = facts.finding("serialised", facts.rank_of(most).id, cost, Some(site), text);
    Some(Finding { saving_ns, advice: advice.into(), ..finding })
}
