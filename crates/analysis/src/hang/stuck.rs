//! Reads the wait-for graph: is anybody stuck, and who is to blame?

use super::graph::NodeId;
use super::mismatch::{self, Mismatch, Numbering};
use super::process::Wait;
use super::wait_for_graph::{Dependency, NodeKind, WaitForGraph, WaitNode};
use super::{Awaited, CycleLink, Explanation, Fact, Standstill, Verdict};
use super::{culprits, facts};
use rankscope_format::functions::{Lineage, Role};
use rankscope_format::rank::WorldRank;
use rankscope_trace::Liveness;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

pub type Ranks = BTreeSet<WorldRank>;

pub struct Conclusion {
    pub verdict: Verdict,
    pub culprits: Ranks,
    pub explanation: Explanation,
}

impl Conclusion {
    pub fn new(verdict: Verdict, culprits: Ranks, explanation: Explanation) -> Self {
        Self { verdict, culprits, explanation }
    }

    pub fn unknown(explanation: Explanation) -> Self {
        Self::new(Verdict::Unknown, Ranks::new(), explanation)
    }
}

impl From<Mismatch> for Conclusion {
    fn from(found: Mismatch) -> Self {
        Self::new(Verdict::Mismatch, found.culprits(), Explanation::Mismatch(found))
    }
}

pub struct Hang {
    /// That of the graph alone.
    pub conclusion: Conclusion,
    /// The one to give in its place.
    pub narrowed: Option<Conclusion>,
    pub facts: Vec<Fact>,
    /// The keys of the communicators in whose collectives ranks are stuck.
    pub comms: BTreeSet<u64>,
    /// The ranks that have a wait which nothing will end.
    pub waiters: Ranks,
    /// How many of them wait for a culprit itself.
    pub direct: usize,
    /// Since the last of them made progress.
    pub quiet_ns: u64,
    /// The part of that which is beyond the threshold.
    pub overdue_ns: u64,
    /// Every wait that is overdue is for a message from any source.
    pub only_listens: bool,
    /// It is one only if ranks that may be working, or their other threads, never do their part.
    pub in_doubt: bool,
}

impl Hang {
    /// Whether it would not resolve, however long one waited.
    pub fn is_certain(&self) -> bool {
        matches!(self.conclusion.verdict, Verdict::Deadlock | Verdict::Mismatch)
    }

    pub fn standstill(&self, is_dump: bool) -> Standstill {
        let culprits = &self.narrowed.as_ref().unwrap_or(&self.conclusion).culprits;
        let indirect = self.waiters.difference(culprits).count() - self.direct;
        Standstill { ns: (!is_dump).then_some(self.quiet_ns), direct: self.direct, indirect }
    }
}

/// The ranks at which the chains of waiting end.
#[derive(Default)]
struct ChainEnds {
    /// They wait for nobody, and yet make no call.
    idle: Ranks,
    finished: Ranks,
    stopped: Ranks,
    unseen: BTreeSet<Option<WorldRank>>,
    /// They are still in what their peers have completed.
    holders: Ranks,
}

pub struct StuckNodes<'a> {
    pub graph: &'a WaitForGraph<'a>,
    /// By node.
    is_stuck: Vec<bool>,
}

pub fn find_hang(graph: &WaitForGraph) -> Option<Hang> {
    // Where ranks get the benefit of the doubt, a thread that may work between polls is not stuck.
    let roots =
        || graph.overdue().filter(|it| graph.recent_ns.is_none() || it.wait.is_only_waiting());
    let stuck = StuckNodes { graph, is_stuck: graph.nodes.stuck(roots().map(|it| it.id)) };
    let stuck_roots = || roots().filter(|it| stuck.is_stuck[it.id]);
    let waiters = Ranks::from_iter(stuck.dependencies().map(|(rank, _)| rank));
    if waiters.is_empty() {
        return None;
    }
    let conclusion = find_mismatch(graph, stuck.dependencies().map(|(_, it)| it))
        .or_else(|| stuck.deadlock())
        .unwrap_or_else(|| stuck.follow_chains());
    let mut facts = facts::of_hang(&stuck, &conclusion.culprits);
    if let Explanation::Stalled(Awaited { comm: Some(comm), .. }) = conclusion.explanation {
        facts.extend(facts::stalled_connections(graph.job, comm));
    }
    let narrowed = culprits::narrow(&stuck, &conclusion, &facts);
    let culprits = &narrowed.as_ref().unwrap_or(&conclusion).culprits;
    let direct = stuck.dependencies_on(culprits).map(|(rank, _)| rank);
    let direct = FxHashSet::from_iter(direct.filter(|it| !culprits.contains(it))).len();
    let collectives = stuck.dependencies().flat_map(|(_, it)| it.collective.iter().flatten());
    let comms = collectives.map(|(view, ..)| view.shared.key).collect();
    let quiet_ns = stuck_roots().map(|it| it.process.ran_since(it.wait.since)).min()?;
    let only_listens = stuck_roots().all(|it| it.wait.is_for_any_source());
    let overdue_ns = quiet_ns.saturating_sub(graph.threshold_ns);
    Some(Hang {
        conclusion,
        narrowed,
        facts,
        comms,
        waiters,
        direct,
        quiet_ns,
        overdue_ns,
        only_listens,
        in_doubt: false,
    })
}

