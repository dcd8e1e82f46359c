//! Sorts a recording's processes into worlds, and gives each its rank.
//!
//! Processes never agree on this among themselves. The evidence is the launcher's name for the job,
//! the `run` that started them, the ranks that they claim, and when they lived.

use crate::process::{End, Process};
use crate::{Rank, World, replay};
use rankscope_format::process::{Identity, RankSource};
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

/// Between hosts, lifetimes this far apart may yet have overlapped.
const CLOCK_DISAGREEMENT_NS: u64 = 5_000_000_000;
/// A process that was killed may have lived for this long after its last beat.
const HEARTBEAT_NS: u64 = 1_000_000_000;

/// A process, before it has been given a place.
struct Applicant {
    process: Process,
    identity: Identity,
}

/// A world in the making.
struct Group {
    world: World,
    taken: HashSet<u32>,
    hosts: HashSet<String>,
    /// In real time.
    life: RangeInclusive<u64>,
    has_failure: bool,
}

pub fn sort_into_worlds(processes: Vec<Process>) -> Vec<World> {
    let mut launches = BTreeMap::<String, Vec<Applicant>>::new();
    for applicant in applicants(processes) {
        launches.entry(applicant.identity.launch.key.clone()).or_default().push(applicant);
    }
    let (mut groups, mut unnumbered, mut idle) = (Vec::new(), Vec::new(), Vec::new());
    for mut applicants in launches.into_values() {
        applicants.sort_by_key(|applicant| applicant.identity.unix_ns);
        let trust_launcher = !tasks_have_workers(&applicants);
        let each = applicants.into_iter().map(|applicant| Group::of_one(applicant, trust_launcher));
        let (mut members, others): (Vec<_>, Vec<_>) = each.partition(Group::communicates);
        let (gpu_users, mut askers): (Vec<_>, Vec<_>) =
            others.into_par_iter().partition(Group::has_work);
        let (mut numbered, rest): (Vec<_>, Vec<_>) =
            gpu_users.into_iter().partition(|user| trust_launcher && user.is_one_of_several());
        unnumbered.extend(rest);
        // Where others communicate, GPU work gives first claim to a rank, but starts no world.
        if members.is_empty() {
            // A rank's children inherit its number.
            for process in numbered {
                let is_parent =
                    |earlier: &Group| earlier.taken == process.taken && earlier.outlives(&process);
                if members.iter().any(is_parent) { &mut askers } else { &mut members }
                    .push(process);
            }
        } else {
            numbered.append(&mut askers);
            askers = numbered;
        }
        let mut launch = join_runs(split_runs(members));
        idle.extend(askers.into_iter().filter_map(|asker| place_asker(&mut launch, asker)));
        groups.append(&mut launch);
    }
    let own_worlds = number_by_start(unnumbered, &mut groups);
    groups.extend(own_worlds);
    // A launcher may ask for NCCL's version before it starts the ranks. That makes it no world.
    idle.retain(|asker| {
        let of_its_run = groups.iter_mut().find(|group| group.run() == asker.run());
        of_its_run.map(|group| group.world.bystanders += 1).is_none()
    });
    for asker in idle {
        let of_its_run =
            groups.iter_mut().rfind(|group| group.run() == asker.run() && group.can_hold(&asker));
        match of_its_run {
            Some(group) => group.absorb(asker),
            None => groups.push(asker),
        }
    }

    groups.sort_by_key(|group| *group.life.start());
    let finish = |Group { mut world, .. }| {
        world.ranks.sort_by_key(|rank| rank.rank);
        world.align_clocks();
        world
    };
    groups.into_iter().map(finish).collect()
}

/// Within one `run`, a process begins a new world if its rank is taken, or if it comes after a
/// failed attempt.
fn split_runs(members: Vec<Group>) -> Vec<Group> {
    let mut runs = BTreeMap::<String, Vec<Group>>::new();
    for member in members {
        let groups = runs.entry(member.run().into()).or_default();
        match groups.last_mut() {
            Some(last)
                if last.can_hold(&member) && (!last.has_failure || last.overlaps(&member)) =>
            {
                last.absorb(member)
            }
            _ => groups.push(member),
        }
    }
    runs.into_values().flatten().collect()
}

/// A job may have a `run` on each host, as torchrun over ssh has, or even one for each rank.
fn join_runs(mut groups: Vec<Group>) -> Vec<Group> {
    groups.sort_by_key(|group| *group.life.start());
    let mut joined: Vec<Group> = Vec::new();
    for group in groups {
        let is_its_rest = |other: &&mut Group| {
            other.run() != group.run() && other.overlaps(&group) && other.can_hold(&group)
        };
        match joined.iter_mut().rfind(is_its_rest) {
            Some(other) => other.absorb(group),
            None => joined.push(group),
        }
    }
    joined
}

