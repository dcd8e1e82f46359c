//! When a process, or a whole job, did not run: a scheduler had suspended it, or a debugger held it.
//!
//! A process that runs has a heartbeat every second, whatever its own threads wait for. So a longer
//! stretch without a beat or an event is one in which it did not run.

use crate::{Rank, World};
use rankscope_format::ledger::Ledger;
use rankscope_format::log::{Block, Malformed};
use rayon::prelude::*;
use std::cmp::Reverse;
use std::ops::Range;

/// A heartbeat, and half as much again for a busy host.
pub const SHORTEST_SUSPENSION_NS: u64 = 1_500_000_000;

/// Stretches of time, in order and apart. Each runs from the last sign of life to the next, so it
/// may begin up to a heartbeat too early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suspensions(Vec<Range<u64>>);

impl Suspensions {
    pub fn spans(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much of `during` they cover.
    pub fn within(&self, during: Range<u64>) -> u64 {
        self.overlaps(during).map(|span| span.end - span.start).sum()
    }

    fn overlaps(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = &self.0[self.0.partition_point(|span| span.end <= start)..];
        let clipped = later.iter().map(move |span| span.start.max(start)..span.end.min(end));
        clipped.take_while(|span| !span.is_empty())
    }

    fn intersect(self, other: Self) -> Self {
        Self(self.0.into_iter().flat_map(|span| other.overlaps(span)).collect())
    }
}

impl World {
    /// When no rank ran, in world time, so align the clocks first. If the job was never suspended,
    /// this reads the heartbeats of one rank only.
    pub fn suspensions(&self) -> Suspensions {
        // The rank that lived longest has seen most, and of several such the shortest log will do.
        let merit = |rank: &&Rank| {
            let last = rank.process.last_beat.as_ref().map_or(0, |beat| beat.now.ns);
            let life = last.saturating_sub(rank.identity.opened.ns);
            (life / SHORTEST_SUSPENSION_NS, Reverse(rank.log_bytes()))
        };
        let Some(first) = self.ranks.iter().max_by_key(merit) else {
            return Suspensions::default();
        };
        let in_world_time = |rank: &Rank, spans: Vec<Range<u64>>| {
            let convert = |span: Range<u64>| rank.world_time(span.start)..rank.world_time(span.end);
            Suspensions(spans.into_iter().map(convert).filter(|span| !span.is_empty()).collect())
        };
        let candidates = in_world_time(first, first.heartbeats().into_suspensions().0);
        if candidates.is_empty() {
            return candidates;
        }
        // A rank that had not started, or had ended, did not run either.
        let not_running = |rank: &Rank| {
            let heartbeats = rank.heartbeats();
            let (first, last) = (heartbeats.first.unwrap_or(0), heartbeats.beat_time);
            let mut silences = heartbeats.into_suspensions().0;
            silences.insert(0, 0..first);
            silences.push(last..u64::MAX);
            in_world_time(rank, silences)
        };
        self.ranks.par_iter().map(not_running).reduce(|| candidates.clone(), Suspensions::intersect)
    }
}

impl Rank {
    fn heartbeats(&self) -> Heartbeats {
        let mut heartbeats = Heartbeats::of(self);
        if heartbeats.are_regular {
            self.process.walk_tail(u64::MAX, |batch| _ = heartbeats.read(batch));
        }
        heartbeats
    }
}

#[derive(Default)]
pub(crate) struct Heartbeats {
    are_regular: bool,
    pub first: Option<u64>,
    /// The latest sign of life.
    seen: u64,
    /// The last beat's. It counts only after its events, which may fill further batches.
    beat_time: u64,
    next_number: Option<u64>,
    silences: Vec<Range<u64>>,
}

impl Heartbeats {
    pub fn of(rank: &Rank) -> Self {
        // Any other log was written after the fact, and has a beat only for each batch of events.
        let are_regular = rank.identity.import.is_none() && !rank.identity.clock.is_empty();
        Self { are_regular, ..Self::default() }
    }

    pub fn into_suspensions(mut self) -> Suspensions {
        self.saw_life(self.beat_time);
        Suspensions(if self.are_regular { self.silences } else { Vec::new() })
    }

