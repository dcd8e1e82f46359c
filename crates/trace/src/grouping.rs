//! Sorts a recording's processes into worlds, and gives each its rank.
//!
//! Processes never agree on this among themselves. The evidence is the launcher's name for the job,
//! the `run` that started them, the ranks that they claim, and when they lived.

use crate::process::{End, Process};
use crate::{RankLog, World, WorldInfo};
use rankscope_format::definition::CommKind;
use rankscope_format::process::{Identity, RankSource};
use rankscope_format::rank::WorldRank;
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

/// Between hosts, lifetimes this far apart may yet have overlapped.
const CLOCK_DISAGREEMENT_NS: u64 = 5_000_000_000;
/// A process that was killed may have lived for this long after its last beat.
const HEARTBEAT_NS: u64 = 1_000_000_000;

/// A world in the making.
struct PartialWorld {
    world: World,
    taken: HashSet<WorldRank>,
    hosts: HashSet<String>,
    /// In real time.
    life: RangeInclusive<u64>,
    /// The end of `life`, without what may have gone unseen after a last beat.
    surely_lived_until: u64,
    has_failure: bool,
}

pub fn sort_into_worlds(processes: Vec<Process>) -> Vec<World> {
    let mut launches = BTreeMap::<String, Vec<RankLog>>::new();
    for log in unranked_logs(processes) {
        launches.entry(log.identity.launch.job()).or_default().push(log);
    }
    let (mut groups, mut unnumbered, mut idle) = (Vec::new(), Vec::new(), Vec::new());
    for mut logs in launches.into_values() {
        logs.sort_by_key(|log| log.identity.unix_ns);
        let is_elastic = logs[0].identity.launch.elastic_job().is_some();
        let trust_launcher = !tasks_have_workers(&logs);
        let each = logs.into_iter().map(|log| PartialWorld::of_one(log, trust_launcher));
        let (members, others): (Vec<_>, Vec<_>) = each.partition(PartialWorld::communicates);
        let (gpu_users, mut askers): (Vec<_>, Vec<_>) =
            others.into_par_iter().partition(PartialWorld::has_work);
        let (numbered, rest): (Vec<_>, Vec<_>) =
            gpu_users.into_iter().partition(|user| trust_launcher && user.is_one_of_several());
        unnumbered.extend(rest);
        let split =
            if is_elastic { split_attempts } else { |members| join_runs(split_runs(members)) };
        let mut launch = split(members);
        // Where others communicate, GPU work gives first claim to a rank, but starts no world. An
        // attempt may fail before any of its ranks has communicated.
        let is_alone = |user: &PartialWorld| match is_elastic {
            true => !launch.iter().any(|attempt| attempt.was_joined_by(user)),
            false => launch.is_empty(),
        };
        let (alone, mut beside): (Vec<_>, Vec<_>) = numbered.into_iter().partition(is_alone);
        let mut members: Vec<PartialWorld> = Vec::new();
        // A rank's children inherit its number.
        for process in alone {
            let is_parent = |earlier: &PartialWorld| {
                earlier.taken == process.taken && earlier.outlives(&process)
            };
            if members.iter().any(is_parent) { &mut askers } else { &mut members }.push(process);
        }
        launch.extend(split(members));
        beside.append(&mut askers);
        idle.extend(beside.into_iter().filter_map(|it| place_asker(&mut launch, it, is_elastic)));
        groups.append(&mut launch);
    }
    let own_worlds = number_by_start(unnumbered, &mut groups);
    groups.extend(own_worlds);
    // A launcher may ask for NCCL's version before it starts the ranks. That makes it no world.
    idle.retain(|asker| {
        let of_its_run = groups.iter_mut().find(|group| group.run() == asker.run());
        of_its_run.map(|group| group.world.info.bystanders += 1).is_none()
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
    for place in 1..groups.len() {
        let (earlier, group) = (&groups[..place], &groups[place]);
        let is_within = earlier.iter().any(|it| {
            it.run() == group.run()
                && it.surely_lived_until > *group.life.start()
                && it.communicates()
        });
        groups[place].world.info.is_helper = is_within && group.uses_only_gloo();
    }
    let finish = |PartialWorld { mut world, .. }| {
        world.ranks.sort_by_key(|rank| rank.rank);
        world.number_clocks();
        world
    };
    let mut worlds = Vec::from_iter(groups.into_iter().map(finish));
    mark_singletons(&mut worlds);
    worlds
}

/// An MPI that cannot talk to the launcher makes each process a world of its own.
fn mark_singletons(worlds: &mut [World]) {
    let launch_of = |world: &World| {
        let [RankLog { process, identity, .. }] = &world.ranks[..] else { return None };
        let (launch, is_alone) = (&identity.launch, process.rank_info.size == 1);
        let is_one_of_several = !launch.is_torch && launch.size.is_none_or(|size| size > 1);
        (process.rank_info.source == RankSource::Mpi && is_alone && is_one_of_several)
            .then_some(((launch.job(), identity.run.clone()), launch.rank?))
    };
    let mut tasks = HashMap::<_, HashSet<WorldRank>>::new();
    for (launch, task) in worlds.iter().filter_map(launch_of) {
        tasks.entry(launch).or_default().insert(task);
    }
    for world in worlds {
        let count = launch_of(world).map(|(launch, _)| tasks[&launch].len());
        world.info.singletons = count.filter(|&count| count > 1);
    }
}

/// Within one `run`, a process begins a new world if its rank is taken, or if it comes after a
/// failed attempt.
fn split_runs(members: Vec<PartialWorld>) -> Vec<PartialWorld> {
    let mut runs = BTreeMap::<String, Vec<PartialWorld>>::new();
    for member in members {
        let groups = runs.entry(member.run().into()).or_default();
        let is_its_world = |last: &&mut PartialWorld| {
            last.can_hold(&member) && (!last.has_failure || last.overlaps(&member))
        };
        match groups.last_mut().filter(is_its_world) {
            Some(last) => last.absorb(member),
            None => groups.push(member),
        }
    }
    runs.into_values().flatten().collect()
}

/// A job may have a `run` on each host, as torchrun over ssh has, or even one for each rank.
fn join_runs(mut groups: Vec<PartialWorld>) -> Vec<PartialWorld> {
    groups.sort_by_key(|group| *group.life.start());
    let mut joined: Vec<PartialWorld> = Vec::new();
    for group in groups {
        let is_its_rest = |other: &&mut PartialWorld| {
            other.run() != group.run() && other.overlaps(&group) && other.can_hold(&group)
        };
        match joined.iter_mut().rfind(is_its_rest) {
            Some(other) => other.absorb(group),
            None => joined.push(group),
        }
    }
    joined
}

/// torchrun ends all of a job's workers, and then starts the next attempt's together on all hosts.
/// Those of one `run` are put together first, since other jobs of the same name may run beside it.
fn split_attempts(members: Vec<PartialWorld>) -> Vec<PartialWorld> {
    let mut runs = BTreeMap::<String, Vec<PartialWorld>>::new();
    for member in members {
        runs.entry(member.run().into()).or_default().push(member);
    }
    join_runs(join_nearest(runs.into_values().flat_map(join_nearest).collect()))
}

/// Joins neighbours in the order of starts, the closest first. So attempts part at the longest
/// pause, also where one of them lacks the rank that starts first in the other.
fn join_nearest(mut groups: Vec<PartialWorld>) -> Vec<PartialWorld> {
    groups.sort_by(|a, b| (a.life.start(), a.key()).cmp(&(b.life.start(), b.key())));
    let mut places = Vec::from_iter(1..groups.len());
    places.sort_by_key(|&place| groups[place].life.start() - groups[place - 1].life.start());
    let mut groups = BTreeMap::from_iter(groups.into_iter().enumerate());
    for place in places {
        let later = groups.remove(&place).expect("each place is visited once");
        let (_, earlier) = groups.range_mut(..place).next_back().expect("the first group stays");
        let is_same_launch = (earlier.run(), earlier.key()) == (later.run(), later.key());
        if earlier.can_hold(&later)
            && (earlier.overlaps(&later) || is_same_launch && !earlier.has_failure)
        {
            earlier.absorb(later);
        } else {
            groups.insert(place, later);
        }
    }
    groups.into_values().collect()
}

/// A process that did not communicate takes its rank in the world of its time, if that is free.
/// Returns it if its launch has no world.
fn place_asker(
    launch: &mut [PartialWorld],
    asker: PartialWorld,
    is_elastic: bool,
) -> Option<PartialWorld> {
    let distance = |group: &PartialWorld| {
        (!group.overlaps(&asker), group.life.start().abs_diff(*asker.life.start()))
    };
    let of_its_time = match is_elastic {
        // One that was killed may seem to have lived into the next attempt.
        true => (0..launch.len()).min_by_key(|&place| distance(&launch[place])),
        false => launch.iter().rposition(|group| group.life.start() <= asker.life.end()),
    };
    let Some(group) = launch.get_mut(of_its_time.unwrap_or(0)) else { return Some(asker) };
    if group.can_hold(&asker) && group.overlaps(&asker) {
        group.absorb(asker);
    } else {
        group.world.info.bystanders += 1;
    }
    None
}

/// Places processes that use a GPU, and that neither a library nor a launcher has numbered. Beside
/// a job they are its helpers. Otherwise, those that live at the same time make a world.
fn number_by_start(
    mut gpu_users: Vec<PartialWorld>,
    jobs: &mut [PartialWorld],
) -> Vec<PartialWorld> {
    gpu_users.sort_by_key(|user| *user.life.start());
    let mut worlds: Vec<PartialWorld> = Vec::new();
    for mut user in gpu_users {
        let is_beside =
            |other: &&mut PartialWorld| other.run() == user.run() && other.overlaps(&user);
        if let Some(job) = jobs.iter_mut().find(is_beside) {
            job.world.info.bystanders += 1;
        } else if let Some(world) = worlds.iter_mut().rfind(is_beside) {
            let rank = WorldRank(world.taken.len() as u32);
            (user.world.ranks[0].rank, user.taken) = (rank, [rank].into());
            world.absorb(user);
        } else {
            (user.world.ranks[0].rank, user.taken) = (WorldRank(0), [WorldRank(0)].into());
            worlds.push(user);
        }
    }
    worlds
}

impl PartialWorld {
    fn of_one(log: RankLog, trust_launcher: bool) -> Self {
        let RankLog { process, identity, .. } = &log;
        let (rank_info, launch) = (process.rank_info, &identity.launch);
        let (rank, size) = match (rank_info.source, launch.rank) {
            (RankSource::Mpi, _) if rank_info.size > 1 || !launch.is_torch => {
                (rank_info.rank, Some(rank_info.size))
            }
            (_, Some(rank)) if trust_launcher => (rank, launch.size),
            _ => (rank_info.rank, None),
        };
        let beat = process.last_heartbeat.as_ref();
        let unseen = match process.is_alive {
            Some(false) if beat.is_some_and(|beat| beat.exit.is_some()) => 0,
            Some(true) => u64::MAX,
            _ => HEARTBEAT_NS,
        };
        let last_seen = beat.map_or(identity.unix_ns, |beat| log.unix_ns(beat.now.time));
        Self {
            taken: [rank].into(),
            hosts: [identity.host.clone()].into(),
            life: log.unix_ns(identity.started.time)..=last_seen.saturating_add(unseen),
            surely_lived_until: if unseen == u64::MAX { unseen } else { last_seen },
            has_failure: process.is_alive == Some(false) && log.end == End::Unfinished,
            world: World {
                ranks: vec![RankLog { rank, ..log }],
                info: WorldInfo { size, ..WorldInfo::default() },
            },
        }
    }

    fn run(&self) -> &str {
        &self.world.ranks[0].identity.run
    }

    fn key(&self) -> &str {
        &self.world.ranks[0].identity.launch.key
    }

    fn communicates(&self) -> bool {
        self.world.ranks[0].process.rank_info.source != RankSource::None
    }

    fn uses_only_gloo(&self) -> bool {
        let log = &self.world.ranks[0];
        log.process.rank_info.source == RankSource::Ccl
            && log.last_ledger().definitions.comms.values().all(|it| it.comm.kind == CommKind::Gloo)
    }

    /// It has used a GPU, or has annotations.
    fn has_work(&self) -> bool {
        let work = self.world.ranks[0].last_ledger().activities;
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
        self.world.info.size.zip(other.world.info.size).is_none_or(|(a, b)| a == b)
            && self.taken.is_disjoint(&other.taken)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let slack = if self.hosts.is_disjoint(&other.hosts) { CLOCK_DISAGREEMENT_NS } else { 0 };
        *self.life.start().max(other.life.start())
            <= self.life.end().min(other.life.end()).saturating_add(slack)
    }

    /// Attempts follow each other so closely that they seem to overlap. So a process whose rank is
    /// taken must have been seen beside this one.
    fn was_joined_by(&self, other: &Self) -> bool {
        let later_start = *self.life.start().max(other.life.start());
        self.overlaps(other) && self.can_hold(other)
            || later_start <= self.surely_lived_until.min(other.surely_lived_until)
    }

    fn outlives(&self, other: &Self) -> bool {
        self.run() == other.run()
            && self.hosts == other.hosts
            && self.life.contains(other.life.end())
    }

    fn absorb(&mut self, other: Self) {
        self.world.ranks.extend(other.world.ranks);
        self.world.info.size = self.world.info.size.or(other.world.info.size);
        self.taken.extend(other.taken);
        self.hosts.extend(other.hosts);
        self.life =
            *self.life.start().min(other.life.start())..=*self.life.end().max(other.life.end());
        self.surely_lived_until = self.surely_lived_until.max(other.surely_lived_until);
        self.has_failure |= other.has_failure;
    }
}

/// Their ranks are yet to be set.
fn unranked_logs(processes: Vec<Process>) -> Vec<RankLog> {
    let identity = |it: &Process| it.identity.clone().unwrap_or_else(|| stand_in(it, &processes));
    let identities = Vec::from_iter(processes.iter().map(identity));
    processes.into_iter().zip(identities).map(|(it, identity)| RankLog::new(it, identity)).collect()
}

/// A process whose identity is damaged borrows that of the last to start before its last beat.
fn stand_in(process: &Process, all: &[Process]) -> Identity {
    let mut parts = process.stem.rsplitn(3, '-').skip(1);
    let pid = parts.next().and_then(|pid| pid.parse().ok());
    let host = parts.next().unwrap_or_default();
    let end = process.last_heartbeat.as_ref().map(|beat| beat.now).unwrap_or_default();
    let others =
        all.iter().filter_map(|it| Some((it.stem.starts_with(host), it.identity.as_ref()?)));
    let nearest = others.max_by_key(|(is_near, other)| {
        (*is_near, other.started.time <= end.time, other.started.time)
    });
    let mut identity = match nearest {
        Some((_, other)) => other.clone(),
        None => Identity { started: end, ..Identity::default() },
    };
    (identity.host, identity.pid, identity.launch.rank) = (host.into(), pid.unwrap_or(0), None);
    identity
}

/// Whether the launcher's tasks started workers of their own, which all inherit one rank.
fn tasks_have_workers(logs: &[RankLog]) -> bool {
    let mut ccl_ranks = HashMap::new();
    logs.iter().any(|RankLog { process, identity, .. }| {
        let (rank_info, launch) = (process.rank_info, &identity.launch);
        rank_info.source == RankSource::Ccl
            && launch.size.is_none_or(|size| size < rank_info.size)
            && *ccl_ranks.entry(launch.rank).or_insert(rank_info.rank) != rank_info.rank
    })
}