/// A process that did not communicate takes its rank in the world of its time, if that is free.
/// Returns it if its launch has no world.
fn place_asker(launch: &mut [Group], asker: Group) -> Option<Group> {
    let of_its_time = launch.iter().rposition(|group| group.life.start() <= asker.life.end());
    let Some(group) = launch.get_mut(of_its_time.unwrap_or(0)) else { return Some(asker) };
    if group.can_hold(&asker) && group.overlaps(&asker) {
        group.absorb(asker);
    } else {
        group.world.bystanders += 1;
    }
    None
}

/// Places processes that use a GPU, and that neither a library nor a launcher has numbered. Beside
/// a job they are its helpers. Otherwise, those that live at the same time make a world.
fn number_by_start(mut gpu_users: Vec<Group>, jobs: &mut [Group]) -> Vec<Group> {
    gpu_users.sort_by_key(|user| *user.life.start());
    let mut worlds: Vec<Group> = Vec::new();
    for mut user in gpu_users {
        let is_beside = |other: &&mut Group| other.run() == user.run() && other.overlaps(&user);
        if let Some(job) = jobs.iter_mut().find(is_beside) {
            job.world.bystanders += 1;
        } else if let Some(world) = worlds.iter_mut().rfind(is_beside) {
            let rank = world.taken.len() as u32;
            (user.world.ranks[0].rank, user.taken) = (rank, [rank].into());
            world.absorb(user);
        } else {
            (user.world.ranks[0].rank, user.taken) = (0, [0].into());
            worlds.push(user);
        }
    }
    worlds
}

impl Group {
    fn of_one(Applicant { process, identity }: Applicant, trust_launcher: bool) -> Self {
        let (standing, launch) = (process.standing, &identity.launch);
        let (rank, size) = match (standing.source, launch.rank) {
            (RankSource::Mpi, _) if standing.size > 1 || !launch.is_torch => {
                (standing.rank, Some(standing.size))
            }
            (_, Some(rank)) if trust_launcher => (rank, launch.size),
            _ => (standing.rank, None),
        };
        let beat = process.last_beat.as_ref();
        let unseen = match process.is_alive {
            Some(false) if beat.is_some_and(|beat| beat.exit.is_some()) => 0,
            Some(true) => u64::MAX,
            _ => HEARTBEAT_NS,
        };
        let unix = |ns: u64| identity.unix_ns.wrapping_add(ns.wrapping_sub(identity.opened.ns));
        let last_seen = beat.map_or(identity.unix_ns, |beat| unix(beat.now.ns));
        Self {
            taken: [rank].into(),
            hosts: [identity.host.clone()].into(),
            life: unix(identity.started.ns)..=last_seen.saturating_add(unseen),
            has_failure: process.is_alive == Some(false) && process.end() == End::Unfinished,
            world: World {
                ranks: vec![Rank::new(rank, identity, process)],
                size,
                ..World::default()
            },
        }
    }

    fn run(&self) -> &str {
        &self.world.ranks[0].identity.run
    }

    fn communicates(&self) -> bool {
        self.world.ranks[0].process.standing.source != RankSource::None
    }

    /// It has used a GPU, or has annotations.
    fn has_work(&self) -> bool {
        let Rank { process, identity, .. } = &self.world.ranks[0];
        let work = replay::last_ledger(process, identity).activities;
        let on_gpu = work.kernels.len() + work.copies.len() + work.counters.len();
        let annotated = work.regions.tree().len() + work.regions.marks.len() + work.gauges.len();
        on_gpu + annotated > 0 || work.steps.durations.count > 0
    }

    /// A launch of one task says nothing about the workers that the task starts.
    fn is_one_of_several(&self) -> bool {
        let launch = &self.world.ranks[0].identity.launch;
        launch.rank.is_some() && launch.size != Some(1)
    }

    fn can_hold(&self, other: &Self) -> bool {
        self.world.size.zip(other.world.size).is_none_or(|(a, b)| a == b)
            && self.taken.is_disjoint(&other.taken)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let slack = if self.hosts.is_disjoint(&other.hosts) { CLOCK_DISAGREEMENT_NS } else { 0 };
        *self.life.start().max(other.life.start())
            <= self.life.end().min(other.life.end()).saturating_add(slack)
    }

    fn outlives(&self, other: &Self) -> bool {
        self.run() == other.run()
            && self.hosts == other.hosts
            && self.life.contains(other.life.end())
    }

    fn absorb(&mut self, other: Self) {
        self.world.ranks.extend(other.world.ranks);
        self.world.size = self.world.size.or(other.world.size);
        self.taken.extend(other.taken);
        self.hosts.extend(other.hosts);
        self.life =
            *self.life.start().min(other.life.start())..=*self.life.end().max(other.life.end());
        self.has_failure |= other.has_failure;
    }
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
