//! The wait-for graph of a job. A collective is one node, so the graph grows with the ranks and not
//! with their pairs.

use super::Awaited;
use super::graph::{Graph, NodeId, Requires};
use super::job::{CommView, Job};
use super::locks::LockTable;
use super::mismatch::Numbering;
use super::pending_messages::PendingMessages;
use super::process::{Process, Target, Wait};
use super::search::HangSearch;
use super::teardown::frees_gpu_comm;
use rankscope_format::functions::{FunctionId, Role};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_format::time::LocalTime;
use rankscope_model::Member;
use rankscope_trace::Liveness;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Stands for whatever is making progress.
const MOVING: NodeId = 0;

pub enum NodeKind<'a> {
    /// The rank's next call, which its waits hold up.
    NextCall(&'a Process<'a>),
    Wait(WorldRank),
    /// The rank is stopped or silent, whatever else it waits for.
    Stopped(WorldRank),
    /// A member that has no recording, or whose last calls are missing from it.
    Unseen(Option<WorldRank>),
    /// Nobody is missing. With the ranks that are still in what their peers have completed.
    Stalled(Vec<WorldRank>),
    /// All or any of its children.
    Group,
}

pub struct WaitNode<'a> {
    pub id: NodeId,
    pub process: &'a Process<'a>,
    pub wait: &'a Wait<'a>,
    /// Empty if it needs nobody else.
    pub dependencies: Vec<Dependency<'a>>,
}

/// One reason why a wait cannot end.
#[derive(Clone)]
pub struct Dependency<'a> {
    pub blockers: Blockers,
    pub awaited: Awaited,
    /// The collective that it is part of, with its number in each order that counts it.
    pub collective: [Option<(CommView<'a>, Numbering, u64)>; 2],
}

impl Dependency<'_> {
    pub fn new(blockers: Blockers, awaited: Awaited) -> Self {
        Self { blockers, awaited, collective: [None; 2] }
    }

    pub fn is_stalled(&self) -> bool {
        self.blockers.is_stalled
    }
}

/// The rank to blame for a node, and that node.
type BlamedNode = (Option<WorldRank>, NodeId);

/// The members that have yet to do their part.
#[derive(Clone)]
pub struct Blockers {
    pub node: NodeId,
    /// In order. The waiter itself may be among them.
    pub ranks: Arc<[WorldRank]>,
    /// There are none, and yet the wait goes on.
    pub is_stalled: bool,
}

/// Names [`Blockers`] that many waits share. Each `comm` is a communicator's key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CacheKey {
    Collective { comm: u64, numbering: Numbering, number: u64, requires: Requires },
    Unnumbered { comm: u64, function: FunctionId, calls: u64 },
    Replay { comm: u64, number: u64 },
    AnySource { comm: u64, is_second_group: bool },
    Lock { comm: u64, target: CommRank, is_shared: bool },
    World(usize, FunctionId),
    Setters,
}

pub struct WaitForGraph<'a> {
    pub job: &'a Job<'a>,
    pub messages: &'a PendingMessages,
    pub locks: &'a LockTable,
    pub nodes: Graph<NodeKind<'a>>,
    /// Whatever has happened within this is moving.
    pub threshold_ns: u64,
    /// If given, a rank that [may be busy](Process::may_be_busy) within this is moving too.
    pub recent_ns: Option<u64>,
    /// The collectives that a call or a request is open on: communicator, order, number and rank.
    pub open_collectives: FxHashSet<(u64, Numbering, u64, WorldRank)>,
    /// Ranks whose GPU is not seen, and that have issued a collective behind one that cannot have
    /// ended.
    pub ahead_of_gpu: FxHashSet<WorldRank>,
    /// In the order of their ranks.
    waits: Vec<WaitNode<'a>>,
    /// Each rank's [`NodeKind::NextCall`]. The nodes of its waits follow it.
    next_calls: FxHashMap<WorldRank, NodeId>,
    shared_blockers: FxHashMap<CacheKey, Blockers>,
}

impl<'a> WaitForGraph<'a> {
    pub fn new(search: &'a HangSearch<'a>, threshold_ns: u64, recent_ns: Option<u64>) -> Self {
        let HangSearch { job, messages, locks } = search;
        let mut graph = Self {
            job,
            messages,
            locks,
            nodes: Graph(Vec::new()),
            threshold_ns,
            recent_ns,
            open_collectives: FxHashSet::default(),
            ahead_of_gpu: FxHashSet::default(),
            waits: Vec::new(),
            next_calls: FxHashMap::default(),
            shared_blockers: FxHashMap::default(),
        };
        graph.leaf(NodeKind::Group);
        graph.nodes.0[MOVING].is_moving = true;
        for process in job.processes {
            let next_call = graph.leaf(NodeKind::NextCall(process));
            graph.next_calls.insert(process.rank, next_call);
            for _ in &process.waits {
                graph.nodes.add(NodeKind::Wait(process.rank), Requires::Any, Vec::new());
            }
            graph.open_collectives.extend(process.ledger.open_transfers().filter_map(|open| {
                let (numbering, number) = Numbering::of_transfer(&open)?;
                Some((job.key_of(process, open.comm)?, numbering, number, process.rank))
            }));
        }
        for process in job.processes {
            let waits = (0..process.waits.len()).map(|index| graph.link_wait(process, index));
            let waits = Vec::from_iter(waits);
            graph.link_next_call(process, &waits);
            graph.waits.extend(waits);
        }
        graph.release_idle_waits();
        graph
    }

