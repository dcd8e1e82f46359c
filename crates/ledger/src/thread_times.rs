//! Totals of what the recorder has noted of its threads' time.

use crate::Durations;
use rankscope_format::activity::{
    FileAccess, ParallelRegion, StackSample, Stretch, StretchKind, ThreadTime,
};
use rankscope_format::event::{FrameId, NameId, SiteId};
use rankscope_format::functions::FunctionId;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A program can start threads without end.
const MOST_THREADS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadTimes {
    pub stretches: FxHashMap<StretchKey, ThreadTime>,
    pub files: FxHashMap<NameId, FileAccess>,
    pub collections: Durations,
    pub parallel_regions: FxHashMap<SiteId, ParallelRegion>,
    /// By thread.
    pub latest_stacks: FxHashMap<u32, KnownStack>,
}

/// See [`Stretch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StretchKey {
    pub path: FrameId,
    pub site: SiteId,
    pub function: FunctionId,
    pub kind: StretchKind,
}

/// A thread's stack at some moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KnownStack {
    pub time: LocalTime,
    pub innermost: FrameId,
    /// Otherwise it is the path of a call.
    pub is_sampled: bool,
}

impl StretchKey {
    pub fn of(&Stretch { path, site, function, kind, .. }: &Stretch) -> Self {
        Self { path, site, function, kind }
    }
}

impl ThreadTimes {
    pub(crate) fn add_stretch(&mut self, thread: u32, time: LocalTime, stretch: &Stretch) {
        *self.stretches.entry(StretchKey::of(stretch)).or_default() += stretch.time;
        self.note_stack(thread, KnownStack { time, innermost: stretch.path, is_sampled: false });
    }

    pub(crate) fn add_sample(&mut self, sample: &StackSample) {
        if sample.state.has_stack() {
            let (time, innermost) = (sample.start + sample.duration, sample.innermost);
            self.note_stack(sample.thread, KnownStack { time, innermost, is_sampled: true });
        }
    }

    fn note_stack(&mut self, thread: u32, stack: KnownStack) {
        let known = self.latest_stacks.entry(thread).or_insert(stack);
        if known.time <= stack.time {
            *known = stack;
        }
        if self.latest_stacks.len() > MOST_THREADS {
            let oldest = self.latest_stacks.iter().map(|(&thread, it)| (it.time, thread)).min();
            oldest.and_then(|(_, thread)| self.latest_stacks.remove(&thread));
        }
    }

    pub(crate) fn add_access(&mut self, more: &FileAccess) {
        let all = self.files.entry(more.file).or_default();
        *all = FileAccess {
            duration: all.duration.saturating_add(more.duration),
            read: all.read.saturating_add(more.read),
            written: all.written.saturating_add(more.written),
            file: more.file,
        };
    }

    pub(crate) fn add_region(&mut self, more: &ParallelRegion) {
        let all = self.parallel_regions.entry(more.site).or_default();
        *all = ParallelRegion {
            runs: all.runs.saturating_add(more.runs),
            duration: all.duration.saturating_add(more.duration),
            mean_busy: all.mean_busy.saturating_add(more.mean_busy),
            most_busy: all.most_busy.saturating_add(more.most_busy),
            with_tasks: all.with_tasks.saturating_add(more.with_tasks),
            site: more.site,
            threads: all.threads.max(more.threads),
        };
    }
}
