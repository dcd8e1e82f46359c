//! Follows NCCL's operations from the call that issues them to their end on the GPU.

use crate::{
    Call, Channel, CollectiveSignature, Definitions, Direction, Observer, Volume, size_class,
    size_class_bounds,
};
use rankscope_format::activity::{Enqueued, Finished, GpuTime, Issued, Started};
use rankscope_format::event::{CommId, ContextId, NameId, SiteId, UNKNOWN_SIZE, known_size};
use rankscope_format::functions::{FunctionId, Role};
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Beyond this many rows of totals, further sizes are merged by powers of two.
const EXACT_SIZES: usize = 1024;
/// Nothing says when a graph is destroyed, so the oldest captured calls give way beyond this.
const MOST_ISSUES: usize = 1 << 17;

/// The host call behind an operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssuingCall {
    /// See [`Call::number`].
    pub call: u64,
    pub function: FunctionId,
    pub site: SiteId,
    pub comm: CommId,
    /// See [`Call::collective`].
    pub collective: Option<u64>,
    pub thread: u32,
    pub entered: LocalTime,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub(crate) origin: Option<IssuingCall>,
    pub(crate) time: LocalTime,
    pub(crate) stream: u64,
    pub(crate) captured: bool,
    pub(crate) name: NameId,
    pub(crate) seq_num: u64,
    pub(crate) has_run: bool,
}

/// One collective, send or receive on a GPU. Each replay of a graph makes new ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub what: Enqueued,
    pub origin: Option<IssuingCall>,
    /// The program's handle for it. 0 if that is unknown, or the default stream.
    pub stream: u64,
    pub is_replay: bool,
    /// See [`Issued`]. A replay has no such number.
    pub name: NameId,
    pub seq_num: Option<u64>,
    /// It was enqueued in a pause.
    pub is_paused: bool,
    /// Its place among the collectives that were enqueued on its communicator, from 0.
    pub sequence: Option<u64>,
    /// A time before which it cannot have started.
    pub not_before: Option<LocalTime>,
    pub enqueued: LocalTime,
    pub start: Option<GpuObservation>,
    pub end: Option<GpuObservation>,
}

/// A moment on the GPU, and the later one at which the host saw it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuObservation {
    pub gpu: GpuTime,
    pub host: LocalTime,
}

impl Operation {
    /// Both sizes are [`Enqueued::bytes`].
    pub fn signature(&self) -> CollectiveSignature {
        let Enqueued { function, peer: root, bytes, .. } = self.what;
        let (site, context) =
            (self.origin.map(|it| it.site).unwrap_or_default(), ContextId::default());
        CollectiveSignature { function, root, sent: bytes, received: bytes, site, context }
    }

