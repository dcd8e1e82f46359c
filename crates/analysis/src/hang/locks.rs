//! Who holds the lock that a one-sided call waits for.
//!
//! MPI may put off taking a lock until the epoch's first flush, or its end. So any call of the epoch can
//! be the one that waits, and a rank that has asked for a lock may not have it yet.

use super::graph::Requires;
use super::job::{CommView, Job};
use super::process::Process;
use super::wait_for_graph::{CacheKey, Dependency, WaitForGraph};
use super::{Awaited, Caller};
use rankscope_format::event::{CommId, FrameId};
use rankscope_format::functions::{Role, WindowSync};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{Lock, Transfer};
use rankscope_model::Member;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug)]
pub struct HeldLock {
    /// The call that took it.
    pub holder: Caller,
    /// None for `MPI_Win_lock_all`'s.
    pub target: Option<WorldRank>,
    pub is_shared: bool,
    pub age_ns: u64,
    is_confirmed: bool,
}

/// By window and target: the locks whose owners do not wait for them. Those of `MPI_Win_lock_all` are
/// under [`CommRank::NONE`], and all exclusive ones are under [`CommRank::ANY`] as well.
#[derive(Default)]
pub struct LockTable(FxHashMap<(u64, CommRank), Vec<HeldLock>>);

impl LockTable {
    pub fn new(job: &Job) -> Self {
        let mut table = Self::default();
        // An unlock may be among the calls that are missing.
        let is_whole = |it: &&Process| {
            !it.has_lost_events()
                && it.log.identity.only.is_empty()
                && it.log.identity.skip.is_empty()
        };
        for process in job.processes.iter().filter(is_whole) {
            for (&id, entry) in &process.ledger.definitions.comms {
                for (target, lock) in entry.locks.all() {
                    let is_for_it = |call: &Transfer| call.comm == id && concerns(call, target);
                    if !lock.is_confirmed
                        && process.ledger.open_transfers().any(|it| is_for_it(&it))
                    {
                        continue;
                    }
                    let Some(window) = job.key_of(process, id) else { continue };
                    let Lock { function, site, since, is_shared, is_confirmed } = *lock;
                    let (rank, function, path) =
                        (process.rank, function.function(), FrameId::default());
                    let held = HeldLock {
                        holder: Caller { rank, function, site, path },
                        target: entry.comm.world_rank(target),
                        is_shared,
                        age_ns: process.age(since),
                        is_confirmed,
                    };
                    for place in [target].into_iter().chain((!is_shared).then_some(CommRank::ANY)) {
                        table.0.entry((window, place)).or_default().push(held);
                    }
                }
            }
        }
        table
    }

    /// Those that conflict with a request. Where some are known to be held, the others are not.
    fn in_the_way(&self, window: u64, target: CommRank, is_shared: bool) -> Vec<HeldLock> {
        let places = if target == CommRank::NONE {
            vec![CommRank::ANY]
        } else {
            vec![target, CommRank::NONE]
        };
        let all = places.into_iter().filter_map(|place| self.0.get(&(window, place))).flatten();
        let mut held = Vec::from_iter(all.copied().filter(|it| !(is_shared && it.is_shared)));
        if held.iter().any(|it| it.is_confirmed) {
            held.retain(|it| it.is_confirmed);
        }
        held
    }
}

/// Whether a call on a window needs its caller's lock on `target`.
fn concerns(call: &Transfer, target: CommRank) -> bool {
    let role = call.function.function().role;
    matches!(role, Role::Window(_) | Role::Put | Role::Get | Role::GetAccumulate)
        && ([CommRank::NONE, target].contains(&call.root) || target == CommRank::NONE)
}

/// The targets whose locks a call may still be waiting for, each with whether it wants to share that.
fn wanted(process: &Process, window: CommId, call: &Transfer) -> Vec<(CommRank, bool)> {
    if let Role::Window(WindowSync::Lock | WindowSync::LockAll) = call.function.function().role {
        let open = process.open_calls().find(|open| open.order == call.order);
        return Vec::from_iter(open.map(|it| (call.root, Lock::asked_for(&it.enter).is_shared)));
    }
    let locks =
        process.ledger.definitions.comms.get(&window).into_iter().flat_map(|it| it.locks.all());
    let needed = locks.filter(|&(target, lock)| !lock.is_confirmed && concerns(call, target));
    let narrowest = |target| if target == CommRank::NONE { call.root } else { target };
    needed.map(|(target, lock)| (narrowest(target), lock.is_shared)).collect()
}

impl<'a> WaitForGraph<'a> {
    /// None unless another rank has a lock that is in the way of this call on a window.
    pub fn on_lock(
        &mut self,
        process: &Process,
        view: CommView,
        call: &Transfer,
    ) -> Option<Dependency<'a>> {
        let (comm, locks) = (view.shared.key, self.locks);
        wanted(process, call.comm, call).into_iter().find_map(|(target, is_shared)| {
            let held = locks.in_the_way(comm, target, is_shared);
            let lock = Some(*held.first()?);
            let blockers = self.cached(CacheKey::Lock { comm, target, is_shared }, |graph| {
                let holders = held.iter().map(|it| Member::process(Some(it.holder.rank)));
                graph.blocked_by_calls(Requires::All, holders, comm, false)
            });
            let awaited = Awaited { lock, ..Awaited::new(call.function.function(), Some(view)) };
            Some(Dependency::new(blockers, awaited))
        })
    }
}
