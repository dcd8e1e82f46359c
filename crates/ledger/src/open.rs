//! What is open in a ledger, and when each thread last got anywhere: all that tells why a process
//! stands still.

use crate::totals::Row;
use crate::{Call, Ledger, MinorCalls, SiteTotals, Transfer};
use rankscope_format::definition::Thread;
use rankscope_format::event::{CommId, Tally, Token};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

/// As many as the recorder writes out in one stretch of polling.
const MOST_POLLS: usize = 16;
const MOST_GROUPED: usize = 4096;

/// One thread's last progress, and what it has tried since. Queries and empty polls are no progress.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ThreadProgress {
    pub(crate) time: LocalTime,
    /// None before the first call, and after one that was lost.
    pub(crate) row: Option<Row>,
    pub(crate) comm: CommId,
    /// The first `distinct` of these found nothing. The rest are kept for their allocations.
    pub(crate) polls: Vec<Call>,
    pub(crate) distinct: usize,
    pub(crate) polled: LocalTime,
    /// The calls of the NCCL group that is being put together, or ended.
    pub(crate) grouped: Vec<Transfer>,
    pub(crate) minor: MinorCalls,
}

impl ThreadProgress {
    #[inline(always)]
    pub fn advance(&mut self, time: LocalTime, row: Row, comm: CommId) {
        (self.time, self.row, self.distinct) = (time, Some(row), 0);
        if comm != CommId::NONE {
            self.comm = comm;
        }
    }

    /// May take `call`, and leave another in its place.
    #[inline(always)]
    pub fn returned(&mut self, call: &mut Call, time: LocalTime, result: i32) {
        let is_plain = call.function.mode != Mode::Poll
            && !matches!(call.function.role, Role::Query | Role::GroupStart)
            && (result, call.group_depth) == (0, 0);
        match is_plain {
            true => {
                self.advance(time, call.row, call.enter.comm);
                self.minor.add(call.function, &call.enter, call.row, time.since(call.enter.time));
            }
            false => self.returned_rarer(call, time, result),
        }
    }

    #[inline(never)]
    fn returned_rarer(&mut self, call: &mut Call, time: LocalTime, result: i32) {
        // A poll that has ended a request has advanced already, from inside.
        let has_found = call.status.is_some() || self.time > call.enter.time;
        match call.function.role {
            _ if call.function.mode == Mode::Poll && !has_found => self.poll(call, time),
            Role::Query => {}
            Role::GroupStart if call.group_depth == 0 => self.grouped.clear(),
            _ => {
                self.advance(time, call.row, call.enter.comm);
                if !matches!(call.function.role, Role::Complete(_)) {
                    self.minor.end();
                }
                if call.group_depth > 0 {
                    let has_room = self.grouped.len() < MOST_GROUPED;
                    self.grouped.extend(has_room.then(|| Transfer::of(call)));
                } else if Some(result) == call.function.api.properties().in_progress {
                    // The call goes on in the background, and the program polls for its end.
                    self.poll(call, time);
                }
            }
        }
    }

    fn poll(&mut self, call: &mut Call, time: LocalTime) {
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
            self.minor.end();
        }
    }
}

/// A thread, as it was when last seen.
pub struct OpenThread<'a> {
    pub thread: &'a Thread,
    /// Outermost first.
    pub calls: &'a [Call],
    /// When it last left a call that was neither a query nor an empty poll. 0 if it never has.
    pub progressed: LocalTime,
    /// That call, unless it was lost.
    pub left: Option<&'a SiteTotals>,
    /// The communicator that it used last.
    pub comm: CommId,
    /// The first of each distinct poll that has found nothing since.
    pub polls: &'a [Call],
    pub last_polled: LocalTime,
    /// What its latest NCCL group holds.
    pub grouped: &'a [Transfer],
    /// If its last calls were such, with the site of the last.
    pub minor: Option<(&'a MinorCalls, &'a SiteTotals)>,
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
            let ThreadProgress { time, row, comm, polls, distinct, polled, grouped, minor } =
                &lane.progress;
            OpenThread {
                thread: &lane.thread,
                calls: lane.calls.get(..lane.open).unwrap_or_default(),
                progressed: *time,
                left: row.and_then(|row| self.totals.at(row)),
                comm: *comm,
                polls: polls.get(..*distinct).unwrap_or_default(),
                last_polled: *polled,
                grouped,
                minor: minor.kind.and_then(|_| Some((minor, self.totals.at(minor.row)?))),
            }
        });
        threads.filter(|open| {
            open.progressed != LocalTime::ZERO || open.calls.len() + open.polls.len() != 0
        })
    }

    /// What its calls and requests have set in motion, and not seen end.
    pub fn open_transfers(&self) -> impl Iterator<Item = Transfer> {
        let calls = self.threads().flat_map(|open| open.calls);
        // Making a persistent request moves nothing, but making a collective one may take all members.
        let calls =
            calls.filter(|it| it.function.mode != Mode::Persistent || it.collective.is_some());
        let calls = calls.map(Transfer::of);
        calls.chain(self.open_requests().map(|(_, transfer)| *transfer))
    }

    /// The requests that have been posted or started, and that the program has not seen end.
    pub fn open_requests(&self) -> impl Iterator<Item = (Token, &Transfer)> {
        let active = self.requests.iter().filter(|request| request.active);
        active.map(|request| (request.token, &request.transfer))
    }
}