    pub fn duration(&self) -> Option<u64> {
        Some(self.end?.gpu.0.saturating_sub(self.start?.gpu.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OperationKind {
    pub function: FunctionId,
    /// The size of the communicator.
    pub ranks: u32,
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub algorithm: NameId,
    pub protocol: NameId,
    pub channels: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OperationTotals {
    pub enqueued: u64,
    pub replays: u64,
    /// These two are of the operations that were seen to start and to end.
    pub timed: super::Durations,
    pub timed_bytes: u128,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Operations {
    pub totals: FxHashMap<OperationKind, OperationTotals>,
    /// The messages of graphs, from each one's second replay on. Its call stands for the first.
    pub replayed: FxHashMap<Channel, Volume>,
    pub(crate) issues: FxHashMap<u64, Issue>,
    pub(crate) in_flight: FxHashMap<u64, (Operation, OperationKind)>,
}

impl IssuingCall {
    /// None unless `call` is one that gives a GPU work.
    pub(crate) fn of(call: &Call, thread: u32) -> Option<Self> {
        let Call { number, function, enter, collective, .. } = *call;
        let (site, comm, entered) = (enter.site, enter.comm, enter.time);
        let call =
            Self { call: number, function: function.id, site, comm, collective, thread, entered };
        function.enqueues_operation().then_some(call)
    }
}

impl Operations {
    /// Those that have been enqueued and have not finished, in no order.
    pub fn in_flight(&self) -> impl Iterator<Item = &Operation> {
        self.in_flight.values().map(|(operation, _)| operation)
    }

    pub(crate) fn regroup_replayed(&mut self, group: impl Fn(Channel) -> Channel) {
        for (channel, volume) in std::mem::take(&mut self.replayed) {
            *self.replayed.entry(group(channel)).or_default() += volume;
        }
    }

    pub(crate) fn restart(&mut self) {
        self.totals.clear();
        self.regroup_replayed(|channel| Channel { is_paused: true, ..channel });
        for (operation, kind) in self.in_flight.values().filter(|(it, _)| !it.is_paused) {
            let totals = self.totals.entry(*kind).or_default();
            totals.enqueued += 1;
            totals.replays += u64::from(operation.is_replay);
        }
    }

    pub fn get(&self, operation: u64) -> Option<&Operation> {
        self.in_flight.get(&operation).map(|(operation, _)| operation)
    }

    pub(crate) fn issue(&mut self, time: LocalTime, issued: &Issued, origin: Option<IssuingCall>) {
        let &Issued { ticket, stream, captured, name, seq_num } = issued;
        self.issues.insert(
            ticket,
            Issue { origin, time, stream, captured, name, seq_num, has_run: false },
        );
        if self.issues.len() > MOST_ISSUES {
            let mut tickets = Vec::from_iter(self.issues.keys().copied());
            let oldest_kept = *tickets.select_nth_unstable(MOST_ISSUES / 2).1;
            self.issues.retain(|&ticket, _| ticket >= oldest_kept);
        }
    }

    /// `around` is the call that is open on the thread. Where the hooks cannot see NCCL, the
    /// recorder makes one up for each operation.
    pub(crate) fn enqueue(
        &mut self,
        time: LocalTime,
        what: &Enqueued,
        around: Option<IssuingCall>,
        is_paused: bool,
        definitions: &mut Definitions,
        observer: &mut impl Observer,
    ) {
        let around = around.filter(|call| call.comm == what.comm);
        let issue = self.issues.remove(&what.ticket);
        let issue = issue.map(|issue| Issue { origin: issue.origin.or(around), ..issue });
        let is_replay = issue.is_some_and(|issue| issue.captured);
        self.issues.extend(
            issue
                .filter(|_| is_replay)
                .map(|issue| (what.ticket, Issue { has_run: true, ..issue })),
        );

        let origin = issue.map_or(around, |issue| issue.origin);
        if issue.is_some_and(|issue| issue.has_run) {
            self.add_replayed(what, is_paused);
        }
        let is_collective = what.function.function().is_collective();
        let (ranks, sequence) =
            definitions.enqueue(what, origin.map(|call| call.comm), is_collective);
        let operation = Operation {
            what: *what,
            origin,
            stream: issue.map_or(0, |issue| issue.stream),
            is_replay,
            name: issue.map(|issue| issue.name).unwrap_or_default(),
            seq_num: issue.map(|issue| issue.seq_num).filter(|&it| it != 0 && !is_replay),
            is_paused,
            sequence,
            // Where a host callback tells of a replay, its kernel waits for that.
            not_before: match is_replay {
                true => (!what.has_started).then_some(time),
                false => issue.map(|issue| issue.time),
            },
            enqueued: time,
            start: None,
            end: None,
        };
        let kind = self.kind_of(what, ranks);
        if !is_paused {
            let totals = self.totals.entry(kind).or_default();
            totals.enqueued += 1;
            totals.replays += u64::from(is_replay);
        }
        observer.enqueued(&operation);
        if what.is_timed {
            self.in_flight.insert(what.operation, (operation, kind));
        } else {
            observer.operation(&operation);
        }
    }

    fn add_replayed(
        &mut self,
        &Enqueued { function, comm, peer, bytes, .. }: &Enqueued,
        is_paused: bool,
    ) {
        let direction = match function.function().role {
            Role::Send => Direction::Sent,
            Role::Recv => Direction::Received,
            _ => return,
        };
        let channel = Channel { comm, peer, tag: 0, direction, completed: true, is_paused };
        *self.replayed.entry(channel).or_default() +=
            Volume { messages: 1, bytes: known_size(bytes).unwrap_or(0) };
    }

    fn kind_of(&self, what: &Enqueued, ranks: u32) -> OperationKind {
        let &Enqueued { function, bytes, algorithm, protocol, channels, .. } = what;
        let (min_bytes, max_bytes) = (bytes, bytes);
        let exact =
            OperationKind { function, ranks, min_bytes, max_bytes, algorithm, protocol, channels };
        let has_room = self.totals.len() < EXACT_SIZES || bytes == UNKNOWN_SIZE;
        if has_room || self.totals.contains_key(&exact) {
            return exact;
        }
        let (min_bytes, max_bytes) = size_class_bounds(size_class(bytes));
        OperationKind { min_bytes, max_bytes, ..exact }
    }

    pub(crate) fn start(&mut self, time: LocalTime, started: &Started) {
        if let Some((operation, _)) = self.in_flight.get_mut(&started.operation) {
            operation.start = Some(GpuObservation { gpu: started.start, host: time });
        }
    }

    pub(crate) fn finish(&mut self, time: LocalTime, finished: &Finished) -> Option<Operation> {
        let (mut operation, kind) = self.in_flight.remove(&finished.operation)?;
        if finished.start != GpuTime(0) {
            // The channel that was seen first need not be the one that started first.
            let host = operation.start.map_or(time, |seen| seen.host);
            operation.start = Some(GpuObservation { gpu: finished.start, host });
            let gpu = GpuTime(finished.start.0.saturating_add(finished.duration));
            operation.end = Some(GpuObservation { gpu, host: time });
            if let Some(totals) = self.totals.get_mut(&kind).filter(|_| !operation.is_paused) {
                totals.timed.add(finished.duration);
                totals.timed_bytes = totals.timed_bytes.wrapping_add(operation.what.bytes.into());
            }
        } else {
            operation.what.is_timed = false;
        }
        Some(operation)
    }

    /// Shows the observer what is in flight, in the order in which it was enqueued.
    pub(crate) fn show_in_flight(&self, observer: &mut impl Observer) {
        let mut operations = Vec::from_iter(self.in_flight());
        operations.sort_by_key(|operation| (operation.enqueued, operation.what.operation));
        operations.into_iter().for_each(|operation| observer.operation(operation));
    }

    pub(crate) fn give_up_on(&mut self, operation: u64, observer: &mut impl Observer) {
        if let Some((mut operation, _)) = self.in_flight.remove(&operation) {
            (operation.what.is_timed, operation.start) = (false, None);
            observer.operation(&operation);
        }
    }

    /// Their ends may be among lost events, and they must not pass for stuck.
    pub(crate) fn give_up(&mut self, observer: &mut impl Observer) {
        self.in_flight.values_mut().for_each(|(operation, _)| operation.what.is_timed = false);
        self.show_in_flight(observer);
        self.in_flight.clear();
    }
}
