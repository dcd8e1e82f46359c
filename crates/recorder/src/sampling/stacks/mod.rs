//! `--sample`: call stacks, on the CPU and off it, with no signal to the job.
//!
//! The kernel copies a running thread's stack at each period of its CPU time. A sleeping thread's
//! lies still, so we read it ourselves at each period of the clock. Either way a sample stands for
//! one period. What neither can see is known from the scheduler's counts.

mod subject;
mod tree;

use crate::descriptor::Canary;
use crate::log::ask_for_prompt_turns;
use crate::process::Process;
use crate::{background, thread};
use rankscope_format::clock::monotonic_ns;
use rankscope_format::settings;
use rankscope_stacks::sys::cpu_time;
use rustc_hash::FxHashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use subject::Subject;
use tree::Tree;

/// How often to look for new threads, and to write out what has built up.
const ROUND_NS: u64 = 250_000_000;
/// Libraries keep dozens of threads that never do anything.
const LEAST_CPU_NS: u64 = 1_000_000;

pub fn period_ns() -> Option<u64> {
    1_000_000_000u64.checked_div(std::env::var(settings::SAMPLE).ok()?.parse().ok()?)
}

pub fn run(told_to_stop: Receiver<()>) {
    let (Some(period), process) = (period_ns(), Process::get()) else { return };
    ask_for_prompt_turns();
    // None for a thread of our own.
    let (mut subjects, mut tree) =
        (FxHashMap::<u32, Option<Subject>>::default(), Tree::new(process));
    let (mut samples, mut next_round, mut is_last) = (Vec::new(), 0, false);
    let mut canary = Canary::open();
    loop {
        if let Err(error) = canary.check() {
            process.note(format!("call stacks are no longer sampled: {error}"));
            return;
        }
        let now = monotonic_ns();
        let is_round = is_last || now >= next_round;
        if is_round {
            next_round = now + ROUND_NS;
            is_last |= background::are_last_threads();
            for id in super::threads() {
                let is_busy = || id == std::process::id() || cpu_time(id) >= Some(LEAST_CPU_NS);
                if !subjects.contains_key(&id) && is_busy() {
                    subjects.insert(id, Subject::new(id, period, now, &mut tree));
                }
            }
        }
        subjects.retain(|_, subject| {
            subject.as_mut().is_none_or(|it| it.tick(now, is_round, &mut tree, &mut samples))
        });
        tree.rest();
        if !samples.is_empty() {
            thread::record(|_, journal| {
                samples.drain(..).for_each(|sample| journal.activity(sample))
            });
            samples.clear();
        }
        if is_last {
            return;
        }
        is_last = told_to_stop.recv_timeout(super::time_to_next(period))
            != Err(RecvTimeoutError::Timeout);
    }
}
