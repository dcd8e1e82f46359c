//! Each communicator with all of its members side by side, and how far each has got on it.

use super::CommName;
use super::subject::Subject;
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::CommId;
use rankscope_format::ledger::CommEntry;
use rankscope_format::ranks::MOST_MEMBERS;
use rankscope_trace::{Presence, World};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// A process, or for NCCL one of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// None if it is of another world, or nothing says who it is.
    pub rank: Option<u32>,
    /// Its rank in an NCCL communicator. 0 for MPI.
    pub seat: u32,
}

/// NCCL's communicators have one definition from the calls, and one from the plugin.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub called: &'a CommEntry,
    pub on_gpu: &'a CommEntry,
}

pub struct Communicator<'a> {
    pub key: u64,
    /// From 0, in the order of the ranks and then of their making.
    pub number: u32,
    pub comm: &'a Comm,
    pub is_world: bool,
    pub seats: FxHashMap<Member, Seat<'a>>,
    /// Some member's counts are too low.
    pub is_lossy: bool,
    members: OnceCell<Vec<Member>>,
    fewest_begun: OnceCell<u64>,
    fewest_enqueued: OnceCell<u64>,
}

impl Communicator<'_> {
    pub fn name(&self) -> CommName {
        CommName { kind: self.comm.kind, number: self.number, is_world: self.is_world }
    }

    /// How many collectives every member has begun.
    pub fn fewest_begun(&self) -> u64 {
        let counts = self.seats.values().map(|seat| seat.called.collectives);
        let is_whole = self.seats.len() >= self.comm.size as usize;
        *self.fewest_begun.get_or_init(|| counts.min().filter(|_| is_whole).unwrap_or(0))
    }

    /// The same on the GPUs, of the members for which NCCL has reported any.
    pub fn fewest_enqueued(&self) -> u64 {
        let counts = self.seats.values().map(|seat| seat.on_gpu.enqueued);
        *self.fewest_enqueued.get_or_init(|| counts.filter(|&count| count > 0).min().unwrap_or(0))
    }
}

pub struct Directory<'a> {
    pub subjects: &'a [Subject<'a>],
    /// The job's ranks, recorded or not.
    pub ranks: Vec<u32>,
    /// Some rank is known to exist still.
    pub is_live: bool,
    pub is_lossy: bool,
    aliases: FxHashMap<u64, u64>,
    comms: FxHashMap<u64, Communicator<'a>>,
    /// The ranks that have split off a communicator, and have yet to learn their seat in it.
    unseated: FxHashMap<u64, Vec<u32>>,
}

