//! When a process did not run: a scheduler had suspended it, or a debugger held it.
//!
//! A process that runs has a heartbeat every second, whatever its own threads wait for. So a longer
//! stretch without a beat or an event is one in which it did not run.

use crate::{RankLog, tail};
use rankscope_format::log::Block;
use rankscope_format::process::{Heartbeat, Identity};
use rankscope_format::time::LocalTime;
use rankscope_ledger::Ledger;
use std::ops::Range;

/// A heartbeat, and half as much again for a busy host.
pub const SHORTEST_SUSPENSION_NS: u64 = 1_500_000_000;

/// Stretches of time, in order and apart. Each runs from the last sign of life to the next, so it
/// may begin up to a heartbeat too early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suspensions<Time = LocalTime>(pub Vec<Range<Time>>);

impl<Time: Copy + Ord + Into<u64>> Suspensions<Time> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much of `during` they cover.
    pub fn within(&self, during: Range<Time>) -> u64 {
        self.overlaps(during).map(|span| span.end.into() - span.start.into()).sum()
    }

    pub fn intersect(self, other: Self) -> Self {
        Self(self.0.into_iter().flat_map(|span| other.overlaps(span)).collect())
    }

    /// Their parts that lie within a span.
    pub(crate) fn overlaps(
        &self,
        Range { start, end }: Range<Time>,
    ) -> impl Iterator<Item = Range<Time>> {
        let later = &self.0[self.0.partition_point(|span| span.end <= start)..];
        let clipped = later.iter().map(move |span| span.start.max(start)..span.end.min(end));
        clipped.take_while(|span| !span.is_empty())
    }
}

impl RankLog {
    /// It reads back to `time`, however far that is.
    pub fn suspensions_since(&self, time: LocalTime) -> Suspensions {
        let read_back = |bytes| {
            let mut heartbeats = Heartbeats::of(&self.identity);
            let is_whole = self.process.walk_tail(bytes, |batch| {
                batch.heartbeat().iter().for_each(|beat| heartbeats.note(beat, batch))
            });
            let is_far_enough = is_whole || heartbeats.first.is_some_and(|first| first <= time);
            is_far_enough.then(|| heartbeats.into_suspensions())
        };
        tail::ever_longer().find_map(read_back).unwrap_or_default()
    }
}

/// Finds a process's suspensions, as its batches are read.
#[derive(Default)]
pub struct Heartbeats {
    are_regular: bool,
    pub first: Option<LocalTime>,
    /// It counts as a sign of life only after its events, which may fill further batches.
    pub last: LocalTime,
    /// The latest sign of life.
    seen: LocalTime,
    next_number: Option<u64>,
    silences: Vec<Range<LocalTime>>,
}

impl Heartbeats {
    pub(crate) fn of(identity: &Identity) -> Self {
        // Any other log was written after the fact, and has a heartbeat only for each batch.
        let are_regular = identity.import.is_none() && !identity.clock.is_empty();
        Self { are_regular, ..Self::default() }
    }

    pub fn into_suspensions(mut self) -> Suspensions {
        self.saw_life(self.last);
        Suspensions(self.silences)
    }

    pub(crate) fn note(&mut self, beat: &Heartbeat, batch: &Block) {
        if !self.are_regular {
            return;
        }
        let now = beat.now.time;
        if now != self.last {
            self.saw_life(self.last);
        }
        self.last = now;
        self.first.get_or_insert(now);
        if self.next_number.replace(beat.number.wrapping_add(1)) != Some(beat.number) {
            // Heartbeats that are missing from the log say nothing of the process.
            self.seen = self.seen.max(now);
        } else if now.since(self.seen) > SHORTEST_SUSPENSION_NS
            && let Ok((_, mut events)) = batch.batch()
        {
            // A slow disk holds up the heartbeats alone, and events go on.
            let mut ledger = Ledger::default();
            while !events.is_finished() && events.read_one(&mut ledger.sink(&mut ())).is_ok() {
                self.saw_life(ledger.latest.min(now));
            }
        }
    }

    fn saw_life(&mut self, time: LocalTime) {
        if time.since(self.seen) > SHORTEST_SUSPENSION_NS {
            self.silences.push(self.seen..time);
        }
        self.seen = self.seen.max(time);
    }
}

#[test]
fn only_the_overlap_counts() {
    let span = |span: Range<u64>| LocalTime(span.start)..LocalTime(span.end);
    let suspensions = Suspensions(vec![span(10..20), span(30..40)]);
    let within = [0..10, 15..35, 0..99, 12..12].map(|during| suspensions.within(span(during)));
    assert_eq!(within, [0, 10, 20, 0]);
}
