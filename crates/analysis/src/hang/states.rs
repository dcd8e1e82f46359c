//! What each rank is doing, and whom it waits for.

use super::process::{Process, Target};
use super::wait_for_graph::{WaitForGraph, WaitNode};
use super::{Awaited, Caller};
use rankscope_format::definition::{Raised, SavedThread};
use rankscope_format::event::{FrameId, NameId, SiteId};
use rankscope_format::functions::{Function, Mode, Role, StoreKeys};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_trace::{ExitCause, Liveness};
use std::sync::Arc;

#[derive(Default)]
pub struct RankState {
    pub rank: WorldRank,
    /// None if it has no recording.
    pub liveness: Option<Liveness>,
    /// How it ended, if it has and that is known.
    pub cause: Option<ExitCause>,
    pub activity: RankActivity,
    /// Some of its NCCL operations have no GPU times, or were never reported.
    pub has_unseen_gpu_work: bool,
    /// What it is in.
    pub call: Option<(&'static Function, SiteId)>,
    /// The last call that it left, other than a query or an empty poll.
    pub left: Option<(&'static Function, SiteId)>,
    pub awaited: Option<Awaited>,
    /// The innermost that is open on its main thread.
    pub region: Option<NameId>,
    /// The stack of the thread that is in `call`, or else of the one that left a call last.
    pub stack: Option<FrameId>,
    /// The same thread as the recorder last saved it, if it has made no progress since.
    pub saved: Option<SavedThread>,
    /// The key that it waits for in a store, if that is only one.
    pub key: Option<String>,
    pub raised: Option<Box<Raised>>,
    /// The number of its current step, from 0, if the program marks them.
    pub step: Option<u64>,
    /// How many calls it has made from the site of `left`.
    pub calls_from_there: u64,
    /// Its wait is declared idle, or it is in an idle region.
    pub is_idle: bool,
    /// How long it has been so.
    pub quiet_ns: u64,
    /// Whom it waits for, in lists that many ranks share. Each is in order.
    blockers: Vec<Arc<[WorldRank]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RankActivity {
    /// In no traced call.
    Outside,
    Calling,
    Polling,
    /// Its operation has been enqueued on a GPU, and has not started.
    Enqueued,
    OnGpu,
    /// The same, as far as counts can tell: the GPU is not seen.
    Issued,
    Finished,
    #[default]
    Unrecorded,
}

impl RankState {
    /// The call that it is in.
    pub fn caller(&self) -> Option<Caller> {
        let is_on_host = matches!(self.activity, RankActivity::Calling | RankActivity::Polling);
        let path = self.stack.filter(|_| is_on_host).unwrap_or_default();
        self.call.map(|(function, site)| Caller { rank: self.rank, function, site, path })
    }

    /// In order, and no more than `most`.
    pub fn waits_for(&self, most: usize) -> Vec<WorldRank> {
        let is_to_itself = self.awaited.and_then(|awaited| awaited.peer?.rank) == Some(self.rank);
        let mut ranks = Vec::from_iter(self.blockers.iter().flat_map(|list| {
            list.iter().copied().filter(|&rank| rank != self.rank || is_to_itself).take(most)
        }));
        ranks.sort_unstable();
        ranks.dedup();
        ranks.truncate(most);
        ranks
    }
}

pub(super) fn of_ranks(graph: &WaitForGraph) -> Vec<RankState> {
    let state = |&rank| match graph.job.process(Some(rank)) {
        Some(process) => of_process(process, graph.waits_of(process)),
        None => RankState { rank, ..RankState::default() },
    };
    graph.job.ranks.iter().map(state).collect()
}

fn of_process(process: &Process, waits: &[WaitNode]) -> RankState {
    // An import's log is closed as if its process had exited.
    let exit = process.log.exit().filter(|_| process.log.identity.import.is_none());
    let waits = waits.iter().filter(|it| !(it.wait.is_untimed() && it.dependencies.is_empty()));
    let dependencies = waits.clone().flat_map(|it| &it.dependencies);
    let left = process.last_left();
    let mut state = RankState {
        rank: process.rank,
        liveness: Some(process.state.liveness),
        cause: exit.and_then(|exit| exit.cause),
        activity: if process.is_finished { RankActivity::Finished } else { RankActivity::Outside },
        has_unseen_gpu_work: process.has_unseen_gpu_work,
        left: left.map(|it| (it.function, it.site)),
        region: process.ledger.region_on(process.log.identity.pid),
        step: process.ledger.activities.steps.current(),
        calls_from_there: left.map_or(0, |it| it.calls),
        raised: process.raised().cloned().map(Box::new),
        is_idle: process.is_idle(),
        quiet_ns: process.age(process.progressed().max(process.state.past.enqueued_at)),
        blockers: dependencies.map(|it| it.blockers.ranks.clone()).collect(),
        ..RankState::default()
    };
    state.blockers.dedup_by(|a, b| Arc::ptr_eq(a, b));

    // Of threads other than the main one, the one that has waited longest says most.
    let main = process.main_thread();
    let shown = waits.min_by_key(|WaitNode { wait, .. }| {
        (wait.thread.is_none(), wait.thread != main, wait.thread.map(|_| wait.since))
    });
    let waiting = shown.and_then(|it| Some((it.wait.thread?, it.wait.since)));
    // After a call, the path of that call is no news of where the thread is.
    let principal = process.principal_thread().map(|it| (it.thread.id, it.progressed + 1));
    let (thread, since) =
        waiting.or(principal).unwrap_or((process.log.identity.pid, LocalTime::ZERO));
    if !process.is_finished {
        let sampled =
            process.stack_since(thread, since).filter(|it| waiting.is_some() || it.is_sampled);
        let of_wait = shown.filter(|_| waiting.is_some()).and_then(|it| process.path_of(it.wait));
        state.stack = of_wait.or(sampled.map(|it| it.innermost));
        let saved = process.ledger.definitions.saved_stacks.as_ref().filter(|it| it.time >= since);
        state.saved = saved.and_then(|all| all.threads.iter().find(|it| it.id == thread)).cloned();
    }
    if let Some(WaitNode { wait, dependencies, .. }) = shown {
        state.awaited = dependencies.first().map(|it| it.awaited);
        state.call = Some((wait.function, wait.site));
        let on_store = process
            .open_calls()
            .find(|it| it.function.role == Role::AwaitKey && it.enter.time == wait.since);
        state.key = on_store.and_then(|call| StoreKeys(&call.arguments).name());
        state.quiet_ns = process.age(wait.since);
        state.activity = match wait.target {
            Target::Transfers(_) if wait.function.mode == Mode::Poll => RankActivity::Polling,
            Target::Transfers(_) => RankActivity::Calling,
            Target::Operation(operation, _) if operation.start.is_none() => RankActivity::Enqueued,
            Target::Operation(..) => RankActivity::OnGpu,
            Target::Untimed(_) => {
                state.call = state.awaited.map(|awaited| (awaited.function, wait.site));
                RankActivity::Issued
            }
        };
    }
    state
}
