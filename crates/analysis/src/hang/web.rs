//! The wait-for graph of a job. A collective is one node, so it grows with the ranks and not with
//! their pairs.

use super::Sought;
use super::agreement::Track;
use super::directory::{Directory, Member, View};
use super::graph::{Graph, Id, Needs};
use super::mail::Mail;
use super::subject::{On, Subject, Wait};
use rankscope_format::functions::{Api, FunctionId, Role};
use rankscope_format::ledger::Call;
use rankscope_trace::Presence;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Stands for whatever is making progress.
const MOVING: Id = 0;

/// What a node stands for. The number is a subject's place.
#[derive(Clone, Debug)]
pub enum Part {
    /// The rank's next call.
    Host(usize),
    Wait(usize),
    /// The rank is stopped or silent, whatever else it waits for.
    Held(usize),
    /// A member that has no recording, or whose last steps are missing from it.
    Unseen(Option<u32>),
    /// Nobody is missing. With the ranks that hold what their peers have completed.
    Stalled(Arc<[u32]>),
    Joint,
}

/// One reason why a wait cannot end.
#[derive(Clone)]
pub struct Need<'a> {
    pub lack: Lack,
    pub sought: Sought,
    /// The collective that it is part of, in each order that counts it.
    pub points: [Option<(View<'a>, Track, u64)>; 2],
}

/// Members that have yet to do their part.
#[derive(Clone)]
pub struct Lack {
    pub node: Id,
    /// In order. The waiter itself may be among them.
    pub ranks: Arc<[u32]>,
    pub is_stalled: bool,
}

/// Names a [`Lack`] that many waits share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Meeting {
    Collective(u64, Track, u64, Needs),
    /// So many calls of a function that has no number on its communicator.
    Calls(u64, FunctionId, u64),
    Replay(u64, u64),
    Anybody(u64),
    World(FunctionId),
}

pub struct Web<'a> {
    pub directory: &'a Directory<'a>,
    pub mail: &'a Mail,
    pub graph: Graph<Part>,
    /// By subject and wait. A wait that needs nobody else has none.
    pub needs: Vec<Vec<Vec<Need<'a>>>>,
    /// Each subject's [`Part::Host`]. Its waits follow it.
    hosts: Vec<Id>,
    pub patience: u64,
    /// Gives ranks the benefit of the doubt. See [`Subject::may_be_busy`].
    lately: Option<u64>,
    meetings: FxHashMap<Meeting, Lack>,
    /// The collectives that a call or a request is open on: communicator, number and rank.
    pub entered: FxHashSet<(u64, u64, u32)>,
    /// Subjects that have issued a collective behind one that cannot have ended, unseen on the GPU.
    pub ahead_of_gpu: FxHashSet<usize>,
}

impl<'a> Web<'a> {
    /// Whatever has happened within `patience` nanoseconds is moving.
    pub fn new(
        directory: &'a Directory<'a>,
        mail: &'a Mail,
        patience: u64,
        lately: Option<u64>,
    ) -> Self {
        let (needs, hosts, meetings, entered, ahead_of_gpu) = Default::default();
        let graph = Graph(Vec::new());
        let mut web = Self {
            directory,
            mail,
            graph,
            needs,
            hosts,
            patience,
            lately,
            meetings,
            entered,
            ahead_of_gpu,
        };
        web.graph.add(Part::Joint, Needs::All, Vec::new());
        web.graph.0[MOVING].is_moving = true;
        for (index, subject) in directory.subjects.iter().enumerate() {
            web.hosts.push(web.graph.add(Part::Host(index), Needs::All, Vec::new()));
            for _ in &subject.waits {
                web.graph.add(Part::Wait(index), Needs::Any, Vec::new());
            }
            web.entered.extend(subject.open_transfers().filter_map(|open| {
                Some((directory.key(subject.comm(open.comm)?), open.collective?, subject.rank.rank))
            }));
        }
        for (index, subject) in directory.subjects.iter().enumerate() {
            let needs = (0..subject.waits.len()).map(|wait| web.tie_wait(index, wait)).collect();
            web.needs.push(needs);
            web.tie_host(index);
        }
        web
    }

    pub fn wait_node(&self, subject: usize, wait: usize) -> Id {
        self.hosts[subject] + 1 + wait
    }

