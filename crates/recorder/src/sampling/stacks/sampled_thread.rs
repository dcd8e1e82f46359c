//! One thread that is being sampled.

use super::Rate;
use super::frame_tree::{FrameTree, Purpose::Sample};
use crate::process::Process;
use crate::python::PythonFrame;
use crate::sampling::{is_ours, thread_name};
use crate::stretches::CallingThread;
use rankscope_format::activity::{StackSample, ThreadState};
use rankscope_format::event::FrameId;
use rankscope_format::time::LocalTime;
use rankscope_stacks::StartRegisters;
use rankscope_stacks::sys::{Sampler, cpu_time, how_to_allow};
use std::fs;
use std::path::PathBuf;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

pub struct SampledThread {
    id: u32,
    folder: PathBuf,
    root: FrameId,
    period: u64,
    is_asked_for: bool,
    /// It leads nowhere unless the thread makes traced calls.
    pub caller: Weak<CallingThread>,
    /// Its Python frames at the last tick.
    python: Vec<PythonFrame>,
    /// Opened once the thread does some work, since its ring is locked memory. Then None if denied.
    sampler: Option<Option<Sampler>>,
    /// At the last tick.
    time: LocalTime,
    cpu: u64,
    /// Its sleep so far, which later ticks prolong.
    sleep: Option<StackSample>,
    /// Its time on the CPU that no sample stands for.
    unsampled: i64,
    /// Its time in the scheduler's queue at the last round, and whether it has run since.
    queued: u64,
    has_run: bool,
}

impl SampledThread {
    /// None for a thread of the recorder's.
    pub fn new(id: u32, rate: Rate, may_use_perf: bool, time: LocalTime) -> Option<Self> {
        (!is_ours(id)).then_some(())?;
        let (process, is_main) = (Process::get(), id == std::process::id());
        let mut new = Self {
            id,
            folder: format!("/proc/self/task/{id}").into(),
            root: process.frames.define_thread(process, thread_name(id), is_main),
            period: rate.period_ns,
            is_asked_for: rate.is_asked_for,
            caller: Weak::new(),
            python: Vec::new(),
            sampler: (!may_use_perf).then_some(None),
            time,
            cpu: cpu_time(id)?,
            sleep: None,
            unsampled: 0,
            queued: 0,
            has_run: false,
        };
        new.queued = new.time_queued().unwrap_or(0);
        new.sampler = new.sampler.take().or_else(|| is_main.then(|| new.open()));
        Some(new)
    }

    /// Returns false once the thread has ended.
    pub fn tick(
        &mut self,
        now: LocalTime,
        is_round: bool,
        tree: &mut FrameTree,
        out: &mut Vec<StackSample>,
    ) -> bool {
        let cpu = cpu_time(self.id);
        let (since, ran) = (self.time, cpu.map(|cpu| cpu.saturating_sub(self.cpu)));
        let elapsed = now.since(since);
        (self.time, self.cpu) = (now, cpu.unwrap_or(self.cpu));
        if let (Some(0), Some(sleep)) = (ran, &mut self.sleep) {
            sleep.duration += elapsed;
        } else {
            out.extend(self.sleep.take().filter(|sleep| sleep.duration > 0));
            let state = self.caller.upgrade().map_or(0, |it| it.python_state.load(Relaxed));
            let python = tree.python_frames(state, Sample);
            // One that has been running all along will hardly be asleep now.
            let may_sleep = ran.is_some_and(|ran| ran < elapsed / 20 * 19);
            let innermost = may_sleep.then(|| self.asleep_in(&python, tree)).flatten();
            self.sleep = innermost.map(|it| self.sample(since, elapsed, it, ThreadState::Asleep));
            self.take_running(ran.unwrap_or(0), &python, tree, out);
            self.python = python;
        }
        if is_round {
            self.end_round(now, out);
        }
        cpu.is_some()
    }

