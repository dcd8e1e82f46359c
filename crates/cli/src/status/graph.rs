//! Who waits for whom, in few enough nodes to draw.

use std::collections::{BTreeSet, HashMap};

use rankscope_analysis::hang::{RankActivity, Verdict};
use serde::Serialize;

use super::Status;
use super::groups::Group;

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
        let has_few_culprits = self.diagnosis.culprits.len() <= MOST_APART;
        let mut groups = Vec::new();
        for group in self.grouped() {
            if group.is_culprit && has_few_culprits {
                groups.extend(group.states.iter().map(|state| self.group_of_one(state, true)));
            } else if group.is_culprit || group.states[0].activity != RankActivity::Finished {
                groups.push(group);
            }
        }
        if groups.len() > MOST_NODES {
            let states = groups.drain(MOST_NODES - 1..).flat_map(|group| group.states).collect();
            groups.push(Group { is_culprit: false, activity: "in other states".into(), states });
        }
        let members = groups.iter().enumerate();
        let members =
            members.flat_map(|(node, it)| it.states.iter().map(move |state| (state, node)));
        let node_of: HashMap<_, _> = members.clone().map(|(it, node)| (it.rank, node)).collect();
        let mut edges = BTreeSet::new();
        for (state, from) in members {
            let awaited = state.waits_for(MOST_FOLLOWED);
            edges.extend(awaited.iter().filter_map(|rank| Some((from, *node_of.get(rank)?))));
        }
        let node = |Group { is_culprit, activity, states }| Node {
            ranks: self.ranks_of(&states),
            doing: activity,
            is_culprit,
        };
        let text = self.prose();
        let nodes = groups.into_iter().map(node).collect();
        Graph { verdict: self.diagnosis.verdict, text, nodes, edges }
    }
}
