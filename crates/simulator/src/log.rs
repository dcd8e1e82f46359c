//! Writes one rank's events as its recorder would: on its host's clock, in batches and segments.

use crate::machine::Clock;
use crate::{Job, SECOND};
use fastrand::Rng;
use rankscope_format::activity::Activity;
use rankscope_format::clock::Anchor;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{Enter, Exit, LaneId, Sink, Status, Tally, Token};
use rankscope_format::launch::Launch;
use rankscope_format::layout;
use rankscope_format::process::{Identity, RankInfo, RankSource};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::log::LogWriter;
use std::path::Path;
use std::{fs, io};

pub const MAIN: LaneId = LaneId(0);
/// NCCL's own thread, which sees operations start and end.
pub const PROXY: LaneId = LaneId(1);

/// All its methods take true times, also inside events, and put them on the host's clock.
pub struct Log<'a> {
    job: &'a Job,
    /// None for a rank that is not recorded.
    file: Option<File<'a>>,
    clock: Clock,
    /// Added to each site's id. As in real logs, an id means nothing in another rank's.
    site_offset: u32,
    latest: u64,
    next_heartbeat: u64,
    /// While events are lost: the calls so far, and the time in calls before them.
    losing: Option<(Tally, u64)>,
    pub events: u64,
    pub calls: u64,
}

struct File<'a> {
    writer: LogWriter,
    dir: &'a Path,
    stem: String,
}

impl<'a> Log<'a> {
    pub fn create(
        job: &'a Job,
        dir: Option<&'a Path>,
        rank: u32,
        source: RankSource,
        start: u64,
    ) -> io::Result<Self> {
        let [clock, real_time] = job.machine.clocks(rank, job.seed);
        let (size, pid, host) = (job.program.size(), 1000 + 2 * rank, job.machine.host_name(rank));
        let (started, unix_ns) = (clock.read(start), real_time.read(start));
        let started = Anchor::at(LocalTime(started));
        let stem = layout::stem(&host, pid, unix_ns as u32);
        let (key, is_torch) = ("simulated".into(), source == RankSource::Ccl);
        let identity = Identity {
            clock: format!("boot of {host}"),
            host,
            pid,
            program: "simulated".into(),
            launch: Launch { key, rank: Some(WorldRank(rank)), size: Some(size), is_torch },
            run: "simulated".into(),
            started,
            opened: started,
            unix_ns,
            ..Identity::default()
        };
        let rank_info = RankInfo { source, rank: WorldRank(rank), size, closed: false };
        let create = |dir| {
            let mut writer = LogWriter::create(dir, identity, rank_info)?;
            for (lane, name) in [(MAIN, "main"), (PROXY, "proxy")] {
                let thread = Thread { id: pid + lane.0, name: name.into() };
                writer.events().define(lane, &Definition::Thread(thread));
            }
            io::Result::Ok(File { writer, dir, stem })
        };
        let file = dir.filter(|_| !job.recorder.unrecorded.contains(&rank)).map(create);
        let file = file.transpose()?;
        let (latest, next_heartbeat) = (start, SECOND);
        Ok(Self {
            job,
            file,
            clock,
            site_offset: rank % 4,
            latest,
            next_heartbeat,
            losing: None,
            events: 0,
            calls: 0,
        })
    }

    pub fn define(&mut self, mut definition: Definition) {
        if let Definition::Site(site, _) = &mut definition {
            site.0 += self.site_offset;
        }
        if let Some(file) = &mut self.file {
            file.writer.events().define(MAIN, &definition);
        }
    }

    pub fn enter(&mut self, mut enter: Enter, arguments: &[u64]) -> io::Result<()> {
        self.calls += 1;
        if let Some((tally, _)) = &mut self.losing {
            (tally.site, tally.function, tally.calls) =
                (enter.site, enter.function, tally.calls + 1);
        }
        enter.site.0 += self.site_offset;
        self.write(enter.time.0, |to, time| {
            to.events().enter(MAIN, &Enter { time, ..enter }, arguments)
        })
    }

    pub fn status(&mut self, status: Status) -> io::Result<()> {
        self.write(status.time.0, |to, time| to.events().status(MAIN, &Status { time, ..status }))
    }

    pub fn exit(&mut self, time: u64, made: Token) -> io::Result<()> {
        self.write(time, |to, time| to.events().exit(MAIN, &Exit { time, made, ..Exit::default() }))
    }

    pub fn tally(&mut self, mut tally: Tally) -> io::Result<()> {
        tally.site.0 += self.site_offset;
        let first = LocalTime(self.clock.read(tally.first.0));
        self.write(tally.last.0, |to, last| {
            to.events().tally(MAIN, &Tally { first, last, ..tally })
        })
    }

    pub fn set_losing(&mut self, is_losing: bool, now: u64, in_calls: u64) -> io::Result<()> {
        if is_losing {
            let tally = Tally { first: LocalTime(now), ..Tally::default() };
            self.losing.get_or_insert((tally, in_calls));
        } else if let Some((tally, before)) = self.losing.take() {
            let time = in_calls - before;
            self.tally(Tally { last: LocalTime(now), time, lost: tally.calls, ..tally })?;
        }
        Ok(())
    }

    pub fn activity(&mut self, lane: LaneId, time: u64, activity: Activity) -> io::Result<()> {
        self.write(time, |to, time| to.events().activity(lane, time, &activity))
    }

    fn write(
        &mut self,
        time: u64,
        event: impl FnOnce(&mut LogWriter, LocalTime),
    ) -> io::Result<()> {
        // The host runs through quick calls ahead of its GPU, whose records are then seen late.
        self.latest = self.latest.max(time);
        self.write_heartbeats_until(self.latest)?;
        self.events += 1;
        let (Some(File { writer, .. }), None) = (&mut self.file, self.losing) else {
            return Ok(());
        };
        let now = LocalTime(self.clock.read(self.latest));
        event(writer, now);
        if self.events.is_multiple_of(self.job.recorder.events_a_segment) {
            writer.next_segment(now)?;
        } else if self.events.is_multiple_of(self.job.recorder.events_a_batch) {
            writer.heartbeat(now)?;
        }
        Ok(())
    }

    pub fn write_heartbeats_until(&mut self, time: u64) -> io::Result<()> {
        while let Some(file) = self.file.as_mut().filter(|_| self.next_heartbeat <= time) {
            file.writer.heartbeat(LocalTime(self.clock.read(self.next_heartbeat)))?;
            self.next_heartbeat += SECOND;
        }
        Ok(())
    }

    /// Without an exit, the log is left as that of a killed process.
    pub fn close(self, has_exited: bool, random: &mut Rng) -> io::Result<()> {
        let Some(File { mut writer, dir, stem }) = self.file else { return Ok(()) };
        if has_exited {
            writer.rank_info.closed = true;
            writer.exit(LocalTime(self.clock.read(self.latest)), 0)?;
        }
        let full_segments = self.events / self.job.recorder.events_a_segment;
        let trimmed = random.u32(..=(full_segments as f64 * self.job.recorder.trimmed) as u32);
        (0..trimmed).try_for_each(|old| fs::remove_file(dir.join(layout::segment_name(&stem, old))))
    }
}
