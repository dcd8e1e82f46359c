//! The calls that each thread has open.

use super::Ledger;
use super::open::Progress;
use super::regions::Nest;
use super::requests::Request;
use super::totals::Row;
use crate::definition::Thread;
use crate::event::{CommId, Enter, LaneId, Status, Token};
use crate::functions::{Function, FunctionId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Its place among all of the process's calls, from 0.
    pub number: u64,
    #[serde(with = "crate::functions::by_id")]
    pub function: &'static Function,
    pub enter: Enter,
    pub arguments: Vec<u64>,
    /// What a blocking receive, probe or read found.
    pub status: Option<Status>,
    /// Its place among the collectives on its communicator, from 0.
    pub collective: Option<u64>,
    /// How many NCCL groups are open around it.
    pub group_depth: u32,
    /// It was entered in a pause.
    pub is_paused: bool,
    pub(super) row: Row,
    pub(super) order: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct LaneState {
    pub id: LaneId,
    pub thread: Thread,
    /// The first `open` of these are the thread's open calls, outermost first. The rest are kept
    /// for their allocations.
    pub calls: Vec<Call>,
    pub open: usize,
    pub progress: Progress,
    pub regions: Nest,
    pub group_depth: u32,
    pub latest: u64,
}

impl LaneState {
    #[inline(always)]
    pub fn is_idle(&self, lane: LaneId) -> bool {
        self.id == lane && self.open == 0 && self.group_depth == 0
    }

    #[inline(always)]
    pub fn innermost(&mut self) -> Option<&mut Call> {
        self.calls.get_mut(self.open.wrapping_sub(1))
    }
}

impl Ledger {
    pub(super) fn open_comms(&self) -> impl Iterator<Item = CommId> {
        let lanes = self.other_lanes.values().chain([&self.lane]);
        lanes.flat_map(|lane| lane.calls.iter().take(lane.open)).map(|call| call.enter.comm)
    }

    #[inline(always)]
    pub(super) fn turn_to(&mut self, lane: LaneId) {
        if self.lane.id != lane {
            self.switch_to(lane);
        }
    }

    #[cold]
    fn switch_to(&mut self, id: LaneId) {
        let next = LaneState { id, ..self.other_lanes.remove(&id).unwrap_or_default() };
        let previous = std::mem::replace(&mut self.lane, next);
        self.other_lanes.insert(previous.id, previous);
    }

    #[inline(always)]
    pub(super) fn seen_at(&mut self, time: u64) {
        self.lane.latest = self.lane.latest.max(time);
        self.latest = self.latest.max(time);
    }

    #[cold]
    pub(super) fn replace_request(&mut self, old: Token, new: Token) {
        if let Some(request) = self.requests.take(old) {
            self.requests.add(Request { token: new, ..request });
        }
        let started = self.lane.innermost().into_iter().flat_map(|call| &mut call.arguments);
        started.filter(|token| **token == old.0).for_each(|token| *token = new.0);
    }

    #[inline(always)]
    pub(super) fn next_posting(&mut self) -> u64 {
        self.postings = self.postings.wrapping_add(1);
        self.postings
    }
}

impl Call {
    #[cold]
    pub(super) fn blank() -> Self {
        let (number, enter, arguments, status, collective) = Default::default();
        let (group_depth, is_paused, row, order) = Default::default();
        let function = FunctionId::default().function();
        Self {
            number,
            function,
            enter,
            arguments,
            status,
            collective,
            group_depth,
            is_paused,
            row,
            order,
        }
    }
}
