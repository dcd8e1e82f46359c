//! What is open in a ledger, and when each thread last got anywhere: all that tells why a process
//! stands still.

use super::totals::Row;
use super::{Call, Ledger, SiteTotals, Transfer};
use crate::definition::Thread;
use crate::event::{CommId, Tally, Token};
use crate::functions::{CCL_IN_PROGRESS, Mode, Role};
use serde::{Deserialize, Serialize};

/// As many as the recorder writes out in one stretch of polling.
const MOST_POLLS: usize = 16;
const MOST_GROUPED: usize = 4096;

/// One thread's last progress, and what it has tried since. Queries and empty polls are no progress.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    time: u64,
    /// None before the first call, and after one that was lost.
    row: Option<Row>,
    comm: CommId,
    /// The first `distinct` of these found nothing. The rest are kept for their allocations.
    polls: Vec<Call>,
    distinct: usize,
    polled: u64,
    /// The calls of the NCCL group that is being put together, or ended.
    grouped: Vec<Transfer>,
}

impl Progress {
    #[inline(always)]
    pub fn advance(&mut self, time: u64, row: Row, comm: CommId) {
        (self.time, self.row, self.distinct) = (time, Some(row), 0);
        if comm != CommId::NONE {
            self.comm = comm;
        }
    }

    /// For calls that are booked in bulk, and so out of order.
    pub fn advance_if_later(&mut self, time: u64, row: Row, comm: CommId) {
        if time >= self.time {
            self.advance(time, row, comm);
        }
    }

    /// May take `call`, and leave another in its place.
    #[inline(always)]
    pub fn returned(&mut self, call: &mut Call, time: u64, result: i32) {
        let is_plain = call.function.mode != Mode::Poll
            && !matches!(call.function.role, Role::Query | Role::GroupStart)
            && (result, call.group_depth) == (0, 0);
        match is_plain {
            true => self.advance(time, call.row, call.enter.comm),
            false => self.returned_rarer(call, time, result),
        }
    }

    #[inline(never)]
    fn returned_rarer(&mut self, call: &mut Call, time: u64, result: i32) {
        // A poll that has ended a request has advanced already, from inside.
        let has_found = call.status.is_some() || self.time > call.enter.time;
        match call.function.role {
            _ if call.function.mode == Mode::Poll && !has_found => self.poll(call, time),
            Role::Query => {}
            Role::GroupStart if call.group_depth == 0 => self.grouped.clear(),
            _ => {
                self.advance(time, call.row, call.enter.comm);
                if call.group_depth > 0 {
                    let has_room = self.grouped.len() < MOST_GROUPED;
                    self.grouped.extend(has_room.then(|| Transfer::of(call)));
                } else if result == CCL_IN_PROGRESS && call.function.succeeded(result) {
                    // The call goes on behind the program's back, which polls for its end.
                    self.poll(call, time);
                }
            }
        }
    }

    fn poll(&mut self, call: &mut Call, time: u64) {
        self.polled = time;
        let is_same = |known: &Call| {
            let what = |call: &Call| (call.row, call.enter.comm, call.enter.peer, call.enter.tag);
            what(known) == what(call) && known.arguments == call.arguments
        };
        if self.distinct < MOST_POLLS && !self.polls.iter().take(self.distinct).any(is_same) {
            match self.polls.get_mut(self.distinct) {
                Some(spare) => std::mem::swap(spare, call),
                None => self.polls.push(call.clone()),
            }
            self.distinct += 1;
        }
    }

    pub fn tally(&mut self, tally: &Tally) {
        if tally.lost == 0 {
            self.polled = self.polled.max(tally.last);
        } else {
            (self.time, self.row, self.distinct) = (self.time.max(tally.last), None, 0);
        }
    }
}

/// A thread, as it was when last seen.
pub struct OpenThread<'a> {
    pub thread: &'a Thread,
    /// Outermost first.
    pub calls: &'a [Call],
    /// When it last left a call that was neither a query nor an empty poll. 0 if it never has.
    pub progressed: u64,
    /// That call, unless it was lost.
    pub left: Option<&'a SiteTotals>,
    /// The communicator that it used last.
    pub comm: CommId,
    /// The first of each distinct poll that has found nothing since.
    pub polls: &'a [Call],
    pub last_polled: u64,
    /// What its latest NCCL group holds.
    pub grouped: &'a [Transfer],
}

impl OpenThread<'_> {
    /// Whether it may be polling for more than [`Self::polls`] shows.
    pub fn has_unlisted_polls(&self) -> bool {
        self.polls.len() >= MOST_POLLS
    }
}

impl Ledger {
    /// The threads that have made a call, in no order.
    pub fn threads(&self) -> impl Iterator<Item = OpenThread<'_>> {
        let lanes = self.other_lanes.values().chain([&self.lane]);
        let threads = lanes.map(|lane| {
            let Progress { time, row, comm, polls, distinct, polled, grouped } = &lane.progress;
            OpenThread {
                thread: &lane.thread,
                calls: lane.calls.get(..lane.open).unwrap_or_default(),
                progressed: *time,
                left: row.and_then(|row| self.totals.at(row)),
                comm: *comm,
                polls: polls.get(..*distinct).unwrap_or_default(),
                last_polled: *polled,
                grouped,
            }
        });
        threads.filter(|open| open.progressed != 0 || open.calls.len() + open.polls.len() != 0)
    }

    /// The requests that have been posted or started, and that the program has not seen end.
    pub fn open_requests(&self) -> impl Iterator<Item = (Token, &Transfer)> {
        let active = self.requests.iter().filter(|request| request.active);
        active.map(|request| (request.token, &request.transfer))
    }
}
