//! Where in the program each rank is, by its callers.

use std::collections::BTreeMap;

use rankscope_analysis::hang::RankState;
use rankscope_trace::PathFrame;

use super::{Status, groups};
use crate::text;

const MOST_PATHS: usize = 8;

impl Status {
    /// Outermost first. It is empty if the rank's stack is not known.
    pub(super) fn path(&self, state: &RankState) -> Vec<PathFrame<'_>> {
        let known = self.definitions(state).zip(state.stack);
        known
            .map(|(definitions, stack)| self.symbols.path(definitions, stack).frames)
            .unwrap_or_default()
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
            .map(|(path, states)| format!("  {}: {path}", groups::describe(states)));
        let title = (!paths.is_empty()).then(|| "Call paths".into());
        title.into_iter().chain(lines).chain(more).collect()
    }
}
