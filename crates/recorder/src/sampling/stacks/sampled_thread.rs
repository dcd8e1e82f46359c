//! One thread that is being sampled.

use super::frame_tree::FrameTree;
use crate::process::Process;
use rankscope_format::activity::{StackSample, ThreadState};
use rankscope_format::definition::Frame;
use rankscope_format::event::FrameId;
use rankscope_format::time::LocalTime;
use rankscope_stacks::StartRegisters;
use rankscope_stacks::sys::{Sampler, cpu_time, how_to_allow};
use std::fs;
use std::path::PathBuf;

const STACK_COPY_SIZE: usize = 64 << 10;

pub struct SampledThread {
    id: u32,
    folder: PathBuf,
    root: FrameId,
    period: u64,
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
    pub fn new(id: u32, period: u64, time: LocalTime, tree: &mut FrameTree) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/self/task/{id}"));
        let name = fs::read(folder.join("comm")).unwrap_or_default();
        let name = String::from_utf8_lossy(name.trim_ascii_end());
        let is_main = id == std::process::id();
        if !is_main && name.starts_with("rankscope") {
            return None;
        }
        let mut new = Self {
            id,
            folder,
            root: tree.define(Frame::Thread { name: name.into(), is_main }),
            period,
            sampler: None,
            time,
            cpu: cpu_time(id)?,
            sleep: None,
            unsampled: 0,
            queued: 0,
            has_run: false,
        };
        new.queued = new.time_queued().unwrap_or(0);
        new.sampler = is_main.then(|| new.open());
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
            self.take_running(ran.unwrap_or(0), tree, out);
            // One that has been running all along will hardly be asleep now.
            if ran.is_some_and(|ran| ran < elapsed / 20 * 19) {
                let innermost = self.asleep_in(tree);
                self.sleep =
                    innermost.map(|it| self.sample(since, elapsed, it, ThreadState::Asleep));
            }
        }
        if is_round {
            self.end_round(now, out);
        }
        cpu.is_some()
    }

    fn take_running(&mut self, ran: u64, tree: &mut FrameTree, out: &mut Vec<StackSample>) {
        self.unsampled += ran as i64;
        self.has_run = true;
        let mut sampler = self.sampler.take();
        if let Some(Some(sampler)) = &mut sampler {
            sampler.drain(|sample| {
                self.unsampled -= self.period as i64;
                let innermost = tree.add(self.root, sample.start, sample.stack);
                let start = LocalTime(sample.time) - self.period;
                let running = |frame| self.sample(start, self.period, frame, ThreadState::Running);
                out.extend(innermost.map(running));
            });
        }
        self.sampler =
            sampler.or_else(|| (self.unsampled >= self.period as i64 / 2).then(|| self.open()));
    }

    fn asleep_in(&self, tree: &mut FrameTree) -> Option<FrameId> {
        let start = StartRegisters::of_sleeping_thread(&self.folder).ok()??;
        let stack = tree.space.read(start.sp, STACK_COPY_SIZE);
        // If it has woken meanwhile, only its innermost function is sure.
        tree.add(self.root, start, if cpu_time(self.id) == Some(self.cpu) { &stack } else { &[] })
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
            if !has_ended {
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
