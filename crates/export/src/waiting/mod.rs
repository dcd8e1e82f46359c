//! Each call's and each operation's waiting and transfer time, and whom it waited for.
//!
//! The wait analysis finds them in the order of time, and exports go rank by rank, so they pass
//! through a sorter. A call that was all transfer, as most are, needs no note there.

mod notes;

pub use notes::Wait;

use crate::Cut;
use notes::{Notebook, Notes, Reader};
use rankscope_analysis::waits::{self, BookedWait, Options, PathSegment};
use rankscope_format::functions::{Function, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Call, CallEnd, Observer, Operation};
use rankscope_model::stream::{Stream, Waiter, is_collective_file_access};
use rankscope_model::{JobTime, Model, Rank, RunningClock, RunningTime};
use std::io;
use std::ops::RangeInclusive;

pub struct CallWaits<'a> {
    model: &'a Model,
    /// No wait is known before this, since some log has been trimmed.
    start: RunningTime,
    calls: Notes,
    operations: Notes,
}

/// Must be asked about the ranks in order, and about each call and operation as it ends.
pub struct WaitReader<'a> {
    waits: &'a CallWaits<'a>,
    ranks: RangeInclusive<WorldRank>,
    calls: Reader,
    operations: Reader,
    /// A second reader of the operations, which runs one rank ahead.
    operations_ahead: Option<Reader>,
    /// What it found, by the numbers of the calls.
    gpu_messages: Option<Reader>,
}

impl<'a> CallWaits<'a> {
    /// Runs the wait analysis, and gives the critical path too if that is asked for.
    pub fn of(
        model: &'a Model,
        cut: &Cut,
        stream: Stream<()>,
        options: Options,
    ) -> io::Result<(Self, Vec<PathSegment<JobTime>>)> {
        let (mut calls, mut operations) = (Notebook::default(), Notebook::default());
        let (groups, start) = (&model.global_defs().groups, stream.start());
        let window = [cut.from, cut.to].map(|time| model.suspensions.running_time(time));
        let Options { path_from, scenarios, mut on_wait, on_replayed, .. } = options;
        let mut note = |booked: BookedWait| {
            let rank = groups[booked.group as usize].rank;
            let wait = Wait {
                waiting_ns: Some(booked.waiting_ns),
                transfer_ns: booked.transfer_ns,
                waited_for: booked.waited_for.map(|group| groups[group as usize].rank),
            };
            match booked.waiter {
                _ if !cut.includes(rank) => {}
                Waiter::Operation(number) => operations.add(rank, number, wait),
                Waiter::Call(number) if needs_note(&booked, window) => {
                    calls.add(rank, number, wait)
                }
                Waiter::Call(_) => {}
            }
            on_wait.iter_mut().for_each(|it| it(booked));
        };
        let on_replayed = on_replayed.map(|it| it as _);
        let options = Options {
            path_from,
            scenarios,
            on_wait: Some(&mut note),
            on_replayed,
            checks_buffering: false,
        };
        let path = waits::for_each(model, stream, options);
        Ok((Self { model, start, calls: calls.finish()?, operations: operations.finish()? }, path))
    }

    /// For a run of ranks. Several may be read at once.
    pub fn read(&self, ranks: &[&Rank]) -> io::Result<WaitReader<'_>> {
        let [first, last] =
            [ranks.first(), ranks.last()].map(|rank| rank.map_or(WorldRank(0), |rank| rank.id));
        let ranks = first..=last;
        Ok(WaitReader {
            waits: self,
            calls: self.calls.read(&ranks)?,
            operations: self.operations.read(&ranks)?,
            operations_ahead: None,
            gpu_messages: None,
            ranks,
        })
    }
}

fn needs_note(call: &BookedWait, [from, to]: [RunningTime; 2]) -> bool {
    let blocked = call.end.since(call.since);
    // An estimate's times are not its call's, and a thread that only listens is never blocked.
    let Some(transfer) = call.transfer_ns.filter(|_| blocked > 0) else { return true };
    let is_all_transfer = call.waiting_ns == 0 && transfer == blocked;
    !is_all_transfer && from <= call.end && call.since <= to
}

pub fn has_operations(rank: &Rank) -> bool {
    rank.definitions().comms.values().any(|entry| entry.comm.runs_on_gpu())
}

/// Whether the wait analysis takes time in it for communication. NCCL's calls only enqueue.
fn communicates(function: &Function) -> bool {
    match function.role {
        Role::Query | Role::Init | Role::Finalize => false,
        _ if is_collective_file_access(function) => true,
        _ => !function.api.runs_on_gpu(),
    }
}

impl WaitReader<'_> {
    #[inline]
    pub fn of_call(&mut self, rank: &Rank, call: &Call, ending: CallEnd) -> Wait {
        let own = self.calls.take(rank.id, call.number);
        let on_gpu = self.gpu_messages.as_mut().and_then(|it| it.take(rank.id, call.number));
        if let Some(noted) = own.into_iter().chain(on_gpu).reduce(Wait::plus) {
            return noted;
        }
        let clock = RunningClock { rank, suspensions: &self.waits.model.suspensions };
        let [begin, end] = [call.enter.time, ending.time()].map(|time| clock.at(time));
        let has_ended = !matches!(ending, CallEnd::StillOpen { .. });
        if has_ended && end >= self.waits.start && communicates(call.function) {
            Wait { waiting_ns: Some(0), transfer_ns: Some(end.since(begin)), waited_for: None }
        } else {
            Wait::default()
        }
    }

    pub fn of_operation(&mut self, rank: &Rank, operation: &Operation) -> Wait {
        self.operations.take(rank.id, operation.what.operation).unwrap_or_default()
    }

    /// Gives the waits of a rank's sends and receives on the GPU to the calls that enqueued them.
    /// That takes a reading of its own, since a call ends long before its operation does.
    pub fn give_gpu_messages_to_calls(&mut self, rank: &Rank) -> io::Result<()> {
        let operations = match &mut self.operations_ahead {
            Some(reader) => reader,
            none => none.insert(self.waits.operations.read(&self.ranks)?),
        };
        let mut messages = GpuMessages { rank: rank.id, operations, by_call: Notebook::default() };
        rank.log.read(&mut messages);
        messages.operations.end_rank()?;
        self.gpu_messages = Some(messages.by_call.finish()?.read(&(rank.id..=rank.id))?);
        Ok(())
    }

    pub fn end_rank(&mut self) -> io::Result<()> {
        self.gpu_messages.take().map_or(Ok(()), |mut reader| reader.end_rank())?;
        self.calls.end_rank().and(self.operations.end_rank())
    }
}

struct GpuMessages<'a> {
    rank: WorldRank,
    operations: &'a mut Reader,
    by_call: Notebook,
}

impl Observer for GpuMessages<'_> {
    fn operation(&mut self, operation: &Operation) {
        let wait = self.operations.take(self.rank, operation.what.operation);
        if let (Some(wait), Some(origin), None) = (wait, operation.origin, operation.sequence) {
            self.by_call.add(self.rank, origin.call, wait);
        }
    }
}
