//! The world, teams and active sets: from a call's arguments to an identity that all members agree on.
//!
//! That is its members. Collectives block, so all members make those of one set of PEs in one order,
//! through whichever handles.

use super::Shmem;
use crate::arguments::Arguments;
use crate::call::Call;
use crate::lineage::{define_without_members, hash, next_comm_id};
use crate::process::{Process, lock};
use crate::sizes::CommView;
use crate::slow_path;
use rankscope_format::definition::{Comm, CommKind, Definition};
use rankscope_format::event::CommId;
use rankscope_format::functions::Slot;
use rankscope_format::launch::Launch;
use rankscope_format::members::Members;
use rankscope_format::process::RankSource;
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// From NVSHMEM's headers: a flag, and where `nvshmemx_init_attr_t` points to the id.
const WITH_UNIQUE_ID: i32 = 1 << 3;
const ID_IN_ATTRIBUTES: usize = 4;

const UNKNOWN_TEAM: &str =
    "the members of one of its teams are not known, so no waiting is found in that team's calls";

#[derive(Clone, Copy)]
pub struct Team {
    pub id: CommId,
    pub view: CommView,
}

/// How a call names its team.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    World,
    Handle(usize),
    ActiveSet(Set),
}

/// PEs at even distances, as every team's are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Set {
    first: i32,
    stride: i32,
    size: i32,
}

#[derive(Default)]
pub struct Teams(Mutex<Option<World>>);

struct World {
    /// It tells apart several worlds of NVSHMEM's in one job.
    key: u64,
    team: Team,
    others: FxHashMap<Set, Team>,
}

/// Counts the times that a handle has changed its meaning.
static CHANGES: AtomicU64 = AtomicU64::new(1);

/// A thread's own copy, which spares it the lock.
#[derive(Default)]
pub struct TeamCache {
    changes: u64,
    /// By the library's address too.
    known: FxHashMap<(usize, Name), Option<Team>>,
}

impl Set {
    fn new(first: i32, stride: i32, size: i32) -> Self {
        Self { first, stride: if size == 1 { 1 } else { stride }, size }
    }
}

impl Shmem {
    pub(super) fn team_of(
        &self,
        process: &Process,
        cache: &mut TeamCache,
        arguments: Arguments,
    ) -> Option<Team> {
        let changes = CHANGES.load(Acquire);
        if std::mem::replace(&mut cache.changes, changes) != changes {
            cache.known.clear();
        }
        let name = self.name_of(arguments);
        let key = (std::ptr::from_ref(self).addr(), name);
        let find =
            |cache: &mut TeamCache| *cache.known.entry(key).or_insert(self.find(process, name));
        cache.known.get(&key).copied().unwrap_or_else(|| slow_path(|| find(cache)))
    }

    fn name_of(&self, arguments: Arguments) -> Name {
        let number = |slot| arguments.int(slot).unwrap_or(0);
        if let Some(first) = arguments.int(Slot::FirstMember) {
            let stride = 1_i32.wrapping_shl(number(Slot::LogStride) as u32);
            return Name::ActiveSet(Set::new(first, stride, number(Slot::Size)));
        }
        // SAFETY: the program is about to use it.
        let of_context = || unsafe { self.queries.team_of(arguments.word(Slot::Context)?) };
        let width = if self.queries.is_nvshmem { u32::MAX as usize } else { usize::MAX };
        arguments
            .word(Slot::Comm)
            .or_else(of_context)
            .map_or(Name::World, |it| Name::Handle(it & width))
    }

    fn find(&self, process: &Process, name: Name) -> Option<Team> {
        // A program may have started the library by a call that we do not know.
        if lock(&self.teams.0).is_none() {
            // SAFETY: the program is about to make a call that needs it to be running.
            self.define_world(process, 0, unsafe { self.queries.place_in_world() }?, None);
        }
        let whole = lock(&self.teams.0).as_ref()?.team;
        let (pe, all) = (whole.view.rank.0, Set::new(0, 1, whole.view.size as i32));
        let found = match name {
            Name::World => Some((all, pe)),
            Name::ActiveSet(set) => {
                pe.wrapping_sub(set.first).checked_div(set.stride).map(|rank| (set, rank))
            }
            // SAFETY: the program is about to use it.
            Name::Handle(team) => unsafe { self.describe(team, all) },
        };
        let Some((set, rank)) = found.filter(|(set, rank)| (0..set.size).contains(rank)) else {
            process.note(UNKNOWN_TEAM.into());
            return None;
        };
        if set == all {
            return Some(whole);
        }
        let mut world = lock(&self.teams.0);
        let World { key, others, .. } = world.as_mut()?;
        let new = || define(process, next_comm_id(), hash(&(*key, set)), (rank, set.size));
        Some(*others.entry(set).or_insert_with(new))
    }

