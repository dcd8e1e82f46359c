//! All processes side by side: each communicator's members, and how far each has got on it.

use super::CommName;
use super::process::Process;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::CommId;
use rankscope_format::members::MOST_MEMBERS;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{CommEntry, Operation};
use rankscope_model::{Member, Route};
use rankscope_trace::{JoinedWorld, Liveness, WorldInfo};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// A member's counts. NCCL's communicators have one entry from the calls, and one from the plugin.
pub struct MemberEntries<'a> {
    pub called: &'a CommEntry,
    /// That of `called`.
    pub id: CommId,
    pub on_gpu: &'a CommEntry,
}

pub struct Communicator<'a> {
    pub key: u64,
    /// It is numbered from 0, in the order of the ranks and then of their making, as in a model.
    pub name: CommName,
    pub comm: &'a Comm,
    /// The members that have defined it.
    pub recorded: FxHashMap<Member, MemberEntries<'a>>,
    /// Some member's counts are too low.
    pub has_lost_events: bool,
    is_named: bool,
    members: OnceCell<Vec<Member>>,
    fewest_begun: OnceCell<u64>,
    fewest_enqueued: OnceCell<u64>,
}

impl Communicator<'_> {
    /// How many collectives every member has begun.
    pub fn fewest_begun(&self) -> u64 {
        let counts = self.recorded.values().map(|entries| entries.called.collectives);
        let is_whole = self.recorded.len() >= self.comm.size as usize;
        *self.fewest_begun.get_or_init(|| counts.min().filter(|_| is_whole).unwrap_or(0))
    }

    /// The same on the GPUs, of the members for which NCCL has reported any.
    pub fn fewest_enqueued(&self) -> u64 {
        let counts = self.recorded.values().map(|entries| entries.on_gpu.enqueued);
        *self.fewest_enqueued.get_or_init(|| counts.filter(|&count| count > 0).min().unwrap_or(0))
    }
}

/// A communicator as one of its members sees it.
#[derive(Clone, Copy)]
pub struct CommView<'a> {
    pub shared: &'a Communicator<'a>,
    pub own: &'a Comm,
    pub me: Member,
}

impl CommView<'_> {
    pub fn route_to(&self, to: Member) -> Route {
        Route { to, comm: Some(self.shared.key), from: Some(self.me) }
    }

    /// `from` is None for any source.
    pub fn route_from(&self, from: Option<Member>) -> Route {
        Route { to: self.me, comm: Some(self.shared.key), from }
    }
}

#[derive(Default)]
pub struct Job<'a> {
    /// The ranks that have a recording, in order.
    pub processes: &'a [Process<'a>],
    /// The job's ranks, recorded or not.
    pub ranks: Vec<WorldRank>,
    /// Some rank is known to exist still.
    pub is_live: bool,
    pub has_lost_events: bool,
    pub joined: Vec<JoinedWorld>,
    pub comms: FxHashMap<u64, Communicator<'a>>,
    /// From the key by which newcomers know a grown communicator to everybody else's.
    aliases: FxHashMap<u64, u64>,
    /// The ranks that have split off a communicator, and have yet to learn their rank in it.
    joining: FxHashMap<u64, Vec<WorldRank>>,
}

