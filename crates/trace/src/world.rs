//! Worlds: the processes of one launch, each under its job-wide rank, on one clock.

use crate::process::{End, Process};
use crate::replay::{self, History};
use rankscope_format::ledger::{Definitions, Observer};
use rankscope_format::process::{Identity, RankSource};
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, HashSet};

#[derive(Debug, Default)]
pub struct World {
    /// The ranks that have a recording, in order.
    pub ranks: Vec<Rank>,
    /// How many ranks there should be, where MPI or the launcher said.
    pub size: Option<u32>,
    /// Processes that made only queries and have no rank of their own, such as data loaders.
    pub bystanders: usize,
}

#[derive(Debug)]
pub struct Rank {
    pub rank: u32,
    pub identity: Identity,
    pub end: End,
    /// Added to this process's clock, it gives the time since the world began.
    offset: u64,
    pub(crate) process: Process,
}

impl World {
    /// Every rank's history, in the order of `ranks`, on all cores.
    pub fn histories(&self) -> Vec<History> {
        self.ranks.par_iter().map(|rank| rank.replay(&mut ())).collect()
    }
}

impl Rank {
    /// Reads the rank's events from first to last. Their times are on the process's own clock.
    pub fn replay(&self, observer: &mut impl Observer) -> History {
        replay::replay(&self.process, &self.identity, 0, observer)
    }

    /// The definitions in force at the end, at the cost of the last segment alone.
    pub fn definitions(&self) -> Definitions {
        let earlier = self.process.segments.len().saturating_sub(1);
        replay::replay(&self.process, &self.identity, earlier, &mut ()).ledger.definitions
    }

    /// Nanoseconds since the world's first process started. Ranks on one host agree exactly, and
    /// hosts as well as their real-time clocks do.
    pub fn world_time(&self, time: u64) -> u64 {
        (time.wrapping_add(self.offset) as i64).max(0) as u64
    }
}

/// A process, before it has been given a place.
struct Applicant {
    process: Process,
    identity: Identity,
}

/// Equal for all processes of a world. Launchers reuse names, so it may be for several worlds.
type Launch = (String, String);

struct Claim {
    rank: u32,
    size: Option<u32>,
}

impl Applicant {
    fn launch(&self) -> Launch {
        let Identity { run, launch, .. } = &self.identity;
        // Inside a launcher that we do not know, every rank has had a `run` of its own.
        let standing = self.process.standing;
        let is_in_unknown_launcher =
            launch.key.is_empty() && standing.source == RankSource::Mpi && standing.size > 1;
        (if is_in_unknown_launcher { String::new() } else { run.clone() }, launch.key.clone())
    }

    fn claim(&self, trust_launcher: bool) -> Claim {
        let (standing, launch) = (self.process.standing, &self.identity.launch);
        match (standing.source, launch.rank) {
            (RankSource::Mpi, _) if standing.size > 1 || !launch.is_torchrun() => {
                Claim { rank: standing.rank, size: Some(standing.size) }
            }
            (_, Some(rank)) if trust_launcher => Claim { rank, size: launch.size },
            _ => Claim { rank: standing.rank, size: None },
        }
    }

    fn is_bystander(&self) -> bool {
        self.process.standing.source == RankSource::None
    }
}

pub fn sort_into_worlds(processes: Vec<Process>) -> Vec<World> {
    let mut launches = BTreeMap::<Launch, Vec<Applicant>>::new();
    for applicant in applicants(processes) {
        launches.entry(applicant.launch()).or_default().push(applicant);
    }
    let mut worlds: Vec<_> = launches.into_values().flat_map(split_launch).collect();
    // A launcher may ask for NCCL's version before it starts the ranks. That makes it no world.
    let is_idle = |world: &World| {
        world.ranks.iter().all(|rank| rank.process.standing.source == RankSource::None)
    };
    let idle_runs: Vec<_> = {
        let busy: HashSet<_> = worlds.iter().filter(|world| !is_idle(world)).map(run_of).collect();
        worlds.extract_if(.., |world| is_idle(world) && busy.contains(&run_of(world))).collect()
    };
    worlds.sort_by_key(|world| world.ranks.iter().map(|rank| rank.identity.unix_ns).min());
    for idle in idle_runs {
        if let Some(world) = worlds.iter_mut().find(|world| run_of(world) == run_of(&idle)) {
            world.bystanders += idle.ranks.len() + idle.bystanders;
        }
    }
    worlds.iter_mut().for_each(align_clocks);
    worlds
}