    pub fn read(&mut self, batch: &Block) -> Result<(), Malformed> {
        let beat = batch.beat()?;
        if beat.now.ns != self.beat_time {
            self.saw_life(self.beat_time);
        }
        self.beat_time = beat.now.ns;
        self.first.get_or_insert(beat.now.ns);
        if self.next_number.replace(beat.number.wrapping_add(1)) != Some(beat.number) {
            // Beats that are missing from the log say nothing of the process.
            self.seen = self.seen.max(beat.now.ns);
        } else if beat.now.ns.saturating_sub(self.seen) > SHORTEST_SUSPENSION_NS {
            // A slow disk holds up the beats alone, and events go on.
            let (mut events, mut ledger) = (batch.batch()?.1, Ledger::default());
            while !events.is_finished() {
                events.read_one(&mut ledger.replay(&mut ()))?;
                self.saw_life(ledger.latest.min(beat.now.ns));
            }
        }
        Ok(())
    }

    fn saw_life(&mut self, time: u64) {
        if time.saturating_sub(self.seen) > SHORTEST_SUSPENSION_NS {
            self.silences.push(self.seen..time);
        }
        self.seen = self.seen.max(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RecentPast, Recording};
    use rankscope_format::activity::{Activity, Mark};
    use rankscope_format::clock::Anchor;
    use rankscope_format::event::{LaneId, Sink};
    use rankscope_format::launch::Launch;
    use rankscope_format::log::Author;
    use rankscope_format::process::{Identity, RankSource, Standing};
    use tempfile::TempDir;

    const SECOND: u64 = 1_000_000_000;

    /// A letter for each second of each rank: `b` for a beat, `e` for an event, `.` for neither.
    fn world(ranks: &[&str]) -> (TempDir, World) {
        let (dir, size) = (TempDir::new().unwrap(), ranks.len() as u32);
        for (rank, seconds) in (0..).zip(ranks) {
            let unix_ns = seconds.find('b').unwrap() as u64 * SECOND;
            let (key, opened) = ("job".into(), Anchor { ticks: unix_ns, ns: unix_ns });
            let launch = Launch { key, rank: Some(rank), size: Some(size), is_torch: true };
            let (clock, pid) = ("boot".into(), rank + 1);
            let identity = Identity { clock, pid, launch, opened, unix_ns, ..Identity::default() };
            let standing = Standing { source: RankSource::Ccl, rank, size, closed: false };
            let mut author = Author::create(dir.path(), identity, standing).unwrap();
            let mark = Activity::from(Mark::default());
            for (second, letter) in (0..).zip(seconds.chars()) {
                match letter {
                    'b' => author.beat(second * SECOND).unwrap(),
                    'e' => author.events().activity(LaneId(0), second * SECOND, &mark),
                    _ => {}
                }
            }
        }
        let world = Recording::open(dir.path()).unwrap().worlds.remove(0);
        (dir, world)
    }

    fn seconds(suspensions: Suspensions) -> Vec<(u64, u64)> {
        suspensions.0.iter().map(|span| (span.start / SECOND, span.end / SECOND)).collect()
    }

    fn of_job(ranks: &[&str]) -> Vec<(u64, u64)> {
        seconds(world(ranks).1.suspensions())
    }

    #[test]
    fn a_job_is_suspended_while_none_of_its_ranks_runs() {
        assert_eq!(of_job(&["bb.....bbb...b", "bbb.....bb...b"]), [(2, 7), (9, 13)]);
        assert_eq!(of_job(&["bb.....bb", "bbbbbbbbb"]), []);
    }

    #[test]
    fn ranks_that_are_not_there_have_no_say() {
        assert_eq!(of_job(&["bb", "bbb....bbbb", ".........bb"]), [(2, 7)]);
    }

    #[test]
    fn events_show_that_a_process_ran_without_beats() {
        assert_eq!(of_job(&["bbeeeeeebb"]), []);
        assert_eq!(of_job(&["bbee....eb"]), [(3, 8)]);
    }

    #[test]
    fn a_rank_is_read_back_only_as_far_as_is_needed() {
        let (_dir, world) = world(&[&format!("b....{}....b", "b".repeat(4000))]);
        let since = |second: u64, patience: u64| {
            let mut past = RecentPast::default();
            past.look_back(&world.ranks[0], second * SECOND, 4009 * SECOND, patience * SECOND);
            seconds(past.suspensions)
        };
        assert_eq!(since(0, 5000), [(0, 5), (4004, 4009)]);
        assert_eq!(since(4000, 5000), [(4004, 4009)]);
        assert_eq!(since(0, 30), [(4004, 4009)]);
    }

    #[test]
    fn only_the_overlap_counts() {
        let suspensions = Suspensions(vec![10..20, 30..40]);
        let within = [0..10, 15..35, 0..99, 12..12].map(|during| suspensions.within(during));
        assert_eq!(within, [0, 10, 20, 0]);
    }
}
