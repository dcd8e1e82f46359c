//! Names ranks by the hosts that they fill.

use rankscope_format::UNKNOWN_HOST;
use rankscope_model::{Model, Rank, RankSet};
use std::collections::BTreeSet;

const MOST_NAMED: usize = 3;

/// None unless `ranks` are all the ranks of their hosts.
pub fn name(model: &Model, ranks: &RankSet) -> Option<String> {
    let (inside, outside): (Vec<_>, Vec<_>) =
        model.ranks.iter().partition(|it| ranks.contains(it.id));
    let hosts = BTreeSet::from_iter(inside.iter().map(|it| host(it)));
    if model.lacks_ranks()
        || inside.len() as u64 != ranks.len()
        || model.ranks.iter().any(|it| host(it) == UNKNOWN_HOST)
        || outside.iter().any(|it| hosts.contains(host(it)))
    {
        return None;
    }
    match Vec::from_iter(hosts).split_last()? {
        (only, []) => Some(format!("host {only}")),
        // With one rank on each host, any ranks would be whole hosts.
        (_, others) if inside.len() == others.len() + 1 => None,
        (last, others) if others.len() < MOST_NAMED => {
            Some(format!("hosts {} and {last}", others.join(", ")))
        }
        (_, others) => Some(format!("{} whole hosts", others.len() + 1)),
    }
}

fn host(rank: &Rank) -> &str {
    &rank.log.identity.host
}
