//! A rank as it stands, from its last checkpoint and the little that follows.

use super::{LogReader, LogSummary};
use crate::cutoff::Cutoff;
use crate::ring::{self, RingCopy};
use crate::{End, Gap, RankLog, RecentPast, SHORTEST_SUSPENSION_NS};
use rankscope_format::clock;
use rankscope_format::definition::CommKind;
use rankscope_format::process::RankInfo;
use rankscope_format::time::LocalTime;
use std::fs;
use std::sync::LazyLock;

/// A process on this host that has missed its heartbeats for this long is not running.
const LONGEST_SILENCE_NS: u64 = 4_000_000_000;
/// A rank that has got anywhere within this is not looked into any further.
const JUST_NOW_NS: u64 = 100_000_000;

pub struct RankSnapshot {
    /// Its calls, requests and operations are still open.
    pub summary: LogSummary,
    pub rank_info: RankInfo,
    pub liveness: Liveness,
    /// It had an exit monitor, which did not live to note its end.
    pub outlived_monitor: bool,
    /// The present if that can be read here, else the last moment at
    /// which the rank is known to have lived.
    pub now: LocalTime,
    /// How long before `now` it stopped running, if it has not run since.
    pub suspended_ns: u64,
    pub past: RecentPast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Liveness {
    Alive,
    /// It exists, but a signal, a debugger or a freezer holds it.
    Stopped,
    /// It is on another host, and its heartbeat stands still.
    Silent,
    Ended,
}

impl RankLog {
    /// A reader that begins before `time`, and little earlier than it must.
    pub fn reader_from(&self, time: LocalTime) -> LogReader<'_> {
        LogReader::new(self, self.process.checkpoint_before(time))
    }

    /// The rank as it stood just before `time`, but for its liveness, which is that of the `latest`
    /// snapshot. None if the log no longer reaches back so far.
    pub fn snapshot_before(
        &self,
        time: LocalTime,
        latest: &RankSnapshot,
        lookback_ns: u64,
    ) -> Option<RankSnapshot> {
        let (mut reader, mut past) = (self.reader_from(time), RecentPast::default());
        let now = LocalTime(time.0.checked_sub(1)?);
        reader.blocks.cutoff = Cutoff::after(now);
        reader.read_until(LocalTime::MAX, &mut past);
        let mut summary = Some(reader.into_summary()).filter(|it| it.ledger.latest <= now)?;
        // The log does not have their members.
        let comms = latest.summary.ledger.definitions.comms.iter();
        for (id, known) in comms.filter(|(_, it)| it.comm.kind == CommKind::Kernels) {
            summary
                .ledger
                .definitions
                .comms
                .entry(*id)
                .and_modify(|it| it.comm = known.comm.clone());
        }
        let rank_info = RankInfo { closed: false, ..latest.rank_info };
        let snapshot = RankSnapshot { summary, rank_info, now, suspended_ns: 0, past, ..*latest };
        let mut snapshot = self.with_past(snapshot, lookback_ns);
        if !snapshot.past.unread.is_empty() {
            snapshot.past.add_unread(&self.suspensions_since(snapshot.past.unread.start));
        }
        Some(snapshot)
    }

    fn with_past(&self, mut snapshot: RankSnapshot, lookback_ns: u64) -> RankSnapshot {
        let progress = snapshot.summary.ledger.threads().map(|open| open.progressed);
        let since = progress.fold(snapshot.past.enqueued_at, Ord::max);
        if snapshot.now.since(since) > JUST_NOW_NS && self.identity.import.is_none() {
            snapshot.past.look_back(self, since, snapshot.now, lookback_ns);
        }
        snapshot
    }

    /// The rank as it stands. The cost does not grow with the run's length. If the rank stands still,
    /// at least `lookback_ns` of its past are read.
    pub fn snapshot(&self, lookback_ns: u64) -> RankSnapshot {
        static OWN_CLOCK: LazyLock<String> = LazyLock::new(clock::name);
        let Self { process, identity, .. } = self;
        // Read first, so that however long the reading takes, the rank seems no quieter for it.
        let is_here = process.is_on_this_host() && identity.clock == *OWN_CLOCK;
        let present = (process.is_alive == Some(true) && is_here).then(clock::now);
        let mut reader = self.reader_at_last_checkpoint();
        // The events can tell what such a checkpoint cannot.
        if reader.ledger().definitions.comms.values().any(|entry| entry.is_miscounted) {
            reader = self.whole_reader();
        }
        let is_dead = process.is_alive == Some(false) && self.end != End::Finished;
        let remains = is_dead.then(|| process.open_ring()).flatten();
        if let Some(file) = &remains {
            // The reader would check the seal, which means reading all of the ring.
            reader.ring = RingCopy::take(file).ok();
        }
        let unnoted = remains.filter(|_| process.death.is_none());
        let outlived_monitor =
            unnoted.and_then(|file| ring::status(&file)).is_some_and(|ring| ring.is_watched);
        let mut past = RecentPast::default();
        reader.read_until(LocalTime::MAX, &mut past);
        let last_seen = reader.last_seen();
        let is_stopped =
            |now: LocalTime| now.since(last_seen) > LONGEST_SILENCE_NS || is_held(self);
        let liveness = match process.is_alive {
            Some(true) if present.is_some_and(is_stopped) => Liveness::Stopped,
            Some(true) => Liveness::Alive,
            Some(false) => Liveness::Ended,
            None => Liveness::Silent,
        };
        let now = present.or(self.exit().map(|exit| exit.time));
        let now = last_seen.max(now.unwrap_or_default());
        let is_suspended =
            liveness == Liveness::Stopped || now.since(last_seen) > SHORTEST_SUSPENSION_NS;
        let mut summary = reader.into_summary();
        // Totals and counts are whole all the same, and the GPU's tracer has no say in them.
        summary.gaps.retain(|gap| {
            use Gap::*;
            let of_timeline = matches!(gap, Trimmed { .. } | Overtaken { .. } | Paused { .. });
            let of_gpu = matches!(gap, GpuTailLost | GpuTailPending | GpuDiscarded { .. });
            let of_annotations = matches!(gap, UnbalancedRegions { .. } | ProbesDropped { .. });
            !(of_timeline || of_gpu || of_annotations)
        });
        let snapshot = RankSnapshot {
            summary,
            rank_info: process.rank_info,
            liveness,
            outlived_monitor,
            now,
            suspended_ns: if is_suspended { now.since(last_seen) } else { 0 },
            past,
        };
        self.with_past(snapshot, lookback_ns)
    }
}

fn is_held(rank: &RankLog) -> bool {
    let read = |file| fs::read(format!("/proc/{}/{file}", rank.identity.pid)).unwrap_or_default();
    let text = |file| String::from_utf8_lossy(&read(file)).into_owned();
    // Outside the rank's container, its id is another process's.
    text("stat").rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['T', 't']))
        && text("maps").contains(rank.stem())
}
