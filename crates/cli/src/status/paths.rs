//! Where in the program each rank is, by its callers.

use std::collections::BTreeMap;

use rankscope_analysis::hang::{Explanation, Naming, RankActivity, RankState, capitalized};
use rankscope_trace::{Liveness, PathFrame};

use super::Status;
use crate::text;

const MOST_PATHS: usize = 8;

impl Status {
    /// Outermost first. It is empty if the rank's stack is not known.
    pub(super) fn path(&self, state: &RankState) -> Vec<PathFrame<'_>> {
        let frames = |stack| {
            let frames = self.symbols.path(self.definitions(state.rank)?, stack).frames;
            (!PathFrame::is_only_interpreter(&frames)).then_some(frames)
        };
        let latest = state.stack.and_then(frames).unwrap_or_default();
        let saved = state.saved.as_ref().and_then(|it| frames(it.innermost)).unwrap_or_default();
        // The saved one is older, but has Python's lines.
        if latest.is_empty() || PathFrame::names(&latest) == PathFrame::names(&saved) {
            saved
        } else {
            latest
        }
    }

    /// Where the first culprit is, unless that is a call which the verdict has named.
    pub(super) fn culprits_frames(&self) -> Option<String> {
        let state = self.diagnosis.rank(*self.diagnosis.culprits.first()?)?;
        let (path, is_outside) = (self.path(state), state.activity == RankActivity::Outside);
        let is_named = matches!(
            self.diagnosis.explanation,
            Explanation::Cycle(..)
                | Explanation::Mismatch(_)
                | Explanation::Divergence(_)
                | Explanation::OddOnes(..)
        );
        let frames = (path.len() > usize::from(!is_outside))
            .then(|| format!("in {}", PathFrame::describe(&path)));
        let kernel = state.saved.as_ref().filter(|_| is_outside).map(|it| it.kernel.to_string());
        let has_ended = state.liveness == Some(Liveness::Ended);
        let is = if has_ended { "was" } else { "is" };
        // Python takes long enough over its exit to have its stacks saved.
        let kernel = kernel.filter(|_| !(has_ended && frames.is_none() && state.raised.is_some()));
        let doing = Vec::from_iter(frames.into_iter().chain(kernel)).join(", ");
        (!is_named && !doing.is_empty())
            .then(|| format!("{} {is} {doing}.", capitalized(&self.rank(state.rank))))
    }

    /// Nothing where no rank is deeper than its program's first function.
    pub(super) fn paths(&self) -> Vec<String> {
        let (mut alike, mut is_deep) = (BTreeMap::<_, Vec<&RankState>>::new(), false);
        for state in &self.diagnosis.ranks {
            let path = self.path(state);
            is_deep |= path.len() > 1;
            if !path.is_empty() {
                alike.entry(PathFrame::describe(&path)).or_default().push(state);
            }
        }
        let is_culprit =
            |state: &&RankState| self.diagnosis.culprits.binary_search(&state.rank).is_ok();
        let mut paths = Vec::from_iter(alike.into_iter().filter(|_| is_deep));
        paths.sort_by_key(|(_, states)| (!states.iter().any(is_culprit), states[0].rank));
        let more = (paths.len() > MOST_PATHS).then(|| {
            format!(
                "  and {}; --json has all",
                text::counted((paths.len() - MOST_PATHS) as u64, "other path")
            )
        });
        let lines = paths
            .iter()
            .take(MOST_PATHS)
            .map(|(path, states)| format!("  {}: {path}", self.ranks_of(states)));
        let title = (!paths.is_empty()).then(|| "Call paths".into());
        title.into_iter().chain(lines).chain(more).collect()
    }
}
