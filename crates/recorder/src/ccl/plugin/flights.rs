//! Operations on the GPU: one starts with its first channel, and ends with its last.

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

#[derive(Default)]
pub struct Flights(Mutex<FxHashMap<u64, Flight>>);

#[derive(Default)]
struct Flight {
    comm: CommId,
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
        comm: CommId,
        operation: u64,
        channels: u32,
        is_last_part: bool,
    ) {
        let mut flights = lock(&self.0);
        let flight =
            flights.entry(operation).or_insert_with(|| Flight { comm, ..Flight::default() });
        (flight.outstanding, flight.is_sealed) = (flight.outstanding + channels, is_last_part);
        let mut over =
            Vec::from_iter(flight.is_over().then(|| flights.remove_entry(&operation)).flatten());
        if flights.len() > MOST_FLIGHTS {
            let middle =
                *Vec::from_iter(flights.keys().copied()).select_nth_unstable(MOST_FLIGHTS / 2).1;
            over.extend(flights.extract_if(|&operation, _| operation < middle));
        }
        drop(flights);
        over.iter().for_each(|(operation, flight)| journal.activity(flight.finished(*operation)));
    }

    pub fn start(
        &self,
        journal: &mut Journal,
        operation: u64,
        channel: u8,
        start: GpuTime,
    ) -> Option<Handle> {
        let mut flights = lock(&self.0);
        let flight = flights.get_mut(&operation)?;
        flight.running.push((channel, start));
        let earlier = flight.start;
        flight.start = Some(earlier.map_or(start, |earlier| earlier.min(start)));
        drop(flights);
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
        let mut flights = lock(&self.0);
        let flight = flights.get_mut(&operation)?;
        let place = flight.running.iter().position(|running| running.0 == channel)?;
        let (start, comm) = (flight.running.remove(place).1, flight.comm);
        flight.outstanding = flight.outstanding.saturating_sub(1);
        flight.end = flight.end.max(Some(end));
        let over = flight.is_over().then(|| flights.remove(&operation)).flatten();
        drop(flights);
        if has_detail {
            let (channel, duration) = (channel.into(), end.0.saturating_sub(start.0));
            journal.activity(ChannelSpan { operation, start, duration, channel, comm });
        }
        over.map(|flight| journal.activity(flight.finished(operation)))
    }

    /// For an operation of which nothing more will be learnt.
    pub fn give_up(&self, journal: &mut Journal, operation: u64) {
        let was_in_flight = lock(&self.0).remove(&operation).is_some();
        if was_in_flight {
            journal.activity(Finished { operation, ..Finished::default() });
        }
    }

    /// What an aborted communicator had in flight stays unfinished in the log, as it was.
    pub fn forget(&self, comm: CommId) {
        lock(&self.0).retain(|_, flight| flight.comm != comm);
    }
}
