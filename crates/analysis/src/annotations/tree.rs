//! Regions by their place among others, over all ranks.

use super::name;
use crate::{Spread, Times};
use rankscope_format::ledger::RegionTotals;
use rankscope_trace::{History, World};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct TreeRow {
    /// From the outermost region to this one.
    pub path: Vec<String>,
    #[serde(flatten)]
    pub sums: Sums,
    pub time_per_rank: Spread,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Sums {
    #[serde(flatten)]
    pub times: Times,
    pub self_ns: u128,
    pub in_calls_ns: u128,
}

impl Sums {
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
    sums: Sums,
    by_rank: Vec<(u32, u64)>,
}

pub(super) fn rows(world: &World, histories: &[History]) -> Vec<TreeRow> {
    let mut nodes = merge(world, histories);
    let ranks = Vec::from_iter(world.ranks.iter().map(|rank| rank.rank));
    let (mut rows, mut to_visit) = (Vec::new(), vec![(0, Vec::new())]);
    while let Some((number, path)) = to_visit.pop() {
        let Node { mut children, sums, by_rank, .. } = std::mem::take(&mut nodes[number]);
        children.sort_by_key(|&child| (nodes[child].sums.times.time_ns, nodes[child].name));
        let longer = |child: usize| [&path[..], &[nodes[child].name.to_owned()]].concat();
        to_visit.extend(children.into_iter().map(|child| (child, longer(child))));
        if sums.times.count > 0 {
            rows.push(TreeRow { path, sums, time_per_rank: Spread::of(&ranks, &by_rank) });
        }
    }
    rows
}

/// The first node is the root, which is no region.
fn merge<'a>(world: &World, histories: &'a [History]) -> Vec<Node<'a>> {
    let (mut nodes, mut numbers) = (vec![Node::default()], FxHashMap::default());
    for (rank, History { ledger, .. }) in world.ranks.iter().zip(histories) {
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
            let earlier = by_rank.pop_if(|last| last.0 == rank.rank).map_or(0, |(_, time)| time);
            by_rank.push((rank.rank, totals.durations.time.saturating_add(earlier)));
        }
    }
    nodes
}
