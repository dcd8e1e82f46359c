//! Turns one rank's calls, operations, regions and kernels into slices, and adds up its transfers.

use super::Bandwidth;
use super::lanes::{LaneKind, Lanes, Slice, SliceKind};
use crate::names::RankNames;
use crate::waiting::{Wait, WaitReader, has_operations};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{Tally, known_size};
use rankscope_format::kernels::is_communication_kernel;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, CallPoint, Observer, Operation, Region, Transfer};
use rankscope_model::JobTime;
use rankscope_trace::short_kernel_name;
use std::ops::Range;

const LONGEST_KERNEL: usize = 100;
/// Polls that fill less than one part in this many of their run are made in passing, between work.
const DENSE_POLLS: u64 = 4;

pub struct SliceReader<'a, 'w, 'l> {
    names: &'a RankNames<'a>,
    waits: &'a mut WaitReader<'w>,
    excerpts: &'a mut [Lanes<'l>],
    bandwidth: &'a mut Bandwidth,
    has_operations: bool,
    /// The transfers that the call under way has ended. They share its time.
    ended: Vec<Transfer>,
}

impl<'a, 'w, 'l> SliceReader<'a, 'w, 'l> {
    pub fn new(
        names: &'a RankNames<'a>,
        waits: &'a mut WaitReader<'w>,
        excerpts: &'a mut [Lanes<'l>],
        bandwidth: &'a mut Bandwidth,
    ) -> Self {
        Self {
            names,
            waits,
            excerpts,
            bandwidth,
            has_operations: has_operations(names.rank),
            ended: Vec::new(),
        }
    }

    fn offer(
        &mut self,
        lane: LaneKind,
        during: Range<LocalTime>,
        slice: impl Fn(Range<JobTime>) -> Slice,
    ) {
        let rank = self.names.rank;
        let during = rank.job_time(during.start)..rank.job_time(during.end);
        for excerpt in self.excerpts.iter_mut() {
            excerpt.offer(rank.id, lane, &during, || slice(during.clone()));
        }
    }
}

fn size(transfer: &Transfer) -> u64 {
    known_size(transfer.sent.max(transfer.received)).unwrap_or(0)
}

impl Observer for SliceReader<'_, '_, '_> {
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        // A transfer on a GPU takes its time there, as an operation.
        if completed.is_some() && !transfer.function.function().api.runs_on_gpu() {
            self.ended.push(*transfer);
        }
    }

    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {
        let (names, enter) = (self.names, &call.enter);
        let Wait { waiting_ns, transfer_ns, waited_for } =
            self.waits.of_call(names.rank, call, ending);
        let ended = std::mem::take(&mut self.ended);
        if call.is_paused {
            return;
        }
        for (transfer, time) in ended.iter().filter_map(|it| Some((it, transfer_ns?))) {
            self.bandwidth.add(transfer.function, size(transfer), time / ended.len() as u64);
        }
        let (kind, during) = match (ending, waiting_ns.zip(transfer_ns)) {
            (CallEnd::StillOpen { .. }, _) => {
                (SliceKind::Unended, enter.time..names.rank.last_seen().max(ending.time()))
            }
            // A loop of polls is booked to its last one.
            (_, Some((waiting, transfer))) => {
                let begin = ending.time() - waiting.saturating_add(transfer);
                (SliceKind::Exchange, begin.min(enter.time)..ending.time())
            }
            _ => (SliceKind::OtherCall, enter.time..ending.time()),
        };
        let source =
            call.status.map(|status| status.source).filter(|_| enter.peer.position().is_none());
        let bytes =
            ended.iter().map(size).reduce(u64::saturating_add).unwrap_or(size(&Transfer::of(call)));
        self.offer(LaneKind::Calls(thread.id), during, |during| Slice {
            site: names.site(enter.site).unwrap_or_default().into(),
            waiting_ns: waiting_ns.filter(|_| kind == SliceKind::Exchange).unwrap_or(0),
            waited_for,
            peer: names.peer(enter.comm, source.unwrap_or(enter.peer)),
            bytes,
            ..Slice::new(kind, &call.function.name, during)
        });
    }

    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let names = self.names;
        if tally.time >= tally.last.since(tally.first) / DENSE_POLLS {
            self.offer(LaneKind::Calls(thread.id), tally.first..tally.last, |during| Slice {
                site: names.site(tally.site).unwrap_or_default().into(),
                ..Slice::new(SliceKind::EmptyPolls, &tally.function.function().name, during)
            });
        }
    }

    fn operation(&mut self, operation: &Operation) {
        let (names, what) = (self.names, operation.what);
        let wait = self.waits.of_operation(names.rank, operation);
        let start = operation
            .start
            .and_then(|seen| names.rank.time_on_gpu(names.device(what.comm), seen.gpu));
        let Some(start) = start.filter(|_| !operation.is_paused) else { return };
        wait.transfer_ns
            .into_iter()
            .for_each(|time| self.bandwidth.add(what.function, what.bytes, time));
        let (kind, end) = match operation.duration() {
            Some(duration) => (SliceKind::Exchange, start + duration),
            None if names.rank.ledger.activities.operations.get(what.operation).is_some() => {
                (SliceKind::Unended, names.rank.last_seen().max(start))
            }
            None => return,
        };
        self.offer(LaneKind::Operations, start..end, |during| Slice {
            site: operation.origin.and_then(|it| names.site(it.site)).unwrap_or_default().into(),
            waiting_ns: wait.waiting_ns.unwrap_or(0),
            waited_for: wait.waited_for,
            peer: names.peer(what.comm, what.peer),
            bytes: known_size(what.bytes).unwrap_or(0),
            ..Slice::new(kind, &what.function.function().name, during)
        });
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        let (names, Activity::Kernel(kernel)) = (self.names, activity) else { return };
        // Its operation says more, since that tells waiting from transfer.
        if self.has_operations
            && is_communication_kernel(names.rank.definitions().name(kernel.name))
        {
            return;
        }
        self.offer(LaneKind::Kernels, kernel.start..kernel.start + kernel.duration, |during| {
            let name =
                short_kernel_name(names.kernel(kernel.name).unwrap_or_default(), LONGEST_KERNEL);
            Slice::new(SliceKind::Kernel, &name, during)
        });
    }

    fn region(&mut self, region: &Region, end: LocalTime) {
        let name = self.names.rank.definitions().name(region.name);
        self.offer(LaneKind::Regions, region.start..end, |during| {
            Slice::new(SliceKind::Region, name, during)
        });
    }
}
