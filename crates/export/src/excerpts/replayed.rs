//! What a replay has made of a few ranks' calls around one moment.

use super::Request;
use super::exchanges::MOST_KEPT;
use rankscope_analysis::replay::{ReplayedCall, ReplayedWait};
use rankscope_model::stream::Waiter;
use rankscope_model::{Model, RunningTime};
use std::collections::VecDeque;

pub struct ReplayedCalls<'a> {
    model: &'a Model,
    request: &'a Request,
    moment: RunningTime,
    /// For each of the request's ranks: those that ended before the moment, and after it.
    ranks: Vec<[VecDeque<(Waiter, RunningTime, ReplayedCall)>; 2]>,
}

impl<'a> ReplayedCalls<'a> {
    pub fn new(model: &'a Model, request: &'a Request) -> Self {
        let ranks = vec![Default::default(); request.ranks.len()];
        Self { model, request, moment: model.suspensions.running_time(request.moment), ranks }
    }

    pub fn offer(&mut self, &ReplayedWait { group, waiter, end, scenarios }: &ReplayedWait) {
        let rank = self.model.global_defs().groups[group as usize].rank;
        let place = self.request.ranks.iter().position(|&it| it == rank);
        let Some((place, scenario)) = place.zip(self.request.scenario) else { return };
        let ([before, after], call) = (&mut self.ranks[place], (waiter, end, scenarios[scenario]));
        if end <= self.moment {
            before.push_back(call);
            before.drain(..before.len().saturating_sub(MOST_KEPT));
        } else if after.len() < MOST_KEPT {
            after.push_back(call);
        }
    }

    /// `place` is the rank's in the request. None if the replay has not moved that call.
    pub fn find(&self, place: usize, waiter: Waiter, end: RunningTime) -> Option<ReplayedCall> {
        self.ranks[place].iter().flatten().find(|it| (it.0, it.1) == (waiter, end)).map(|it| it.2)
    }
}
