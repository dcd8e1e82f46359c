//! What a ledger does not keep of a rank's last minutes: when it was suspended, when its GPU last
//! got work or finished some, and whether it has been asleep.

use crate::cutoff::Cutoff;
use crate::suspension::Heartbeats;
use crate::{RankLog, Suspensions, tail};
use rankscope_format::activity::{Activity, Kernel, MemoryCopy, Metric, Sample};
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Ledger, Observer};
use std::collections::VecDeque;
use std::ops::Range;

/// Some minutes of a rank that stands still.
const USUAL_LOOK: u64 = 64 << 10;
const LONGEST_LOOK: u64 = 16 << 20;
const USAGE_SAMPLES: usize = 8;
/// The kernel counts time on a core in ticks, which would swamp a shorter span.
const SHORTEST_SAMPLING_NS: u64 = 250_000_000;

#[derive(Default)]
pub struct RecentPast {
    /// Those that are over.
    pub suspensions: Suspensions,
    /// The beginning of a standstill that is too long to read on every rank.
    pub unread: Range<LocalTime>,
    /// When NCCL last enqueued an operation, which for a graph's replay is all that is seen of it.
    pub enqueued_at: LocalTime,
    /// When a kernel, a copy or one of the program's steps last ended.
    pub worked_at: LocalTime,
    usage: VecDeque<Usage>,
    next_usage: Usage,
}

/// The process's totals at one moment.
#[derive(Clone, Copy, Default)]
struct Usage {
    time: LocalTime,
    user_ns: u64,
    system_ns: u64,
    sleeps: u64,
    preemptions: u64,
}

impl RecentPast {
    /// Whether the process has mostly slept of late. False if there are too few samples since `time`.
    pub fn has_slept_since(&self, time: LocalTime) -> bool {
        let first = self.usage.iter().find(|usage| usage.time >= time);
        let Some((first, last)) = first.zip(self.usage.back()) else { return false };
        let rise = |total: fn(&Usage) -> u64| total(last).saturating_sub(total(first));
        let suspended = self.suspensions.within(first.time..last.time);
        let elapsed = last.time.since(first.time).saturating_sub(suspended);
        let on_core = rise(|it| it.user_ns).saturating_add(rise(|it| it.system_ns));
        // A process that computes on a crowded host also gets little time, but has it taken away.
        on_core < elapsed / 4 && rise(|it| it.sleeps) >= rise(|it| it.preemptions)
    }

    /// How many cores the process has kept busy of late. 0 if there are too few samples since `time`.
    pub fn cores_since(&self, time: LocalTime) -> f64 {
        let first = self.usage.iter().find(|usage| usage.time >= time);
        let Some((first, last)) = first.zip(self.usage.back()) else { return 0.0 };
        let on_core = |usage: &Usage| usage.user_ns.saturating_add(usage.system_ns);
        let elapsed = last.time.since(first.time).max(SHORTEST_SAMPLING_NS);
        on_core(last).saturating_sub(on_core(first)) as f64 / elapsed as f64
    }

    /// Adds those of `all` that lie in the part that was not read.
    pub fn add_unread(&mut self, all: &Suspensions) {
        self.suspensions.0.splice(..0, all.overlaps(self.unread.clone()));
    }

    /// Adds what the log has from `since` to `until`. Where that is much, it looks back over at least
    /// `lookback_ns` in which the process ran.
    pub(crate) fn look_back(
        &mut self,
        rank: &RankLog,
        since: LocalTime,
        until: LocalTime,
        lookback_ns: u64,
    ) {
        for bytes in tail::ever_longer() {
            let (mut heartbeats, mut ledger) = (Heartbeats::of(&rank.identity), Ledger::default());
            let (mut past, mut cutoff) = (Self::default(), Cutoff::after(until));
            let is_whole = rank.process.walk_tail(bytes, |batch| {
                let Ok((beat, mut events)) = batch.batch() else { return };
                heartbeats.note(&beat, batch);
                let mut sink = cutoff.apply(WithoutCalls(ledger.sink(&mut past)));
                while !events.is_finished() && events.read_one(&mut sink).is_ok() {}
            });
            let first = heartbeats.first.unwrap_or(until);
            (self.suspensions, self.usage) = (heartbeats.into_suspensions(), past.usage);
            self.enqueued_at = self.enqueued_at.max(past.enqueued_at);
            self.worked_at = self.worked_at.max(past.worked_at);
            self.unread = if is_whole { first } else { since.max(self.enqueued_at) }..first;
            let ran = until.since(first) - self.suspensions.within(first..until);
            let is_enough = bytes >= LONGEST_LOOK || bytes >= USUAL_LOOK && ran >= lookback_ns;
            if is_whole || is_enough || first <= since.max(self.enqueued_at) {
                break;
            }
        }
    }

    fn sample(&mut self, time: LocalTime, &Sample { metric, value, .. }: &Sample) {
        match metric {
            Metric::UserTime => self.next_usage.user_ns = value,
            Metric::SystemTime => self.next_usage.system_ns = value,
            Metric::VoluntarySwitches => self.next_usage.sleeps = value,
            // The recorder writes this one last.
            Metric::InvoluntarySwitches => {
                if self.usage.len() == USAGE_SAMPLES {
                    self.usage.pop_front();
                }
                self.usage.push_back(Usage { time, preemptions: value, ..self.next_usage });
            }
            _ => {}
        }
    }
}

impl Observer for RecentPast {
    fn wants_calls(&self) -> bool {
        false
    }

    fn activity(&mut self, _: &Thread, time: LocalTime, activity: &Activity) {
        match activity {
            Activity::Enqueued(_) => self.enqueued_at = self.enqueued_at.max(time),
            Activity::Step(_) => self.worked_at = self.worked_at.max(time),
            Activity::Kernel(Kernel { start, duration, .. })
            | Activity::MemoryCopy(MemoryCopy { start, duration, .. }) => {
                self.worked_at = self.worked_at.max(*start + *duration)
            }
            Activity::Sample(sample) => self.sample(time, sample),
            _ => {}
        }
    }
}

/// Folding calls would take most of a look back, and tell it nothing.
struct WithoutCalls<S>(S);

impl<S: Sink> Sink for WithoutCalls<S> {
    fn enter(&mut self, _: LaneId, _: &Enter, _: &[u64]) {}
    fn arguments(&mut self, _: LaneId, _: &[u64]) {}
    fn status(&mut self, _: LaneId, _: &Status) {}
    fn exit(&mut self, _: LaneId, _: &Exit) {}
    fn tally(&mut self, _: LaneId, _: &Tally) {}

    fn define(&mut self, lane: LaneId, definition: &Definition) {
        self.0.define(lane, definition);
    }

    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity) {
        self.0.activity(lane, time, activity);
    }
}
