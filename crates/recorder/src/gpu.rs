//! What `--gpu` has in common between the vendors' tracers.

use crate::process::{Process, lock};
use crate::{background, clock, thread, tools};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Device;
use rankscope_format::settings;
use rankscope_format::time::LocalTime;
use rankscope_vendor::amd::PciAddress;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::Thread;
use std::time::Duration;
use std::{env, fs, io};

/// A kill loses what has finished since the last flush.
pub const FLUSH_PERIOD: Duration = Duration::from_millis(500);
/// How long the job waits for the last records to be written.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// A tracer's clock keeps its distance from ours until somebody sets the time. A smaller change
/// than this is noise in the reading, and following it would make neighbouring kernels overlap.
const LEAST_CLOCK_JUMP_NS: u64 = 50_000;

pub fn is_wanted() -> bool {
    env::var_os(settings::OUTPUT).and(env::var_os(settings::GPU)).is_some()
}

pub fn record(activity: impl Into<Activity>) {
    let activity = activity.into();
    thread::record(|process, lane| {
        lane.activity(activity);
        tools::gpu_work_ended(process, &activity);
    });
}

pub fn note_not_traced(cause: impl std::fmt::Display) {
    Process::get().note(format!("its kernels were not traced: {cause}"));
}

/// Takes how many there were for each reason.
pub fn note_launches_without_counters(counts: impl IntoIterator<Item = (u64, &'static str)>) {
    let counts = counts.into_iter().filter(|&(count, _)| count != 0);
    let parts = Vec::from_iter(counts.map(|(count, why)| format!("{count} {why}")));
    if !parts.is_empty() {
        Process::get().note(format!("launches without counters: {}", parts.join("; ")));
    }
}

pub fn note_unwritten() {
    Process::get().note(format!(
        "its last kernels, copies and runtime calls may be missing, and are not counted as lost: \
         they were not written within {STOP_TIMEOUT:?} of the end of tracing"
    ));
}

/// Only some of AMD's cards have a serial number, so one is known by its place.
pub fn amd_device(name: String, address: PciAddress) -> Device {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Device { name, uuid: format!("{address}@{}", host.trim()) }
}

/// The thread that gets a tracer's records out in good time, so that a kill loses few.
pub struct Flusher {
    thread: Thread,
    stop: Sender<()>,
    /// Nothing is sent: it disconnects when the thread ends.
    ended: Mutex<Receiver<()>>,
}

impl Flusher {
    /// `run` gets a message, and is unparked, when it should return.
    pub fn start(run: impl FnOnce(&Receiver<()>) + Send + 'static) -> io::Result<Self> {
        let ((stop, stopped), (alive, ended)) = (channel(), channel());
        let thread = background::spawn("rankscope-gpu", move || {
            let _alive = alive;
            run(&stopped);
        })?;
        Ok(Self { thread, stop, ended: Mutex::new(ended) })
    }

    pub fn wake(&self) {
        self.thread.unpark();
    }

    /// Returns whether the thread has ended in time.
    pub fn stop(&self) -> bool {
        let _ = self.stop.send(());
        self.thread.unpark();
        lock(&self.ended).recv_timeout(STOP_TIMEOUT) != Err(RecvTimeoutError::Timeout)
    }
}

#[derive(Default)]
pub struct ForeignClock {
    offset: u64,
}

impl ForeignClock {
    /// Takes the tightest of a few readings, since any one may be interrupted.
    pub fn follow(&mut self, read: impl Fn() -> Option<u64>) {
        let ours = || clock::read(libc::CLOCK_MONOTONIC);
        let attempt = |_| {
            let (before, theirs, after) = (ours(), read()?, ours());
            Some((after - before, before.midpoint(after).wrapping_sub(theirs)))
        };
        if let Some((uncertainty, offset)) = (0..4).filter_map(attempt).min()
            && (offset.wrapping_sub(self.offset) as i64).unsigned_abs()
                > LEAST_CLOCK_JUMP_NS + uncertainty
        {
            self.offset = offset;
        }
    }

    /// Converts one of the tracer's times.
    pub fn ours(&self, theirs: u64) -> LocalTime {
        LocalTime(theirs.wrapping_add(self.offset))
    }
}
