//! Times launches with CUDA's events, for communicators whose channels cannot be believed.
//!
//! The launching thread puts an event before NCCL's kernel and one after it. A thread of ours for
//! each CUDA context ([`reader`]) waits for them, and ends with the context's last communicator.

mod events;
mod reader;

use super::context::Context;
use crate::isolation::Isolated;
use crate::process::{Process, lock};
use crate::{background, isolated};
use events::{Cuda, Event, Pool};
use rankscope_format::activity::GpuTime;
use rankscope_format::clock::now;
use rankscope_format::event::CommId;
use rankscope_format::time::LocalTime;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// CUDA feeds all streams through this many queues, unless it is told otherwise. A timing event
/// holds up its whole queue until the kernel before it has ended. With fewer queues, that would
/// keep the job's other streams from running beside NCCL, so there the end gets no time.
const USUAL_QUEUES: u32 = 8;
const NS_BETWEEN_CLOCK_READINGS: u64 = 2_000_000;
/// A driver that hangs must not keep the job from ending.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct EventTimers(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Once for each communicator that uses it.
    in_use: Vec<&'static EventTimer>,
    made: u32,
}

pub struct EventTimer {
    cuda: Cuda,
    cuda_context: usize,
    starts: Pool,
    ends: Pool,
    to_reader: mpsc::Sender<Message>,
    is_stopped: AtomicBool,
    next_clock_reading: AtomicU64,
}

/// One kernel, between its two events.
pub struct TimedLaunch {
    timer: &'static EventTimer,
    comm: CommId,
    stream: usize,
    start: Arc<Event>,
    end: Option<Event>,
    /// Host times between which the GPU passed `start`, as far as they were taken.
    passed: (Option<LocalTime>, Option<LocalTime>),
    operations: Vec<u64>,
}

enum Message {
    Launch(TimedLaunch),
    /// Asks for a last poll of one communicator's launches, or all. Dropping the sender answers it.
    Close(Option<CommId>, mpsc::Sender<()>),
}

impl EventTimers {
    /// # Safety
    /// NCCL must be about to launch on `stream`, which is not being captured.
    pub unsafe fn start(&self, context: &Context, stream: usize) -> Option<TimedLaunch> {
        let _isolated = Isolated::new();
        let timer = (*context.timer.get_or_init(|| self.of_current_context()))?;
        if timer.is_stopped.load(Relaxed) {
            return None;
        }
        let due = &timer.next_clock_reading;
        let not_before = Some(now()).filter(|now| now.0 >= due.load(Relaxed));
        not_before.inspect(|now| due.store(now.0 + NS_BETWEEN_CLOCK_READINGS, Relaxed));
        // SAFETY: the caller's promise. NCCL has made the communicator's context current.
        let start = Arc::new(unsafe { timer.starts.record(stream)? });
        let (comm, passed, operations) = (context.comm, (not_before, None), Vec::new());
        Some(TimedLaunch { timer, comm, stream, start, end: None, passed, operations })
    }

    fn of_current_context(&self) -> Option<&'static EventTimer> {
        let cuda = Cuda::find()?;
        let cuda_context = cuda.current_context()?;
        let mut table = lock(&self.0);
        let known = table.in_use.iter().copied().find(|known| known.cuda_context == cuda_context);
        if let Some(known) = known {
            table.in_use.push(known);
            return Some(known);
        }
        table.made += 1;
        let origin = GpuTime::origin_of_timer(table.made)?;
        let queues = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok();
        let queues = queues.and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_QUEUES);
        let (to_reader, messages) = mpsc::channel();
        let timer: &'static EventTimer = Box::leak(Box::new(EventTimer {
            cuda,
            cuda_context,
            starts: Pool::new(cuda, true),
            ends: Pool::new(cuda, queues >= USUAL_QUEUES),
            to_reader,
            is_stopped: AtomicBool::new(false),
            next_clock_reading: AtomicU64::new(0),
        }));
        table.in_use.push(timer);
        drop(table);

        let read = move || reader::run(timer, origin, &messages);
        if background::spawn("rankscope-nccl", read).is_err() {
            timer.is_stopped.store(true, Relaxed);
        }
        // CUDA's runtime has registered its own handler by now, and so ours runs before it.
        // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
        unsafe { libc::atexit(at_exit) };
        Some(timer)
    }

    /// The job may reset the device once its communicators are gone, and no event survives that.
    pub fn leave(&self, context: &Context) {
        let Some(&Some(timer)) = context.timer.get() else { return };
        let is_it = |other: &&EventTimer| std::ptr::eq(*other, timer);
        let mut table = lock(&self.0);
        let Some(place) = table.in_use.iter().position(is_it) else { return };
        table.in_use.remove(place);
        let has_other_users = table.in_use.iter().any(is_it);
        drop(table);
        timer.close(has_other_users.then_some(context.comm));
    }
}

extern "C" fn at_exit() {
    isolated(|| {
        let Some(process) = Process::existing() else { return };
        let in_use = std::mem::take(&mut lock(&process.ccl.plugin.timers.0).in_use);
        in_use.into_iter().for_each(|timer| timer.close(None));
    });
}

impl EventTimer {
    fn close(&self, comm: Option<CommId>) {
        self.is_stopped.fetch_or(comm.is_none(), Relaxed);
        let (sender, answer) = mpsc::channel();
        if self.to_reader.send(Message::Close(comm, sender)).is_ok() {
            let _ = answer.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}

impl TimedLaunch {
    /// # Safety
    /// NCCL must have just made the launch for which this was started.
    pub unsafe fn stop(mut self) -> Option<Self> {
        let _isolated = Isolated::new();
        // SAFETY: the caller's promise keeps the stream alive, and the context current.
        self.end = Some(unsafe { self.timer.ends.record(self.stream)? });
        // On an idle stream the first event has passed by now, which pins it to the host's clock.
        if self.passed.0.is_some()
            && self.timer.cuda.with_relaxed_capture(|| self.start.has_passed()).is_ok()
        {
            self.passed.1 = Some(now());
        }
        Some(self)
    }

    pub fn is_of(&self, context: &Context) -> bool {
        self.comm == context.comm
    }

    pub fn has_timed_end(&self) -> bool {
        self.timer.ends.has_timing
    }

    /// Returns false if the operation is in it already, as an all-to-all's earlier part.
    pub fn include(&mut self, operation: u64) -> bool {
        let is_new = !self.operations.contains(&operation);
        self.operations.extend(is_new.then_some(operation));
        is_new
    }

    pub fn submit(self) {
        let timer = self.timer;
        if !self.operations.is_empty() {
            let _ = timer.to_reader.send(Message::Launch(self));
        }
    }
}
