//! One rank's rows, as its events go by.

use super::{Cell, Rows, Table};
use crate::timeline::{CommNumbers, Cut, Source};
use rankscope_format::activity::{Activity, Kernel, MemoryCopy, StackSample};
use rankscope_format::definition::{CommKind, Thread};
use rankscope_format::event::{ANY_TAG, CommId, NameId, ROOT_PEER, SiteId, Tally};
use rankscope_format::functions::{Api, Mode, Role};
use rankscope_format::ledger::{
    Call, Definitions, Direction, Ending, Message, Moment, Observer, Operation, Region, Transfer,
};
use rankscope_trace::{End, History, Rank, kernel_name};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::io;

/// Adds a row whose event lasts from `$begin` to `$end`. Its cells are made only if it is wanted.
macro_rules! row {
    ($scribe:ident, $table:expr, $begin:expr, $end:expr; $($cell:expr),*) => {
        if $scribe.out.wants($table) && $scribe.cut.shows($begin, $end) && $scribe.outcome.is_ok() {
            $scribe.outcome = $scribe.out.add($table, &[$scribe.lookup.rank.rank.into(), $(Cell::from($cell)),*]);
        }
    };
}

/// What a rank's own ids stand for.
pub struct Lookup<'a> {
    source: &'a Source<'a>,
    rank: &'a Rank,
    history: &'a History,
    definitions: &'a Definitions,
    comms: FxHashMap<CommId, u64>,
    sites: FxHashMap<SiteId, String>,
    /// Most names are not kernels', and are never demangled.
    kernels: FxHashMap<NameId, OnceCell<String>>,
}

struct Scribe<'a, R> {
    lookup: &'a Lookup<'a>,
    cut: &'a Cut,
    out: &'a mut R,
    outcome: io::Result<()>,
    /// When the recording was paused or resumed, in turn.
    switches: Vec<u64>,
}

pub fn of_rank(lookup: Lookup, cut: &Cut, out: &mut impl Rows) -> io::Result<()> {
    let (Lookup { rank, history, .. }, mut player) = (&lookup, lookup.rank.player());
    player.cue(&mut ());
    let switches = Vec::from_iter(player.ledger().activities.pauses.is_on().then_some(0));
    let mut scribe = Scribe { lookup: &lookup, cut, out, outcome: Ok(()), switches };
    let (identity, lost) =
        (&rank.identity, history.ledger.lost.saturating_add(history.ledger.activities.discarded));
    let ending = match rank.end {
        End::Finished => "finished",
        End::Unfinished => "unfinished",
        End::Running => "running",
    };
    row!(scribe, Table::Ranks, 0, u64::MAX;
        &*identity.host, identity.known_pid(), &*identity.program, rank.world_time(identity.started.ns), history.wall_ns, lost, ending);
    if Table::ALL.iter().any(|&table| table != Table::Ranks && scribe.out.wants(table)) {
        player.finish(&mut scribe);
    }
    scribe.outcome
}

impl<'a> Lookup<'a> {
    pub fn new(
        source: &'a Source,
        rank: &'a Rank,
        history: &'a History,
        comm_numbers: &CommNumbers,
    ) -> Self {
        let definitions = &history.ledger.definitions;
        let comms = definitions.comms.iter();
        let comms = comms.filter_map(|(&id, entry)| {
            Some((id, *comm_numbers.get(&source.membership.key(&entry.comm))?))
        });
        let sites = definitions
            .sites
            .keys()
            .map(|&site| (site, source.symbols.place(definitions, site).to_string()));
        let kernels = definitions.names.keys().map(|&id| (id, OnceCell::new())).collect();
        Self {
            source,
            rank,
            history,
            definitions,
            comms: comms.collect(),
            sites: sites.collect(),
            kernels,
        }
    }

    fn comm(&self, comm: CommId) -> Option<u64> {
        self.comms.get(&comm).copied()
    }

    fn site(&self, site: SiteId) -> Option<&str> {
        self.sites.get(&site).map(String::as_str)
    }

    fn kernel(&self, name: NameId) -> Option<&str> {
        Some(self.kernels.get(&name)?.get_or_init(|| kernel_name(self.definitions.name(name))))
    }

    /// Job-wide. None for a wildcard, and for no rank.
    fn peer(&self, comm: CommId, peer: i32) -> Option<u32> {
        match peer {
            ROOT_PEER => Some(self.rank.rank),
            ..0 => None,
            _ => {
                self.source
                    .membership
                    .peer(self.rank.rank, &self.definitions.comms.get(&comm)?.comm, peer)?
                    .rank
            }
        }
    }

    fn span(&self, start: u64, duration: u64) -> [u64; 2] {
        [start, start.saturating_add(duration)].map(|time| self.rank.world_time(time))
    }
}

impl<R: Rows> Scribe<'_, R> {
    fn sample(&mut self, &StackSample { start, duration, thread, innermost, state }: &StackSample) {
        let Lookup { source, definitions, .. } = self.lookup;
        let [begin, end] = self.lookup.span(start, duration);
        let names = Vec::from_iter(
            source.symbols.stack(definitions, innermost).functions.iter().map(|it| it.name),
        );
        row!(self, Table::Samples, begin, end; thread, state.name(), names.last().copied(), &*names.join(";"), begin, duration);
    }
}