    /// The waits that depend on other ranks: each with its subject's place, and its needs.
    pub fn waits(&self) -> impl Iterator<Item = (Id, usize, &[Need<'a>])> {
        let each = self.needs.iter().enumerate().flat_map(move |(subject, waits)| {
            let waits = waits.iter().enumerate();
            waits.map(move |(wait, needs)| (self.wait_node(subject, wait), subject, &needs[..]))
        });
        each.filter(|(_, _, needs)| !needs.is_empty())
    }

    /// The waits that have lasted too long in a process that ran, or only the `sure` ones of them.
    pub fn overdue(&self, sure: bool) -> impl Iterator<Item = (Id, &'a Subject<'a>, &'a Wait<'a>)> {
        let waits = self.waits().map(|(id, index, _)| {
            let subject = &self.directory.subjects[index];
            (id, subject, &subject.waits[id - self.wait_node(index, 0)])
        });
        waits.filter(move |(_, subject, wait)| {
            subject.ran_since(wait.since) >= self.patience && (wait.is_sure() || !sure)
        })
    }

    pub fn is_lenient(&self) -> bool {
        self.lately.is_some()
    }

    fn is_recent(&self, subject: &Subject, time: u64) -> bool {
        subject.age(time) < self.patience
    }

    fn tie_wait(&mut self, index: usize, place: usize) -> Vec<Need<'a>> {
        let subject = &self.directory.subjects[index];
        let wait = &subject.waits[place];
        let mut choices = match &wait.on {
            On::Transfers(choices) => {
                choices.iter().map(|all| self.needs_of_transfers(index, all)).collect()
            }
            On::Operation(operation, count) => {
                vec![Vec::from_iter(self.need_of_operation(index, place, operation, *count))]
            }
            On::Untimed(comm) => vec![self.needs_of_untimed(index, *comm)],
        };
        // What has all it needs is done, or would be by now, unless there is nothing else.
        if choices.iter().flatten().any(|need| !need.lack.is_stalled) {
            choices.iter_mut().for_each(|all| all.retain(|need| !need.lack.is_stalled));
        }
        choices.retain(|all| !all.is_empty());
        let nodes = |all: &Vec<Need>| all.iter().map(|need| need.lack.node).collect();
        // Without counts, a request that is done looks like one that is not.
        let is_in_doubt = |need: &Need| need.sought.peer.is_some() && self.directory.is_lossy;
        let needs = if choices.iter().flatten().any(is_in_doubt) { Needs::Any } else { Needs::All };
        let children = choices.iter().map(|all| self.join(needs, nodes(all))).collect();
        let (id, is_moving) = (self.wait_node(index, place), self.is_recent(subject, wait.since));
        (self.graph.0[id].children, self.graph.0[id].is_moving) = (children, is_moving);
        choices.concat()
    }

    /// What stands between a rank and its next call.
    fn tie_host(&mut self, index: usize) {
        let subject = &self.directory.subjects[index];
        let main = subject.main().map(|main| main.thread.id);
        let nodes = |is_wanted: &dyn Fn(usize, &Wait) -> bool| {
            let waits = subject.waits.iter().enumerate().filter(|(at, wait)| is_wanted(*at, wait));
            Vec::from_iter(waits.map(|(at, _)| self.wait_node(index, at)))
        };
        let of_threads = nodes(&|_, wait| {
            let has_lasted =
                !self.is_recent(subject, wait.since) && !subject.is_in_background(wait);
            wait.thread.is_some() && (wait.thread == main || main.is_none() || has_lasted)
        });
        // A host that makes no call is taken to be waiting for its GPU, if that is busy.
        let lacks_own = |need: &Need| need.lack.ranks.binary_search(&subject.rank.rank).is_ok();
        let of_gpus = nodes(&|at, wait| match (&wait.on, &self.needs[index][at]) {
            (On::Transfers(_), _) => false,
            // It has left out one of its own GPUs, and may yet come to that.
            (_, needs) if needs.iter().any(lacks_own) => false,
            (On::Untimed(_), needs) => !needs.is_empty(),
            (On::Operation(..), _) => true,
        });
        let is_parting =
            |call: &Call| (call.function.api, call.function.role) == (Api::Ccl, Role::Free);
        let is_parting = of_gpus.is_empty() && subject.open_calls().any(is_parting);
        let is_in_call = main.is_some() && subject.waits.iter().any(|wait| wait.thread == main);
        let is_idle = of_threads.is_empty() && of_gpus.is_empty();
        let mut is_moving = self.is_recent(subject, subject.progressed()) && !is_in_call
            || self.is_recent(subject, subject.gpu_progressed()) && is_idle
            || self.lately.is_some_and(|lately| subject.may_be_busy(lately));
        let mut children = match of_threads.is_empty() {
            _ if subject.has_retired() || is_parting => Vec::new(),
            _ if is_idle && subject.is_out_of_sight() => vec![self.unseen(Some(subject.rank.rank))],
            true => of_gpus,
            false => vec![self.join(Needs::Any, of_threads)],
        };
        let is_silent_alone =
            subject.glimpse.presence == Presence::Silent && self.directory.is_live;
        if is_silent_alone || subject.glimpse.presence == Presence::Stopped {
            is_moving &= !is_silent_alone;
            if !children.is_empty() {
                children.push(self.graph.add(Part::Held(index), Needs::All, Vec::new()));
            }
        }
        let node = &mut self.graph.0[self.hosts[index]];
        (node.children, node.is_moving) = (children, is_moving && !subject.is_finished);
    }

