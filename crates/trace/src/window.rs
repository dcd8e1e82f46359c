//! Narrows a world to a part of its time. Only that part of its logs is then read.

use crate::{End, Error, RankLog, World};
use rankscope_format::process::LogPosition;
use rankscope_format::time::LocalTime;
use rayon::prelude::*;
use std::time::Duration;

/// The part that is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// Before the last moment at which any rank is known to have lived.
    Last(Duration),
    /// Both count from the job's start.
    Between(Duration, Option<Duration>),
}

/// The part that a world has been narrowed to, in nanoseconds from its start.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Window {
    pub from_ns: u64,
    pub to_ns: u64,
    /// How long the job has run.
    pub job_ns: u64,
}

/// The same for one rank, on its own clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RankWindow {
    /// The checkpoint to begin at.
    pub start: LogPosition,
    pub from: LocalTime,
    /// None if it reaches to the log's end.
    pub to: Option<LocalTime>,
}

impl World {
    /// The real time from which a [`Part`] counts.
    pub fn start_unix_ns(&self) -> Option<u64> {
        self.ranks.iter().map(|log| log.unix_ns(log.identity.started.time)).min()
    }

    /// The hosts' real-time clocks decide where each log is cut. A rank that lived on beyond the
    /// window is then [`End::Running`]. The window begins no earlier than every log reaches back.
    pub fn narrow(&mut self, part: Part) -> Result<(), Error> {
        let Some(origin) = self.start_unix_ns() else {
            return Ok(());
        };
        let end = |log: &RankLog| log.unix_ns(log.last_beat()).saturating_sub(origin);
        let newest_ns = self.ranks.iter().map(end).max().unwrap_or(0);
        // Hosts' uploads are seconds apart, and a rank whose log ends early would seem idle.
        let uploading = self.ranks.iter().filter(|it| it.is_uploaded() && it.end == End::Running);
        let job_ns = uploading.map(end).min().unwrap_or(newest_ns);
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (asked, to_ns) = match part {
            Part::Last(length) => (job_ns.saturating_sub(ns(length)), job_ns),
            Part::Between(from, to) => (ns(from), to.map_or(job_ns, ns).min(job_ns)),
        };
        let trimmed =
            self.ranks.par_iter().filter_map(|log| Some(log.unix_ns(log.trimmed_until()?)));
        let kept_from_ns = trimmed.max().map_or(0, |time| time.saturating_sub(origin));
        let from_ns = asked.max(kept_from_ns);
        if from_ns >= to_ns {
            return Err(Error::EmptyWindow { kept_from_ns, job_ns });
        }
        if from_ns > asked {
            let seconds = (from_ns - asked) as f64 / 1e9;
            self.info.warnings.push(format!(
                "the window begins {seconds:.1} s later than asked, since earlier events were trimmed"
            ));
        }

        self.ranks.par_iter_mut().for_each(|log| {
            let [from, to] =
                [from_ns, to_ns].map(|time| log.local_time(origin.saturating_add(time)));
            let to = (to_ns < newest_ns && to < log.last_beat()).then_some(to);
            log.window = Some(RankWindow { start: log.process.checkpoint_before(from), from, to });
            if to.is_some() {
                log.end = End::Running;
            }
        });
        self.info.window = Some(Window { from_ns, to_ns, job_ns });
        Ok(())
    }
}

impl RankLog {
    /// The process's start, or the window's if that is later.
    pub fn started(&self) -> LocalTime {
        self.window.map_or(LocalTime::ZERO, |window| window.from).max(self.identity.started.time)
    }

    /// Whether the process lived on beyond its window.
    pub fn is_cut_short(&self) -> bool {
        self.window.is_some_and(|window| window.to.is_some())
    }

    fn last_beat(&self) -> LocalTime {
        self.process.last_heartbeat.as_ref().map_or(self.identity.opened.time, |beat| beat.now.time)
    }

    /// The inverse of [`Self::unix_ns`].
    fn local_time(&self, unix_ns: u64) -> LocalTime {
        let since_opened = unix_ns.wrapping_sub(self.identity.unix_ns).cast_signed();
        LocalTime(self.identity.opened.time.0.saturating_add_signed(since_opened))
    }

    fn trimmed_until(&self) -> Option<LocalTime> {
        self.process.segments.first().filter(|&&first| first > 0)?;
        let mut reader = self.whole_reader();
        reader.read_checkpoint(&mut ());
        Some(reader.ledger().latest)
    }
}
