//! Regions by their place among others, over all ranks.

use super::name;
use crate::spread::{TimeByRank, all_ranks};
use crate::{Spread, Times};
use rankscope_ledger::RegionTotals;
use rankscope_model::{Model, Rank};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct TreeRow {
    /// From the outermost region to this one.
    pub path: Vec<String>,
    #[serde(flatten)]
    pub sums: RegionTimes,
    pub time_per_rank: Spread,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct RegionTimes {
    #[serde(flatten)]
    pub times: Times,
    pub self_ns: u128,
    pub in_calls_ns: u128,
}

impl RegionTimes {
    pub(super) fn add(&mut self, totals: &RegionTotals) {
        self.times.add(totals.durations);
        self.self_ns += u128::from(totals.own);
        self.in_calls_ns += u128::from(totals.calling);
    }
}

#[derive(Default)]
struct Node<'a> {
    name: &'a str,
    children: Vec<usize>,
    sums: RegionTimes,
    by_rank: TimeByRank,
}

pub(super) fn rows(model: &Model) -> Vec<TreeRow> {
    let mut nodes = merge(model);
    let (mut rows, mut to_visit) = (Vec::new(), vec![(0, Vec::new())]);
    while let Some((number, path)) = to_visit.pop() {
        let Node { mut children, sums, by_rank, .. } = std::mem::take(&mut nodes[number]);
        children.sort_by_key(|&child| (nodes[child].sums.times.time_ns, nodes[child].name));
        let longer = |child: usize| [&path[..], &[nodes[child].name.to_owned()]].concat();
        to_visit.extend(children.into_iter().map(|child| (child, longer(child))));
        if sums.times.count > 0 {
            rows.push(TreeRow { path, sums, time_per_rank: by_rank.spread(all_ranks(model)) });
        }
    }
    rows
}

/// The first node is the root, which is no region.
fn merge(model: &Model) -> Vec<Node<'_>> {
    let (mut nodes, mut numbers) = (vec![Node::default()], FxHashMap::default());
    for Rank { id, ledger, .. } in &model.ranks {
        let mut own_numbers = Vec::new();
        for (own, totals) in ledger.activities.regions.tree() {
            let parent = own.parent.and_then(|parent| own_numbers.get(parent as usize).copied());
            let (parent, name) = (parent.unwrap_or(0), name(&ledger.definitions, own.name));
            let number = *numbers.entry((parent, name)).or_insert_with(|| {
                let number = nodes.len();
                nodes.push(Node { name, ..Node::default() });
                nodes[parent].children.push(number);
                number
            });
            own_numbers.push(number);
            let Node { sums, by_rank, .. } = &mut nodes[number];
            sums.add(totals);
            by_rank.add(*id, totals.durations.time);
        }
    }
    nodes
}
