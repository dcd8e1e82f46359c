//! Saves every thread's stack in the log, while the process makes no progress.
//!
//! So a hang can be looked into from any host, without ptrace, and after the job has been killed.

use super::frame_tree::{FrameTree, Purpose::Saving};
use crate::process::Process;
use crate::sampling::{is_ours, thread_name, threads};
use crate::stretches::CallingThread;
use crate::thread;
use rankscope_format::definition::{Definition, Raised, SavedStacks, SavedThread};
use rankscope_format::kernel_state::KernelState;
use rankscope_format::time::LocalTime;
use rankscope_stacks::sys::{Sampler, cpu_time};
use rankscope_stacks::{Stack, StartRegisters};
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// The stacks are saved after this long, and again each time that the standstill has doubled.
const FIRST_AFTER_NS: u64 = 750_000_000;
const LONGEST_INTERVAL_NS: u64 = 30_000_000_000;
/// A healthy job may compute for seconds between its calls. So saving may take one part in this many
/// of a core, and so much at once.
const SHARE: u64 = 1000;
const BURST_NS: i64 = 250_000_000;
const MOST_THREADS: usize = 256;
/// Running threads are sampled for a moment. Their rings are locked memory.
const MOST_RUNNING: usize = 4;
const SAMPLE_PERIOD: Duration = Duration::from_millis(1);
const MOST_PERIODS: usize = 30;

type Callers = FxHashMap<u32, Arc<CallingThread>>;

pub struct Saver {
    process: &'static Process,
    may_use_perf: bool,
    /// The latest [`CallingThread::progressed`], and when that was first seen.
    progress: Option<(u64, LocalTime)>,
    due: LocalTime,
    credit: i64,
    credited: LocalTime,
    /// With each one's CPU time. A thread that has not run since is where it was.
    saved: FxHashMap<u32, (u64, SavedThread)>,
    /// Whether those are from this standstill.
    has_saved: bool,
}

impl Saver {
    pub fn new(process: &'static Process, may_use_perf: bool) -> Self {
        let (due, credited, saved) = (LocalTime::MAX, LocalTime::ZERO, FxHashMap::default());
        Self {
            process,
            may_use_perf,
            progress: None,
            due,
            credit: 0,
            credited,
            saved,
            has_saved: false,
        }
    }

    pub fn tick(
        &mut self,
        now: LocalTime,
        callers: &[(u32, Weak<CallingThread>)],
        tree: &mut FrameTree,
    ) {
        let callers =
            Callers::from_iter(callers.iter().filter_map(|(id, it)| Some((*id, it.upgrade()?))));
        let progressed = |thread: &Arc<CallingThread>| thread.progressed.load(Relaxed);
        let of_main = callers.get(&std::process::id()).map(progressed);
        let latest = of_main.or_else(|| callers.values().map(progressed).max()).unwrap_or(0);
        let Some((_, since)) = self.progress.filter(|&(known, _)| known == latest) else {
            (self.progress, self.due) = (Some((latest, now)), now + FIRST_AFTER_NS);
            self.has_saved = false;
            return;
        };
        let earned = now.since(std::mem::replace(&mut self.credited, now)) / SHARE;
        self.credit = (self.credit + earned as i64).min(BURST_NS);
        if now >= self.due && self.credit > 0 {
            let own_time = || cpu_time(thread::id()).unwrap_or(0) as i64;
            self.credit += own_time();
            let (threads, raised) = self.take_all(&callers, tree);
            self.process.define(&Definition::SavedStacks(SavedStacks { time: now, threads }));
            raised.into_iter().for_each(|it| self.process.define(&Definition::Raised(it)));
            self.credit -= own_time();
            self.due = now + now.since(since).min(LONGEST_INTERVAL_NS);
        }
    }

    /// With the exception that the main thread is handling.
    fn take_all(
        &mut self,
        callers: &Callers,
        tree: &mut FrameTree,
    ) -> (Vec<SavedThread>, Option<Raised>) {
        let mut ids = Vec::from_iter(threads().filter(|&id| !is_ours(id)));
        ids.sort_by_key(|id| (*id != std::process::id(), !callers.contains_key(id), *id));
        ids.truncate(MOST_THREADS);
        let known_state =
            |id| Some(callers.get(id)?.python_state.load(Relaxed)).filter(|&it| it != 0);
        let python = ids.iter().find_map(known_state).map(|state| tree.python_threads(state));
        let python = FxHashMap::from_iter(python.into_iter().flatten());

        let (mut earlier, mut running) = (std::mem::take(&mut self.saved), 0);
        for &id in &ids {
            let Some(cpu) = cpu_time(id) else { continue };
            let before = earlier.get(&id).filter(|_| self.has_saved);
            let has_woken = before.is_some_and(|(then, it)| {
                it.has_woken || it.kernel.is_on_a_timer() && *then != cpu
            });
            if let Some((_, unmoved)) =
                earlier.remove(&id).filter(|(then, it)| *then == cpu && !it.kernel.is_running())
            {
                self.saved.insert(id, (cpu, SavedThread { has_woken, ..unmoved }));
                continue;
            }
            let folder = PathBuf::from(format!("/proc/self/task/{id}"));
            let (kernel, start) =
                (KernelState::of(&folder), StartRegisters::of_sleeping_thread(&folder));
            let asleep = start.ok().flatten().map(|start| (start, tree.copy_stack(start)));
            // If it has woken meanwhile, the copy may be of any other moment.
            let asleep = asleep.filter(|_| cpu_time(id) == Some(cpu));
            let asleep = asleep.map(|(start, stack)| tree.unwind(start, &stack));
            let native = asleep.or_else(|| tree.unwind_call(callers.get(&id)?)).or_else(|| {
                running += 1;
                (self.may_use_perf && running <= MOST_RUNNING).then(|| sample(id, tree))?
            });
            let frames = tree.python_frames(python.get(&id).copied().unwrap_or(0), Saving);
            let is_main = id == std::process::id();
            let root = self.process.frames.define_thread(self.process, thread_name(id), is_main);
            let innermost =
                tree.add(root, &frames, &native.unwrap_or_default(), Saving).unwrap_or(root);
            self.saved.insert(id, (cpu, SavedThread { id, innermost, kernel, has_woken }));
        }
        self.has_saved = true;
        let raised = python.get(&std::process::id()).and_then(|&it| tree.handled_exception(it));
        (ids.iter().filter_map(|id| Some(self.saved.get(id)?.1.clone())).collect(), raised)
    }
}

/// None if the thread hardly runs, or perf events are denied.
fn sample(id: u32, tree: &mut FrameTree) -> Option<Stack> {
    let mut sampler = Sampler::open(id, SAMPLE_PERIOD.as_nanos() as u64).ok()?;
    (0..MOST_PERIODS).find_map(|_| {
        std::thread::sleep(SAMPLE_PERIOD);
        let mut stack = None;
        sampler.drain(|it| _ = stack.get_or_insert_with(|| tree.unwind(it.start, it.stack)));
        stack
    })
}
