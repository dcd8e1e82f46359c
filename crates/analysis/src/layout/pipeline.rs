//! Finds pipelines: chains of ranks, all of one length, in which each rank receives an item, works on
//! it, and passes it on.
//!
//! The traffic of a halo exchange along a line has the same shape. But its ranks send without waiting
//! for what they receive, or else with no work in between.

use rankscope_format::rank::WorldRank;
use rankscope_ledger::Direction;
use rankscope_model::first_pass::MessageSeries;
use rankscope_model::{Model, Pair, RankSet};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A pair with less than this part of the busiest pair's bytes only sets the job up, or reports.
const STRAY_TRAFFIC: u64 = 100;
/// The work on one item, over all the stages that pass it on, is at least this part of the time from
/// one item to the next.
const LEAST_WORK: f64 = 0.1;

pub struct Pipeline {
    /// Each from its first stage to its last.
    pub chains: Vec<Vec<WorldRank>>,
    /// What the first chain's first stage sent.
    pub items: u64,
    pub item_bytes: u64,
}

struct Links<'a> {
    model: &'a Model,
    pairs: FxHashMap<(WorldRank, WorldRank), &'a Pair>,
}

impl Pipeline {
    pub fn of(model: &Model) -> Option<Self> {
        let pairs = || model.traffic.pairs.iter().filter(|pair| pair.from != pair.to);
        let least =
            pairs().map(|pair| pair.bytes).max().filter(|_| !model.lacks_ranks())? / STRAY_TRAFFIC;
        let pairs = pairs().filter(|pair| pair.bytes >= least).map(|it| ((it.from, it.to), it));
        let links = Links { model, pairs: pairs.collect() };
        let chains = links.lines()?.into_iter().map(|line| links.in_order_of_flow(line));
        let chains: Vec<_> = chains.collect::<Option<_>>()?;
        let first = chains.first()?;
        let &Pair { messages, bytes, .. } = *links.pairs.get(&(first[0], first[1]))?;
        let is_even = chains.iter().all(|chain| chain.len() == first.len());
        is_even.then(|| Self { chains, items: messages, item_bytes: bytes / messages.max(1) })
    }

    pub fn stages(&self) -> Vec<RankSet> {
        let stage = |at| self.chains.iter().map(|chain| chain[at]).collect();
        (0..self.chains[0].len()).map(stage).collect()
    }

    pub fn name_stage(&self, ranks: &RankSet) -> Option<String> {
        let stages = self.stages();
        Some(match stages.iter().position(|stage| stage == ranks)? + 1 {
            1 => "the first pipeline stage".into(),
            stage if stage == stages.len() => "the last pipeline stage".into(),
            stage => format!("pipeline stage {stage} of {}", stages.len()),
        })
    }
}

impl Links<'_> {
    /// None unless every rank lies on a line of two or more, with no branch.
    fn lines(&self) -> Option<Vec<Vec<WorldRank>>> {
        let mut peers = BTreeMap::<WorldRank, Vec<WorldRank>>::new();
        for (rank, peer) in self.pairs.keys().flat_map(|&(from, to)| [(from, to), (to, from)]) {
            let known = peers.entry(rank).or_default();
            if !known.contains(&peer) {
                known.push(peer);
            }
            if known.len() > 2 {
                return None;
            }
        }
        let mut lines = Vec::new();
        for (&end, next) in peers.iter().filter(|(_, peers)| peers.len() == 1) {
            let (mut line, mut before, mut here) = (vec![end, next[0]], end, next[0]);
            while let Some(&next) = peers[&here].iter().find(|&&peer| peer != before) {
                line.push(next);
                (before, here) = (here, next);
            }
            // Each line is found from both of its ends, and a ring from none.
            lines.extend((end < here).then_some(line));
        }
        (lines.iter().map(Vec::len).sum::<usize>() == self.model.ranks.len()).then_some(lines)
    }

    fn in_order_of_flow(&self, line: Vec<WorldRank>) -> Option<Vec<WorldRank>> {
        let reversed = Vec::from_iter(line.iter().rev().copied());
        match (self.passes_items(&line), self.passes_items(&reversed)) {
            (Some(()), None) => Some(line),
            (None, Some(())) => Some(reversed),
            _ => None,
        }
    }

    /// Whether items go down the chain. If anything comes back, they turn at its end and go all the way up.
    fn passes_items(&self, chain: &[WorldRank]) -> Option<()> {
        let mut route = chain.to_vec();
        if chain.windows(2).any(|link| self.pairs.contains_key(&(link[1], link[0]))) {
            route.extend(chain.iter().rev().skip(1));
        }
        let sends = self.series(chain[1], route.get(2).copied()?, Direction::Sent)?;
        // Two hosts that take turns may as well be a client and its server.
        if chain.len() == 2 && !sends.is_on_gpu {
            return None;
        }
        let mut work = 0u64;
        for hop in route.windows(3) {
            work = work.saturating_add(self.time_to_pass_on(hop[0], hop[1], hop[2])?);
        }
        let intervals = sends.count.checked_sub(1).filter(|&count| count > 0)?;
        let period = sends.last?.saturating_sub(sends.first?) / intervals;
        (work as f64 >= LEAST_WORK * period as f64).then_some(())
    }

    /// From receiving the first item to sending it on, or the same for the last. The first messages
    /// may be a handshake, and a job may have been killed before its last were sent. None if the rank
    /// did not wait for either.
    fn time_to_pass_on(&self, from: WorldRank, rank: WorldRank, to: WorldRank) -> Option<u64> {
        let received = self.series(rank, from, Direction::Received)?;
        let sent = self.series(rank, to, Direction::Sent)?;
        let between = |received: Option<u64>, sent: Option<u64>| sent?.checked_sub(received?);
        let messages = |link| self.pairs.get(&link).map(|pair| pair.messages);
        let has_drained = messages((from, rank))? == messages((rank, to))?;
        let last = between(received.last, sent.last).filter(|_| has_drained);
        between(received.first, sent.first)
            .max(last)
            .filter(|_| received.is_on_gpu == sent.is_on_gpu)
    }

    /// The longest one with `peer`. NCCL's calls only enqueue, so their times say nothing.
    fn series(&self, id: WorldRank, peer: WorldRank, way: Direction) -> Option<&MessageSeries> {
        let rank = self.model.rank(id)?;
        let is_wanted = |series: &&MessageSeries| {
            rank.definitions().comm(series.comm).is_some_and(|comm| {
                let other = self.model.communicators.peer(id, comm, series.peer);
                (series.direction, series.is_on_gpu) == (way, comm.runs_on_gpu())
                    && other.is_some_and(|other| other.rank == Some(peer))
            })
        };
        rank.notes.neighbours.series.iter().filter(is_wanted).max_by_key(|series| series.count)
    }
}
