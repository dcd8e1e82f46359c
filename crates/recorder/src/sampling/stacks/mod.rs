//! Call stacks, on the CPU and off it, with no signal to the job.
//!
//! The kernel copies a running thread's stack at each period of its CPU time. A sleeping thread's
//! does not change, so we read it ourselves at each period of the clock. Either way a sample stands for
//! one period. What neither can see is known from the scheduler's counts.
//!
//! By default it follows only the threads that make traced calls, and slowly. `--sample` takes all.
//! When the process stands still, `saver` takes the stacks of all threads.

mod frame_tree;
mod rate;
mod sampled_thread;
mod saver;

pub use rate::{Rate, is_asked_for_stacks, may_try_system_calls};

use crate::descriptor::{self, KeptFile};
use crate::log::ask_for_prompt_turns;
use crate::process::{Process, lock};
use crate::{background, thread};
use frame_tree::FrameTree;
use rankscope_format::clock;
use rankscope_format::definition::{Definition, Sampling};
use rankscope_format::time::LocalTime;
use rankscope_stacks::sys::cpu_time;
use rustc_hash::FxHashMap;
use sampled_thread::SampledThread;
use saver::Saver;
use std::sync::mpsc::Receiver;

/// How often to look for new threads, and to write out what has built up.
const ROUND_NS: u64 = 250_000_000;
/// Libraries keep dozens of threads that never do anything.
const MIN_CPU_NS: u64 = 1_000_000;

pub fn run(told_to_stop: Receiver<()>) {
    let (Some(mut rate), process) = (Rate::chosen().or(Rate::current()), Process::get()) else {
        return;
    };
    let may_try_system_calls = may_try_system_calls();
    if may_try_system_calls {
        descriptor::try_own_table_from_the_start();
    }
    ask_for_prompt_turns();
    let Rate { period_ns, is_asked_for } = rate;
    process.define(&Definition::Sampling(Sampling { period_ns, is_asked_for }));
    // None for a thread of our own.
    let mut threads = FxHashMap::<u32, Option<SampledThread>>::default();
    let (mut tree, mut saver) =
        (FrameTree::new(process), Saver::new(process, may_try_system_calls));
    let (mut samples, mut next_round, mut is_last) = (Vec::new(), LocalTime::ZERO, false);
    // The thread keeps no other file open. This one shows when the job starts closing descriptors.
    let mut canary = KeptFile::open("/proc/thread-self/comm");
    loop {
        canary.as_mut().map(KeptFile::file);
        if let Err(error) = descriptor::check_usable() {
            if rate.is_asked_for {
                process.note(format!("call stacks are no longer sampled: {error}"));
            }
            return;
        }
        let now = clock::now();
        let next_rate = Rate::current().unwrap_or(rate);
        let is_round = is_last || next_rate != rate || now >= next_round;
        if is_round {
            next_round = now + ROUND_NS;
            is_last |= background::are_last_threads();
            let is_busy =
                |&id: &u32| !threads.contains_key(&id) && cpu_time(id) >= Some(MIN_CPU_NS);
            let others = Vec::from_iter(
                rate.is_asked_for.then(super::threads).into_iter().flatten().filter(is_busy),
            );
            for id in others.into_iter().chain([std::process::id()]) {
                threads
                    .entry(id)
                    .or_insert_with(|| SampledThread::new(id, rate, may_try_system_calls, now));
            }
        }
        let callers = lock(&process.calling_threads).clone();
        if is_round && !is_last {
            saver.tick(now, &callers, &mut tree);
        }
        for (id, caller) in callers.into_iter().filter(|(_, it)| it.strong_count() > 0) {
            let new = || SampledThread::new(id, rate, may_try_system_calls, now);
            threads
                .entry(id)
                .or_insert_with(new)
                .iter_mut()
                .for_each(|it| it.caller = caller.clone());
        }
        threads.retain(|&id, sampled| match sampled {
            Some(sampled) => sampled.tick(now, is_round, &mut tree, &mut samples),
            None => !is_round || cpu_time(id).is_some(),
        });
        // Between ticks it holds none of the job's descriptors.
        if descriptor::shares_the_jobs_table() {
            tree.space.close();
        }
        if !samples.is_empty() {
            thread::record(|_, lane| samples.drain(..).for_each(|sample| lane.activity(sample)));
            samples.clear();
        }
        if is_last {
            return;
        }
        if next_rate != rate {
            // This closes their perf events.
            threads.clear();
            (rate, next_round) = (next_rate, LocalTime::ZERO);
            continue;
        }
        is_last = super::wait_for_tick(rate.period_ns, &told_to_stop);
    }
}
