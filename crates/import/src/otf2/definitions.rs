//! An archive's global definitions, and what they mean for ranks, communicators and times.

use super::record::{Comm, Definition, Group, Location, LocationGroup, Region};
use crate::mpi::Communicator;
use crate::process::{LATEST, rank_in};
use rankscope_format::members::{Members, OUTSIDER};
use rankscope_format::rank::WorldRank;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

pub const PARADIGM_MPI: u8 = 4;
const GROUP_OF_LOCATIONS: u8 = 4;
const GROUP_OF_SELF: u8 = 6;
/// Where the archive does not say when it began.
const SOME_START_NS: u64 = 1 << 40;

#[derive(Default)]
pub struct Definitions {
    pub creator: String,
    ticks_a_second: u64,
    first_tick: u64,
    start_ns: u64,
    strings: FxHashMap<u32, String>,
    nodes: FxHashMap<u32, u32>,
    processes: FxHashMap<u32, LocationGroup>,
    pub locations: FxHashMap<u64, Location>,
    pub regions: FxHashMap<u32, Region>,
    /// The location of each rank. It is kept apart, since EZTrace gives its id to another group too.
    world: Vec<u64>,
    groups: FxHashMap<u32, Group>,
    comms: FxHashMap<u32, Comm>,
}

impl Definitions {
    pub fn add(&mut self, definition: Definition) {
        match definition {
            Definition::Creator(creator) => self.creator = creator,
            Definition::Clock { ticks_a_second, first_tick, unix_ns } => {
                (self.ticks_a_second, self.first_tick) = (ticks_a_second, first_tick);
                self.start_ns = if (SOME_START_NS..LATEST / 2).contains(&unix_ns) {
                    unix_ns
                } else {
                    SOME_START_NS
                };
            }
            Definition::String(id, text) => _ = self.strings.insert(id, text),
            Definition::Node { id, name } => _ = self.nodes.insert(id, name),
            Definition::Process(id, it) => _ = self.processes.insert(id, it),
            Definition::Location(id, it) => _ = self.locations.insert(id, it),
            Definition::Region(id, it) => _ = self.regions.insert(id, it),
            Definition::Group(_, it)
                if (it.kind, it.paradigm) == (GROUP_OF_LOCATIONS, PARADIGM_MPI) =>
            {
                self.world = it.members
            }
            Definition::Group(id, it) => _ = self.groups.insert(id, it),
            Definition::Comm(id, it) => _ = self.comms.insert(id, it),
        }
    }

    pub fn string(&self, id: u32) -> &str {
        self.strings.get(&id).map_or("", String::as_str)
    }

    /// None for one that cannot be true.
    pub fn time(&self, ticks: u64) -> Option<u64> {
        let since_first = (i128::from(ticks) - i128::from(self.first_tick)) * 1_000_000_000;
        let time =
            i128::from(self.start_ns) + since_first.checked_div(self.ticks_a_second.into())?;
        u64::try_from(time).ok().filter(|&time| time < LATEST)
    }

    /// The location group that is its process.
    pub fn owner(&self, location: &Location) -> u32 {
        self.processes.get(&location.group).and_then(|it| it.creator).unwrap_or(location.group)
    }

    pub fn host(&self, process: u32) -> Option<String> {
        Some(self.string(*self.nodes.get(&self.processes.get(&process)?.node)?).into())
    }

    /// By process.
    pub fn ranks(&self) -> FxHashMap<u32, WorldRank> {
        let each = self.world.iter().zip((0..).map(WorldRank));
        each.filter_map(|(location, rank)| Some((self.owner(self.locations.get(location)?), rank)))
            .collect()
    }

    /// As a member sees it, and whether events name its members by their world ranks.
    pub fn communicator(&self, id: u32, own: WorldRank) -> Option<(Communicator, bool)> {
        let comm = self.comms.get(&id)?;
        let group = self.groups.get(&comm.group).filter(|it| it.paradigm == PARADIGM_MPI)?;
        let ranks = |group: &Group| -> Members {
            group.members.iter().map(|&rank| i32::try_from(rank).unwrap_or(OUTSIDER)).collect()
        };
        let is_self = group.kind == GROUP_OF_SELF;
        let one = if is_self { [own.0 as i32].into_iter().collect() } else { ranks(group) };
        let other =
            comm.other_group.and_then(|it| self.groups.get(&it)).map(ranks).unwrap_or_default();
        let (members, remote) =
            if rank_in(&one, own).is_some() { (one, other) } else { (other, one) };
        let key = FxBuildHasher.hash_one((id, is_self.then_some(own), "OTF2"));
        let is_given = |name: &&str| !name.is_empty() && !name.starts_with("communicator ");
        let name = Some(self.string(comm.name)).filter(is_given).map(String::from);
        let (rank, size) = (rank_in(&members, own)?, members.len());
        Some((Communicator { key, rank, size, members, remote, name }, group.has_world_ranks))
    }
}