    /// An idle wait counts as moving, unless it would go on even if every rank that is in no call came.
    fn release_idle_waits(&mut self) {
        let idle = self.waits.iter().filter(|node| node.process.is_idle_in(node.wait));
        let idle = Vec::from_iter(idle.map(|node| node.id));
        if idle.is_empty() {
            return;
        }
        let blocked = self.nodes.blocked_even_if(|node| match node.label {
            NodeKind::NextCall(process) => {
                let has_died_early = self.job.is_live && process.state.liveness == Liveness::Ended;
                node.children.is_empty() && !process.is_done_sending() && !has_died_early
            }
            NodeKind::Wait(_) => node.children.is_empty(),
            NodeKind::Unseen(_) => true,
            NodeKind::Stopped(_) | NodeKind::Stalled(_) | NodeKind::Group => false,
        });
        idle.into_iter()
            .filter(|&id| !blocked[id])
            .for_each(|id| self.nodes.0[id].is_moving = true);
    }

    /// The node of the wait with this index in [`Process::waits`].
    pub fn wait_node(&self, process: &Process, index: usize) -> NodeId {
        self.next_calls[&process.rank] + 1 + index
    }

    pub fn waits_of(&self, process: &Process) -> &[WaitNode<'a>] {
        let first = self.waits.partition_point(|node| node.process.rank < process.rank);
        &self.waits[first..][..process.waits.len()]
    }

