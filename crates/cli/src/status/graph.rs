//! Who waits for whom, in few enough nodes to draw.

use std::collections::{BTreeSet, HashMap};

use rankscope_analysis::hang::{Doing, Verdict};
use serde::Serialize;

use super::Status;
use super::groups::describe;

/// This many culprits each get a node, so that a cycle shows as one.
const MOST_APART: usize = 8;
const MOST_NODES: usize = 24;
/// Of those that one rank waits for.
const MOST_FOLLOWED: usize = 64;

#[derive(Serialize)]
pub struct Graph {
    verdict: Verdict,
    text: Vec<String>,
    nodes: Vec<Node>,
    /// From a node that waits to one that it waits for.
    edges: BTreeSet<(usize, usize)>,
}

#[derive(Serialize)]
struct Node {
    ranks: String,
    doing: String,
    is_culprit: bool,
}

impl Status {
    pub fn graph(&self) -> Graph {
        let (mut groups, are_few) = (Vec::new(), self.diagnosis.culprits.len() <= MOST_APART);
        for (is_culprit, doing, states) in self.grouped() {
            if is_culprit && are_few {
                groups.extend(
                    states.iter().map(|&it| (true, self.activity(it, it.sought), vec![it])),
                );
            } else if states[0].doing != Doing::Finished || is_culprit {
                groups.push((is_culprit, doing, states));
            }
        }
        if groups.len() > MOST_NODES {
            let rest = groups.drain(MOST_NODES - 1..).flat_map(|group| group.2).collect();
            groups.push((false, "in other states".into(), rest));
        }
        let members = || {
            groups
                .iter()
                .enumerate()
                .flat_map(|(node, it)| it.2.iter().map(move |&state| (state, node)))
        };
        let node_of = HashMap::<_, _>::from_iter(members().map(|(state, node)| (state.rank, node)));
        let mut edges = BTreeSet::new();
        for (state, from) in members() {
            let wanted = state.waits_for(MOST_FOLLOWED);
            edges.extend(wanted.iter().filter_map(|rank| Some((from, *node_of.get(rank)?))));
        }
        let node = |(is_culprit, doing, states): (_, _, Vec<_>)| Node {
            ranks: describe(&states),
            doing,
            is_culprit,
        };
        Graph {
            verdict: self.diagnosis.verdict,
            text: self.prose(),
            nodes: groups.into_iter().map(node).collect(),
            edges,
        }
    }
}
