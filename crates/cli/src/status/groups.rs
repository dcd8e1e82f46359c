//! The ranks, with those in the same state on one line.

use std::collections::HashMap;

use rankscope_analysis::hang::{Awaited, Naming, RankActivity, RankState, Verdict};
use rankscope_format::rank::WorldRank;
use rankscope_trace::Liveness;

use super::Status;
use super::names::key_of;
use crate::text;

const MOST_GROUPS: usize = 16;
const WIDEST_RANKS: usize = 24;
/// Longer lists of ranks waited for are left to the JSON.
const MOST_WAITED_FOR: usize = 4096;

/// Ranks that are doing the same.
pub(super) struct Group<'a> {
    pub is_culprit: bool,
    pub activity: String,
    pub states: Vec<&'a RankState>,
}

impl Status {
    /// The culprits come first.
    pub(super) fn grouped(&self) -> Vec<Group<'_>> {
        let mut alike = HashMap::<_, Vec<&RankState>>::new();
        for state in &self.diagnosis.ranks {
            let is_culprit = self.diagnosis.culprits.binary_search(&state.rank).is_ok();
            // Neighbours in a halo exchange differ in their peers, and are alike all the same.
            let awaited = state.awaited.map(|it| Awaited { peer: None, tag: None, ..it });
            alike.entry((is_culprit, self.activity(state, awaited))).or_default().push(state);
        }
        let groups = alike.into_iter().map(|((is_culprit, activity), states)| match states[..] {
            [only] => self.group_of_one(only, is_culprit),
            _ => Group { is_culprit, activity, states },
        });
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|group| (!group.is_culprit, group.states[0].rank));
        groups
    }

    /// What each rank is doing, in their order.
    pub fn activities(&self) -> impl Iterator<Item = (WorldRank, String)> {
        self.diagnosis.ranks.iter().map(|state| (state.rank, self.activity(state, state.awaited)))
    }

    pub(super) fn group_of_one<'a>(&self, state: &'a RankState, is_culprit: bool) -> Group<'a> {
        Group { is_culprit, activity: self.activity(state, state.awaited), states: vec![state] }
    }

    pub(super) fn groups(&self) -> Vec<String> {
        if self.diagnosis.verdict == Verdict::Finished {
            return Vec::new();
        }
        let mut groups = self.grouped();
        let rest = groups.split_off(groups.len().min(MOST_GROUPS));
        let row = |it: Group| (self.ranks_of(&it.states), it.activity + &self.waiting(&it.states));
        let rows = Vec::from_iter(groups.into_iter().map(row));
        let width = rows.iter().map(|row| row.0.len()).max().unwrap_or(0).min(WIDEST_RANKS);
        let mut lines =
            Vec::from_iter(rows.iter().map(|(ranks, is)| format!("{ranks:width$}  {is}")));
        let others: u64 = rest.iter().map(|group| group.states.len() as u64).sum();
        if others > 0 {
            let others = text::counted(others, "rank");
            lines.push(format!("and {others} in other states; --json has all"));
        }
        lines
    }

    /// `in MPI_Wait at a.c:7, on MPI_Irecv from rank 3`.
    fn activity(&self, state: &RankState, awaited: Option<Awaited>) -> String {
        let operation = awaited.map(|awaited| (awaited.function.id, self.operation(&awaited)));
        let call = match (state.call, operation) {
            (Some((function, site)), Some((id, name))) if id == function.id => {
                name + &key_of(state) + &self.at(state.rank, site)
            }
            (Some(call), Some((_, name))) => format!("{}, for {name}", self.call_at(state, call)),
            (Some(call), None) => self.call_at(state, call),
            (None, _) => String::new(),
        };
        let doing = match (state.activity, state.left) {
            (RankActivity::Unrecorded, _) => return "no recording".into(),
            (RankActivity::Finished, _) => return "finished".into(),
            (RankActivity::Outside, Some(left)) => {
                format!("in no traced call, after {}", self.call_at(state, left))
            }
            (RankActivity::Outside, None) => "in no traced call".into(),
            (RankActivity::Calling, _) => format!("in {call}"),
            (RankActivity::Polling, _) => format!("polling {call}"),
            (RankActivity::Enqueued, _) => format!("enqueued and not started: {call}"),
            (RankActivity::OnGpu, _) => format!("on the GPU: {call}"),
            (RankActivity::Issued, _) => format!("issued, with no GPU times: {call}"),
        };
        let doing = if state.is_idle { format!("idle, {doing}") } else { doing };
        match state.liveness {
            Some(Liveness::Stopped) => format!("stopped, {doing}"),
            Some(Liveness::Silent) => format!("silent, {doing}"),
            Some(Liveness::Ended) if self.diagnosis.is_live => format!("dead, {doing}"),
            _ => doing,
        }
    }

    fn waiting(&self, states: &[&RankState]) -> String {
        let each = (MOST_WAITED_FOR / states.len()).max(8);
        let lists = Vec::from_iter(states.iter().map(|state| state.waits_for(each + 1)));
        let is_cut = lists.iter().any(|list| list.len() > each);
        match lists.concat() {
            ranks if ranks.is_empty() => String::new(),
            ranks if is_cut => format!("; waiting for {}, among others", self.ranks(&ranks)),
            ranks => format!("; waiting for {}", self.ranks(&ranks)),
        }
    }
}