/// A mismatch in one of the collectives that `dependencies` are part of, or before it.
pub fn find_mismatch<'a>(
    graph: &WaitForGraph,
    dependencies: impl Iterator<Item = &'a Dependency<'a>>,
) -> Option<Conclusion> {
    let mut by_comm = BTreeMap::<(u32, Numbering), (_, BTreeSet<u64>, u64)>::new();
    for dependency in dependencies {
        for &(view, numbering, number) in dependency.collective.iter().flatten() {
            let entry = by_comm.entry((view.shared.name.number, numbering));
            let (_, numbers, last_stalled) = entry.or_insert((view.shared, BTreeSet::new(), 0));
            numbers.insert(number);
            // An earlier difference that all have left explains a collective that lacks nobody.
            if dependency.is_stalled() {
                *last_stalled = number.max(*last_stalled);
            }
        }
    }
    by_comm.into_iter().find_map(|((_, numbering), (shared, numbers, last_stalled))| {
        mismatch::first(graph.job, shared, numbering, &numbers, last_stalled).map(Conclusion::from)
    })
}

impl<'a> StuckNodes<'a> {
    /// Those that are stuck, each with the rank that waits.
    pub fn dependencies(&self) -> impl Iterator<Item = (WorldRank, &'a Dependency<'a>)> {
        let waits = self.graph.dependent_waits().filter(|node| self.is_stuck[node.id]);
        let all = waits.flat_map(|node| node.dependencies.iter().map(|it| (node.process.rank, it)));
        all.filter(|(_, it)| self.is_stuck[it.blockers.node])
    }

    pub fn dependencies_on(
        &self,
        ranks: &Ranks,
    ) -> impl Iterator<Item = (WorldRank, &'a Dependency<'a>)> {
        // All who wait in one collective share a list, which may be as long as the job is wide.
        let mut known = FxHashMap::<NodeId, bool>::default();
        self.dependencies().filter(move |(_, Dependency { blockers, .. })| {
            let includes = || blockers.ranks.iter().any(|rank| ranks.contains(rank));
            match blockers.ranks.len() {
                0 | 1 => includes(),
                _ => *known.entry(blockers.node).or_insert_with(includes),
            }
        })
    }

    /// Of all that waits for `ranks`, the operation that is most worth naming, and who waits in it.
    fn awaited_of(&self, ranks: &Ranks) -> Option<(Awaited, WorldRank)> {
        let all = self.dependencies_on(ranks).map(|(rank, it)| (it.awaited, rank));
        let is_shutdown = |it: &Awaited| matches!(it.function.role, Role::Finalize | Role::Free);
        all.min_by_key(|(awaited, _)| (is_shutdown(awaited), awaited.number.is_none()))
    }

    fn deadlock(&self) -> Option<Conclusion> {
        let is_in_knot = self.graph.nodes.knots(self.is_stuck.clone());
        let on_cycle = self.graph.dependent_waits().filter(|node| is_in_knot[node.id]);
        let mut links = BTreeMap::<WorldRank, CycleLink>::new();
        for WaitNode { process, dependencies, .. } in on_cycle {
            let in_knot = dependencies.iter().find(|it| is_in_knot[it.blockers.node]);
            let &Dependency { ref blockers, awaited, .. } = in_knot.unwrap_or(&dependencies[0]);
            // What waits behind the rank's own operation says less than that operation.
            if links.get(&process.rank).is_none_or(|link| link.waits_for.is_empty()) {
                let (rank, waits_for) = (process.rank, blockers.ranks.clone());
                links.insert(rank, CycleLink { rank, awaited, waits_for });
            }
        }
        let culprits = Ranks::from_iter(links.keys().copied());
        let cycle = Explanation::Cycle(links.into_values().collect(), None);
        (!culprits.is_empty()).then(|| Conclusion::new(Verdict::Deadlock, culprits, cycle))
    }

