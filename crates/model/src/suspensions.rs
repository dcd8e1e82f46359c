//! When the whole job was suspended, and a clock that stands still then.
//!
//! The stream of events runs on that clock, so a suspension is nobody's wait and nobody's work. A
//! rank that alone was stopped has no such excuse.

use crate::{JobTime, Rank};
use rankscope_format::time::LocalTime;
use rankscope_trace::{SHORTEST_SUSPENSION_NS, Suspensions};
use std::ops::Range;

rankscope_format::time_type! {
    /// [`JobTime`], less the time for which the whole job had been suspended by then.
    RunningTime
}

/// The stretches in which no rank ran.
#[derive(Clone, Default)]
pub struct JobSuspensions(Suspensions<JobTime>);

/// Gives one rank's times as [`RunningTime`].
#[derive(Clone, Copy)]
pub struct RunningClock<'a> {
    pub rank: &'a Rank,
    pub suspensions: &'a JobSuspensions,
}

impl JobSuspensions {
    pub(crate) fn of(ranks: &[Rank]) -> Self {
        let in_job_time = |rank: &Rank, spans: &[Range<LocalTime>]| {
            let spans = spans.iter().map(|span| rank.job_time(span.start)..rank.job_time(span.end));
            Suspensions(spans.filter(|span| !span.is_empty()).collect())
        };
        // The rank that lived longest has seen most.
        let life = |rank: &&Rank| {
            rank.notes.heartbeats.end.since(rank.log.identity.opened.time) / SHORTEST_SUSPENSION_NS
        };
        let longest = ranks.iter().max_by_key(life);
        let candidates = longest.map(|rank| in_job_time(rank, &rank.notes.suspensions.0));
        let Some(candidates) = candidates.filter(|it| !it.is_empty()) else {
            return Self::default();
        };
        // A rank that had not started, or had ended, did not run either.
        let not_running = |rank: &Rank| {
            let Range { start: first, end: last } = rank.notes.heartbeats;
            let (before, after) = ([LocalTime::ZERO..first], [last..LocalTime::MAX]);
            in_job_time(rank, &[&before[..], &rank.notes.suspensions.0, &after].concat())
        };
        Self(ranks.iter().map(not_running).fold(candidates, Suspensions::intersect))
    }

    /// In order, and apart.
    pub fn spans(&self) -> &[Range<JobTime>] {
        &self.0.0
    }

    pub fn total_ns(&self) -> u64 {
        self.0.within(JobTime::ZERO..JobTime::MAX)
    }

    #[inline]
    pub fn running_time(&self, time: JobTime) -> RunningTime {
        let suspended = if self.0.is_empty() { 0 } else { self.0.within(JobTime::ZERO..time) };
        RunningTime(time.0 - suspended)
    }

    pub fn job_time(&self, time: RunningTime) -> JobTime {
        self.spans().iter().fold(JobTime(time.0), |time, span| match span.start < time {
            true => time + span.end.since(span.start),
            false => time,
        })
    }
}

impl RunningClock<'_> {
    #[inline]
    pub fn at(self, time: LocalTime) -> RunningTime {
        self.suspensions.running_time(self.rank.job_time(time))
    }

    /// For how long the job ran between two of the rank's times.
    #[inline]
    pub fn between(self, start: LocalTime, end: LocalTime) -> u64 {
        end.since(start).saturating_sub(self.suspended(start, end))
    }

    /// For how long it did not.
    #[inline]
    pub fn suspended(self, start: LocalTime, end: LocalTime) -> u64 {
        if self.suspensions.0.is_empty() {
            return 0;
        }
        self.suspensions.0.within(self.rank.job_time(start)..self.rank.job_time(end))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Model, Snapshot};
    use rankscope_format::activity::{Activity, Mark};
    use rankscope_format::clock::Anchor;
    use rankscope_format::event::{LaneId, Sink};
    use rankscope_format::launch::Launch;
    use rankscope_format::process::{Identity, RankInfo, RankSource};
    use rankscope_format::rank::WorldRank;
    use rankscope_format::time::LocalTime;
    use rankscope_ledger::log::LogWriter;
    use std::ops::Range;
    use tempfile::TempDir;

    const SECOND: u64 = 1_000_000_000;

    /// A letter for each second of each rank: `b` for a heartbeat, `e` for an event, `.` for neither.
    fn record(ranks: &[&str]) -> TempDir {
        let (dir, size) = (TempDir::new().unwrap(), ranks.len() as u32);
        for (rank, seconds) in (0..).map(WorldRank).zip(ranks) {
            let unix_ns = seconds.find('b').unwrap() as u64 * SECOND;
            let (key, opened) = ("job".into(), Anchor::at(LocalTime(unix_ns)));
            let launch = Launch { key, rank: Some(rank), size: Some(size), is_torch: true };
            let (clock, pid) = ("boot".into(), rank.0 + 1);
            let identity = Identity { clock, pid, launch, opened, unix_ns, ..Identity::default() };
            let info = RankInfo { source: RankSource::Ccl, rank, size, closed: false };
            let mut log = LogWriter::create(dir.path(), identity, info).unwrap();
            let mark = Activity::from(Mark::default());
            for (time, letter) in
                (0..).map(|second| LocalTime(second * SECOND)).zip(seconds.chars())
            {
                match letter {
                    'b' => log.heartbeat(time).unwrap(),
                    'e' => log.events().activity(LaneId(0), time, &mark),
                    _ => {}
                }
            }
        }
        dir
    }

    fn seconds<Time: Copy + Into<u64>>(spans: &[Range<Time>]) -> Vec<(u64, u64)> {
        spans.iter().map(|span| (span.start.into() / SECOND, span.end.into() / SECOND)).collect()
    }

    fn of_job(ranks: &[&str]) -> Vec<(u64, u64)> {
        seconds(Model::open(record(ranks).path()).unwrap().suspensions.spans())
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
    fn events_show_that_a_process_ran_without_heartbeats() {
        assert_eq!(of_job(&["bbeeeeeebb"]), []);
        assert_eq!(of_job(&["bbee....eb"]), [(3, 8)]);
    }

    #[test]
    fn each_rank_of_a_stuck_job_knows_of_a_suspension_long_ago() {
        let rank = |start: &str| format!("{start}{}....b", "b".repeat(4000));
        let looking_back = |starts: [&str; 3], lookback: u64| {
            let dir = record(&starts.map(rank).each_ref().map(String::as_str));
            let lookback = std::time::Duration::from_secs(lookback);
            let ranks = Snapshot::open(dir.path(), Some(lookback)).unwrap().ranks;
            // Not all of each log is read, unless it has to be.
            assert_eq!(ranks[1].state.past.unread.is_empty(), lookback.as_secs() > 4000);
            seconds(&ranks[1].state.past.suspensions.0)
        };
        for lookback in [30, 5000] {
            assert_eq!(looking_back(["b...."; 3], lookback), [(0, 5), (4004, 4009)]);
            assert_eq!(looking_back(["b....", "bbbbb", "bbbbb"], lookback), [(4004, 4009)]);
        }
    }

    #[test]
    fn an_earlier_snapshot_knows_of_a_suspension_long_ago() {
        let dir = record(&[&format!("b....{}", "b".repeat(4000))]);
        let log = &Model::open(dir.path()).unwrap().ranks[0].log;
        let latest = log.snapshot(30 * SECOND);
        let earlier = log.snapshot_before(LocalTime(3990 * SECOND), &latest, 30 * SECOND).unwrap();
        assert!(!earlier.past.unread.is_empty());
        assert_eq!(seconds(&earlier.past.suspensions.0), [(0, 5)]);
    }
}
