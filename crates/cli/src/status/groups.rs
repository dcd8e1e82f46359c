//! The ranks, with those in the same state on one line.

use std::collections::HashMap;

use rankscope_analysis::RankSet;
use rankscope_analysis::hang::{Doing, RankState, Sought, Verdict};
use rankscope_trace::Presence;

use super::{Status, names};
use crate::text;

const MOST_GROUPS: usize = 16;
const WIDEST_RANKS: usize = 24;
/// Longer lists of ranks waited for are left to the JSON.
const MOST_WAITED_FOR: usize = 4096;

/// Whether they are culprits, what they are doing, and who they are.
pub(super) type Group<'a> = (bool, String, Vec<&'a RankState>);

impl Status {
    /// The culprits come first.
    pub(super) fn grouped<'a>(&'a self) -> Vec<Group<'a>> {
        let is_culprit = |rank| self.diagnosis.culprits.binary_search(&rank).is_ok();
        let mut groups = HashMap::<_, Vec<&RankState>>::new();
        for state in &self.diagnosis.ranks {
            // Neighbours in a halo exchange differ in their peers, and are alike all the same.
            let sought = state.sought.map(|sought| Sought { peer: None, tag: None, ..sought });
            let key = (!is_culprit(state.rank), self.activity(state, sought));
            groups.entry(key).or_default().push(state);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|((is_innocent, _), states)| (*is_innocent, states[0].rank));
        let group =
            |((is_innocent, activity), states): ((bool, _), Vec<&'a RankState>)| match states[..] {
                [only] => (!is_innocent, self.activity(only, only.sought), states),
                _ => (!is_innocent, activity, states),
            };
        groups.into_iter().map(group).collect()
    }

    pub(super) fn groups(&self) -> Vec<String> {
        if self.diagnosis.verdict == Verdict::Finished {
            return Vec::new();
        }
        let mut groups = self.grouped();
        let rest = groups.split_off(groups.len().min(MOST_GROUPS));
        let row = |(_, activity, states): Group| (describe(&states), activity + &waiting(&states));
        let rows = Vec::from_iter(groups.into_iter().map(row));
        let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0).min(WIDEST_RANKS);
        let mut lines =
            Vec::from_iter(rows.iter().map(|(ranks, is)| format!("{ranks:width$}  {is}")));
        let others: u64 = rest.iter().map(|(.., states)| states.len() as u64).sum();
        if others > 0 {
            lines.push(format!(
                "and {} in other states; --json has all",
                text::counted(others, "rank")
            ));
        }
        lines
    }

    /// `in MPI_Wait at a.c:7, on MPI_Irecv from rank 3`.
    pub(super) fn activity(&self, state: &RankState, sought: Option<Sought>) -> String {
        let call = state.call.map(|(function, site)| match sought {
            Some(sought) if sought.function.id == function.id => {
                format!("{}{}", names::operation(&sought), self.at(state, site))
            }
            Some(sought) => {
                format!("{}, for {}", self.call(state, (function, site)), names::operation(&sought))
            }
            None => self.call(state, (function, site)),
        });
        let call = call.unwrap_or_default();
        let doing = match (state.doing, state.left) {
            (Doing::Unrecorded, _) => return "no recording".into(),
            (Doing::Finished, _) => return "finished".into(),
            (Doing::Outside, Some(left)) => {
                format!("in no traced call, after {}", self.call(state, left))
            }
            (Doing::Outside, None) => "in no traced call".into(),
            (Doing::Calling, _) => format!("in {call}"),
            (Doing::Polling, _) => format!("polling {call}"),
            (Doing::Enqueued, _) => format!("enqueued and not started: {call}"),
            (Doing::OnGpu, _) => format!("on the GPU: {call}"),
            (Doing::Issued, _) => format!("issued, with no GPU times: {call}"),
        };
        match state.presence {
            Some(Presence::Stopped) => format!("stopped, {doing}"),
            Some(Presence::Silent) => format!("silent, {doing}"),
            Some(Presence::Ended) if self.diagnosis.is_live => format!("dead, {doing}"),
            _ => doing,
        }
    }
}

pub(super) fn describe(states: &[&RankState]) -> String {
    RankSet::from_iter(states.iter().map(|state| state.rank)).describe()
}

fn waiting(states: &[&RankState]) -> String {
    let each = (MOST_WAITED_FOR / states.len()).max(8);
    let lists = Vec::from_iter(states.iter().map(|state| state.waits_for(each + 1)));
    let is_cut = lists.iter().any(|list| list.len() > each);
    match RankSet::from_iter(lists.into_iter().flatten()) {
        ranks if ranks.is_empty() => String::new(),
        ranks => format!(
            "; waiting for {}{}",
            ranks.describe(),
            if is_cut { ", among others" } else { "" }
        ),
    }
}