    fn follow_chains(&self) -> Conclusion {
        let job = self.graph.job;
        let ChainEnds { mut idle, mut finished, stopped, unseen, holders } = self.chain_ends();
        // A launcher that is told to end the job may let a rank out of `MPI_Finalize` as it goes.
        let was_let_out = job.processes.iter().filter(|process| {
            process.is_finished && process.log.exit().is_some_and(|exit| exit.from_outside)
        });
        idle.extend(was_let_out.filter_map(|process| finished.take(&process.rank)));
        // The first traced call starts a recording, so those without one have not made that call.
        let is_first_call =
            |it: Awaited| matches!(it.function.role, Role::Init | Role::Create(Lineage::Orphan));
        let unseen_ranks = Ranks::from_iter(unseen.iter().flatten().copied());
        if self.dependencies_on(&unseen_ranks).any(|(_, it)| is_first_call(it.awaited)) {
            idle.extend(unseen_ranks.iter().filter(|&&rank| job.process(Some(rank)).is_none()));
        }
        let stalled = self.dependencies().filter(|(_, it)| it.is_stalled());
        let stalled =
            stalled.min_by_key(|(rank, it)| (it.awaited.peer.is_some(), !holders.contains(rank)));
        let absent = |verdict, ranks: Ranks| {
            let explanation = Explanation::Absent(self.awaited_of(&ranks));
            Conclusion::new(verdict, ranks, explanation)
        };
        let behind = self.behind_on_unseen_gpus(&idle);
        idle.retain(|rank| !behind.contains(rank));
        if !finished.is_empty() {
            absent(Verdict::Died, finished)
        } else if !idle.is_empty() {
            absent(Verdict::Absent, idle)
        } else if !behind.is_empty() {
            let awaited = self.awaited_of(&behind).map(|(awaited, _)| awaited);
            let explanation = Explanation::Behind(Vec::from_iter(behind), awaited);
            Conclusion::new(Verdict::Stalled, Ranks::new(), explanation)
        } else if !unseen.is_empty() {
            let awaited = self.awaited_of(&unseen_ranks).map(|(awaited, _)| awaited);
            let awaited = awaited.or_else(|| self.dependencies().next().map(|(_, it)| it.awaited));
            Conclusion::unknown(Explanation::Unseen(unseen_ranks.into_iter().collect(), awaited))
        } else if let Some((_, &Dependency { awaited, .. })) = stalled
            && (awaited.peer.is_none() || stopped.is_empty())
        {
            Conclusion::new(Verdict::Stalled, holders, Explanation::Stalled(awaited))
        } else {
            absent(Verdict::Absent, stopped)
        }
    }

    /// Those of the `idle` that may as well be victims. A rank can be waiting for an earlier
    /// operation, which another rank's GPU holds up, while ranks that do not wait for their GPUs
    /// issue more.
    fn behind_on_unseen_gpus(&self, idle: &Ranks) -> Ranks {
        let ahead = self.dependencies().filter(|(rank, _)| self.graph.ahead_of_gpu.contains(rank));
        let lists =
            FxHashMap::from_iter(ahead.map(|(_, it)| (it.blockers.node, &it.blockers.ranks)));
        let may_wait_for_gpu = |&rank: &WorldRank| {
            self.graph.job.process(Some(rank)).is_some_and(|process| {
                process.has_unseen_gpu_work
                    && process.state.liveness != Liveness::Stopped
                    && process.waits.iter().all(Wait::is_untimed)
            })
        };
        let blockers = lists.into_values().flat_map(|ranks| ranks.iter().copied());
        blockers.filter(|rank| idle.contains(rank) && may_wait_for_gpu(rank)).collect()
    }

    fn chain_ends(&self) -> ChainEnds {
        let mut ends = ChainEnds::default();
        let nodes = self.graph.nodes.0.iter().zip(&self.is_stuck);
        for (node, _) in nodes.filter(|&(node, &is_stuck)| is_stuck && node.children.is_empty()) {
            match &node.label {
                NodeKind::NextCall(it) if it.is_finished => ends.finished.extend([it.rank]),
                NodeKind::NextCall(it) => ends.idle.extend([it.rank]),
                NodeKind::Wait(rank) => ends.idle.extend([rank]),
                NodeKind::Stopped(rank) => ends.stopped.extend([rank]),
                NodeKind::Unseen(rank) => ends.unseen.extend([rank]),
                NodeKind::Stalled(holders) => ends.holders.extend(holders),
                NodeKind::Group => {}
            }
        }
        ends
    }
}
