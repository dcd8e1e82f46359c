//! Who is who in each communicator, from all ranks' definitions side by side.

use rankscope_format::definition::Comm;
use rankscope_format::event::CommId;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{Definitions, Direction};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A member of a communicator: a process or, where a process can be several, one of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// None if it is of another world, or has no recording that would say who it is.
    pub rank: Option<WorldRank>,
    /// Tells apart the GPUs of one process. None in a communicator that lists its members.
    pub comm_rank: Option<CommRank>,
}

/// Where a message goes, in terms on which its sender and its receiver agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    pub to: Member,
    /// The communicator's key. None if the recorder has merged it with other freed ones.
    pub comm: Option<u64>,
    /// None for a receive from any source.
    pub from: Option<Member>,
}

#[derive(Default)]
pub struct Communicators {
    /// From the key by which newcomers know a grown communicator to everybody else's.
    aliases: FxHashMap<u64, u64>,
    numbers: FxHashMap<u64, u64>,
    /// For each one that does not list its members: its size, and those that have a recording.
    recorded: FxHashMap<u64, (u32, BTreeMap<CommRank, WorldRank>)>,
}

impl Member {
    /// A whole process.
    pub fn process(rank: Option<WorldRank>) -> Self {
        Self { rank, comm_rank: None }
    }

    /// The one that `rank` is in its own `comm`.
    pub fn own(rank: WorldRank, comm: &Comm) -> Self {
        Self { rank: Some(rank), comm_rank: (!lists_members(comm)).then_some(comm.rank) }
    }
}

impl Communicators {
    /// Takes the ranks in order.
    pub fn new<'a>(ranks: impl Iterator<Item = (WorldRank, &'a Definitions)> + Clone) -> Self {
        let entries = ranks.clone().flat_map(|(_, definitions)| definitions.comms.values());
        let aliases = entries.filter_map(|entry| Some((entry.comm.alias?, entry.comm.key)));
        let mut all = Self { aliases: aliases.collect(), ..Self::default() };
        let mut unfinished = Vec::new();
        for (rank, definitions) in ranks {
            let mut entries = Vec::from_iter(&definitions.comms);
            entries.sort_unstable_by_key(|&(id, _)| id);
            for comm in entries.into_iter().map(|(_, entry)| &entry.comm) {
                let (key, next) = (all.key(comm), all.numbers.len() as u64);
                if comm.size == 0 {
                    unfinished.push(key);
                    continue;
                }
                all.numbers.entry(key).or_insert(next);
                if !lists_members(comm) {
                    let (size, members) = all.recorded.entry(key).or_default();
                    *size = comm.size;
                    members.insert(comm.rank, rank);
                }
            }
        }
        // A diagnosis has no numbers for those that are still being made, and agrees on the others.
        for key in unfinished {
            let next = all.numbers.len() as u64;
            all.numbers.entry(key).or_insert(next);
        }
        all
    }

    /// The same for all of a communicator's members.
    pub fn key(&self, comm: &Comm) -> u64 {
        self.aliases.get(&comm.key).copied().unwrap_or(comm.key)
    }

    /// From 0, in the order in which the lowest rank in each came to know them.
    pub fn number(&self, comm: &Comm) -> Option<u64> {
        self.numbers.get(&self.key(comm)).copied()
    }

    /// In order, and of both groups if it has two. Those of another world are left out, and so are
    /// those that only their own recording could name, if they have none.
    pub fn ranks(&self, comm: &Comm) -> Vec<WorldRank> {
        let mut ranks = Vec::from_iter(comm.members.iter().chain(comm.remote.iter()).flatten());
        if let Some((_, members)) = self.recorded.get(&self.key(comm)) {
            ranks.extend(members.values());
        }
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// The member that `rank` means by `peer`. None if it belongs to another world.
    pub fn peer(&self, rank: WorldRank, comm: &Comm, peer: CommRank) -> Option<Member> {
        peer.position()?;
        if !lists_members(comm) {
            let members = self.recorded.get(&self.key(comm));
            let rank = members.and_then(|(_, members)| members.get(&peer).copied());
            return Some(Member { rank, comm_rank: Some(peer) });
        }
        // An MPI that runs alone inside another launcher's rank takes itself for rank 0.
        let is_self = !comm.is_inter() && peer == comm.rank;
        Some(Member::process(Some(if is_self { rank } else { comm.world_rank(peer)? })))
    }

    /// The route of a message of `rank`'s. None if it leaves the world, or its communicator's
    /// definition was lost.
    pub fn route(
        &self,
        rank: WorldRank,
        definitions: &Definitions,
        comm: CommId,
        peer: CommRank,
        direction: Direction,
    ) -> Option<Route> {
        let comm = if comm == CommId::NONE { None } else { Some(definitions.comm(comm)?) };
        let own = comm.map_or(Member::process(Some(rank)), |comm| Member::own(rank, comm));
        let other = match comm {
            _ if peer == CommRank::ANY => None,
            Some(comm) => Some(self.peer(rank, comm, peer)?),
            None => Some(Member::process(Some(WorldRank(peer.position()?)))),
        };
        let (from, to) = match direction {
            Direction::Sent => (Some(own), other?),
            Direction::Received => (other, own),
        };
        Some(Route { to, comm: comm.map(|comm| self.key(comm)), from })
    }

    /// Of those that do not list their members, the one that lacks the most: how many members have
    /// no recording, of how many.
    pub fn most_unrecorded(&self) -> Option<(u32, u32)> {
        let each = self.recorded.values();
        let missing =
            each.map(|(size, members)| (size.saturating_sub(members.len() as u32), *size));
        missing.max().filter(|&(missing, _)| missing > 0)
    }
}

fn lists_members(comm: &Comm) -> bool {
    comm.kind.api().properties().lists_members
}
