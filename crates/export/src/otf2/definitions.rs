//! The archive's global definitions, which are gathered while its events are written.

use super::sys::{Archive, Definition, UNDEFINED};
use indexmap::{IndexMap, IndexSet};
use rankscope_format::definition::{Comm, CommKind};
use rankscope_format::functions::{Api, Flow, Function, Pattern, Role};
use rankscope_format::members::Members;
use rankscope_format::rank::WorldRank;
use rankscope_model::Model;
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::io;

const PARADIGM_USER: u8 = 1;
const PARADIGM_MPI: u8 = 4;
const PARADIGM_CUDA: u8 = 5;
const ROLE_FUNCTION: u8 = 1;
const ROLE_CODE: u8 = 4;
const ROLE_BARRIER: u8 = 15;
const ROLE_ONE_TO_ALL: u8 = 23;
const ROLE_ALL_TO_ONE: u8 = 24;
const ROLE_ALL_TO_ALL: u8 = 25;
const ROLE_OTHER_COLLECTIVE: u8 = 26;
const ROLE_POINT_TO_POINT: u8 = 28;
const ROLE_ARTIFICIAL: u8 = 31;
/// Of a location, and of the group that it is in.
const ON_HOST: u8 = 1;
const ON_GPU: u8 = 2;
const GROUP_OF_LOCATIONS: u8 = 4;
const GROUP_OF_RANKS: u8 = 5;

pub struct Otf2Definitions<'a> {
    model: &'a Model,
    size: u32,
    regions: Numbered<Region>,
    /// By key.
    comms: IndexMap<u64, &'a Comm, FxBuildHasher>,
    /// By id. That of a rank's first thread is the rank.
    pub locations: BTreeMap<u64, Location>,
    pub end: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Region {
    name: String,
    role: u8,
    paradigm: u8,
}

pub struct Location {
    pub name: String,
    pub rank: u32,
    pub device: Option<u32>,
    pub events: u64,
}

/// Numbers things from 0, as they come.
type Numbered<T> = IndexSet<T, FxBuildHasher>;

impl Region {
    pub fn of_call(function: &Function) -> Self {
        let paradigm = match function.api {
            Api::Mpi => PARADIGM_MPI,
            Api::Ccl => PARADIGM_CUDA,
            Api::Torch | Api::Shmem => PARADIGM_USER,
        };
        let role = match function.role {
            _ if function.api.runs_on_gpu() => ROLE_FUNCTION,
            Role::Send | Role::Recv | Role::SendRecv | Role::MatchedRecv => ROLE_POINT_TO_POINT,
            Role::Collective(Pattern::Barrier) => ROLE_BARRIER,
            Role::Collective(pattern) => match pattern.flow() {
                Flow::RootToAll => ROLE_ONE_TO_ALL,
                Flow::AllToRoot => ROLE_ALL_TO_ONE,
                Flow::AllToAll => ROLE_ALL_TO_ALL,
                Flow::SomeToSome | Flow::Unknown => ROLE_OTHER_COLLECTIVE,
            },
            _ => ROLE_FUNCTION,
        };
        Self { name: function.name.clone(), role, paradigm }
    }

    pub fn of_user(name: &str) -> Self {
        Self { name: name.into(), role: ROLE_CODE, paradigm: PARADIGM_USER }
    }

    /// Score-P's name for it, which Scalasca and Cube know.
    pub fn untraced() -> Self {
        let name = "MEASUREMENT OFF".into();
        Self { name, role: ROLE_ARTIFICIAL, paradigm: PARADIGM_USER }
    }

    pub fn on_gpu(name: String) -> Self {
        Self { name, role: ROLE_FUNCTION, paradigm: PARADIGM_CUDA }
    }
}

impl<'a> Otf2Definitions<'a> {
    pub fn new(model: &'a Model, size: u32) -> Self {
        Self {
            model,
            size,
            regions: Numbered::default(),
            comms: IndexMap::default(),
            locations: BTreeMap::new(),
            end: 0,
        }
    }

    pub fn region(&mut self, region: Region) -> u32 {
        number(&mut self.regions, region)
    }

    /// All locations share it, whichever programs they run, since Cube wants one call tree.
    pub fn root(&mut self) -> u32 {
        let program = self.model.ranks.first().map(|rank| &*rank.log.identity.program);
        let name = program.filter(|name| !name.is_empty()).unwrap_or("program").into();
        self.region(Region { name, role: ROLE_FUNCTION, paradigm: PARADIGM_USER })
    }

    /// None unless it is MPI's, and all its members are of this world.
    pub fn comm(&mut self, comm: &'a Comm) -> Option<u32> {
        let key = self.model.communicators.key(comm);
        let mut all = comm.members.iter().chain(comm.remote.iter());
        let is_in_world = |rank: Option<WorldRank>| rank.is_some_and(|rank| rank.0 < self.size);
        if !self.comms.contains_key(&key) && comm.kind == CommKind::Mpi && all.all(is_in_world) {
            self.comms.insert(key, comm);
        }
        self.comms.get_index_of(&key).map(|id| id as u32)
    }