fn run_of(world: &World) -> Option<String> {
    world.ranks.first().map(|rank| rank.identity.run.clone())
}

/// A process whose identity is damaged borrows that of the last to start before its last beat.
fn applicants(processes: Vec<Process>) -> Vec<Applicant> {
    let stand_in = |process: &Process| {
        let mut parts = process.stem.rsplitn(3, '-').skip(1);
        let (pid, host) =
            (parts.next().and_then(|pid| pid.parse().ok()), parts.next().unwrap_or_default());
        let end = process.last_beat.as_ref().map(|beat| beat.now).unwrap_or_default();
        let others = processes
            .iter()
            .filter_map(|other| Some((other.stem.starts_with(host), other.identity.as_ref()?)));
        let nearest = others.max_by_key(|(is_near, other)| {
            (*is_near, other.started.ns <= end.ns, other.started.ns)
        });
        let mut identity = nearest.map_or_else(
            || Identity { started: end, ..Identity::default() },
            |(_, other)| other.clone(),
        );
        (identity.host, identity.pid, identity.launch.rank) = (host.into(), pid.unwrap_or(0), None);
        identity
    };
    let identities: Vec<_> = processes
        .iter()
        .map(|process| process.identity.clone().unwrap_or_else(|| stand_in(process)))
        .collect();
    processes
        .into_iter()
        .zip(identities)
        .map(|(process, identity)| Applicant { process, identity })
        .collect()
}

/// Places the processes in the order in which they started. A rank that is taken begins a new world.
fn split_launch(mut applicants: Vec<Applicant>) -> Vec<World> {
    applicants.sort_by_key(|applicant| (applicant.is_bystander(), applicant.identity.unix_ns));
    let trust_launcher = !tasks_have_workers(&applicants);
    let mut worlds: Vec<(World, HashSet<u32>)> = Vec::new();
    for applicant in applicants {
        let Claim { rank, size } = applicant.claim(trust_launcher);
        let fits = |(world, taken): &(World, HashSet<u32>)| {
            !taken.contains(&rank)
                && world.size.zip(size).is_none_or(|(size, claimed)| size == claimed)
        };
        match worlds.last_mut() {
            Some(last) if fits(last) => {}
            Some((world, _)) if applicant.is_bystander() => {
                world.bystanders += 1;
                continue;
            }
            _ => worlds.push(Default::default()),
        }
        if let Some((world, taken)) = worlds.last_mut() {
            let Applicant { process, identity } = applicant;
            taken.insert(rank);
            world.size = world.size.or(size);
            world.ranks.push(Rank { rank, identity, end: process.end(), offset: 0, process });
        }
    }
    worlds.iter_mut().for_each(|(world, _)| world.ranks.sort_by_key(|rank| rank.rank));
    worlds.into_iter().map(|(world, _)| world).collect()
}

/// Whether the launcher's tasks started workers of their own, which all inherit one rank.
fn tasks_have_workers(applicants: &[Applicant]) -> bool {
    let mut ccl_ranks = HashMap::new();
    applicants.iter().any(|Applicant { process, identity }| {
        let (standing, launch) = (process.standing, &identity.launch);
        standing.source == RankSource::Ccl
            && launch.size.is_none_or(|size| size < standing.size)
            && *ccl_ranks.entry(launch.rank).or_insert(standing.rank) != standing.rank
    })
}

fn align_clocks(world: &mut World) {
    let mut to_unix = HashMap::new();
    for Rank { identity, offset, .. } in &mut world.ranks {
        let clock = (identity.host.clone(), identity.clock.clone());
        *offset =
            *to_unix.entry(clock).or_insert(identity.unix_ns.wrapping_sub(identity.opened.ns));
    }
    let starts = world.ranks.iter().map(|rank| rank.identity.started.ns.wrapping_add(rank.offset));
    let origin = starts.min().unwrap_or(0);
    world.ranks.iter_mut().for_each(|rank| rank.offset = rank.offset.wrapping_sub(origin));
}