impl<R: Rows> Observer for Scribe<'_, R> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        let (lookup, &Call { number, function, ref enter, status, .. }) = (self.lookup, call);
        if call.is_paused {
            return;
        }
        let time = ending.time().saturating_sub(enter.time);
        let [begin, end] = lookup.span(enter.time, time);
        let result = if let Ending::Returned { result, .. } = ending { Some(result) } else { None };
        let receives = matches!(
            function.role,
            Role::Recv | Role::MatchedRecv | Role::Probe | Role::MatchedProbe
        );
        let found = status.filter(|_| receives).map(|found| (found.source, found.tag));
        let (peer, tag) = found.unwrap_or((enter.peer, enter.tag));
        let has_tag = function.api == Api::Mpi
            && (receives || matches!(function.role, Role::Send | Role::SendRecv));
        let moves = function.mode != Mode::Persistent
            && result.is_none_or(|result| function.succeeded(result));
        let received = match function.role {
            Role::Recv | Role::MatchedRecv | Role::SendRecv | Role::Read
                if function.api == Api::Mpi =>
            {
                status.map(|status| status.bytes.min(enter.received))
            }
            _ => Some(enter.received),
        };
        row!(self, Table::Calls, begin, end;
            thread.id, number, &*function.name, lookup.site(enter.site), begin, end, time, 1,
            lookup.comm(enter.comm), lookup.peer(enter.comm, peer), (has_tag && tag != ANY_TAG).then_some(tag),
            if moves { enter.sent } else { 0 }, if moves { received } else { Some(0) }, result);
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let (lookup, unknown) = (self.lookup, None::<u64>);
        let [begin, end] = [tally.first, tally.last].map(|time| lookup.rank.world_time(time));
        row!(self, Table::Calls, begin, end;
            thread.id, unknown, &*tally.function.function().name, lookup.site(tally.site), begin, end, tally.time, tally.calls,
            unknown, unknown, unknown, tally.sent, tally.received, unknown);
    }

    fn message(&mut self, message: &Message) {
        let (lookup, &Message { comm, peer, tag, bytes, order, posted, completed, .. }) =
            (self.lookup, message);
        let table =
            if message.direction == Direction::Sent { Table::Messages } else { Table::Receives };
        let (begin, end) = (
            lookup.rank.world_time(posted.time),
            completed.map(|done| lookup.rank.world_time(done.time)),
        );
        if !message.is_paused {
            row!(self, table, begin, end.unwrap_or(u64::MAX);
                lookup.peer(comm, peer), lookup.comm(comm), (tag != ANY_TAG).then_some(tag), bytes, begin, end, posted.call, order);
        }
    }

    /// NCCL's calls only enqueue, so its collectives are its operations.
    fn settled(&mut self, transfer: &Transfer, completed: Option<Moment>) {
        let (lookup, &Transfer { comm, root, sent, received, posted, collective, .. }) =
            (self.lookup, transfer);
        let is_of_mpi = || {
            lookup.definitions.comms.get(&comm).is_none_or(|entry| entry.comm.kind != CommKind::Ccl)
        };
        let is_paused = || self.switches.partition_point(|&time| time <= posted.time) % 2 == 1;
        if collective.is_some() && is_of_mpi() && !is_paused() {
            let (begin, end) = (
                lookup.rank.world_time(posted.time),
                completed.map(|done| lookup.rank.world_time(done.time)),
            );
            row!(self, Table::Collectives, begin, end.unwrap_or(u64::MAX);
                lookup.comm(comm), collective, &*transfer.function.function().name, lookup.peer(comm, root),
                sent.max(received), begin, end, posted.call, None::<u32>);
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let (lookup, Operation { what, origin, sequence, start, .. }) = (self.lookup, operation);
        let device = lookup.definitions.device_of(what.comm);
        let start = start
            .zip(lookup.history.gpu_clocks().get(&device))
            .map(|(seen, clock)| clock.host_time(seen.gpu));
        let [begin, end] =
            lookup.span(start.unwrap_or(operation.enqueued), operation.duration().unwrap_or(0));
        if sequence.is_some() && !operation.is_paused {
            row!(self, Table::Collectives, begin, end;
                lookup.comm(what.comm), *sequence, &*what.function.function().name, lookup.peer(what.comm, what.peer), what.bytes,
                start.and(Some(begin)), operation.end.and(Some(end)), origin.map(|origin| origin.call), device);
        }
    }

    fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) {
        let lookup = self.lookup;
        let (now, name) = (lookup.rank.world_time(time), |id| lookup.definitions.name(id));
        match *activity {
            Activity::Kernel(Kernel {
                start,
                duration,
                correlation,
                name,
                device,
                stream,
                bytes,
                ..
            }) => {
                let [begin, end] = lookup.span(start, duration);
                row!(self, Table::Kernels, begin, end; device, stream, lookup.kernel(name), begin, duration, correlation, (bytes != 0).then_some(bytes));
            }
            Activity::MemoryCopy(MemoryCopy {
                start,
                duration,
                correlation,
                kind,
                device,
                stream,
                bytes,
                ..
            }) => {
                let [begin, end] = lookup.span(start, duration);
                row!(self, Table::Copies, begin, end; device, stream, kind.name(), begin, duration, correlation, bytes);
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

    fn region(&mut self, region: &Region, end: u64) {
        let (lookup, time) = (self.lookup, end.saturating_sub(region.start));
        let [begin, end] = lookup.span(region.start, time);
        row!(self, Table::Regions, begin, end; region.thread, lookup.definitions.name(region.name), region.depth, begin, time);
    }

    fn step(&mut self, number: u64, start: u64, end: u64) {
        let time = end.saturating_sub(start);
        let [begin, end] = self.lookup.span(start, time);
        row!(self, Table::Steps, begin, end; number, begin, time);
    }
}
