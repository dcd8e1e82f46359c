//! A graph of who waits for whom, in which a node requires all of its children, or any one.

pub type NodeId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Requires {
    All,
    Any,
}

pub struct Node<T> {
    pub label: T,
    pub requires: Requires,
    /// A node that has none, and is not moving, is the end of a chain.
    pub children: Vec<NodeId>,
    pub is_moving: bool,
}

pub struct Graph<T>(pub Vec<Node<T>>);

impl<T> Graph<T> {
    pub fn add(&mut self, label: T, requires: Requires, children: Vec<NodeId>) -> NodeId {
        self.0.push(Node { label, requires, children, is_moving: false });
        self.0.len() - 1
    }

    /// For each node, whether `roots` wait for it, and nothing that moves will release it.
    pub fn stuck(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let blocked = self.blocked(|id| self.0[id].is_moving, |_, _| true);
        let (mut stuck, mut next) = (vec![false; blocked.len()], Vec::from_iter(roots));
        while let Some(id) = next.pop() {
            if blocked[id] && !std::mem::replace(&mut stuck[id], true) {
                next.extend(&self.0[id].children);
            }
        }
        stuck
    }

    /// For each node, whether it would stay blocked if those that `may_move` moved too.
    pub fn blocked_even_if(&self, may_move: impl Fn(&Node<T>) -> bool) -> Vec<bool> {
        self.blocked(|id| self.0[id].is_moving || may_move(&self.0[id]), |_, _| true)
    }

    /// The knots of `among`: the nodes that would wait for each other even if every other node
    /// moved. A cycle with a way out is no knot, and the nodes that wait for a knot are not in it.
    pub fn knots(&self, mut among: Vec<bool>) -> Vec<bool> {
        loop {
            let component = self.components(&among);
            let is_out = |id: NodeId| !among[id] || self.0[id].children.is_empty();
            let left = self.blocked(is_out, |parent, child| component[parent] == component[child]);
            if left == among {
                return left;
            }
            among = left;
        }
    }

    /// The nodes that are never released, starting from the free ones. An edge for which
    /// `binds` is false counts as released.
    fn blocked(
        &self,
        is_free: impl Fn(NodeId) -> bool,
        binds: impl Fn(NodeId, NodeId) -> bool,
    ) -> Vec<bool> {
        let mut parents = vec![Vec::new(); self.0.len()];
        let count = |(id, node): (NodeId, &Node<T>)| {
            let binding = node.children.iter().filter(|&&child| binds(id, child));
            let binding = binding.map(|&child| parents[child].push(id)).count();
            match node.requires {
                _ if is_free(id) => 0,
                _ if node.children.is_empty() => 1,
                Requires::All => binding,
                Requires::Any => usize::from(binding == node.children.len()),
            }
        };
        let mut lacking = Vec::from_iter(self.0.iter().enumerate().map(count));
        let mut released = Vec::from_iter((0..lacking.len()).filter(|&id| lacking[id] == 0));
        while let Some(id) = released.pop() {
            for &parent in &parents[id] {
                released.extend((lacking[parent] == 1).then_some(parent));
                lacking[parent] = lacking[parent].saturating_sub(1);
            }
        }
        lacking.into_iter().map(|count| count > 0).collect()
    }

    /// Names each node's strongly connected component, by Kosaraju's two searches. A chain may be
    /// as long as the job is wide, so neither recurses.
    fn components(&self, among: &[bool]) -> Vec<NodeId> {
        let mut unseen = among.to_vec();
        let (mut finished, mut parents) = (Vec::new(), vec![Vec::new(); among.len()]);
        let mut path = Vec::from_iter((0..among.len()).map(|id| (id, false)));
        while let Some((id, is_done)) = path.pop() {
            if is_done {
                finished.push(id);
            } else if std::mem::take(&mut unseen[id]) {
                path.push((id, true));
                for &child in &self.0[id].children {
                    parents[child].push(id);
                    path.push((child, false));
                }
            }
        }
        let (mut component, mut unnamed) = (Vec::from_iter(0..among.len()), among.to_vec());
        let mut next = Vec::from_iter(finished.into_iter().map(|id| (id, id)));
        while let Some((id, name)) = next.pop() {
            if std::mem::take(&mut unnamed[id]) {
                component[id] = name;
                next.extend(parents[id].iter().map(|&parent| (parent, name)));
            }
        }
        component
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes such as `1&2`, `0|3`, `idle` and `moving`. Returns the stuck ones, and the knots.
    fn solve(nodes: &str) -> (Vec<NodeId>, Vec<NodeId>) {
        let node = |text: &str| Node {
            label: (),
            requires: if text.contains('|') { Requires::Any } else { Requires::All },
            children: text.split(['&', '|']).filter_map(|id| id.parse().ok()).collect(),
            is_moving: text == "moving",
        };
        let graph = Graph(nodes.split(' ').map(node).collect());
        let stuck = graph.stuck(0..graph.0.len());
        let ids = |set: &[bool]| Vec::from_iter((0..set.len()).filter(|&id| set[id]));
        (ids(&stuck), ids(&graph.knots(stuck.clone())))
    }

    #[test]
    fn one_moving_child_releases_only_those_that_need_any() {
        assert_eq!(solve("2&3 2|3 moving idle"), (vec![0, 3], vec![]));
    }

    #[test]
    fn a_cycle_with_a_way_out_is_no_knot() {
        assert!(solve("1|2 0 idle").1.is_empty());
        assert_eq!(solve("1&2 0 idle").1, [0, 1]);
    }

    #[test]
    fn those_behind_a_knot_are_not_in_it() {
        assert_eq!(solve("1 0 0 4|0 3|1"), (vec![0, 1, 2, 3, 4], vec![0, 1]));
        assert_eq!(solve("1 0 3&0 2").1, [0, 1, 2, 3]);
    }
}
