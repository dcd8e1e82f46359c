//! One rank's rows, as its events go by.

use super::{Cell, Rows, Table};
use crate::Cut;
use crate::counters::{self, Reading};
use crate::names::RankNames;
use crate::waiting::{WaitReader, has_operations};
use rankscope_format::activity::{Activity, Number, StackSample};
use rankscope_format::definition::Thread;
use rankscope_format::event::{ANY_TAG, Tally};
use rankscope_format::functions::{Mode, Role};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{
    Call, CallEnd, CallPoint, Direction, Message, Observer, Operation, Region, Transfer,
};
use rankscope_model::{JobTime, Rank};
use rankscope_trace::End;
use std::io;

/// Adds a row whose event lasts from `$begin` to `$end`. Its cells are made only if it is wanted.
macro_rules! row {
    ($writer:ident, $table:expr, $begin:expr, $end:expr; $($cell:expr),*) => {
        if $writer.out.wants($table) && $writer.cut.shows($begin, $end) && $writer.outcome.is_ok() {
            $writer.outcome = $writer.out.add($table, &[$writer.names.rank.id.into(), $(Cell::from($cell)),*]);
        }
    };
}

struct RowWriter<'a, 'w, R> {
    names: &'a RankNames<'a>,
    cut: &'a Cut,
    waits: Option<&'a mut WaitReader<'w>>,
    out: &'a mut R,
    outcome: io::Result<()>,
    /// When the recording was paused or resumed, in turn.
    switches: Vec<LocalTime>,
}

pub fn of_rank(
    names: &RankNames,
    cut: &Cut,
    mut waits: Option<&mut WaitReader>,
    out: &mut impl Rows,
) -> io::Result<()> {
    // No table has a row for a send or a receive on the GPU.
    if let Some(waits) = &mut waits
        && out.wants(Table::Calls)
        && has_operations(names.rank)
    {
        waits.give_gpu_messages_to_calls(names.rank)?;
    }
    let (rank, mut reader) = (names.rank, names.rank.log.reader());
    reader.read_checkpoint(&mut ());
    let switches =
        Vec::from_iter(reader.ledger().activities.pauses.is_on().then_some(LocalTime::ZERO));
    let mut writer = RowWriter { names, cut, waits, out, outcome: Ok(()), switches };
    let (identity, lost) =
        (&rank.log.identity, rank.ledger.lost.saturating_add(rank.ledger.activities.discarded));
    let ending = match rank.log.end {
        End::Finished => "finished",
        End::Unfinished => "unfinished",
        End::Running => "running",
    };
    row!(writer, Table::Ranks, JobTime::ZERO, JobTime::MAX;
        &*identity.host, identity.known_pid(), &*identity.program, rank.job_time(identity.started.time), rank.wall_ns, lost, ending);
    if Table::ALL
        .iter()
        .any(|&table| ![Table::Ranks, Table::Counters].contains(&table) && writer.out.wants(table))
    {
        reader.finish(&mut writer);
    }
    if writer.out.wants(Table::Counters) {
        counters::readings(rank).iter().for_each(|reading| writer.counter(reading));
    }
    writer.waits.map_or(Ok(()), WaitReader::end_rank)?;
    writer.outcome?;
    super::inferred_steps::of_rank(rank, cut, out)
}

fn span(rank: &Rank, start: LocalTime, duration: u64) -> [JobTime; 2] {
    [start, start + duration].map(|time| rank.job_time(time))
}

impl<R: Rows> RowWriter<'_, '_, R> {
    fn counter(&mut self, &Reading { counted, time, kernel, thread }: &Reading) {
        let names = self.names;
        let begin = names.rank.job_time(time);
        let end = begin + kernel.map_or(0, |it| it.duration);
        let exact = if let Number::Integer(value) = counted.value { Some(value) } else { None };
        row!(self, Table::Counters, begin, end;
            counted.device, kernel.map(|it| it.stream), thread, names.kernel(counted.kernel), counted.dispatch,
            (counted.correlation != 0).then_some(counted.correlation), kernel.and(Some(begin)), kernel.and(Some(end)),
            names.rank.definitions().name(counted.counter), counted.value.to_f64(), exact);
    }

    fn sample(&mut self, &StackSample { start, duration, thread, innermost, state }: &StackSample) {
        let [begin, end] = span(self.names.rank, start, duration);
        let functions =
            Vec::from_iter(self.names.stack(innermost).functions.iter().map(|it| it.name));
        row!(self, Table::Samples, begin, end;
            thread, state.name(), functions.last().copied(), &*functions.join(";"), begin, duration);
    }
}