    /// Its members, and this process's rank among them.
    ///
    /// # Safety
    /// `team` must be one that the library would accept.
    unsafe fn describe(&self, team: usize, all: Set) -> Option<(Set, i32)> {
        // SAFETY: the caller's promise.
        unsafe {
            let (rank, size) = self.queries.place_in(team)?;
            let [first, second] =
                [0, 1.min(size - 1)].map(|number| self.queries.member(team, number));
            let set =
                first.zip(second).map(|(first, second)| Set::new(first, second - first, size));
            Some((set.or((size == all.size).then_some(all))?, rank))
        }
    }

    /// OpenSHMEM's PEs are the launcher's ranks. So a job that hangs here shows who is missing.
    pub(super) fn before_init(&self, process: &Process, call: &mut Call) {
        let Launch { rank, size, .. } = Launch::detect();
        let is_first = !self.queries.is_nvshmem && lock(&self.teams.0).is_none();
        if let Some((rank, size)) = rank.zip(size).filter(|_| is_first) {
            call.enter.comm = self.define_world(process, 0, (rank.0 as i32, size as i32), None);
        }
    }

    pub(super) fn after_init(&self, process: &Process, arguments: Arguments, call: &Call) {
        let has_id = arguments.int(Slot::Flag).is_some_and(|flags| flags & WITH_UNIQUE_ID != 0);
        // SAFETY: with that flag, the attributes point to an id, and the library has just read it.
        let id = has_id.then(|| unsafe {
            arguments
                .element::<*const [u8; 128]>(Slot::Options, ID_IN_ATTRIBUTES)?
                .as_ref()
                .map(hash)
        });
        // SAFETY: it has just been started. If that has failed, these answer with a negative number.
        let Some(place) = (unsafe { self.queries.place_in_world() }) else { return };
        let known = lock(&self.teams.0).as_ref().map(|it| it.team);
        if known.is_none_or(|it| (it.view.rank.0, it.view.size as i32) != place) {
            let id =
                self.define_world(process, id.flatten().unwrap_or(0), place, known.map(|it| it.id));
            process.define(&Definition::CommOrigin(id, call.as_origin()));
        }
    }

    fn define_world(
        &self,
        process: &Process,
        unique_id: u64,
        place: (i32, i32),
        id: Option<CommId>,
    ) -> CommId {
        let key = hash(&("PEs", self.queries.is_nvshmem, unique_id, place.1));
        let team = define(process, id.unwrap_or_else(next_comm_id), key, place);
        let name = if self.queries.is_nvshmem { "NVSHMEM_TEAM_WORLD" } else { "SHMEM_TEAM_WORLD" };
        process.define(&Definition::CommName(team.id, name.into()));
        *lock(&self.teams.0) = Some(World { key, team, others: FxHashMap::default() });
        CHANGES.fetch_add(1, Release);
        team.id
    }

    /// A team's handle may be used again. Any other such call ends the library.
    pub(super) fn after_free(&self, process: &Process, arguments: Arguments) {
        CHANGES.fetch_add(1, Release);
        if let Some(log) = process.log().filter(|_| !arguments.has(Slot::Comm)) {
            log.update_rank_info(|info| {
                info.closed |= info.source == RankSource::Ccl && !process.ccl.has_communicator()
            });
        }
    }
}

fn define(process: &Process, id: CommId, key: u64, (rank, size): (i32, i32)) -> Team {
    let view = CommView { rank: CommRank(rank), size: size as u32, ..CommView::default() };
    let (kind, members, remote) = (CommKind::Team, Members::default(), Members::default());
    let comm = Comm {
        kind,
        key,
        alias: None,
        rank: view.rank,
        size: view.size,
        members,
        remote,
        device: None,
    };
    define_without_members(process, id, &comm);
    Team { id, view }
}
