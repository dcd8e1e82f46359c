//! The calls that each thread has open.

use crate::Ledger;
use crate::open::ThreadProgress;
use crate::regions::RegionStack;
use crate::requests::Request;
use crate::totals::Row;
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, Enter, LaneId, Status, Token};
use rankscope_format::functions::{Function, FunctionId};
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// Its place among all of the process's calls, from 0.
    pub number: u64,
    #[serde(with = "rankscope_format::functions::by_id")]
    pub function: &'static Function,
    pub enter: Enter,
    pub arguments: Vec<u64>,
    /// What a blocking receive, probe or read found.
    pub status: Option<Status>,
    /// Its place among the collectives on its communicator, from 0. A persistent one takes its
    /// place when it is made.
    pub collective: Option<u64>,
    /// How many NCCL groups are open around it.
    pub group_depth: u32,
    /// It was entered in a pause.
    pub is_paused: bool,
    pub(crate) row: Row,
    /// See [`Transfer::order`](crate::Transfer::order).
    pub order: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LaneState {
    pub id: LaneId,
    pub thread: Thread,
    /// The first `open` of these are the thread's open calls, outermost first. The rest are kept
    /// for their allocations.
    pub calls: Vec<Call>,
    pub open: usize,
    pub progress: ThreadProgress,
    pub regions: RegionStack,
    pub group_depth: u32,
    pub latest: LocalTime,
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
    pub(crate) fn open_comms(&self) -> impl Iterator<Item = CommId> {
        let lanes = self.other_lanes.values().chain([&self.lane]);
        lanes.flat_map(|lane| lane.calls.iter().take(lane.open)).map(|call| call.enter.comm)
    }

    #[inline(always)]
    pub(crate) fn select_lane(&mut self, lane: LaneId) {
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
    pub(crate) fn advance_to(&mut self, time: LocalTime) {
        self.lane.latest = self.lane.latest.max(time);
        self.latest = self.latest.max(time);
    }

    #[cold]
    pub(crate) fn replace_request(&mut self, old: Token, new: Token) {
        if let Some(request) = self.requests.take(old) {
            self.requests.add(Request { token: new, ..request });
        }
        let started = self.lane.innermost().into_iter().flat_map(|call| &mut call.arguments);
        started.filter(|token| **token == old.0).for_each(|token| *token = new.0);
    }

    #[inline(always)]
    pub(crate) fn next_posting(&mut self) -> u64 {
        self.postings = self.postings.wrapping_add(1);
        self.postings
    }
}

impl Call {
    /// See [`MOST_LISTED_BLOCKS`](rankscope_format::functions::MOST_LISTED_BLOCKS).
    #[inline]
    pub fn lists_blocks(&self) -> bool {
        self.function.has_count_for_each
            && !self.function.api.properties().records_arguments
            && !self.arguments.is_empty()
    }

    #[cold]
    pub(crate) fn blank() -> Self {
        Self {
            number: 0,
            function: FunctionId::default().function(),
            enter: Enter::default(),
            arguments: Vec::new(),
            status: None,
            collective: None,
            group_depth: 0,
            is_paused: false,
            row: Row::default(),
            order: 0,
        }
    }
}