    /// The waits that depend on other ranks.
    pub fn dependent_waits(&self) -> impl Iterator<Item = &WaitNode<'a>> {
        self.waits.iter().filter(|node| !node.dependencies.is_empty())
    }

    /// Those of them that have lasted too long, in a process that ran.
    pub fn overdue(&self) -> impl Iterator<Item = &WaitNode<'a>> {
        let waits = self.dependent_waits();
        waits.filter(|node| node.process.ran_since(node.wait.since) >= self.threshold_ns)
    }

    fn is_recent(&self, process: &Process, time: LocalTime) -> bool {
        process.age(time) < self.threshold_ns
    }

    fn link_wait(&mut self, process: &'a Process<'a>, index: usize) -> WaitNode<'a> {
        let wait = &process.waits[index];
        let mut choices = match &wait.target {
            Target::Transfers(choices) => {
                choices.iter().map(|all| self.on_transfers(process, all)).collect()
            }
            Target::Operation(operation, count) => {
                vec![Vec::from_iter(self.on_operation(process, index, operation, *count))]
            }
            Target::Untimed(comm) => vec![self.on_untimed(process, *comm)],
        };
        // A transfer that lacks nobody is done by now, unless there is nothing else to wait for.
        if !choices.iter().flatten().all(Dependency::is_stalled) {
            choices.iter_mut().for_each(|all| all.retain(|it| !it.is_stalled()));
        }
        choices.retain(|all| !all.is_empty());
        // Without counts, a request that is done looks like one that is not.
        let may_be_done = self.job.has_lost_events
            && choices.iter().flatten().any(|it| it.awaited.peer.is_some());
        let requires = if may_be_done { Requires::Any } else { Requires::All };
        let nodes = |all: &Vec<Dependency>| all.iter().map(|it| it.blockers.node).collect();
        let id = self.wait_node(process, index);
        self.nodes.0[id].children =
            choices.iter().map(|all| self.group(requires, nodes(all))).collect();
        self.nodes.0[id].is_moving = self.is_recent(process, wait.since);
        WaitNode { id, process, wait, dependencies: choices.concat() }
    }

    /// Links a rank's next call to those of its `waits` that stand in the way.
    fn link_next_call(&mut self, process: &Process, waits: &[WaitNode]) {
        let main = process.main_thread();
        let of_threads = waits.iter().filter(|WaitNode { wait, .. }| {
            let has_lasted =
                !self.is_recent(process, wait.since) && !process.is_in_background(wait);
            wait.thread.is_some() && (wait.thread == main || main.is_none() || has_lasted)
        });
        let of_threads = Vec::from_iter(of_threads.map(|node| node.id));
        // A process that makes no call is taken to be waiting for its GPU, if that is busy.
        let blocks_itself =
            |it: &Dependency| it.blockers.ranks.binary_search(&process.rank).is_ok();
        let of_gpus = waits.iter().filter(|node| match node.wait.target {
            Target::Transfers(_) => false,
            // It has left out one of its own GPUs, and may yet come to that.
            _ if node.dependencies.iter().any(blocks_itself) => false,
            Target::Untimed(_) => !node.dependencies.is_empty(),
            Target::Operation(..) => true,
        });
        let of_gpus = Vec::from_iter(of_gpus.map(|node| node.id));
        let is_leaving =
            of_gpus.is_empty() && process.open_calls().any(|call| frees_gpu_comm(call.function));
        let waits_for_nobody = of_threads.is_empty() && of_gpus.is_empty();
        let is_moving = self.is_recent(process, process.progressed()) && !process.main_is_waiting()
            || self.is_recent(process, process.gpu_progressed()) && waits_for_nobody
            || waits_for_nobody && process.is_in_idle_region(None)
            || self.recent_ns.is_some_and(|recent_ns| process.may_be_busy(recent_ns));
        let mut children = if process.is_done_sending() || is_leaving {
            Vec::new()
        } else if waits_for_nobody && process.is_log_incomplete() {
            vec![self.leaf(NodeKind::Unseen(Some(process.rank)))]
        } else if of_threads.is_empty() {
            of_gpus
        } else {
            vec![self.group(Requires::Any, of_threads)]
        };
        let is_silent = process.state.liveness == Liveness::Silent && self.job.is_live;
        if (is_silent || process.state.liveness == Liveness::Stopped) && !children.is_empty() {
            children.push(self.leaf(NodeKind::Stopped(process.rank)));
        }
        let node = &mut self.nodes.0[self.next_calls[&process.rank]];
        node.children = children;
        node.is_moving = is_moving && !is_silent && !process.is_finished;
    }

    fn leaf(&mut self, kind: NodeKind<'a>) -> NodeId {
        self.nodes.add(kind, Requires::All, Vec::new())
    }

    fn group(&mut self, requires: Requires, children: Vec<NodeId>) -> NodeId {
        match children[..] {
            [only] => only,
            _ => self.nodes.add(NodeKind::Group, requires, children),
        }
    }

    /// The node for a rank's next message, or next collective, on a communicator. A thread other
    /// than the main one counts only while it is busy with just that.
    pub fn next_call(&mut self, rank: Option<WorldRank>, comm: u64, is_collective: bool) -> NodeId {
        let Some(process) = self.job.process(rank) else {
            return self.leaf(NodeKind::Unseen(rank));
        };
        let is_message = |role| matches!(role, Role::Send | Role::Recv | Role::SendRecv);
        let has_thread_for_it = process.state.liveness != Liveness::Silent
            && !process.is_finished
            && !process.main_is_waiting()
            && process.other_threads().any(|open| {
                self.is_recent(process, open.progressed)
                    && self.job.key_of(process, open.comm) == Some(comm)
                    && !(is_collective && open.left.is_some_and(|it| is_message(it.function.role)))
            });
        if has_thread_for_it { MOVING } else { self.next_calls[&process.rank] }
    }

    /// Takes one or more nodes.
    pub fn blocked_by(&mut self, requires: Requires, nodes: Vec<BlamedNode>) -> Blockers {
        let mut ranks = Vec::from_iter(nodes.iter().filter_map(|(rank, _)| *rank));
        ranks.sort_unstable();
        ranks.dedup();
        let node = self.group(requires, nodes.into_iter().map(|(_, node)| node).collect());
        Blockers { node, ranks: ranks.into(), is_stalled: false }
    }

    /// The [next calls](Self::next_call) of `members`. Without any, the wait has stalled.
    pub fn blocked_by_calls(
        &mut self,
        requires: Requires,
        members: impl IntoIterator<Item = Member>,
        comm: u64,
        is_collective: bool,
    ) -> Blockers {
        let node = |Member { rank, .. }| (rank, self.next_call(rank, comm, is_collective));
        match Vec::from_iter(members.into_iter().map(node)) {
            nodes if nodes.is_empty() => self.stalled([]),
            nodes => self.blocked_by(requires, nodes),
        }
    }

    /// `holders` are still in what their peers have completed.
    pub fn stalled(&mut self, holders: impl IntoIterator<Item = WorldRank>) -> Blockers {
        let node = self.leaf(NodeKind::Stalled(holders.into_iter().collect()));
        Blockers { node, ranks: [].into(), is_stalled: true }
    }

    pub fn cached(&mut self, key: CacheKey, make: impl FnOnce(&mut Self) -> Blockers) -> Blockers {
        if let Some(known) = self.shared_blockers.get(&key) {
            return known.clone();
        }
        let blockers = make(self);
        self.shared_blockers.insert(key, blockers.clone());
        blockers
    }
}
