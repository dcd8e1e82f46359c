//! The wait analysis's pass over the stream, in stages that each have a thread:
//!
//! 1. The [`WaitFinder`] finds the partner that came last to each call.
//! 2. The [`Accounts`] book each wait, and pass it to its root causes.
//! 3. They report to the [`CriticalPaths`].
//! 4. Beside the last two, the [`Replay`] is told of all that each call depended on.
//!
//! No stage hears from a later one, so the answer does not depend on how the threads are scheduled.

use super::accounts::{Accounts, ClosedAccounts};
use super::critical_path::CriticalPaths;
use super::finder::{Slots, WaitFinder};
use super::path::{self, PathSegment};
use super::roles::Idleness;
use super::starvation::starved_groups;
use super::{Links, Options, Period};
use crate::batches;
use crate::replay::Replay;
use crate::suspended::SuspendedTime;
use crate::unbuffered::UnbufferedReplay;
use rankscope_ledger::Observer;
use rankscope_model::stream::{Outcome, Stream};
use rankscope_model::{JobTime, Model, RunningTime};
use std::thread::{self, ScopedJoinHandle};

pub struct Pass<'a, 's, O> {
    pub period: Period,
    pub suspended: SuspendedTime,
    pub outcome: Outcome<'s, O>,
    pub links: Links,
    pub accounts: ClosedAccounts,
    pub path: path::Totals,
    pub segments: Vec<PathSegment<JobTime>>,
    pub replay: Replay<'a>,
    pub unbuffered: Option<UnbufferedReplay<'a>>,
}

impl<'a, 's, O: Observer + Send> Pass<'a, 's, O> {
    /// Unless it `blames`, it finds no root causes, and a critical path only if the options ask for one.
    pub fn run(
        model: &'a Model,
        stream: Stream<'s, O>,
        options: Options<'a>,
        blames: bool,
    ) -> Self {
        let Options { path_from, scenarios, on_wait, on_replayed, checks_buffering } = options;
        let (suspended, period) = (SuspendedTime::of(model), Period::from(stream.start(), model));
        let (idleness, groups) = (Idleness::of_all(model, &suspended), &model.global_defs().groups);
        let groups =
            groups.iter().map(|it| (stream.work_before(it), idleness[it.rank_index])).collect();
        let is_trimmed = period.start != RunningTime::ZERO;
        let mut unbuffered =
            checks_buffering.then(|| UnbufferedReplay::new(model, is_trimmed)).flatten();
        let mut replay = Replay::new(model, scenarios, period.start, on_replayed);

        // The stages must not use rayon's global pool, whose threads may all be waiting for them.
        let starved = starved_groups(model);
        let (to_accounts, for_accounts) = batches::channel(true);
        let (to_paths, for_paths) = batches::channel(blames || path_from.is_some());
        let (to_replay, for_replay) = batches::channel(!scenarios.is_empty());
        let ((outcome, links), accounts, (path, segments)) = thread::scope(|scope| {
            let finder = scope.spawn(|| {
                let slots = Slots::default();
                let mut finder =
                    WaitFinder::new(model, period, &slots, starved, to_accounts, to_replay);
                let outcome = stream.run(&mut finder, |events| {
                    if let Some(replay) = &mut unbuffered {
                        events.iter().for_each(|event| replay.take(event));
                    }
                });
                (outcome, finder.links)
            });
            let accounts = scope.spawn(|| {
                let mut accounts = Accounts::new(model, period, groups, blames, to_paths, on_wait);
                for_accounts.for_each(|input| accounts.take(input));
                accounts.close()
            });
            let paths = scope.spawn(|| {
                let mut paths = CriticalPaths::new(model, path_from);
                for_paths.for_each(|input| paths.take(input));
                paths.finish()
            });
            for_replay.for_each(|input| replay.take(input));
            (join(finder), join(accounts), join(paths))
        });
        Self { period, suspended, outcome, links, accounts, path, segments, replay, unbuffered }
    }
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
