//! Follows each collective, send and receive from its call to its end on the GPU.
//!
//! A call, or a group of them, makes a *launch* for each communicator and stream. A stamp goes before
//! it and one after it ([`timers`]), whatever NCCL then does in between, and a thread of ours
//! [reads](reader) the stamps. The hooks drive this, or the plugin where they cannot see NCCL.

mod channels;
mod gpus;
mod reader;
mod table;
mod timers;

pub use table::{Issue, Record, Schedule};

use crate::isolation::{self, Isolated};
use crate::log::ThreadLane;
use crate::process::{Process, lock};
use rankscope_format::activity::{Enqueued, Issued};
use rankscope_format::event::CommId;
use std::sync::Mutex;
use std::time::Duration;
use table::Table;
use timers::{Timer, Timers};

/// A stamp can come a little after the program has seen its operation end.
const LAST_STAMPS_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Operations {
    /// Never held across a call of the driver, which may wait for another thread's launch.
    table: Mutex<Table>,
    timers: Timers,
    reader: reader::Reader,
    pub channels: channels::Channels,
}

/// One thread's.
#[derive(Default)]
pub struct Launches {
    /// Those of its current call or group.
    open: Vec<Launch>,
    /// Those that a nonblocking communicator has yet to make.
    in_progress: Vec<Launch>,
}

struct Launch {
    comm: CommId,
    stream: usize,
    is_captured: bool,
    /// Its calls'. The first is its own number too.
    tickets: Vec<u64>,
    /// Set once its start is stamped.
    timer: Option<Timer>,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Launched,
    InProgress,
    Failed,
}

impl Operations {
    /// Call it when a communicator is made. Later, a kernel that waits for a peer may be in the way.
    pub fn load_kernel(&self, process: &'static Process, device: u32) {
        let _isolated = Isolated::new();
        self.timers.gpus.get(process, device);
    }

    /// `device` is asked for a communicator's first operation.
    pub fn issue(
        &self,
        launches: &mut Launches,
        issue: Issue,
        stream: usize,
        device: impl FnOnce() -> Option<u32>,
    ) -> Issued {
        let (comm, is_captured) = (issue.what.comm, issue.is_captured);
        let has_graphs = self.timers.join(comm, is_captured, device);
        let ticket = lock(&self.table).issue(issue, has_graphs);
        match launches.open.iter_mut().find(|it| (it.comm, it.stream) == (comm, stream)) {
            Some(launch) => launch.tickets.push(ticket),
            None => {
                let tickets = vec![ticket];
                launches.open.push(Launch { comm, stream, is_captured, tickets, timer: None });
            }
        }
        Issued { ticket, stream: stream as u64, captured: is_captured, ..Issued::default() }
    }

    /// For a call that NCCL has refused.
    pub fn retract(&self, launches: &mut Launches, ticket: u64) {
        launches.open.iter_mut().for_each(|it| it.tickets.retain(|&other| other != ticket));
        launches.open.retain(|launch| !launch.tickets.is_empty());
        lock(&self.table).discard(&[ticket]);
    }

    /// For a call that the driver could not be asked about. Returns what is new of it.
    pub fn set_captured(&self, launches: &mut Launches, ticket: u64) -> Option<Issued> {
        let launch = launches.open.iter_mut().find(|it| it.tickets.contains(&ticket))?;
        lock(&self.table).set_captured(ticket).then_some(())?;
        launch.is_captured = true;
        self.timers.join(launch.comm, true, || None);
        Some(Issued { ticket, stream: launch.stream as u64, captured: true, ..Issued::default() })
    }

    /// Stamps the start of the open launches on the communicators that are `wanted`.
    ///
    /// # Safety
    /// NCCL must be about to make them.
    pub unsafe fn start(
        &self,
        process: &'static Process,
        launches: &mut Launches,
        wanted: impl Fn(CommId) -> bool,
    ) {
        let _isolated = Isolated::new();
        for launch in launches.open.iter_mut().filter(|it| it.timer.is_none() && wanted(it.comm)) {
            let Launch { comm, stream, is_captured, .. } = *launch;
            let Some(timer) = self.timers.for_launch(process, comm, stream, is_captured) else {
                continue;
            };
            let number = launch.tickets[0];
            lock(&self.table).expect_stamps(number, comm, is_captured, timer.has_end);
            // SAFETY: the caller's promise keeps the stream alive.
            let is_stamped = unsafe { timer.stamp(process, stream, table::tag(number, false)) };
            launch.timer = is_stamped.then_some(timer);
        }
    }

    /// Call it when the call that makes the open launches has returned.
    ///
    /// # Safety
    /// Their streams must be alive.
    pub unsafe fn finish(
        &self,
        process: &Process,
        launches: &mut Launches,
        outcome: Outcome,
        record: &mut impl FnMut(Record),
    ) {
        for launch in launches.open.drain(..) {
            match outcome {
                Outcome::InProgress if launch.timer.is_some() => launches.in_progress.push(launch),
                Outcome::Failed => lock(&self.table).discard(&launch.tickets),
                // SAFETY: the caller's promise.
                _ => unsafe { self.end(process, launch, record) },
            }
        }
    }

