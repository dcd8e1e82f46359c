//! What each rank is doing, and whom it waits for.

use super::Awaited;
use super::process::{Process, Target};
use super::wait_for_graph::{WaitForGraph, WaitNode};
use rankscope_format::event::{FrameId, NameId, SiteId};
use rankscope_format::functions::{Function, Mode};
use rankscope_format::rank::WorldRank;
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
    let mut state = RankState {
        rank: process.rank,
        liveness: Some(process.state.liveness),
        cause: exit.and_then(|exit| exit.cause),
        activity: if process.is_finished { RankActivity::Finished } else { RankActivity::Outside },
        has_unseen_gpu_work: process.has_unseen_gpu_work,
        left: process.principal_thread().and_then(|it| it.left).map(|it| (it.function, it.site)),
        region: process.ledger.region_on(process.log.identity.pid),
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
    let working = || process.principal_thread().map(|it| (it.thread.id, it.progressed + 1));
    state.stack =
        waiting.or_else(working).filter(|_| !process.is_finished).and_then(|(thread, since)| {
            let known = process.ledger.activities.threads.latest_stacks.get(&thread)?;
            (known.time >= since && (waiting.is_some() || known.is_sampled))
                .then_some(known.innermost)
        });
    if let Some(WaitNode { wait, dependencies, .. }) = shown {
        state.awaited = dependencies.first().map(|it| it.awaited);
        state.call = Some((wait.function, wait.site));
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
