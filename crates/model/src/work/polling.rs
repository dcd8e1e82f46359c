//! Runs of polls that found nothing. The time between them is either a wait, or work.

use rankscope_format::activity::ThreadTime;
use rankscope_format::time::LocalTime;

/// With fewer empty polls in a row, the program was doing its own work between them.
const POLLS_OF_A_WAIT: u64 = 3;
/// Polls that follow each other this closely leave no time for work.
const TIGHT_LOOP_NS: u64 = 5000;

/// A loop that only waits does not compute for this long between two polls.
const WORK_NS: u64 = 100_000;

#[derive(Clone, Copy)]
pub struct PollRun {
    pub since: LocalTime,
    pub polls: u64,
    /// The time in those polls.
    pub inside: u64,
}

/// Each thread's latest run.
#[derive(Default)]
pub struct PollRuns(Vec<(u32, PollRun)>);

impl PollRun {
    pub fn may_be_a_wait(self) -> bool {
        self.polls >= POLLS_OF_A_WAIT
    }

    /// Whether its thread computed between the polls, given where that thread's time went meanwhile.
    pub fn has_work(self, time: &ThreadTime) -> bool {
        let between = time.duration.saturating_sub(self.inside);
        let computing = time.user().saturating_sub(self.inside);
        computing > between / 2 && computing / self.polls.max(1) >= WORK_NS
    }

    /// `span` is how long it lasted.
    pub fn is_tight(self, span: u64) -> bool {
        span.saturating_sub(self.inside) / self.polls.max(1) <= TIGHT_LOOP_NS
    }
}

impl PollRuns {
    /// Returns whether that begins a run.
    pub fn add(&mut self, thread: u32, more: PollRun) -> bool {
        let Some((_, run)) = self.0.iter_mut().find(|(known, _)| *known == thread) else {
            self.0.push((thread, more));
            return true;
        };
        run.since = run.since.min(more.since);
        run.polls = run.polls.saturating_add(more.polls);
        run.inside = run.inside.saturating_add(more.inside);
        false
    }

    #[inline]
    pub fn end(&mut self, thread: u32) -> Option<PollRun> {
        let place = self.0.iter().position(|(known, _)| *known == thread)?;
        Some(self.0.swap_remove(place).1)
    }
}
