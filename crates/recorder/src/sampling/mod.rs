//! Samples the process, its host's network and its GPUs, about once a second.
//!
//! The kernel's numbers are read on one thread, and each vendor's library is asked on another. Any
//! of those may block, so the writer does none of it.

mod gate;
mod gpu;
mod network;
mod nvidia;
mod usage;

pub use gate::calling_thread;
pub use usage::at_birth;

use crate::{background, clock, thread};
use network::Network;
use rankscope_format::activity::{Metric, Sample};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

const PERIOD_NS: u64 = 1_000_000_000;

/// How long an exit waits for the last sample, as when a network card does not answer.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

/// Dropping it ends the sampling.
pub struct Sampler {
    /// Nothing is sent on these: each side hangs up.
    stop: Sender<()>,
    stopped: Receiver<()>,
}

impl Sampler {
    pub fn start() -> Self {
        let ((stop, told_to_stop), (running, stopped)) = (mpsc::channel(), mpsc::channel());
        // A process that may have no more threads is recorded without samples.
        let _ = background::spawn("rankscope-host", move || {
            let _ = std::panic::catch_unwind(|| run(told_to_stop));
            drop(running);
        });
        Self { stop, stopped }
    }

    /// Takes a last sample of the process and its host. GPUs are left alone by then.
    pub fn finish(self) {
        drop(self.stop);
        let _ = self.stopped.recv_timeout(PATIENCE_AT_EXIT);
    }
}

fn run(told_to_stop: Receiver<()>) {
    let (mut network, mut gpus) = (Network::find(), gpu::Watcher::default());
    let mut sample_host = || {
        record(0, usage::read());
        record(0, network.read());
    };
    sample_host();
    let mut is_last = false;
    while !is_last {
        gpus.ask_for_samples();
        is_last =
            told_to_stop.recv_timeout(time_to_next_sample()) != Err(RecvTimeoutError::Timeout);
        sample_host();
    }
}

/// On the second, when the writers of all ranks take a turn anyway, so that the pauses overlap.
fn time_to_next_sample() -> Duration {
    Duration::from_nanos(PERIOD_NS - clock::read(libc::CLOCK_REALTIME) % PERIOD_NS)
}

fn record(device: u32, values: impl IntoIterator<Item = (Metric, u64)>) {
    thread::record(|_, journal| {
        for (metric, value) in values {
            journal.activity(Sample { metric, device, value });
        }
    });
}
