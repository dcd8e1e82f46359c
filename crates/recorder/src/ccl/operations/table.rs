//! The operations that are not over yet, and what their stamps mean.
//!
//! An operation is *listed* when its [`Enqueued`] is recorded, which gives it its place among its
//! communicator's. That is when its call ends. But no call shows a graph's replays, so on a
//! communicator that has graphs, all operations are *deferred*: they are listed when they start.

use crate::log::ThreadLane;
use crate::process::Process;
use rankscope_format::activity::{Activity, Enqueued, Finished, GpuTime, Started};
use rankscope_format::clock::now;
use rankscope_format::event::{CommId, Enter, NameId};
use rankscope_format::rank::CommRank;
use rankscope_format::time::{LocalTime, Ticks};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Nothing says when a graph is destroyed, so the older half of the calls give way beyond this.
const MOST_ISSUES: usize = 1 << 17;

#[derive(Default)]
pub struct Table {
    /// Tickets and operations are numbered together, from 1.
    last_number: u64,
    calls: FxHashMap<u64, Call>,
    launches: FxHashMap<u64, StampedLaunch>,
    /// Each communicator's deferred launches outside graphs that are not listed yet, oldest first.
    unlisted: FxHashMap<CommId, VecDeque<u64>>,
}

/// What a call hands to NCCL.
#[derive(Clone, Copy)]
pub struct Issue {
    pub what: Enqueued,
    pub is_captured: bool,
    /// Where no hook has seen the call, its bytes sent and received.
    pub unseen: Option<(u64, u64)>,
}

/// How NCCL carries an operation out.
#[derive(Clone, Copy)]
pub enum Schedule {
    Collective { algorithm: NameId, protocol: NameId, channels: u32 },
    Message { peer: CommRank, channels: u32 },
}

struct Call {
    issue: Issue,
    is_deferred: bool,
    is_described: bool,
    /// It has no stamps, so it is listed whenever the plugin tells of it.
    awaits_plugin: bool,
}

#[derive(Default)]
struct StampedLaunch {
    comm: CommId,
    is_captured: bool,
    has_end: bool,
    /// When it was all enqueued. Its stamps wait until then.
    made: Option<LocalTime>,
    tickets: Vec<u64>,
    /// Their operations, if those are listed and have not started.
    listed: Vec<u64>,
    /// With their starts. Two instances of one graph can be under way together.
    running: VecDeque<(Vec<u64>, GpuTime)>,
}

#[derive(Clone, Copy)]
pub struct SeenStamp {
    pub tag: u64,
    pub time: GpuTime,
    pub seen: LocalTime,
}

pub enum Record {
    Activity(Activity),
    /// With the call that no hook saw: its bytes sent and received.
    Unseen(Enqueued, (u64, u64)),
    /// With its call's ticket.
    Finished(Finished, u64),
}

pub fn tag(launch: u64, is_end: bool) -> u64 {
    launch << 1 | u64::from(is_end)
}

impl Record {
    /// At the start or the end of the thread's call.
    pub fn write_at(self, lane: &mut ThreadLane, time: Ticks) {
        match self {
            Self::Activity(activity) => lane.activity_at(time, activity),
            _ => self.write(lane),
        }
    }

    pub fn write(self, lane: &mut ThreadLane) {
        match self {
            Self::Activity(activity) => lane.activity(activity),
            Self::Finished(finished, _) => lane.activity(finished),
            Self::Unseen(what, _)
                if !Process::get().selection.includes(what.function.function()) =>
            {
                lane.activity(what)
            }
            Self::Unseen(what @ Enqueued { function, comm, peer, .. }, (sent, received)) => lane
                .unseen_call(
                    Enter { function, comm, peer, sent, received, ..Enter::default() },
                    what,
                ),
        }
    }
}

impl Table {
    /// Returns its ticket.
    pub fn issue(&mut self, mut issue: Issue, is_deferred: bool) -> u64 {
        self.last_number += 1;
        issue.what.ticket = self.last_number;
        let call = Call { issue, is_deferred, is_described: false, awaits_plugin: false };
        self.calls.insert(self.last_number, call);
        if self.calls.len() > MOST_ISSUES {
            let mut tickets = Vec::from_iter(self.calls.keys().copied());
            let oldest_kept = *tickets.select_nth_unstable(MOST_ISSUES / 2).1;
            self.calls.retain(|&ticket, _| ticket >= oldest_kept);
            self.launches.retain(|&number, launch| number >= oldest_kept || !launch.is_captured);
        }
        self.last_number
    }

    pub fn discard(&mut self, tickets: &[u64]) {
        for ticket in tickets {
            self.calls.remove(ticket);
            self.launches.remove(ticket);
        }
    }

