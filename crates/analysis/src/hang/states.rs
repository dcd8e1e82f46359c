//! What each rank is doing, and whom it waits for.

use super::Sought;
use super::subject::{On, Subject};
use super::web::{Need, Web};
use rankscope_format::event::{NameId, SiteId};
use rankscope_format::functions::{Function, Mode};
use rankscope_trace::{Cause, Presence};
use std::sync::Arc;

pub struct RankState {
    pub rank: u32,
    /// Its place in the world's ranks. None if it has no recording.
    pub index: Option<usize>,
    pub presence: Option<Presence>,
    /// How it ended, if it has and that is known.
    pub cause: Option<Cause>,
    pub doing: Doing,
    /// Some of its NCCL operations have no GPU times, or were never reported.
    pub has_unseen_gpu_work: bool,
    /// What it is in.
    pub call: Option<(&'static Function, SiteId)>,
    /// The last call that it left, other than a query or an empty poll.
    pub left: Option<(&'static Function, SiteId)>,
    pub sought: Option<Sought>,
    /// The innermost that is open on its main thread.
    pub region: Option<NameId>,
    /// How long it has been so.
    pub quiet_ns: u64,
    /// Lists that many ranks share, each in order.
    lacking: Vec<Arc<[u32]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    Outside,
    Calling,
    Polling,
    /// Its operation has been enqueued on a GPU, and has not started.
    Enqueued,
    OnGpu,
    /// The same, as far as counts can tell: the GPU is not seen.
    Issued,
    Finished,
    Unrecorded,
}

impl RankState {
    /// In order, and no more than `most`.
    pub fn waits_for(&self, most: usize) -> Vec<u32> {
        let is_to_itself = self.sought.and_then(|sought| sought.peer?.rank) == Some(self.rank);
        let others = |list| others_in(list, self.rank, is_to_itself).take(most);
        let mut ranks = Vec::from_iter(self.lacking.iter().flat_map(others));
        ranks.sort_unstable();
        ranks.dedup();
        ranks.truncate(most);
        ranks
    }
}

fn others_in(list: &Arc<[u32]>, own: u32, keeps_own: bool) -> impl Iterator<Item = u32> {
    list.iter().copied().filter(move |&rank| rank != own || keeps_own)
}

pub(super) fn of_ranks(web: &Web) -> Vec<RankState> {
    let state = |&rank: &u32| {
        let (index, (presence, call, left, sought, region, quiet_ns, lacking)) =
            (web.directory.find(Some(rank)), Default::default());
        let doing = Doing::Unrecorded;
        let blank = RankState {
            rank,
            index,
            presence,
            cause: None,
            doing,
            has_unseen_gpu_work: false,
            call,
            left,
            sought,
            region,
            quiet_ns,
            lacking,
        };
        match index {
            Some(index) => fill_in(blank, &web.directory.subjects[index], &web.needs[index]),
            None => blank,
        }
    };
    web.directory.ranks.iter().map(state).collect()
}

fn fill_in(mut state: RankState, subject: &Subject, needs: &[Vec<Need>]) -> RankState {
    state.presence = Some(subject.glimpse.presence);
    // An import's log is closed as if its process had exited.
    let departure = subject.rank.departure().filter(|_| subject.rank.identity.import.is_none());
    state.cause = departure.and_then(|gone| gone.cause);
    state.has_unseen_gpu_work = subject.has_unseen_gpu_work;
    state.left =
        subject.foremost().and_then(|open| open.left).map(|left| (left.function, left.site));
    state.region = subject.ledger.region_on(subject.rank.identity.pid);
    state.quiet_ns = subject.age(subject.progressed().max(subject.glimpse.past.enqueued_at));
    state.doing = if subject.is_finished { Doing::Finished } else { Doing::Outside };
    let waits = subject.waits.iter().zip(needs);
    let waits =
        waits.filter(|(wait, needs)| !(matches!(wait.on, On::Untimed(_)) && needs.is_empty()));
    let all = waits.clone().flat_map(|(_, needs)| needs);
    state.lacking = all.map(|need| need.lack.ranks.clone()).collect();
    state.lacking.dedup_by(|a, b| Arc::ptr_eq(a, b));

    // Of threads other than the main one, the one that has waited longest says most.
    let main = subject.main().map(|main| main.thread.id);
    let order = |thread: Option<u32>| (thread.is_none(), thread != main);
    let shown = waits.min_by_key(|(wait, _)| (order(wait.thread), wait.thread.map(|_| wait.since)));
    if let Some((wait, needs)) = shown {
        state.sought = needs.first().map(|need| need.sought);
        (state.call, state.quiet_ns) = (Some((wait.function, wait.site)), subject.age(wait.since));
        state.doing = match wait.on {
            On::Transfers(_) if wait.function.mode == Mode::Poll => Doing::Polling,
            On::Transfers(_) => Doing::Calling,
            On::Operation(operation, _) if operation.start.is_none() => Doing::Enqueued,
            On::Operation(..) => Doing::OnGpu,
            On::Untimed(_) => {
                state.call = state.sought.map(|sought| (sought.function, wait.site));
                Doing::Issued
            }
        };
    }
    state
}