    pub fn join(&mut self, needs: Needs, children: Vec<Id>) -> Id {
        match children[..] {
            [only] => only,
            _ => self.graph.add(Part::Joint, needs, children),
        }
    }

    fn unseen(&mut self, rank: Option<u32>) -> Id {
        self.graph.add(Part::Unseen(rank), Needs::All, Vec::new())
    }

    /// The node for a rank's next message, or next collective, on a communicator. A thread other
    /// than the main one counts only while it is busy with just that.
    pub fn next_call(&mut self, rank: Option<u32>, comm: u64, is_collective: bool) -> Id {
        let Some(index) = self.directory.find(rank) else { return self.unseen(rank) };
        let subject = &self.directory.subjects[index];
        let main = subject.main().map(|main| main.thread.id);
        let is_served = subject.glimpse.presence != Presence::Silent
            && !subject.is_finished
            && subject.waits.iter().all(|wait| wait.thread.is_none() || wait.thread != main)
            && subject.threads.iter().any(|open| {
                let is_busy =
                    Some(open.thread.id) != main && self.is_recent(subject, open.progressed);
                let sends = |role| matches!(role, Role::Send | Role::Recv | Role::SendRecv);
                is_busy
                    && subject.comm(open.comm).is_some_and(|own| self.directory.key(own) == comm)
                    && !(is_collective && open.left.is_some_and(|left| sends(left.function.role)))
            });
        if is_served { MOVING } else { self.hosts[index] }
    }

    /// `nodes` is not empty.
    pub fn lack(&mut self, needs: Needs, nodes: Vec<(Option<u32>, Id)>) -> Lack {
        let mut ranks = Vec::from_iter(nodes.iter().filter_map(|(rank, _)| *rank));
        ranks.sort_unstable();
        ranks.dedup();
        let node = self.join(needs, nodes.into_iter().map(|(_, node)| node).collect());
        Lack { node, ranks: ranks.into(), is_stalled: false }
    }

    pub fn lack_of_calls(
        &mut self,
        needs: Needs,
        members: impl IntoIterator<Item = Member>,
        comm: u64,
        is_collective: bool,
    ) -> Lack {
        let node = |Member { rank, .. }| (rank, self.next_call(rank, comm, is_collective));
        match Vec::from_iter(members.into_iter().map(node)) {
            nodes if nodes.is_empty() => self.stalled([]),
            nodes => self.lack(needs, nodes),
        }
    }

    pub fn stalled(&mut self, holders: impl IntoIterator<Item = u32>) -> Lack {
        let label = Part::Stalled(holders.into_iter().collect());
        Lack {
            node: self.graph.add(label, Needs::All, Vec::new()),
            ranks: [].into(),
            is_stalled: true,
        }
    }

    pub fn shared(&mut self, meeting: Meeting, make: impl FnOnce(&mut Self) -> Lack) -> Lack {
        if let Some(known) = self.meetings.get(&meeting) {
            return known.clone();
        }
        let lack = make(self);
        self.meetings.insert(meeting, lack.clone());
        lack
    }
}
