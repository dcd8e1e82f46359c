//! A rank's latest waits, during which MPI was also moving whatever else the rank had posted.

use super::wait_run::AT_ONCE_NS;
use rankscope_model::RunningTime;
use std::collections::VecDeque;
use std::ops::Range;

const MOST_WAITS: usize = 32;
const MOST_POSTINGS: usize = 256;

/// It keeps nothing until the rank has posted a large exchange.
#[derive(Default)]
pub struct RecentWaits {
    /// Of large exchanges, by their ids.
    postings: VecDeque<(u64, RunningTime)>,
    waits: VecDeque<(Wait, Vec<Range<f64>>)>,
}

/// As recorded.
#[derive(Clone, Copy)]
pub struct Wait {
    pub since: RunningTime,
    /// When its last partner came, if that was later.
    pub released: RunningTime,
    /// Less any time that its transfer lost for want of a core.
    pub end: RunningTime,
}

impl Wait {
    /// Its time from `from` on, and the part of that in which it was held up.
    fn after(self, from: RunningTime) -> (u64, u64) {
        let from = from.max(self.since);
        (self.end.since(from), self.released.since(from))
    }
}

impl RecentWaits {
    pub fn post(&mut self, exchange: u64, time: RunningTime) {
        if self.postings.len() == MOST_POSTINGS {
            self.postings.pop_front();
        }
        self.postings.push_back((exchange, time));
    }

    pub fn posting(&self, exchange: u64) -> Option<RunningTime> {
        self.postings.iter().rev().find(|it| it.0 == exchange).map(|it| it.1)
    }

    /// With its start and its end in each scenario.
    #[inline]
    pub fn add(&mut self, wait: Wait, starts: &[f64], ends: &[f64]) {
        let replayed = || starts.iter().zip(ends).map(|(&start, &end)| start..end.max(start));
        if self.postings.is_empty()
            || wait.end.since(wait.since) < AT_ONCE_NS
                && replayed().all(|it| it.end - it.start < AT_ONCE_NS as f64)
        {
            return;
        }
        let oldest = (self.waits.len() == MOST_WAITS).then(|| self.waits.pop_front());
        let mut spans = oldest.flatten().map_or_else(Vec::new, |it| it.1);
        spans.clear();
        spans.extend(replayed());
        self.waits.push_back((wait, spans));
    }

    fn since(&self, posted: RunningTime) -> impl Iterator<Item = &(Wait, Vec<Range<f64>>)> {
        self.waits.iter().rev().take_while(move |it| it.0.since >= posted)
    }

    /// The time from `from` on in `last` and in the other waits since `posted`, and the part of it in
    /// which they were held up.
    pub fn time(&self, posted: RunningTime, from: RunningTime, last: Wait) -> (u64, u64) {
        let each = self.since(posted).map(|it| it.0.after(from));
        each.fold(last.after(from), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }

    /// Its time in waits during `span`, if it has done no work since `resumed`.
    pub fn time_during(&self, span: Range<RunningTime>, resumed: RunningTime) -> u64 {
        let earlier = self.waits.iter().filter(|it| it.0.end <= resumed);
        earlier.map(|it| it.0.after(span.start).0).sum::<u64>()
            + span.end.since(span.start.max(resumed))
    }

    /// In a scenario, the time from `from` on in the waits since `posted`.
    pub fn replayed_time(&self, posted: RunningTime, from: f64, scenario: usize) -> f64 {
        let spans = self.since(posted).map(|it| &it.1[scenario]);
        spans.map(|it| (it.end - it.start.max(from)).max(0.0)).sum()
    }
}