    /// Returns the number of events.
    pub fn write(mut self, archive: &Archive) -> io::Result<u64> {
        // Communicators are made of all ranks' first threads, recorded or not.
        for rank in 0..self.size {
            if let Entry::Vacant(missing) = self.locations.entry(rank.into()) {
                archive.close_writer(archive.writer(rank.into())?)?;
                missing.insert(Location { name: "main".into(), rank, device: None, events: 0 });
            }
        }
        let start = self.model.ranks.first().map_or(0, |first| {
            let identity = &first.log.identity;
            identity.unix_ns.saturating_sub(first.job_time(identity.opened.time).0)
        });
        archive.define(Definition::Clock { length: self.end + 1, unix_ns: start })?;
        let mut strings = Strings { archive, known: Numbered::default() };
        let mpi = strings.id("MPI")?;
        archive.define(Definition::Paradigm { paradigm: PARADIGM_MPI, name: mpi })?;
        self.write_locations(archive, &mut strings)?;
        for (id, &Region { ref name, role, paradigm }) in (0..).zip(&self.regions) {
            let (name, about) = (strings.id(name)?, strings.id("")?);
            // Scalasca knows MPI's regions by this, and not by their paradigm.
            let file = if paradigm == PARADIGM_MPI { mpi } else { UNDEFINED };
            archive.define(Definition::Region { id, name, about, role, paradigm, file })?;
        }
        self.write_comms(archive, &mut strings)?;
        Ok(self.locations.values().map(|location| location.events).sum())
    }

    fn write_locations(&self, archive: &Archive, strings: &mut Strings) -> io::Result<()> {
        const MACHINE: u32 = 0;
        let mut hosts = Numbered::default();
        let host =
            |rank| self.model.rank(WorldRank(rank)).map_or("unknown", |it| &*it.log.identity.host);
        let nodes = Vec::from_iter((0..self.size).map(|rank| 1 + number(&mut hosts, host(rank))));
        let name = strings.id("machine")?;
        archive.define(Definition::Node { id: MACHINE, name, class: name, parent: UNDEFINED })?;
        for (id, host) in (1..).zip(hosts) {
            let (name, class) = (strings.id(host)?, strings.id("node")?);
            archive.define(Definition::Node { id, name, class, parent: MACHINE })?;
        }

        let mut processes = Numbered::from_iter((0..self.size).map(|rank| (rank, None)));
        let owners = self.locations.values().map(|it| number(&mut processes, (it.rank, it.device)));
        let owners = Vec::from_iter(owners);
        for (id, (rank, device)) in (0..).zip(processes) {
            let (name, kind, creator) = match device {
                None => (format!("MPI Rank {rank}"), ON_HOST, UNDEFINED),
                Some(device) => (format!("GPU {device} of rank {rank}"), ON_GPU, rank),
            };
            let (name, node) = (strings.id(&name)?, nodes[rank as usize]);
            archive.define(Definition::Process { id, name, kind, node, creator })?;
        }
        for ((&id, location), process) in self.locations.iter().zip(owners) {
            let (name, events) = (strings.id(&location.name)?, location.events);
            let kind = location.device.map_or(ON_HOST, |_| ON_GPU);
            archive.define(Definition::Location { id, name, kind, events, process })?;
        }
        Ok(())
    }

    fn write_comms(&self, archive: &Archive, strings: &mut Strings) -> io::Result<()> {
        let (name, mut groups) = (strings.id("")?, 0..);
        let mut group = |kind, members: Vec<u64>| {
            let (id, paradigm) = (groups.next().unwrap_or_default(), PARADIGM_MPI);
            let members = &members;
            archive.define(Definition::Group { id, name, kind, paradigm, members }).map(|()| id)
        };
        group(GROUP_OF_LOCATIONS, (0..self.size.into()).collect())?;
        let mut of_ranks = |ranks: &Members| {
            group(GROUP_OF_RANKS, ranks.iter().flatten().map(|rank| rank.0.into()).collect())
        };
        for (id, comm) in (0..).zip(self.comms.values()) {
            let is_world = id == 0
                && !comm.is_inter()
                && comm.members.iter().eq((0..self.size).map(WorldRank).map(Some));
            let name = if is_world { "MPI_COMM_WORLD" } else { &format!("communicator {id}") };
            let name = strings.id(name)?;
            let group = of_ranks(&comm.members)?;
            let remote = comm.is_inter().then(|| of_ranks(&comm.remote)).transpose()?;
            archive.define(Definition::Comm { id, name, group, remote })?;
        }
        Ok(())
    }
}

/// Defines each string before its first use.
struct Strings<'a> {
    archive: &'a Archive,
    known: Numbered<String>,
}

impl Strings<'_> {
    fn id(&mut self, text: &str) -> io::Result<u32> {
        let (id, is_new) = self.known.insert_full(text.into());
        if is_new {
            self.archive.define(Definition::String { id: id as u32, text })?;
        }
        Ok(id as u32)
    }
}

fn number<T: Eq + Hash>(all: &mut Numbered<T>, item: T) -> u32 {
    all.insert_full(item).0 as u32
}