impl<R: Rows> Observer for RowWriter<'_, '_, R> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        let (names, &Call { number, function, ref enter, status, .. }) = (self.names, call);
        let wait = self.waits.as_mut().map(|waits| waits.of_call(names.rank, call, ending));
        let wait = wait.unwrap_or_default();
        if call.is_paused {
            return;
        }
        let time = ending.time().since(enter.time);
        let [begin, end] = span(names.rank, enter.time, time);
        let result =
            if let CallEnd::Returned { result, .. } = ending { Some(result) } else { None };
        let receives = matches!(
            function.role,
            Role::Recv | Role::MatchedRecv | Role::Probe | Role::MatchedProbe
        );
        let found = status.filter(|_| receives).map(|found| (found.source, found.tag));
        let (peer, tag) = found.unwrap_or((enter.peer, enter.tag));
        let has_tag = function.api.properties().has_tags
            && (receives || matches!(function.role, Role::Send | Role::SendRecv));
        let moves = function.mode != Mode::Persistent
            && result.is_none_or(|result| function.succeeded(result));
        let received = match function.role {
            Role::Recv | Role::MatchedRecv | Role::SendRecv | Role::Read
                if function.api.properties().has_tags =>
            {
                status.map(|status| status.bytes.min(enter.received))
            }
            _ => Some(enter.received),
        };
        row!(self, Table::Calls, begin, end;
            thread.id, number, &*function.name, names.site(enter.site), begin, end, time, 1,
            names.comm_number(enter.comm), names.peer(enter.comm, peer), (has_tag && tag != ANY_TAG).then_some(tag),
            if moves { enter.sent } else { 0 }, if moves { received } else { Some(0) }, result,
            wait.waiting_ns, wait.transfer_ns, wait.waited_for);
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let (names, unknown) = (self.names, None::<u64>);
        let [begin, end] = [tally.first, tally.last].map(|time| names.rank.job_time(time));
        row!(self, Table::Calls, begin, end;
            thread.id, unknown, &*tally.function.function().name, names.site(tally.site), begin, end, tally.time, tally.calls,
            unknown, unknown, unknown, tally.sent, tally.received, unknown, unknown, unknown, unknown);
    }

    fn message(&mut self, message: &Message) {
        let (names, &Message { comm, peer, tag, bytes, order, posted, completed, .. }) =
            (self.names, message);
        let table =
            if message.direction == Direction::Sent { Table::Messages } else { Table::Receives };
        let begin = names.rank.job_time(posted.time);
        let end = completed.map(|done| names.rank.job_time(done.time));
        if !message.is_paused {
            row!(self, table, begin, end.unwrap_or(JobTime::MAX);
                names.peer(comm, peer), names.comm_number(comm), (tag != ANY_TAG).then_some(tag), bytes, begin, end, posted.call, order);
        }
    }

    /// NCCL's calls only enqueue, so its collectives are its operations.
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        let (names, &Transfer { comm, root, sent, received, posted, .. }) = (self.names, transfer);
        let is_on_host = || !transfer.function.function().api.runs_on_gpu();
        let is_paused = || self.switches.partition_point(|&time| time <= posted.time) % 2 == 1;
        let collective = transfer.sequence();
        if collective.is_some() && is_on_host() && !is_paused() {
            // It has no device, and its waiting is its call's.
            let none = None::<u32>;
            let begin = names.rank.job_time(posted.time);
            let end = completed.map(|done| names.rank.job_time(done.time));
            row!(self, Table::Collectives, begin, end.unwrap_or(JobTime::MAX);
                names.comm_number(comm), collective, &*transfer.function.function().name, names.peer(comm, root),
                sent.max(received), begin, end, posted.call, none, none, none, none);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let (names, Operation { what, origin, sequence, start, .. }) = (self.names, operation);
        let device = names.device(what.comm);
        let start = start.and_then(|seen| names.rank.time_on_gpu(device, seen.gpu));
        let time = operation.duration().unwrap_or(0);
        let [begin, end] = span(names.rank, start.unwrap_or(operation.enqueued), time);
        let wait = self.waits.as_mut().map(|waits| waits.of_operation(names.rank, operation));
        let wait = wait.unwrap_or_default();
        if sequence.is_some() && !operation.is_paused {
            row!(self, Table::Collectives, begin, end;
                names.comm_number(what.comm), *sequence, &*what.function.function().name, names.peer(what.comm, what.peer), what.bytes,
                start.and(Some(begin)), operation.end.and(Some(end)), origin.map(|origin| origin.call), device,
                wait.waiting_ns, wait.transfer_ns, wait.waited_for);
        }
    }

    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {
        let names = self.names;
        let (now, name) = (names.rank.job_time(time), |id| names.rank.definitions().name(id));
        match *activity {
            Activity::Kernel(it) => {
                let [begin, end] = span(names.rank, it.start, it.duration);
                row!(self, Table::Kernels, begin, end;
                    it.device, it.stream, names.kernel(it.name), begin, it.duration, it.correlation, (it.bytes != 0).then_some(it.bytes));
            }
            Activity::MemoryCopy(it) => {
                let [begin, end] = span(names.rank, it.start, it.duration);
                row!(self, Table::Copies, begin, end;
                    it.device, it.stream, it.kind.name(), begin, it.duration, it.correlation, it.bytes);
            }
            Activity::Mark(mark) => {
                row!(self, Table::Marks, now, now; thread.id, name(mark.name), now)
            }
            Activity::Gauge(gauge) => {
                row!(self, Table::Metrics, now, now; None::<u32>, name(gauge.name), now, gauge.value.to_f64())
            }
            Activity::Sample(sample) => row!(self, Table::Metrics, now, now;
                sample.metric.is_of_gpu().then_some(sample.device), sample.metric.name_and_unit().0, now, sample.value as f64),
            Activity::StackSample(sample) if self.out.wants(Table::Samples) => self.sample(&sample),
            Activity::Paused(_) if self.switches.len().is_multiple_of(2) => {
                self.switches.push(time)
            }
            Activity::Resumed(_) if self.switches.len() % 2 == 1 => self.switches.push(time),
            _ => {}
        }
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        let (names, time) = (self.names, end.since(region.start));
        let [begin, end] = span(names.rank, region.start, time);
        row!(self, Table::Regions, begin, end; region.thread, names.rank.definitions().name(region.name), region.depth, begin, time);
    }

    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        let time = end.since(start);
        let [begin, end] = span(self.names.rank, start, time);
        row!(self, Table::Steps, begin, end; number, begin, time, 0_u64);
    }
}
