//! Who is who in each communicator, from all ranks' definitions side by side.

use crate::{History, World};
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::event::{ANY_PEER, CommId};
use rankscope_format::ledger::{Definitions, Direction};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// One end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The job-wide rank. None for a member of an NCCL communicator that was not recorded.
    pub rank: Option<u32>,
    /// Tells apart the GPUs of one process: the rank in the NCCL communicator. 0 for MPI.
    pub seat: u32,
}

/// Where a message goes, in terms on which its sender and its receiver agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    pub to: Endpoint,
    /// The communicator's key. None if the recorder has merged it with other freed ones.
    pub comm: Option<u64>,
    /// None for a receive from any source.
    pub from: Option<Endpoint>,
}

#[derive(Default)]
pub struct Membership {
    /// From the key by which newcomers know a grown communicator to everybody else's.
    aliases: FxHashMap<u64, u64>,
    /// For each NCCL communicator, its size and the job-wide rank in each recorded seat.
    seats: FxHashMap<u64, (u32, BTreeMap<u32, u32>)>,
}

impl Membership {
    pub fn new(world: &World, histories: &[History]) -> Self {
        let comms = || {
            let ranks = world.ranks.iter().zip(histories);
            ranks.flat_map(|(rank, history)| {
                history.ledger.definitions.comms.values().map(|entry| (rank.rank, &entry.comm))
            })
        };
        let aliases = comms().filter_map(|(_, comm)| Some((comm.alias?, comm.key))).collect();
        let mut membership = Self { aliases, ..Self::default() };
        for (rank, comm) in comms().filter(|(_, comm)| comm.kind == CommKind::Ccl && comm.size > 0)
        {
            let (size, seats) = membership.seats.entry(membership.key(comm)).or_default();
            *size = comm.size;
            seats.insert(comm.rank, rank);
        }
        membership
    }

    /// The same for all of a communicator's members.
    pub fn key(&self, comm: &Comm) -> u64 {
        self.aliases.get(&comm.key).copied().unwrap_or(comm.key)
    }

    /// The member that `rank` means by `peer`. None if it belongs to another world.
    pub fn peer(&self, rank: u32, comm: &Comm, peer: i32) -> Option<Endpoint> {
        if comm.kind == CommKind::Ccl {
            let seat = peer.try_into().ok()?;
            let rank =
                self.seats.get(&self.key(comm)).and_then(|(_, seats)| seats.get(&seat).copied());
            return Some(Endpoint { rank, seat });
        }
        // An MPI that runs alone inside another launcher's rank takes itself for rank 0.
        let is_self = comm.remote.is_empty() && peer == comm.rank as i32;
        Some(Endpoint { rank: Some(if is_self { rank } else { comm.world_rank(peer)? }), seat: 0 })
    }

    /// The route of a message of `rank`'s. None if it leaves the world, or its communicator's
    /// definition was lost.
    pub fn route(
        &self,
        rank: u32,
        definitions: &Definitions,
        comm: CommId,
        peer: i32,
        direction: Direction,
    ) -> Option<Route> {
        let comm = match comm {
            CommId::NONE => None,
            id => Some(&definitions.comms.get(&id)?.comm),
        };
        let seat = comm.filter(|comm| comm.kind == CommKind::Ccl).map_or(0, |comm| comm.rank);
        let own = Endpoint { rank: Some(rank), seat };
        let other = match comm {
            _ if peer == ANY_PEER => None,
            Some(comm) => Some(self.peer(rank, comm, peer)?),
            None => Some(Endpoint { rank: Some(peer.try_into().ok()?), seat: 0 }),
        };
        let (from, to) =
            if direction == Direction::Sent { (Some(own), other?) } else { (other, own) };
        Some(Route { to, comm: comm.map(|comm| self.key(comm)), from })
    }

    /// For the NCCL communicator that lacks the most: how many members have no recording, of how many.
    pub fn most_unrecorded(&self) -> Option<(u32, u32)> {
        let lacks = self
            .seats
            .values()
            .map(|(size, seats)| (size.saturating_sub(seats.len() as u32), *size));
        lacks.max().filter(|&(missing, _)| missing > 0)
    }
}
