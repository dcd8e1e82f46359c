//! How far apart any two clocks may be, from what is known of some pairs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::OnceLock;

/// With more clocks than this, a row for each would take too much memory.
const MOST_ROWS: usize = 2048;
const UNBOUNDED: u64 = u64::MAX;

/// For each clock: other clocks, each with a number of nanoseconds.
type Graph = Vec<Vec<(u32, u64)>>;

/// Bounds add up along a chain of clocks, so the best between two is a shortest path.
#[derive(Debug, Default)]
pub struct ClockErrors {
    ahead: Graph,
    behind: Graph,
    rows: Vec<OnceLock<Vec<u64>>>,
}

impl ClockErrors {
    /// Each of `bounds` is `(a, b, ns)`: at one moment, b's job time exceeds a's by at most `ns`.
    pub fn new(clocks: usize, bounds: impl IntoIterator<Item = (u32, u32, u64)>) -> Self {
        let (mut ahead, mut behind) = (vec![Vec::new(); clocks], vec![Vec::new(); clocks]);
        for (a, b, ns) in bounds {
            ahead[a as usize].push((b, ns));
            behind[b as usize].push((a, ns));
        }
        Self { ahead, behind, rows: vec![OnceLock::new(); clocks] }
    }

    /// For each clock: how far it may be ahead of `reference`, and how far behind.
    pub fn against(&self, reference: usize) -> impl Iterator<Item = [Option<u64>; 2]> {
        let [ahead, behind] = [&self.ahead, &self.behind].map(|graph| distances(graph, reference));
        ahead.into_iter().zip(behind).map(|both| <[u64; 2]>::from(both).map(bounded))
    }

    pub fn between(&self, a: usize, b: usize) -> Option<u64> {
        if a == b {
            return Some(0);
        }
        if self.rows.len() <= MOST_ROWS {
            return bounded(self.row(a)[b]);
        }
        let direct = |a: usize, b: usize| {
            let (list, other) = match self.ahead[a].len() <= self.behind[b].len() {
                true => (&self.ahead[a], b),
                false => (&self.behind[b], a),
            };
            list.iter().find(|edge| edge.0 as usize == other).map_or(UNBOUNDED, |edge| edge.1)
        };
        let through_first = self.row(0)[a].saturating_add(self.row(0)[b]);
        bounded(direct(a, b).max(direct(b, a)).min(through_first))
    }

    fn row(&self, clock: usize) -> &[u64] {
        let worse = |[ahead, behind]: [Option<u64>; 2]| Some(ahead?.max(behind?));
        self.rows[clock].get_or_init(|| {
            self.against(clock).map(|both| worse(both).unwrap_or(UNBOUNDED)).collect()
        })
    }
}

fn bounded(ns: u64) -> Option<u64> {
    (ns != UNBOUNDED).then_some(ns)
}

fn distances(graph: &Graph, from: usize) -> Vec<u64> {
    let mut best = vec![UNBOUNDED; graph.len()];
    let mut frontier = BinaryHeap::from([Reverse((0u64, from))]);
    best[from] = 0;
    while let Some(Reverse((so_far, clock))) = frontier.pop() {
        if so_far > best[clock] {
            continue;
        }
        for &(next, ns) in &graph[clock] {
            let (next, total) = (next as usize, so_far.saturating_add(ns));
            if total < best[next] {
                best[next] = total;
                frontier.push(Reverse((total, next)));
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_add_up_and_one_side_is_not_enough() {
        for clocks in [5, MOST_ROWS + 1] {
            let bounds = [(0, 1, 5), (1, 0, 3), (1, 2, 10), (2, 1, 20), (2, 3, 1)];
            let errors = ClockErrors::new(clocks, bounds);
            let pairs = [(4, 4), (0, 1), (2, 1), (0, 2), (2, 3), (0, 4)];
            let expected = [Some(0), Some(5), Some(20), Some(23), None, None];
            assert_eq!(pairs.map(|(a, b)| errors.between(a, b)), expected);
            assert_eq!(errors.against(0).nth(3), Some([Some(16), None]));
        }
    }
}
