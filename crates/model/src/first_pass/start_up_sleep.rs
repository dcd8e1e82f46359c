//! Where a rank slept before it joined the job. A ledger's samples include that time.

use rankscope_format::activity::{Activity, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::FrameId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, Ledger, Observer};
use rustc_hash::FxHashMap;

pub(super) struct StartUpSleep {
    by_stack: FxHashMap<FrameId, u64>,
    end: Option<LocalTime>,
}

impl StartUpSleep {
    /// `checkpoint` is the one with which the log begins.
    pub fn new(checkpoint: &Ledger) -> Self {
        let has_started = checkpoint.all_sites().any(|site| site.function.ends_start_up());
        Self { by_stack: FxHashMap::default(), end: has_started.then_some(LocalTime::ZERO) }
    }

    pub fn finish(self) -> FxHashMap<FrameId, u64> {
        self.end.map(|_| self.by_stack).unwrap_or_default()
    }
}

impl Observer for StartUpSleep {
    fn wants_calls(&self) -> bool {
        false
    }

    #[inline(always)]
    fn entered(&mut self, _: &Thread, call: &Call) {
        if self.end.is_none() && call.function.ends_start_up() {
            self.end = Some(call.enter.time);
        }
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        if let Activity::StackSample(sample) = activity
            && sample.state == ThreadState::Asleep
        {
            // A sample is written some time after it was taken.
            let before_end = self.end.map_or(u64::MAX, |end| end.since(sample.start));
            if before_end > 0 {
                let total = self.by_stack.entry(sample.innermost).or_default();
                *total = total.saturating_add(sample.duration.min(before_end));
            }
        }
    }
}
