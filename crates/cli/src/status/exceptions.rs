//! The exceptions that ended ranks, or that they are still handling.

use std::collections::BTreeMap;

use rankscope_analysis::hang::{Naming, RankState, capitalized};
use rankscope_format::definition::{CodeLocation, Exception, Raised};
use rankscope_format::rank::WorldRank;
use rankscope_trace::source_position;

use super::Status;
use super::prose::MOST_LISTED;

impl Status {
    /// Those of the culprits or, where none is named, of any rank.
    pub(super) fn exceptions(&self) -> Vec<String> {
        let culprits = &self.diagnosis.culprits;
        let matters =
            |it: &&RankState| culprits.is_empty() || culprits.binary_search(&it.rank).is_ok();
        let mut alike = BTreeMap::<_, Vec<WorldRank>>::new();
        for state in self.diagnosis.ranks.iter().filter(matters) {
            if let Some(raised) = &state.raised {
                alike.entry((describe(raised), raised.is_uncaught)).or_default().push(state.rank);
            }
        }
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        let line = |((what, is_uncaught), ranks): ((String, bool), Vec<WorldRank>)| {
            let fate = if is_uncaught { "Nothing caught it" } else { "Its handler has not ended" };
            format!("{} raised {what}. {fate}.", capitalized(&self.ranks(&ranks)))
        };
        alike.into_iter().take(MOST_LISTED).map(line).collect()
    }
}

/// `ValueError in step (train.py:88)`.
pub fn describe(Raised { exception, original, .. }: &Raised) -> String {
    let one = |Exception { type_name, location }: &Exception| match location {
        CodeLocation::Source { file, line, function } => {
            format!("{type_name} in {function} ({})", source_position(file, *line))
        }
        _ => type_name.clone(),
    };
    match original {
        Some(original) => format!("{}, and while handling that, {}", one(original), one(exception)),
        None => one(exception),
    }
}
