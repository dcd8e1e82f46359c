//! The thread that asks CUDA which events have passed, and when.
//!
//! CUDA gives only the time between two events. So each is measured from one shortly before it,
//! and the sums make a timer of its own, which is fitted to the host's clock like any other.

use super::events::{Event, Unknown};
use super::{EventTimer, Message, TimedLaunch};
use crate::ccl::plugin::in_flight::InFlight;
use crate::log::ThreadLane;
use crate::{background, thread};
use rankscope_format::activity::{ClockReading, GpuTime};
use rankscope_format::event::CommId;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// To be woken costs the launching thread a system call, so sleep waits for a real pause.
const IDLE_POLLS_BEFORE_SLEEP: u32 = 50;
const SLEEP: Duration = Duration::from_secs(1);
/// A launch stands in for all of an operation's channels.
const CHANNEL: u8 = 0;

struct Reader {
    origin: GpuTime,
    /// The start that was read last.
    anchor: Option<(Arc<Event>, GpuTime)>,
    /// In the order of their launches, and with their starts once those are known.
    launches: Vec<(TimedLaunch, Option<GpuTime>)>,
}

pub fn run(timer: &EventTimer, origin: GpuTime, messages: &Receiver<Message>) {
    // SAFETY: a communicator keeps it alive, and waits for this thread when it closes.
    unsafe { timer.cuda.enter(timer.cuda_context) };
    timer.cuda.with_relaxed_capture(|| {
        Reader { origin, anchor: None, launches: Vec::new() }.serve(timer, messages)
    });
}

impl Reader {
    fn serve(mut self, timer: &EventTimer, messages: &Receiver<Message>) {
        let mut idle_polls = 0;
        loop {
            let first = if idle_polls < IDLE_POLLS_BEFORE_SLEEP {
                std::thread::sleep(POLL_INTERVAL);
                None
            } else if background::are_last_threads() {
                return;
            } else {
                messages.recv_timeout(SLEEP).ok()
            };
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Launch(launch) => self.launches.push((launch, None)),
                    Message::Close(comm, _answer) => {
                        self.poll();
                        let Some(comm) = comm else {
                            drop(self);
                            timer.starts.destroy_spares();
                            return timer.ends.destroy_spares();
                        };
                        self.launches.retain(|(launch, _)| launch.comm != comm);
                    }
                }
            }
            idle_polls = if self.launches.is_empty() { idle_polls.saturating_add(1) } else { 0 };
            self.poll();
        }
    }

    fn poll(&mut self) {
        let launches = std::mem::take(&mut self.launches);
        thread::record(|process, lane| {
            let in_flight = &process.ccl.plugin.in_flight;
            // NCCL runs a communicator's kernels in order, so only the first needs asking about.
            let mut busy = Vec::<CommId>::new();
            for (launch, mut start) in launches {
                let outcome = match busy.contains(&launch.comm) {
                    true => Err(Unknown::NotYet),
                    false => self.follow(&launch, &mut start, in_flight, lane),
                };
                match outcome {
                    Ok(()) => {}
                    Err(Unknown::NotYet) => {
                        busy.extend((!busy.contains(&launch.comm)).then_some(launch.comm));
                        self.launches.push((launch, start));
                    }
                    Err(Unknown::Failed) => {
                        for operation in launch.operations {
                            in_flight.give_up(lane, operation);
                        }
                    }
                }
            }
        });
    }

    /// Records what is new of a launch, and succeeds once it has ended.
    fn follow(
        &mut self,
        launch: &TimedLaunch,
        known_start: &mut Option<GpuTime>,
        in_flight: &InFlight,
        lane: &mut ThreadLane,
    ) -> Result<(), Unknown> {
        let start = match *known_start {
            Some(start) => start,
            None => {
                let start = *known_start.insert(self.time_of(&launch.start)?);
                self.anchor = Some((Arc::clone(&launch.start), start));
                if let (Some(not_before), Some(not_after)) = launch.passed {
                    let (gpu, comm) = (start, launch.comm);
                    lane.activity(ClockReading { gpu, not_before, not_after, comm, device: 0 });
                }
                for &operation in &launch.operations {
                    in_flight.start(lane, operation, CHANNEL, start);
                }
                start
            }
        };
        let event = launch.end.as_ref().ok_or(Unknown::Failed)?;
        let end = match launch.has_timed_end() {
            true => start.0.saturating_add_signed(event.nanoseconds_since(&launch.start)?),
            false => event.has_passed().map(|()| 0)?,
        };
        for &operation in &launch.operations {
            in_flight.stop(lane, operation, CHANNEL, GpuTime(end), false);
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