impl<'a> Directory<'a> {
    pub fn new(world: &World, subjects: &'a [Subject<'a>]) -> Self {
        let entries = subjects.iter().flat_map(|one| one.ledger.definitions.comms.values());
        let aliases = entries.filter_map(|entry| Some((entry.comm.alias?, entry.comm.key)));
        let (ranks, comms, unseated) = Default::default();
        let is_live = subjects.iter().any(|one| one.glimpse.presence <= Presence::Stopped);
        let is_lossy = subjects.iter().any(Subject::has_lost_events);
        let mut directory = Self {
            subjects,
            ranks,
            is_live,
            is_lossy,
            aliases: aliases.collect(),
            comms,
            unseated,
        };
        subjects.iter().for_each(|subject| directory.enrol(subject));

        // Without a launcher, ranks are numbered by their largest communicator.
        let is_one_each = |comm: &&Communicator| {
            comm.comm.kind == CommKind::Ccl && comm.seats.keys().all(|m| m.rank == Some(m.seat))
        };
        let largest = || directory.comms.values().filter(is_one_each).map(|c| c.comm.size).max();
        let mut ranks =
            Vec::from_iter(0..world.size.or_else(largest).unwrap_or(0).min(MOST_MEMBERS));
        let beyond = world.ranks.partition_point(|rank| (rank.rank as usize) < ranks.len());
        ranks.extend(world.ranks[beyond..].iter().map(|rank| rank.rank));
        Self { ranks, ..directory }
    }

    fn enrol(&mut self, subject: &Subject<'a>) {
        let mut entries = Vec::from_iter(&subject.ledger.definitions.comms);
        entries.sort_by_key(|(id, _)| **id);
        // A copy of MPI_COMM_WORLD is defined after it.
        let mut has_world = false;
        for (_, entry) in entries {
            let (comm, key) = (&entry.comm, self.key(&entry.comm));
            if comm.size == 0 {
                self.unseated.entry(key).or_default().push(subject.rank.rank);
                continue;
            }
            let is_world = (comm.kind, comm.size) == (CommKind::Mpi, subject.glimpse.standing.size)
                && !std::mem::replace(&mut has_world, true);
            let number = self.comms.len() as u32;
            let known = self.comms.entry(key).or_insert_with(|| {
                let (seats, is_lossy, members, fewest_begun, fewest_enqueued) = Default::default();
                Communicator {
                    key,
                    number,
                    comm,
                    is_world,
                    seats,
                    is_lossy,
                    members,
                    fewest_begun,
                    fewest_enqueued,
                }
            });
            known.is_lossy |= subject.has_lost_events();
            let first = Seat { called: entry, on_gpu: entry };
            let seat = known.seats.entry(member(subject, comm)).or_insert(first);
            if entry.collectives > seat.called.collectives {
                seat.called = entry;
            }
            if entry.enqueued > seat.on_gpu.enqueued {
                seat.on_gpu = entry;
            }
        }
    }

    pub fn communicators(&self) -> impl Iterator<Item = &Communicator<'a>> {
        self.comms.values()
    }

    pub fn key(&self, comm: &Comm) -> u64 {
        self.aliases.get(&comm.key).copied().unwrap_or(comm.key)
    }

    /// The place in `subjects` of a rank that has a recording.
    pub fn find(&self, rank: Option<u32>) -> Option<usize> {
        self.subjects.binary_search_by_key(&rank?, |subject| subject.rank.rank).ok()
    }

    pub fn subject(&self, rank: Option<u32>) -> Option<&'a Subject<'a>> {
        Some(&self.subjects[self.find(rank)?])
    }

    /// A communicator as one of its members sees it.
    pub fn view(&self, subject: &Subject<'a>, id: CommId) -> Option<View<'_>> {
        let own = subject.comm(id)?;
        Some(View { shared: self.comms.get(&self.key(own))?, own, me: member(subject, own) })
    }

    /// Both groups, if it has two.
    pub fn members<'b>(&self, shared: &'b Communicator) -> &'b [Member] {
        let Comm { kind, members, remote, .. } = shared.comm;
        shared.members.get_or_init(|| match kind {
            CommKind::Ccl => self.fill_seats(shared),
            _ => {
                let groups = [members, remote].into_iter();
                let ranks = groups.flat_map(|group| (0..group.len()).map(|at| group.get(at)));
                ranks.map(|rank| Member { rank, seat: 0 }).collect()
            }
        })
    }

    /// The member that a call on `view` means by `peer`.
    pub fn peer(&self, view: &View, peer: i32) -> Member {
        match view.own.kind {
            CommKind::Ccl => {
                let member = self.members(view.shared).get(peer as usize).copied();
                member.unwrap_or(Member { rank: None, seat: peer as u32 })
            }
            _ if view.own.remote.is_empty() && peer == view.own.rank as i32 => view.me,
            _ => Member { rank: view.own.world_rank(peer), seat: 0 },
        }
    }

    /// A rank that never came has left no word of its seat. It is known by elimination, when there
    /// are just as many ranks left over as the empty seats need.
    fn fill_seats(&self, shared: &Communicator) -> Vec<Member> {
        let empty = (0..shared.comm.size.min(MOST_MEMBERS)).map(|seat| Member { rank: None, seat });
        let mut members = Vec::from_iter(empty);
        for member in shared.seats.keys() {
            members.get_mut(member.seat as usize).into_iter().for_each(|seat| *seat = *member);
        }
        let seated = FxHashSet::from_iter(shared.seats.keys().filter_map(|member| member.rank));
        let each = shared.seats.len() / seated.len().max(1);
        let vacant = Vec::from_iter(members.iter_mut().filter(|member| member.rank.is_none()));
        let candidates = self.unseated.get(&shared.key).unwrap_or(&self.ranks);
        if !vacant.is_empty() {
            let left = Vec::from_iter(candidates.iter().filter(|rank| !seated.contains(rank)));
            if left.len() * each == vacant.len() {
                (0..).zip(vacant).for_each(|(at, member)| member.rank = Some(*left[at / each]));
            }
        }
        members
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub shared: &'a Communicator<'a>,
    pub own: &'a Comm,
    pub me: Member,
}

fn member(subject: &Subject, comm: &Comm) -> Member {
    let seat = if comm.kind == CommKind::Ccl { comm.rank } else { 0 };
    Member { rank: Some(subject.rank.rank), seat }
}
