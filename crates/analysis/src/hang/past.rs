//! The job as it stood before its ranks gave up their NCCL communicators.
//!
//! A watchdog that finds a rank stuck calls `ncclCommAbort`. That ends the rank's operations, lets its
//! threads go on, and looks like progress. What the rank had waited for is only in its past.

use super::Verdict;
use super::deaths::Deaths;
use super::search::Search;
use super::states::RankState;
use super::subject::Subject;
use super::teardown::Teardown;
use super::verdict::Hang;
use rankscope_trace::{Glimpse, World};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// Its lists have a place for each subject.
pub struct Past {
    teardowns: Vec<Option<Teardown>>,
    latecomers: Vec<Option<Glimpse>>,
    standstill_ns: u64,
}

impl Past {
    pub fn of(subjects: &[Subject], standstill_ns: u64) -> Self {
        let teardowns: Vec<_> =
            subjects.par_iter().map(|it| Teardown::of(it, standstill_ns)).collect();
        let latecomers = latecomers(subjects, &teardowns, standstill_ns);
        Self { teardowns, latecomers, standstill_ns }
    }

    /// A teardown that ends a standstill is no progress.
    pub fn discount_teardowns(&self, subjects: &mut [Subject]) {
        for (subject, teardown) in subjects.iter_mut().zip(&self.teardowns) {
            if let Some(teardown) = teardown.as_ref().filter(|it| it.follows_standstill) {
                subject.moved_at = Subject::unfinished(subject.rank, &teardown.before).moved_at;
            }
        }
    }

    /// The hang that a teardown has ended, with the ranks as they stood in it.
    pub fn hang(
        &self,
        world: &World,
        present: &[Subject],
        deaths: &Deaths,
    ) -> Option<(Hang, Vec<RankState>)> {
        let each = || present.iter().zip(&self.teardowns).zip(&self.latecomers);
        let rewound = |is_wanted: &dyn Fn(&Subject, &Teardown) -> bool| {
            Vec::from_iter(each().map(|((subject, teardown), latecomer)| {
                let own = teardown.as_ref().filter(|it| is_wanted(subject, it));
                match latecomer.as_ref().or(own.map(|it| &it.before)) {
                    Some(glimpse) => Subject::unfinished(subject.rank, glimpse),
                    None => Subject::new(subject.rank, subject.glimpse),
                }
            }))
        };
        let timed_out = each().filter(|((_, it), _)| it.as_ref().is_some_and(|it| it.is_timeout));
        let timed_out = Vec::from_iter(timed_out.map(|((subject, _), _)| subject.rank.rank));
        if !timed_out.is_empty() {
            let subjects = rewound(&|_, teardown| teardown.is_timeout);
            let search = Search::new(world, &subjects);
            // NCCL can fail to report an operation's end, which must not spoil a job that finished.
            let has_finished = present.iter().all(|subject| subject.is_finished);
            let is_sound = |hang: &Hang| {
                !(has_finished && matches!(hang.verdict, Verdict::Stalled | Verdict::Unknown))
            };
            let hang = search.hang_before_timeout(&timed_out, self.standstill_ns);
            if let Some(hang) = hang.filter(is_sound) {
                return Some((hang, search.states()));
            }
        }
        (!deaths.first.is_empty() && self.teardowns.iter().any(Option::is_some)).then_some(())?;
        let subjects = rewound(&|subject, _| !subject.is_finished);
        let search = Search::new(world, &subjects);
        Some((search.hang_before_giving_up(deaths, u64::MAX)?, search.states()))
    }
}

/// For each rank that has moved since another on its host timed out, how it stood at that moment.
/// The rank that was waited for may come after all, when it is too late.
fn latecomers(
    subjects: &[Subject],
    teardowns: &[Option<Teardown>],
    patience: u64,
) -> Vec<Option<Glimpse>> {
    let mut first_by_clock = FxHashMap::<usize, u64>::default();
    for (subject, teardown) in subjects.iter().zip(teardowns) {
        if let Some(timeout) = teardown.as_ref().filter(|it| it.interrupts_wait) {
            let first = first_by_clock.entry(subject.rank.clock()).or_insert(u64::MAX);
            *first = timeout.before.now.min(*first);
        }
    }
    let rewind = |(subject, teardown): (&Subject, &Option<Teardown>)| {
        let time = *first_by_clock.get(&subject.rank.clock())?;
        let has_timed_out = teardown.as_ref().is_some_and(|it| it.interrupts_wait);
        (subject.moved_at > time && !has_timed_out).then_some(())?;
        subject.rank.glimpse_before(time, subject.glimpse, patience)
    };
    subjects.par_iter().zip(teardowns).map(rewind).collect()
}
