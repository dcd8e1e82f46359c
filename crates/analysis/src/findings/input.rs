//! A job whose ranks all wait for their data loaders.

use super::wording::{each_step, saved};
use super::{COSTLY, Facts, Finding};
use crate::causes::Cause;
use rankscope_format::DATA_LOADER_REGION;
use rankscope_model::{Rank, median};

/// `others` may have named a straggler for its loader already.
pub fn find(facts: Facts, others: &[Finding]) -> Option<Finding> {
    let saving = facts.saving(facts.experiments.without_data_loaders?);
    let of_loaders = others.iter().filter(|it| it.cause == Some(Cause::DataLoader));
    let more = saving.saturating_sub(of_loaders.filter_map(|it| it.saving_ns).max().unwrap_or(0));
    let ranks = &facts.model.ranks;
    let usual = median(ranks.iter().map(time_ns))?;
    (facts.is_notable(more) && facts.share_of_run(more.min(usual)) >= COSTLY).then_some(())?;

    let text = format!(
        "The ranks wait for their data loaders, {} each. With every batch ready in time, the job would save {}.",
        each_step(facts, usual),
        saved(facts, saving),
    );
    let slowest = ranks.iter().max_by_key(|rank| time_ns(rank))?.id;
    let cost = ranks.iter().map(time_ns).fold(0, u64::saturating_add);
    Some(Finding {
        saving_ns: Some(saving),
        scenario: facts.experiments.without_data_loaders,
        cause: Some(Cause::DataLoader),
        place: DATA_LOADER_REGION.into(),
        region: Some(DATA_LOADER_REGION.into()),
        advice: "Give the loaders more workers, or make each sample cheaper to read and prepare."
            .into(),
        ..facts.finding("input_bound", slowest, cost, None, text)
    })
}

pub fn time_ns(rank: &Rank) -> u64 {
    rank.notes.data_loader.values().copied().fold(0, u64::saturating_add)
}
