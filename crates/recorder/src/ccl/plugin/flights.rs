//! Operations on the GPU: one starts with its first channel, and ends with its last.

use super::context::Context;
use super::handle::Handle;
use crate::log::Journal;
use crate::process::lock;
use rankscope_format::activity::{ChannelSpan, Finished, GpuTime, Started};
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Far more than CUDA lets a host run ahead. Beyond it, the older half are ones whose channels will
/// never all report.
const MOST_FLIGHTS: usize = 1 << 16;

/// NCCL drops a channel's report when it sees the end before the start. A communicator's kernels
/// run in order, so this many launches later the operation is long over, and must not pass for stuck.
const LAUNCHES_OF_PATIENCE: u64 = 16;

#[derive(Default)]
pub struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    flights: FxHashMap<u64, Flight>,
    /// Each communicator's latest launch of which an operation has finished.
    reached: FxHashMap<CommId, u64>,
}

impl Table {
    fn take_older(&mut self, comm: CommId, launch: u64) -> Vec<Finished> {
        let older =
            self.flights.extract_if(|_, flight| flight.comm == comm && flight.launch < launch);
        older.map(|(operation, _)| Finished { operation, ..Finished::default() }).collect()
    }

    /// Notes that a launch has been reached, and now and then takes what it has left behind.
    fn reach(&mut self, comm: CommId, launch: u64) -> Vec<Finished> {
        let reached = self.reached.entry(comm).or_default();
        let is_due = launch / LAUNCHES_OF_PATIENCE > *reached / LAUNCHES_OF_PATIENCE;
        *reached = launch.max(*reached);
        if is_due { self.take_older(comm, launch - LAUNCHES_OF_PATIENCE) } else { Vec::new() }
    }
}

#[derive(Default)]
struct Flight {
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

impl Flight {
    fn is_over(&self) -> bool {
        self.is_sealed && self.outstanding == 0 && self.running.is_empty() && self.end.is_some()
    }

    fn finished(&self, operation: u64) -> Finished {
        let (start, end) =
            self.start.zip(self.end).filter(|span| span.1.0 != 0).unwrap_or_default();
        Finished { operation, start, duration: end.0.saturating_sub(start.0) }
    }
}

impl Flights {
    pub fn expect(
        &self,
        journal: &mut Journal,
        context: &Context,
        operation: u64,
        channels: u32,
        is_last_part: bool,
    ) {
        let mut table = lock(&self.0);
        let flights = &mut table.flights;
        let flight = flights.entry(operation).or_default();
        (flight.comm, flight.launch) = (context.comm, context.launches());
        (flight.outstanding, flight.is_sealed) = (flight.outstanding + channels, is_last_part);
        let mut over =
            Vec::from_iter(flight.is_over().then(|| flights.remove_entry(&operation)).flatten());
        if flights.len() > MOST_FLIGHTS {
            let middle =
                *Vec::from_iter(flights.keys().copied()).select_nth_unstable(MOST_FLIGHTS / 2).1;
            over.extend(flights.extract_if(|&operation, _| operation < middle));
        }
        drop(table);
        over.iter().for_each(|(operation, flight)| journal.activity(flight.finished(*operation)));
    }

    pub fn start(
        &self,
        journal: &mut Journal,
        operation: u64,
        channel: u8,
        start: GpuTime,
    ) -> Option<Handle> {
        let mut table = lock(&self.0);
        let flight = table.flights.get_mut(&operation)?;
        flight.running.push((channel, start));
        let earlier = flight.start;
        flight.start = Some(earlier.map_or(start, |earlier| earlier.min(start)));
        drop(table);
        if earlier.is_none() {
            journal.activity(Started { operation, start });
        }
        Some(Handle::Channel(operation, channel))
    }

    /// An `end` of 0 means that it has come, at a time that is not known.
    pub fn stop(
        &self,
        journal: &mut Journal,
        operation: u64,
        channel: u8,
        end: GpuTime,
        has_detail: bool,
    ) -> Option<()> {
        let mut table = lock(&self.0);
        let flight = table.flights.get_mut(&operation)?;
        let place = flight.running.iter().position(|running| running.0 == channel)?;
        let (start, comm, launch) = (flight.running.remove(place).1, flight.comm, flight.launch);
        flight.outstanding = flight.outstanding.saturating_sub(1);
        flight.end = flight.end.max(Some(end));
        let over = flight.is_over().then(|| table.flights.remove(&operation)).flatten();
        let left_behind = if over.is_some() { table.reach(comm, launch) } else { Vec::new() };
        drop(table);
        if has_detail {
            let (channel, duration) = (channel.into(), end.0.saturating_sub(start.0));
            journal.activity(ChannelSpan { operation, start, duration, channel, comm });
        }
        left_behind.into_iter().for_each(|finished| journal.activity(finished));
        over.map(|flight| journal.activity(flight.finished(operation)))
    }

    /// For an operation of which nothing more will be learnt.
    pub fn give_up(&self, journal: &mut Journal, operation: u64) {
        let was_in_flight = lock(&self.0).flights.remove(&operation).is_some();
        if was_in_flight {
            journal.activity(Finished { operation, ..Finished::default() });
        }
    }

    /// Returns the ends of operations that later ones have overtaken. What else an aborted
    /// communicator had in flight stays unfinished in the log, as it was.
    pub fn forget(&self, comm: CommId) -> Vec<Finished> {
        let mut table = lock(&self.0);
        let reached = table.reached.remove(&comm).unwrap_or(0);
        let overtaken = table.take_older(comm, reached);
        table.flights.retain(|_, flight| flight.comm != comm);
        overtaken
    }
}
