//! Finds the worlds that an intercommunicator connects, and makes one job of them.
//!
//! Neither side knows the other's ranks. But the calls that make such a communicator return together on
//! both sides, and each side knows the other's size.

use rankscope_format::definition::Comm;
use rankscope_format::event::CommId;
use rankscope_format::functions::{Function, Role};
use rankscope_format::members::{Members, OUTSIDER};
use rankscope_format::rank::CommRank;
use rankscope_ledger::{CommEntry, MadeBy};
use rankscope_trace::{End, RankSnapshot, Recording, World};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// It allows for hosts whose clocks disagree.
const MOST_APART_NS: u64 = 5_000_000_000;
/// Of several candidates, the nearest in time must be this many times nearer than the next.
const CLEARLY_NEARER: u64 = 4;

type Worlds = BTreeMap<usize, (World, Vec<RankSnapshot>)>;

/// One world's side of a connection.
struct Side {
    world: usize,
    comm: Comm,
    role: SideRole,
    unix_ns: u64,
    is_open: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum SideRole {
    Parent,
    Child,
    Server,
    Client,
    Peer,
}

impl SideRole {
    fn of(function: &Function) -> Option<Self> {
        Some(match &*function.name {
            _ if function.role == Role::Init => Self::Child,
            "MPI_Comm_spawn" | "MPI_Comm_spawn_multiple" => Self::Parent,
            "MPI_Comm_accept" => Self::Server,
            "MPI_Comm_connect" => Self::Client,
            "MPI_Comm_join" => Self::Peer,
            _ => return None,
        })
    }

