//! Pairs of ranks whose messages take far longer than others of their size.

use super::wording::{saved, who};
use super::{Facts, Finding};
use crate::units::{bytes, counted, duration};
use rankscope_ledger::size_class_floor;
use rankscope_model::RankSet;
use std::cmp::Reverse;
use std::collections::BTreeSet;

const FEWEST_MESSAGES: u64 = 10;
const ROUGH_CLOCKS: &str =
    " The job's exchanges align the hosts' clocks only roughly, so the saving may be larger.";

/// They are replayed together, since the job may have to wait for any one of them.
pub fn find(facts: Facts) -> Option<Finding> {
    let (links, saving) = (&facts.waits.links, facts.saving(facts.experiments.mended_links));
    facts.is_notable(saving).then_some(())?;
    let slow = links.slow_ones(facts.model, FEWEST_MESSAGES).into_iter();
    let mut slow = Vec::from_iter(slow.map(|(route, (quickest, usual))| {
        (
            Reverse(links.all[&route].messages.saturating_mul(quickest - usual)),
            route,
            quickest,
            usual,
        )
    }));
    slow.sort();
    let &(Reverse(cost), route @ (from, to, size), quickest, usual) = slow.first()?;
    slow.retain(|&(Reverse(other), ..)| other >= cost / 10);

    let rank = |group| facts.rank_of(group as usize).id;
    let pairs = BTreeSet::from_iter(slow.iter().map(|&(_, (a, b, _), ..)| [a.min(b), a.max(b)]));
    let ranks = BTreeSet::from_iter(pairs.iter().flatten().map(|&group| rank(group)));
    let others = match pairs.len() as u64 - 1 {
        0 => "Fixing it".into(),
        more => format!(
            "The same holds for {} among {}. Fixing them all",
            counted(more, "other link"),
            RankSet::from_iter(ranks.clone()).describe()
        ),
    };
    let device = facts.waits.groups[from as usize].device;
    // A wrong clock makes waiting look like transfer on other links, and the replay keeps that.
    let error =
        facts.model.clocks.error_ns(facts.rank_of(from as usize), facts.rank_of(to as usize));
    let tentative = error.is_none_or(|error| error >= (quickest - usual) / 2);
    let text = format!(
        "The link from rank {} to rank {} is slow: its messages of about {} took at least {}, where \
         other links' took {}. {others} would save {}.{}",
        who(facts, rank(from), device),
        who(facts, rank(to), None),
        bytes(size_class_floor(size.into())),
        duration(quickest),
        duration(usual),
        saved(facts, saving),
        if tentative { ROUGH_CLOCKS } else { "" },
    );
    let site = &facts.waits.sites[links.all[&route].site as usize];
    Some(Finding {
        device,
        ranks: ranks.into_iter().collect(),
        saving_ns: Some(saving),
        scenario: Some(facts.experiments.mended_links),
        tentative,
        advice: "Check the cables, ports and adapters between them, or place the ranks elsewhere."
            .into(),
        ..facts.finding("slow_link", rank(from), cost, Some(site), text)
    })
}
