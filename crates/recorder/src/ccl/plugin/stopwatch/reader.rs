//! The thread that asks CUDA which events have passed, and when.
//!
//! CUDA gives only the time between two events. So each is measured from one shortly before it,
//! and the sums make a timer of its own, which is fitted to the host's clock like any other.

use super::events::{Event, Unknown};
use super::{Lap, Message, Stopwatch};
use crate::ccl::plugin::flights::Flights;
use crate::log::Journal;
use crate::{background, thread};
use rankscope_format::activity::{ClockReading, GpuTime};
use rankscope_format::event::CommId;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

const TURN: Duration = Duration::from_millis(2);
/// To be woken costs the launching thread a system call, so sleep waits for a real pause.
const IDLE_TURNS_BEFORE_SLEEP: u32 = 50;
const SLEEP: Duration = Duration::from_secs(1);
/// A lap stands in for all of an operation's channels.
const CHANNEL: u8 = 0;

struct Reader {
    origin: GpuTime,
    /// The start that was read last.
    anchor: Option<(Arc<Event>, GpuTime)>,
    /// In the order of their launches, and with their starts once those are known.
    laps: Vec<(Lap, Option<GpuTime>)>,
}

pub fn run(stopwatch: &Stopwatch, origin: GpuTime, messages: &Receiver<Message>) {
    // SAFETY: a communicator keeps it alive, and waits for this thread when it closes.
    unsafe { stopwatch.cuda.enter(stopwatch.cuda_context) };
    stopwatch.cuda.sparing_captures(|| {
        Reader { origin, anchor: None, laps: Vec::new() }.serve(stopwatch, messages)
    });
}

impl Reader {
    fn serve(mut self, stopwatch: &Stopwatch, messages: &Receiver<Message>) {
        let mut idle_turns = 0;
        loop {
            let first = if idle_turns < IDLE_TURNS_BEFORE_SLEEP {
                std::thread::sleep(TURN);
                None
            } else if background::are_last_threads() {
                return;
            } else {
                messages.recv_timeout(SLEEP).ok()
            };
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Lap(lap) => self.laps.push((lap, None)),
                    Message::Close(comm, _answer) => {
                        self.look();
                        let Some(comm) = comm else {
                            drop(self);
                            stopwatch.starts.destroy_spares();
                            return stopwatch.ends.destroy_spares();
                        };
                        self.laps.retain(|(lap, _)| lap.comm != comm);
                    }
                }
            }
            idle_turns = if self.laps.is_empty() { idle_turns.saturating_add(1) } else { 0 };
            self.look();
        }
    }

    fn look(&mut self) {
        let laps = std::mem::take(&mut self.laps);
        thread::record(|process, journal| {
            let flights = &process.ccl.plugin.flights;
            // NCCL runs a communicator's kernels in order, so only the first needs asking about.
            let mut busy = Vec::<CommId>::new();
            for (lap, mut start) in laps {
                let outcome = match busy.contains(&lap.comm) {
                    true => Err(Unknown::NotYet),
                    false => self.follow(&lap, &mut start, flights, journal),
                };
                match outcome {
                    Ok(()) => {}
                    Err(Unknown::NotYet) => {
                        busy.extend((!busy.contains(&lap.comm)).then_some(lap.comm));
                        self.laps.push((lap, start));
                    }
                    Err(Unknown::Failed) => lap
                        .operations
                        .iter()
                        .for_each(|&operation| flights.give_up(journal, operation)),
                }
            }
        });
    }

    /// Records what is new of a lap, and succeeds once it has ended.
    fn follow(
        &mut self,
        lap: &Lap,
        known_start: &mut Option<GpuTime>,
        flights: &Flights,
        journal: &mut Journal,
    ) -> Result<(), Unknown> {
        let start = match *known_start {
            Some(start) => start,
            None => {
                let start = *known_start.insert(self.time_of(&lap.start)?);
                self.anchor = Some((Arc::clone(&lap.start), start));
                if let (Some(not_before), Some(not_after)) = lap.passed {
                    let comm = lap.comm;
                    journal.activity(ClockReading {
                        gpu: start,
                        not_before,
                        not_after,
                        comm,
                        device: 0,
                    });
                }
                for &operation in &lap.operations {
                    flights.start(journal, operation, CHANNEL, start);
                }
                start
            }
        };
        let event = lap.end.as_ref().ok_or(Unknown::Failed)?;
        let end = match lap.has_timed_end() {
            true => start.0.saturating_add_signed(event.nanoseconds_since(&lap.start)?),
            false => event.has_passed().map(|()| 0)?,
        };
        for &operation in &lap.operations {
            flights.stop(journal, operation, CHANNEL, GpuTime(end), false);
        }
        Ok(())
    }

    fn time_of(&self, event: &Event) -> Result<GpuTime, Unknown> {
        match &self.anchor {
            Some((anchor, time)) => {
                Ok(GpuTime(time.0.saturating_add_signed(event.nanoseconds_since(anchor)?)))
            }
            None => event.has_passed().map(|()| self.origin),
        }
    }
}
