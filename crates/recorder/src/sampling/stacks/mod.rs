//! `--sample`: call stacks, on the CPU and off it, with no signal to the job.
//!
//! The kernel copies a running thread's stack at each period of its CPU time. A sleeping thread's
//! does not change, so we read it ourselves at each period of the clock. Either way a sample stands for
//! one period. What neither can see is known from the scheduler's counts.

mod frame_tree;
mod sampled_thread;

use crate::descriptor::{self, KeptFile};
use crate::log::ask_for_prompt_turns;
use crate::process::Process;
use crate::{background, thread};
use frame_tree::FrameTree;
use rankscope_format::time::LocalTime;
use rankscope_format::{clock, settings};
use rankscope_stacks::sys::cpu_time;
use rustc_hash::FxHashMap;
use sampled_thread::SampledThread;
use std::sync::mpsc::Receiver;

/// How often to look for new threads, and to write out what has built up.
const ROUND_NS: u64 = 250_000_000;
/// Libraries keep dozens of threads that never do anything.
const MIN_CPU_NS: u64 = 1_000_000;

pub fn period_ns() -> Option<u64> {
    1_000_000_000u64.checked_div(std::env::var(settings::SAMPLE).ok()?.parse().ok()?)
}

pub fn run(told_to_stop: Receiver<()>) {
    let (Some(period), process) = (period_ns(), Process::get()) else { return };
    ask_for_prompt_turns();
    // None for a thread of our own.
    let mut threads = FxHashMap::<u32, Option<SampledThread>>::default();
    let mut tree = FrameTree::new(process);
    let (mut samples, mut next_round, mut is_last) = (Vec::new(), LocalTime::ZERO, false);
    // The thread keeps no other file open. This one shows when the job starts closing descriptors.
    let mut canary = KeptFile::open("/proc/thread-self/comm");
    loop {
        canary.as_mut().map(KeptFile::file);
        if let Err(error) = descriptor::check_usable() {
            process.note(format!("call stacks are no longer sampled: {error}"));
            return;
        }
        let now = clock::now();
        let is_round = is_last || now >= next_round;
        if is_round {
            next_round = now + ROUND_NS;
            is_last |= background::are_last_threads();
            for id in super::threads() {
                let is_busy = || id == std::process::id() || cpu_time(id) >= Some(MIN_CPU_NS);
                if !threads.contains_key(&id) && is_busy() {
                    threads.insert(id, SampledThread::new(id, period, now, &mut tree));
                }
            }
        }
        threads.retain(|_, sampled| {
            sampled.as_mut().is_none_or(|it| it.tick(now, is_round, &mut tree, &mut samples))
        });
        // Between ticks it holds no descriptor.
        tree.space.close();
        if !samples.is_empty() {
            thread::record(|_, lane| samples.drain(..).for_each(|sample| lane.activity(sample)));
            samples.clear();
        }
        if is_last {
            return;
        }
        is_last = super::wait_for_tick(period, &told_to_stop);
    }
}
