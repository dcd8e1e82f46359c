//! Samples the process, its host's network and its GPUs, about once a second.
//!
//! The kernel's numbers are read on one thread, and each vendor's library is asked on another. Any
//! of those may block, so the writer does none of it. A third takes call stacks.

mod amd;
mod capture;
mod gpu;
mod gpu_capture;
mod guard;
mod hardware;
mod network;
mod nvidia;
mod placement;
mod stacks;
mod usage;

pub use guard::calling_thread;
pub use stacks::is_asked_for_stacks;
pub use usage::initial_samples;

use crate::process::Process;
use crate::{background, clock, descriptor, memory, thread};
use network::Network;
use rankscope_format::activity::{Metric, Sample};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use usage::Usage;

/// Call it on the job's thread. On one of ours, it could meet MPI's start-up changing the environment.
pub fn read_environment() {
    placement::launcher();
    stacks::Rate::chosen();
}

const PERIOD_NS: u64 = 1_000_000_000;

/// How long an exit waits for the last sample, as when a network card does not answer.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it ends the sampling.
pub struct Sampler {
    /// Nothing is sent on these: each side hangs up.
    stops: Vec<Sender<()>>,
    stopped: Receiver<()>,
}

impl Sampler {
    pub fn start() -> Option<Self> {
        if memory::is_tight() {
            let note = "nothing is sampled: `ulimit -v` leaves too little for more threads";
            Process::get().note(note.into());
            return None;
        }
        let ((running, stopped), mut stops) = (mpsc::channel(), Vec::new());
        let mut spawn = |name, run: fn(Receiver<()>)| {
            let (running, (stop, told_to_stop)) = (running.clone(), mpsc::channel());
            stops.push(stop);
            // A process that may have no more threads is recorded without samples.
            let _ = background::spawn(name, move || {
                let _ = std::panic::catch_unwind(|| run(told_to_stop));
                drop(running);
            });
        };
        spawn("rankscope-host", run);
        if stacks::Rate::chosen().is_some() {
            spawn("rankscope-stack", stacks::run);
        }
        Some(Self { stops, stopped })
    }

    /// Takes a last sample of the process and its host. GPUs are left alone by then.
    pub fn finish(self) {
        drop(self.stops);
        let _ = self.stopped.recv_timeout(EXIT_TIMEOUT);
    }
}

/// The ids of the process's threads, ours too.
fn threads() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn thread_name(id: u32) -> String {
    let name = std::fs::read(format!("/proc/self/task/{id}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into()
}

fn is_ours(id: u32) -> bool {
    id != std::process::id() && thread_name(id).starts_with("rankscope")
}

fn run(told_to_stop: Receiver<()>) {
    let (mut usage, mut network, mut gpus) =
        (Usage::open(), Network::find(), gpu::Watcher::default());
    let counters = is_asked_for_stacks().then(hardware::Counters::open).unwrap_or_default();
    let mut placement = placement::Watcher::default();
    let mut sample_host = || {
        // First, since it notices a job that closes descriptors.
        record(0, usage.read());
        if descriptor::shares_the_jobs_table() {
            record(0, counters.read());
        }
        if descriptor::check_usable().is_ok() {
            record(0, network.read());
            record(0, placement.look());
        }
    };
    sample_host();
    let (mut captures, mut is_last) = (capture::Watcher::default(), false);
    while !is_last {
        gpus.ask_for_samples(captures.tick());
        is_last = wait_for_tick(PERIOD_NS, &told_to_stop);
        sample_host();
    }
}

/// True if it is told to stop. All ranks sample at the same moments, so that their pauses overlap.
fn wait_for_tick(period_ns: u64, told_to_stop: &Receiver<()>) -> bool {
    let left = Duration::from_nanos(period_ns - clock::read(libc::CLOCK_REALTIME) % period_ns);
    told_to_stop.recv_timeout(left) != Err(RecvTimeoutError::Timeout)
}

fn record(device: u32, values: impl IntoIterator<Item = (Metric, u64)>) {
    thread::record(|_, lane| {
        for (metric, value) in values {
            lane.activity(Sample { metric, device, value });
        }
    });
}