impl<'a> Job<'a> {
    pub fn new(world: &WorldInfo, processes: &'a [Process<'a>]) -> Self {
        let entries = processes.iter().flat_map(|one| one.ledger.definitions.comms.values());
        let aliases = entries.filter_map(|entry| Some((entry.comm.alias?, entry.comm.key)));
        let mut job = Self {
            processes,
            is_live: processes.iter().any(|one| one.state.liveness <= Liveness::Stopped),
            has_lost_events: processes.iter().any(Process::has_lost_events),
            joined: world.joined.clone(),
            aliases: aliases.collect(),
            ..Self::default()
        };
        processes.iter().for_each(|process| job.add_comms_of(process));

        // Without a launcher, ranks are numbered by their largest communicator.
        let has_own_number = |it: &Member| it.comm_rank == it.rank.map(|r| CommRank(r.0 as i32));
        let spanning = job.comms.values().filter(|it| it.recorded.keys().all(has_own_number));
        let size = world.size.or_else(|| spanning.map(|it| it.comm.size).max());
        let size = size.unwrap_or(0).min(MOST_MEMBERS);
        let beyond = processes.iter().map(|process| process.rank).filter(|rank| rank.0 >= size);
        Self { ranks: (0..size).map(WorldRank).chain(beyond).collect(), ..job }
    }

    fn add_comms_of(&mut self, process: &Process<'a>) {
        let mut entries = Vec::from_iter(&process.ledger.definitions.comms);
        entries.sort_by_key(|(id, _)| **id);
        // A copy of MPI_COMM_WORLD is defined after it.
        let mut has_world = false;
        for (&id, entry) in entries {
            let (comm, key) = (&entry.comm, self.key(&entry.comm));
            if comm.size == 0 {
                self.joining.entry(key).or_default().push(process.rank);
                continue;
            }
            let is_world = (comm.kind, comm.size) == (CommKind::Mpi, process.state.rank_info.size)
                && !comm.is_inter()
                && entry.made_by.is_none()
                && !std::mem::replace(&mut has_world, true);
            let (number, definition) = (self.comms.len() as u32, (process.rank, id));
            let name = CommName { kind: comm.kind, number, is_world, key, definition };
            let shared = self.comms.entry(key).or_insert_with(|| Communicator {
                key,
                name,
                comm,
                recorded: FxHashMap::default(),
                has_lost_events: false,
                is_named: false,
                members: OnceCell::new(),
                fewest_begun: OnceCell::new(),
                fewest_enqueued: OnceCell::new(),
            });
            shared.has_lost_events |= process.has_lost_events() || entry.is_miscounted;
            if entry.name.is_some() && !std::mem::replace(&mut shared.is_named, true) {
                shared.name.definition = definition;
            }
            let first = MemberEntries { called: entry, id, on_gpu: entry };
            let known = shared.recorded.entry(Member::own(process.rank, comm)).or_insert(first);
            if entry.collectives > known.called.collectives {
                (known.called, known.id) = (entry, id);
            }
            if entry.enqueued > known.on_gpu.enqueued {
                known.on_gpu = entry;
            }
        }
    }

    fn key(&self, comm: &Comm) -> u64 {
        self.aliases.get(&comm.key).copied().unwrap_or(comm.key)
    }

    /// The same for all of a communicator's members.
    pub fn key_of(&self, process: &Process, id: CommId) -> Option<u64> {
        process.comm(id).map(|comm| self.key(comm))
    }

    /// None if the rank is unknown, or has no recording.
    pub fn process(&self, rank: Option<WorldRank>) -> Option<&'a Process<'a>> {
        let index = self.processes.binary_search_by_key(&rank?, |process| process.rank).ok()?;
        Some(&self.processes[index])
    }

    /// Every rank of the job, as a member of `MPI_COMM_WORLD`.
    pub fn everybody(&self) -> impl Iterator<Item = Member> {
        self.ranks.iter().map(|&rank| Member::process(Some(rank)))
    }

    /// 0 for the world that was asked about, and from 1 for those that were joined to it.
    pub fn world_of(&self, rank: WorldRank) -> usize {
        self.joined.iter().position(|it| it.ranks.contains(&rank.0)).map_or(0, |at| at + 1)
    }

    /// The members of a communicator that have a recording, in its order.
    pub fn recorded<'b>(
        &'b self,
        shared: &'b Communicator<'a>,
    ) -> impl Iterator<Item = (&'a Process<'a>, &'b MemberEntries<'a>)> {
        let members = self.members(shared).iter();
        members.filter_map(|member| self.process(member.rank).zip(shared.recorded.get(member)))
    }

    pub fn view(&self, process: &Process<'a>, id: CommId) -> Option<CommView<'_>> {
        let own = process.comm(id)?;
        let shared = self.comms.get(&self.key(own))?;
        Some(CommView { shared, own, me: Member::own(process.rank, own) })
    }

    /// The [operations](Process::operations) of `process` that are those of `member` on `shared`.
    pub fn operations_on(
        &self,
        process: &Process<'a>,
        shared: &Communicator,
        member: Member,
    ) -> impl Iterator<Item = (usize, &'a Operation)> {
        process.operations().filter(move |(_, operation)| {
            let view = self.view(process, operation.what.comm);
            view.is_some_and(|view| (view.shared.key, view.me) == (shared.key, member))
        })
    }

    /// Both groups, if it has two.
    pub fn members<'b>(&self, shared: &'b Communicator) -> &'b [Member] {
        let Comm { kind, members, remote, .. } = shared.comm;
        shared.members.get_or_init(|| match kind.api().properties().lists_members {
            true => members.iter().chain(remote.iter()).map(Member::process).collect(),
            false => self.infer_members(shared),
        })
    }

    /// The member that a call on `view` means by `peer`.
    pub fn peer(&self, view: &CommView, peer: CommRank) -> Member {
        if !view.own.kind.api().properties().lists_members {
            let known = peer.position().and_then(|at| self.members(view.shared).get(at as usize));
            known.copied().unwrap_or(Member { rank: None, comm_rank: Some(peer) })
        } else if !view.own.is_inter() && peer == view.own.rank {
            view.me
        } else {
            Member::process(view.own.world_rank(peer))
        }
    }

    /// A rank that never joined has not recorded which member it is. That is found by elimination,
    /// when there are just as many ranks left over as the vacant places need.
    fn infer_members(&self, shared: &Communicator) -> Vec<Member> {
        let unknown = |at| Member { rank: None, comm_rank: Some(CommRank(at as i32)) };
        let mut members = Vec::from_iter((0..shared.comm.size.min(MOST_MEMBERS)).map(unknown));
        for member in shared.recorded.keys() {
            let position = member.comm_rank.and_then(CommRank::position);
            if let Some(place) = position.and_then(|at| members.get_mut(at as usize)) {
                *place = *member;
            }
        }
        let joined = FxHashSet::from_iter(shared.recorded.keys().filter_map(|member| member.rank));
        let gpus_each = shared.recorded.len() / joined.len().max(1);
        let vacant = Vec::from_iter(members.iter_mut().filter(|member| member.rank.is_none()));
        let candidates = self.joining.get(&shared.key).unwrap_or(&self.ranks);
        if !vacant.is_empty() {
            let left = Vec::from_iter(candidates.iter().filter(|rank| !joined.contains(rank)));
            if left.len() * gpus_each == vacant.len() {
                (0..).zip(vacant).for_each(|(at, it)| it.rank = Some(*left[at / gpus_each]));
            }
        }
        members
    }
}