    fn take_running(
        &mut self,
        ran: u64,
        python: &[PythonFrame],
        tree: &mut FrameTree,
        out: &mut Vec<StackSample>,
    ) {
        self.unsampled += ran as i64;
        self.has_run = true;
        let mut taken = Vec::new();
        if let Some(Some(sampler)) = &mut self.sampler {
            sampler.drain(|it| taken.push((LocalTime(it.time), tree.unwind(it.start, it.stack))));
        }
        if python.is_empty() && matches!(self.sampler, Some(Some(_))) {
            for (time, stack) in taken {
                self.add_running(time, self.period, tree.add(self.root, &[], &stack, Sample), out);
            }
        } else if self.sleep.is_none() && self.unsampled > 0 {
            // The kernel's sample is from an earlier moment than Python's frames, and belongs with
            // them only if they have stood since the last tick.
            let sampled = taken.pop().filter(|_| python == self.python).map(|(_, stack)| stack);
            let native = self.caller.upgrade().and_then(|it| tree.unwind_call(&it)).or(sampled);
            if native.is_some() || !python.is_empty() {
                let innermost = tree.add(self.root, python, &native.unwrap_or_default(), Sample);
                self.add_running(self.time, self.unsampled as u64, innermost, out);
            }
        }
        if self.sampler.is_none() && self.unsampled >= self.period as i64 / 2 {
            self.sampler = Some(self.open());
        }
    }

    fn add_running(
        &mut self,
        end: LocalTime,
        duration: u64,
        innermost: Option<FrameId>,
        out: &mut Vec<StackSample>,
    ) {
        self.unsampled -= duration as i64;
        out.extend(
            innermost.map(|it| self.sample(end - duration, duration, it, ThreadState::Running)),
        );
    }

    fn asleep_in(&self, python: &[PythonFrame], tree: &mut FrameTree) -> Option<FrameId> {
        let start = StartRegisters::of_sleeping_thread(&self.folder).ok()??;
        let stack = tree.copy_stack(start);
        // If it has woken meanwhile, only its innermost function is sure.
        let stack =
            tree.unwind(start, if cpu_time(self.id) == Some(self.cpu) { &stack } else { &[] });
        tree.add(self.root, python, &stack, Sample)
    }

    fn end_round(&mut self, now: LocalTime, out: &mut Vec<StackSample>) {
        if let Some(sleep) = &mut self.sleep {
            let so_far =
                std::mem::replace(sleep, StackSample { start: now, duration: 0, ..*sleep });
            out.extend((so_far.duration > 0).then_some(so_far));
        }
        let queued = std::mem::take(&mut self.has_run).then(|| self.time_queued()).flatten();
        let queued =
            queued.map_or(0, |all| all.saturating_sub(std::mem::replace(&mut self.queued, all)));
        // The next sample will stand for up to a period of it.
        let unsampled = (self.unsampled - self.period as i64).max(0);
        self.unsampled -= unsampled;
        let unseen = [(queued, ThreadState::Queued), (unsampled as u64, ThreadState::Unsampled)];
        for (time, state) in unseen.into_iter().filter(|&(time, _)| time > 0) {
            out.push(self.sample(now - time, time, self.root, state));
        }
    }

    fn time_queued(&self) -> Option<u64> {
        fs::read_to_string(self.folder.join("schedstat")).ok()?.split(' ').nth(1)?.parse().ok()
    }

    fn open(&self) -> Option<Sampler> {
        let note = |error: &std::io::Error| {
            let cause =
                format!("call stacks on the CPU are missing, since perf events failed ({error})");
            let has_ended = cpu_time(self.id).is_none();
            if self.is_asked_for && !has_ended {
                Process::get().note(format!("{cause}; try: {}", how_to_allow(error)));
            }
        };
        Sampler::open(self.id, self.period).inspect_err(note).ok()
    }

    fn sample(
        &self,
        start: LocalTime,
        duration: u64,
        innermost: FrameId,
        state: ThreadState,
    ) -> StackSample {
        StackSample { start, duration, thread: self.id, innermost, state }
    }
}