    /// The thread has gone on with `comm` without asking whether its launches were made. Their streams
    /// may be gone, so their ends have no place.
    pub fn give_up_in_progress(
        &self,
        process: &Process,
        launches: &mut Launches,
        comm: CommId,
        record: &mut impl FnMut(Record),
    ) {
        for launch in launches.in_progress.extract_if(.., |launch| launch.comm == comm) {
            self.list(process, Launch { timer: None, ..launch }, record);
        }
    }

    /// # Safety
    /// NCCL must have just told this thread that `comm` has made its launches.
    pub unsafe fn finish_in_progress(
        &self,
        process: &Process,
        launches: &mut Launches,
        comm: CommId,
        record: &mut impl FnMut(Record),
    ) {
        for launch in launches.in_progress.extract_if(.., |launch| launch.comm == comm) {
            // SAFETY: until now the program could not know that NCCL was done with the stream.
            unsafe { self.end(process, launch, record) };
        }
    }

    /// # Safety
    /// The launch's stream must be alive.
    unsafe fn end(&self, process: &Process, launch: Launch, record: &mut impl FnMut(Record)) {
        let _isolated = Isolated::new();
        let timer = launch.timer.filter(|timer| {
            // SAFETY: the caller's promise.
            !timer.has_end
                || unsafe {
                    timer.stamp(process, launch.stream, table::tag(launch.tickets[0], true))
                }
        });
        self.list(process, Launch { timer, ..launch }, record);
    }

    fn list(&self, process: &Process, launch: Launch, record: &mut impl FnMut(Record)) {
        let mut records = Vec::new();
        let number = launch.tickets[0];
        if launch.timer.is_none() {
            let has_plugin = process.ccl.plugin.names_calls();
            lock(&self.table).launched_unstamped(&launch.tickets, has_plugin, &mut records);
            return records.into_iter().for_each(record);
        }
        lock(&self.table).launched(launch.tickets, &mut records);
        records.into_iter().for_each(record);
        // Only now, so that no start comes before its operation in the log.
        lock(&self.table).accept_stamps(number);
        self.reader.wake();
    }

    /// Takes what the plugin knows of a call's operation. Returns whether that has the ticket's number.
    pub fn describe(&self, lane: &mut ThreadLane, ticket: u64, schedule: Option<Schedule>) -> bool {
        let (mut table, mut records) = (lock(&self.table), Vec::new());
        let is_deferred = table.is_deferred(ticket);
        schedule.into_iter().for_each(|schedule| table.describe(ticket, schedule, &mut records));
        drop(table);
        records.into_iter().for_each(|record| record.write(lane));
        !is_deferred
    }

    /// The ticket and the communicator of the first such open call that is not described yet.
    pub fn find_open(&self, launches: &Launches, what: Enqueued) -> Option<(u64, CommId)> {
        let table = lock(&self.table);
        launches.open.iter().find_map(|launch| {
            let ticket =
                launch.tickets.iter().find(|&&ticket| table.is_undescribed(ticket, what))?;
            Some((*ticket, launch.comm))
        })
    }

    /// For an operation of which nothing is known before NCCL has launched it. Returns its number.
    pub fn list_unstamped(&self, lane: &mut ThreadLane, issue: Issue, schedule: Schedule) -> u64 {
        let (mut table, mut records) = (lock(&self.table), Vec::new());
        let ticket = table.issue(issue, false);
        table.describe(ticket, schedule, &mut records);
        table.launched_unstamped(&[ticket], false, &mut records);
        drop(table);
        records.into_iter().for_each(|record| record.write(lane));
        ticket
    }

    /// Right after a launch on an idle GPU its start is fresh, which pins the GPU's clock to ours.
    pub fn read_stamps_if_due(&self, lane: &mut ThreadLane) {
        self.reader.poll_if_due(self, lane);
    }

    /// An abort ends a communicator's kernels, whose operations must stay unfinished in the log.
    pub fn abandon(&self, lane: &mut ThreadLane, comm: CommId) {
        self.reader.poll(self, lane);
        lock(&self.table).abandon(comm);
    }

    /// For a communicator that is gone.
    pub fn close(&self, lane: &mut ThreadLane, comm: CommId) {
        self.await_last_stamps(lane, Some(comm));
        lock(&self.table).forget_graphs(comm);
        self.timers.leave(comm);
    }

    /// For a communicator that outlives its GPU's context.
    pub fn forget_timer(&self, comm: CommId) {
        self.timers.leave(comm);
    }

    /// Those of one communicator, or of all.
    pub fn await_last_stamps(&self, lane: &mut ThreadLane, comm: Option<CommId>) {
        isolation::retry(LAST_STAMPS_TIMEOUT, || {
            self.reader.poll(self, lane);
            !lock(&self.table).awaits_stamps(comm)
        });
    }

    pub fn has_stamps(&self) -> bool {
        self.reader.is_running()
    }
}

impl Launches {
    pub fn has_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    #[inline(always)]
    pub fn has_any_in_progress(&self) -> bool {
        !self.in_progress.is_empty()
    }
}
