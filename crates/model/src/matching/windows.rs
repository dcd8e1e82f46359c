//! Finds whom a one-sided call can have waited for.
//!
//! Locks are granted in no order that the logs show, so these are only candidates. It is for the
//! consumer to see whether one of them came just before the call ended.

use super::Posting;
use crate::RunningTime;
use crate::stream::{GroupIndex, WindowStep};
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;

/// Of a target that never waits for them, as when it polls with `MPI_Win_test`.
const MOST_COMPLETES: usize = 1024;

pub struct WindowMatcher<'a, M> {
    /// By window and rank in it.
    members: &'a FxHashMap<(u64, CommRank), GroupIndex>,
    /// The latest of each step, by window and target. Of `Complete`, all that are yet to be awaited.
    posted: FxHashMap<(u64, WindowStep, CommRank), Vec<Posting<M>>>,
    /// Each group's latest posting of any kind. Many MPIs serve a window only while its owner is in a call.
    latest: Vec<Option<Posting<M>>>,
}

impl<'a, M: Clone> WindowMatcher<'a, M> {
    /// None for a job without windows.
    pub fn new(members: &'a FxHashMap<(u64, CommRank), GroupIndex>, groups: usize) -> Option<Self> {
        let (posted, latest) = (FxHashMap::default(), || vec![None; groups]);
        (!members.is_empty()).then(|| Self { members, posted, latest: latest() })
    }

    pub fn note_call(&mut self, posting: Posting<M>) {
        let group = posting.group as usize;
        self.latest[group] = Some(posting);
    }

    pub fn post(&mut self, window: u64, step: WindowStep, target: CommRank, posting: Posting<M>) {
        if step == WindowStep::Post {
            self.posted.insert((window, step, CommRank::ANY), vec![posting.clone()]);
        }
        let postings = self.posted.entry((window, step, target)).or_default();
        let is_kept = step == WindowStep::Complete && target != CommRank::ANY;
        // A target may have posted for the next epoch before the end of this one is seen.
        let room = if is_kept { MOST_COMPLETES } else { usize::from(step == WindowStep::Post) };
        postings.drain(..postings.len().saturating_sub(room));
        postings.push(posting);
    }

    /// Shows each candidate that came by `end`, and whether the call is certain to depend on it.
    pub fn end(
        &mut self,
        (window, step, target): (u64, WindowStep, CommRank),
        end: RunningTime,
        mut show: impl FnMut(&Posting<M>, bool),
    ) {
        let awaited = match step {
            WindowStep::AwaitPost => WindowStep::Post,
            WindowStep::AwaitCompletes => WindowStep::Complete,
            WindowStep::AwaitTarget => WindowStep::Unlock,
            WindowStep::Post | WindowStep::Complete | WindowStep::Unlock => return,
        };
        for known in [target, CommRank::ANY] {
            let is_certain = known != CommRank::ANY && awaited != WindowStep::Unlock;
            let postings = self.posted.get(&(window, awaited, known)).into_iter().flatten();
            postings.filter(|it| it.time <= end).for_each(|it| show(it, is_certain));
        }
        if step == WindowStep::AwaitCompletes {
            let postings = self.posted.get_mut(&(window, awaited, target));
            postings.into_iter().for_each(|postings| postings.retain(|it| it.time > end));
        } else if let Some(&group) = self.members.get(&(window, target)) {
            let latest = self.latest[group as usize].iter();
            latest.filter(|it| it.time <= end).for_each(|it| show(it, false));
        }
    }
}