    fn counterpart(self) -> Self {
        match self {
            Self::Parent => Self::Child,
            Self::Child => Self::Parent,
            Self::Server => Self::Client,
            Self::Client => Self::Server,
            Self::Peer => Self::Peer,
        }
    }
}

/// `states` are those of the world's ranks, and `take` gives any world's.
pub fn join_connected(
    world: &mut World,
    states: &mut Vec<RankSnapshot>,
    take: impl Fn(&World) -> Vec<RankSnapshot>,
) {
    let own = world.info.number;
    let mut sides = sides_of(own, world, states);
    let open = || Recording::open_with(&world.info.dir, world.info.remote.clone()).ok();
    let recording = (!sides.is_empty()).then(open).flatten();
    let mut others = Worlds::new();
    for (number, mut other) in recording.into_iter().flat_map(|it| it.worlds).enumerate() {
        if number != own {
            other.info.number = number;
            other.listen_for_heartbeats();
            let states = take(&other);
            sides.extend(sides_of(number, &other, &states));
            others.insert(number, (other, states));
        }
    }
    let links = open_links(&sides);
    let connected = connected_to(own, &links);
    others.retain(|number, _| connected.contains(number));
    let mut logs = others.values().flat_map(|(other, _)| &other.ranks).chain(&world.ranks);
    if others.is_empty() || logs.all(|log| log.end == End::Finished) {
        return;
    }
    for (other, mut more) in others.into_values() {
        world.join(other);
        states.append(&mut more);
    }
    rewrite_comms(world, states, &links);
}

fn sides_of(number: usize, world: &World, states: &[RankSnapshot]) -> Vec<Side> {
    let mut sides = BTreeMap::<(u64, Members), Side>::new();
    for (log, state) in world.ranks.iter().zip(states) {
        let definitions = &state.summary.ledger.definitions;
        for (id, CommEntry { comm, made_by, .. }) in &definitions.comms {
            let Some(made_by) = made_by.filter(|_| comm.remote.has_outsider()) else { continue };
            let Some(role) = SideRole::of(made_by.call.function.function()) else { continue };
            let unix_ns = log.unix_ns(made_by.time);
            let new = || Side { world: number, comm: comm.clone(), role, unix_ns, is_open: false };
            let side = sides.entry((comm.key, comm.members.clone())).or_insert_with(new);
            side.is_open |= !definitions.freed.contains(id);
        }
    }
    sides.into_values().collect()
}

/// The pairs of sides that belong together, and that one of them still holds.
fn open_links(sides: &[Side]) -> Vec<[&Side; 2]> {
    let partner = |side: &Side| {
        let fits = |other: &Side| {
            other.world != side.world
                && other.role == side.role.counterpart()
                && (other.comm.size, other.comm.remote.len())
                    == (side.comm.remote.len(), side.comm.size)
        };
        let candidates = sides.iter().enumerate().filter(|(_, other)| fits(other));
        let mut apart =
            Vec::from_iter(candidates.map(|(at, it)| (it.unix_ns.abs_diff(side.unix_ns), at)));
        apart.sort_unstable();
        let &(nearest, at) = apart.first().filter(|(ns, _)| *ns <= MOST_APART_NS)?;
        apart.get(1).is_none_or(|(next, _)| *next > nearest * CLEARLY_NEARER).then_some(at)
    };
    let partners = Vec::from_iter(sides.iter().map(partner));
    let pairs = partners.iter().enumerate().filter_map(|(at, &other)| {
        let other = other.filter(|&other| at < other && partners[other] == Some(at))?;
        Some([&sides[at], &sides[other]])
    });
    pairs.filter(|pair| pair.iter().any(|side| side.is_open)).collect()
}

fn connected_to(world: usize, links: &[[&Side; 2]]) -> Vec<usize> {
    let mut found = vec![world];
    let leads_out =
        |found: &[usize], [a, b]: [&Side; 2]| match [a, b].map(|it| found.contains(&it.world)) {
            [true, false] => Some(b.world),
            [false, true] => Some(a.world),
            _ => None,
        };
    while let Some(next) = links.iter().find_map(|&link| leads_out(&found, link)) {
        found.push(next);
    }
    found
}

/// Gives every communicator the joined world's ranks, and one key on all sides.
fn rewrite_comms(world: &World, states: &mut [RankSnapshot], links: &[[&Side; 2]]) {
    let first_of = |number| {
        world.info.joined.iter().find(|it| it.number == number).map_or(0, |it| it.ranks.start)
    };
    let mut far_sides = FxHashMap::default();
    for (index, &[a, b]) in links.iter().enumerate() {
        for (near, far) in [(a, b), (b, a)] {
            let members = far.comm.members.renumbered(first_of(far.world));
            far_sides.insert((near.world, near.comm.key), (hash(("link", index)), members));
        }
    }
    // Of each merged communicator, only a member itself knows at which place it is.
    let mut places = FxHashMap::<u64, FxHashMap<CommRank, i32>>::default();
    for (log, state) in world.ranks.iter().zip(states.iter_mut()) {
        let (number, _) = world.info.home_of(log.rank);
        let mut entries = Vec::from_iter(&mut state.summary.ledger.definitions.comms);
        entries.sort_by_key(|(id, _)| **id);
        // Those that span worlds, as they have been rewritten.
        let mut spanning = FxHashMap::<CommId, Comm>::default();
        for (&id, CommEntry { comm, made_by, .. }) in entries {
            let first = first_of(number);
            let is_spanning = comm.members.has_outsider() || comm.remote.has_outsider();
            (comm.members, comm.remote) =
                (comm.members.renumbered(first), comm.remote.renumbered(first));
            if let Some((key, members)) = far_sides.get(&(number, comm.key)) {
                (comm.key, comm.remote) = (*key, members.clone());
            } else if let Some((key, parent)) =
                whole_parent(comm, *made_by, &spanning).filter(|_| is_spanning)
            {
                comm.key = key;
                if comm.is_inter() {
                    comm.remote = parent.remote.clone();
                } else {
                    places.entry(key).or_default().insert(comm.rank, log.rank.0 as i32);
                }
            } else {
                if number != world.info.number {
                    (comm.key, comm.alias) =
                        (hash((number, comm.key)), comm.alias.map(|it| hash((number, it))));
                }
                continue;
            }
            spanning.insert(id, comm.clone());
        }
    }
    let entries = states.iter_mut().flat_map(|it| it.summary.ledger.definitions.comms.values_mut());
    let mut merged = FxHashMap::<u64, Members>::default();
    for comm in entries.map(|entry| &mut entry.comm).filter(|comm| !comm.runs_on_gpu()) {
        if let Some(known) = places.get(&comm.key) {
            let member = |place| known.get(&CommRank(place)).copied().unwrap_or(OUTSIDER);
            let all = || (0..comm.members.len() as i32).map(member).collect();
            comm.members = merged.entry(comm.key).or_insert_with(all).clone();
        }
    }
}

/// The key for a communicator that has all the members of one that spans worlds, and that one.
fn whole_parent<'a>(
    comm: &Comm,
    made_by: Option<MadeBy>,
    spanning: &'a FxHashMap<CommId, Comm>,
) -> Option<(u64, &'a Comm)> {
    let (made_by, all) = (made_by?, |it: &Comm| it.size.saturating_add(it.remote.len()));
    let parent = spanning.get(&made_by.call.parent).filter(|parent| all(parent) == all(comm))?;
    Some((hash((parent.key, made_by.number)), parent))
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