    /// Returns whether that is news.
    pub fn set_captured(&mut self, ticket: u64) -> bool {
        let call = self.calls.get_mut(&ticket).filter(|call| !call.issue.is_captured);
        call.map(|call| (call.issue.is_captured, call.is_deferred) = (true, true)).is_some()
    }

    pub fn is_undescribed(&self, ticket: u64, like: Enqueued) -> bool {
        let key = |what: Enqueued| (what.function, what.peer, what.bytes);
        self.calls
            .get(&ticket)
            .is_some_and(|it| !it.is_described && key(it.issue.what) == key(like))
    }

    pub fn is_deferred(&self, ticket: u64) -> bool {
        self.calls.get(&ticket).is_some_and(|call| call.is_deferred)
    }

    pub fn describe(&mut self, ticket: u64, schedule: Schedule, records: &mut Vec<Record>) {
        let Some(call) = self.calls.get_mut(&ticket) else { return };
        let what = &mut call.issue.what;
        match schedule {
            Schedule::Collective { algorithm, protocol, channels } => {
                (what.algorithm, what.protocol, what.channels) = (algorithm, protocol, channels)
            }
            // One of the many that make up an all-to-all.
            Schedule::Message { .. } if what.function.function().is_collective() => {}
            Schedule::Message { peer, channels } => (what.peer, what.channels) = (peer, channels),
        }
        call.is_described = true;
        if call.awaits_plugin {
            self.list(ticket, false, false, records);
        }
    }

    /// Returns the operation's number.
    fn list(
        &mut self,
        ticket: u64,
        is_timed: bool,
        has_started: bool,
        records: &mut Vec<Record>,
    ) -> Option<u64> {
        let call = self.calls.get_mut(&ticket)?;
        self.last_number += u64::from(call.is_deferred);
        let operation = if call.is_deferred { self.last_number } else { ticket };
        let what = Enqueued { operation, is_timed, has_started, ..call.issue.what };
        records.push(match call.issue.unseen.take() {
            Some(sizes) => Record::Unseen(what, sizes),
            None => Record::Activity(what.into()),
        });
        if !call.issue.is_captured {
            self.calls.remove(&ticket);
        }
        Some(operation)
    }

    /// Call it before the first stamp can come.
    pub fn expect_stamps(&mut self, number: u64, comm: CommId, is_captured: bool, has_end: bool) {
        let launch = StampedLaunch { comm, is_captured, has_end, ..StampedLaunch::default() };
        self.launches.insert(number, launch);
    }

    pub fn launched(&mut self, tickets: Vec<u64>, records: &mut Vec<Record>) {
        let (number, is_deferred) = (tickets[0], self.is_deferred(tickets[0]));
        let Some(launch) = self.launches.get_mut(&number) else { return self.discard(&tickets) };
        launch.tickets = tickets;
        if !is_deferred {
            self.list_launch(number, false, records);
        } else if !launch.is_captured {
            self.unlisted.entry(launch.comm).or_default().push_back(number);
        }
    }

    fn list_launch(&mut self, number: u64, has_started: bool, records: &mut Vec<Record>) {
        if let Some(mut launch) = self.launches.remove(&number) {
            let list = |&ticket| self.list(ticket, true, has_started, records);
            launch.listed = launch.tickets.iter().filter_map(list).collect();
            self.launches.insert(number, launch);
        }
    }

    pub fn accept_stamps(&mut self, number: u64) {
        self.launches.entry(number).and_modify(|launch| launch.made = Some(now()));
    }

    pub fn launched_unstamped(
        &mut self,
        tickets: &[u64],
        has_plugin: bool,
        records: &mut Vec<Record>,
    ) {
        self.launches.remove(&tickets[0]);
        for &ticket in tickets {
            let Some(call) = self.calls.get_mut(&ticket) else { continue };
            // Only the plugin knows a deferred operation's place, and the peer of an unseen message.
            let is_message = !call.issue.what.function.function().is_collective();
            let is_incomplete = call.is_deferred || call.issue.unseen.is_some() && is_message;
            if has_plugin && (call.issue.is_captured || is_incomplete && !call.is_described) {
                call.awaits_plugin = true;
            } else if call.issue.is_captured {
                self.calls.remove(&ticket);
            } else {
                self.list(ticket, false, false, records);
            }
        }
    }

