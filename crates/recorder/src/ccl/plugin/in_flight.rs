//! Operations on the GPU: one starts with its first channel, and ends with its last.

use super::context::Context;
use super::handle::Handle;
use crate::log::ThreadLane;
use crate::process::lock;
use rankscope_format::activity::{ChannelSpan, Finished, GpuTime, Started};
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Far more than CUDA lets a host run ahead. Beyond it, the older half are ones whose channels will
/// never all report.
const MOST_IN_FLIGHT: usize = 1 << 16;

/// NCCL drops a channel's report when it sees the end before the start. A communicator's kernels
/// run in order, so this many launches later the operation is long over, and must not pass for stuck.
const STALE_AFTER_LAUNCHES: u64 = 16;

#[derive(Default)]
pub struct InFlight(Mutex<Table>);

#[derive(Default)]
struct Table {
    operations: FxHashMap<u64, Progress>,
    /// Each communicator's latest launch of which an operation has finished.
    reached: FxHashMap<CommId, u64>,
}

impl Table {
    fn take_older(&mut self, comm: CommId, launch: u64) -> Vec<Finished> {
        let older =
            self.operations.extract_if(|_, entry| entry.comm == comm && entry.launch < launch);
        older.map(|(operation, _)| Finished { operation, ..Finished::default() }).collect()
    }

    /// Notes that a launch has been reached, and now and then takes what it has left behind.
    fn reach(&mut self, comm: CommId, launch: u64) -> Vec<Finished> {
        let reached = self.reached.entry(comm).or_default();
        let is_due = launch / STALE_AFTER_LAUNCHES > *reached / STALE_AFTER_LAUNCHES;
        *reached = launch.max(*reached);
        if is_due { self.take_older(comm, launch - STALE_AFTER_LAUNCHES) } else { Vec::new() }
    }
}

#[derive(Default)]
struct Progress {
    comm: CommId,
    launch: u64,
    /// How many channels have yet to end, as far as that is known.
    outstanding: u32,
    /// No further channels will be expected.
    is_sealed: bool,
    running: Vec<(u8, GpuTime)>,
    start: Option<GpuTime>,
    end: Option<GpuTime>,
}

impl Progress {
    fn is_over(&self) -> bool {
        self.is_sealed && self.outstanding == 0 && self.running.is_empty() && self.end.is_some()
    }

    fn finished(&self, operation: u64) -> Finished {
        let (start, end) =
            self.start.zip(self.end).filter(|span| span.1.0 != 0).unwrap_or_default();
        Finished { operation, start, duration: end.0.saturating_sub(start.0) }
    }
}

impl InFlight {
    pub fn expect(
        &self,
        lane: &mut ThreadLane,
        context: &Context,
        operation: u64,
        channels: u32,
        is_last_part: bool,
    ) {
        let mut table = lock(&self.0);
        let operations = &mut table.operations;
        let entry = operations.entry(operation).or_default();
        (entry.comm, entry.launch) = (context.comm, context.launches());
        (entry.outstanding, entry.is_sealed) = (entry.outstanding + channels, is_last_part);
        let mut over =
            Vec::from_iter(entry.is_over().then(|| operations.remove_entry(&operation)).flatten());
        if operations.len() > MOST_IN_FLIGHT {
            let middle = *Vec::from_iter(operations.keys().copied())
                .select_nth_unstable(MOST_IN_FLIGHT / 2)
                .1;
            over.extend(operations.extract_if(|&operation, _| operation < middle));
        }
        drop(table);
        over.iter().for_each(|(operation, entry)| lane.activity(entry.finished(*operation)));
    }

    pub fn start(
        &self,
        lane: &mut ThreadLane,
        operation: u64,
        channel: u8,
        start: GpuTime,
    ) -> Option<Handle> {
        let mut table = lock(&self.0);
        let entry = table.operations.get_mut(&operation)?;
        entry.running.push((channel, start));
        let earlier = entry.start;
        entry.start = Some(earlier.map_or(start, |earlier| earlier.min(start)));
        drop(table);
        if earlier.is_none() {
            lane.activity(Started { operation, start });
        }
        Some(Handle::Channel(operation, channel))
    }

    /// An `end` of 0 means that it has come, at a time that is not known.
    pub fn stop(
        &self,
        lane: &mut ThreadLane,
        operation: u64,
        channel: u8,
        end: GpuTime,
        has_detail: bool,
    ) -> Option<()> {
        let mut table = lock(&self.0);
        let entry = table.operations.get_mut(&operation)?;
        let place = entry.running.iter().position(|running| running.0 == channel)?;
        let (start, comm, launch) = (entry.running.remove(place).1, entry.comm, entry.launch);
        entry.outstanding = entry.outstanding.saturating_sub(1);
        entry.end = entry.end.max(Some(end));
        let over = entry.is_over().then(|| table.operations.remove(&operation)).flatten();
        let left_behind = if over.is_some() { table.reach(comm, launch) } else { Vec::new() };
        drop(table);
        if has_detail {
            let (channel, duration) = (channel.into(), end.0.saturating_sub(start.0));
            lane.activity(ChannelSpan { operation, start, duration, channel, comm });
        }
        left_behind.into_iter().for_each(|finished| lane.activity(finished));
        over.map(|entry| lane.activity(entry.finished(operation)))
    }

    /// For an operation of which nothing more will be learnt.
    pub fn give_up(&self, lane: &mut ThreadLane, operation: u64) {
        let was_in_flight = lock(&self.0).operations.remove(&operation).is_some();
        if was_in_flight {
            lane.activity(Finished { operation, ..Finished::default() });
        }
    }

    /// Returns the ends of operations that later ones have overtaken. What else an aborted
    /// communicator had in flight stays unfinished in the log, as it was.
    pub fn forget(&self, comm: CommId) -> Vec<Finished> {
        let mut table = lock(&self.0);
        let reached = table.reached.remove(&comm).unwrap_or(0);
        let overtaken = table.take_older(comm, reached);
        table.operations.retain(|_, entry| entry.comm != comm);
        overtaken
    }
}