    /// Returns false if the stamp must wait for its launch's call to end.
    pub fn take(&mut self, stamp: SeenStamp, calls_wait: bool, records: &mut Vec<Record>) -> bool {
        let (number, is_end) = (stamp.tag >> 1, stamp.tag & 1 == 1);
        let Some(launch) = self.launches.get(&number) else { return true };
        let Some(made) = launch.made else { return false };
        if !is_end && launch.is_captured {
            self.list_launch(number, true, records);
        } else if !is_end {
            // NCCL runs them in the order of their calls, also if a later one's stream is ready first.
            let comm = launch.comm;
            while let Some(earlier) =
                self.unlisted.get_mut(&comm).and_then(|it| it.pop_front_if(|it| *it <= number))
            {
                self.list_launch(earlier, true, records);
            }
        }
        let launch = self.launches.get_mut(&number).expect("listing puts it back");
        if is_end {
            launch.finish(Some(stamp.time), records);
        } else {
            // NCCL launches last, and can take seconds before that to connect to its peers.
            let held_up = if calls_wait { 0 } else { made.since(stamp.seen) };
            launch.start(GpuTime(stamp.time.0.saturating_add(held_up)), records);
        }
        if !launch.is_captured && launch.running.is_empty() {
            self.launches.remove(&number);
        }
        true
    }

    /// Stamps were lost, so nothing that is on its way can be followed.
    pub fn give_up(&mut self, records: &mut Vec<Record>) {
        self.launches.retain(|_, launch| {
            while launch.finish(None, records) {}
            launch.is_captured || launch.made.is_none()
        });
    }

    /// On one communicator, or on any.
    pub fn awaits_stamps(&self, comm: Option<CommId>) -> bool {
        let mut launches =
            self.launches.values().filter(|it| comm.is_none_or(|comm| it.comm == comm));
        launches.any(|it| !it.running.is_empty() || it.made.is_some() && !it.is_captured)
    }

    pub fn abandon(&mut self, comm: CommId) {
        self.launches.retain(|_, launch| launch.comm != comm);
    }

    pub fn forget_graphs(&mut self, comm: CommId) {
        self.calls.retain(|_, call| call.issue.what.comm != comm || !call.issue.is_captured);
        self.launches.retain(|_, it| it.comm != comm || !it.is_captured || !it.running.is_empty());
        self.unlisted.remove(&comm);
    }
}

impl StampedLaunch {
    fn start(&mut self, start: GpuTime, records: &mut Vec<Record>) {
        let started = self.listed.iter().map(|&operation| Started { operation, start });
        records.extend(started.map(|started| Record::Activity(started.into())));
        self.running.push_back((std::mem::take(&mut self.listed), start));
        if !self.has_end {
            self.finish(None, records);
        }
    }

    /// Ends its oldest run, or else what is only listed. Without both times, those operations stay
    /// untimed. Returns whether there were any.
    fn finish(&mut self, end: Option<GpuTime>, records: &mut Vec<Record>) -> bool {
        let (operations, span) = match self.running.pop_front() {
            Some((operations, start)) => (operations, end.map(|end| (start.min(end), end))),
            None => (std::mem::take(&mut self.listed), None),
        };
        let (start, end) = span.unwrap_or_default();
        for (&operation, &ticket) in operations.iter().zip(&self.tickets) {
            let finished = Finished { operation, start, duration: end.0 - start.0 };
            records.push(Record::Finished(finished, ticket));
        }
        !operations.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One on a communicator that has graphs.
    fn launch(table: &mut Table, is_captured: bool) -> u64 {
        let number =
            table.issue(Issue { what: Enqueued::default(), is_captured, unseen: None }, true);
        table.expect_stamps(number, CommId::default(), is_captured, true);
        table.launched(vec![number], &mut Vec::new());
        table.accept_stamps(number);
        number
    }

    /// Takes launches and whether each stamp is of an end. Returns what is listed and finished.
    fn take(table: &mut Table, stamps: &[(u64, bool)]) -> Vec<String> {
        let mut records = Vec::new();
        for (time, &(number, is_end)) in (1..).zip(stamps) {
            let stamp = SeenStamp { tag: tag(number, is_end), time: GpuTime(time), seen: now() };
            assert!(table.take(stamp, false, &mut records));
        }
        let words = |record| match record {
            Record::Activity(Activity::Enqueued(it)) => {
                Some(format!("{} is {}", it.ticket, it.operation))
            }
            Record::Finished(it, _) => Some(format!("{} took {}", it.operation, it.duration)),
            _ => None,
        };
        records.into_iter().filter_map(words).collect()
    }

    #[test]
    fn calls_keep_their_order_though_a_later_ones_stream_is_ready_first() {
        let table = &mut Table::default();
        let [first, second] = [false; 2].map(|it| launch(table, it));
        let stamps = [(second, false), (first, false), (first, true), (second, true)];
        assert_eq!(take(table, &stamps), ["1 is 3", "2 is 4", "3 took 1", "4 took 3"]);
        assert!(!table.awaits_stamps(None));
    }

    #[test]
    fn the_first_end_of_two_replays_leaves_the_second_running() {
        let table = &mut Table::default();
        let graph = launch(table, true);
        let stamps = [(graph, false), (graph, false), (graph, true)];
        assert_eq!(take(table, &stamps), ["1 is 2", "1 is 3", "2 took 2"]);
        assert!(table.awaits_stamps(None));
    }
}
