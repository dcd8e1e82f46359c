//! Worlds: the processes of one launch, each under its job-wide rank.

use crate::process::{End, Process};
use crate::reader::{LogReader, LogSummary};
use crate::remote::{Remote, UploadedState};
use crate::window::{RankWindow, Window};
use rankscope_format::process::{Identity, Import, LogPosition};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Definitions, Observer};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// A process on another host is alive if it has a heartbeat within this many looks, or 2.5 s.
const LOOKS: usize = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct World {
    pub info: WorldInfo,
    /// The ranks that have a recording, in order.
    pub ranks: Vec<RankLog>,
}

/// What is known of a world as a whole.
#[derive(Clone, Debug, Default)]
pub struct WorldInfo {
    /// The recording's folder.
    pub dir: PathBuf,
    /// What fills that folder, if the recording is in object storage.
    pub remote: Option<Arc<dyn Remote>>,
    /// Its place among the recording's worlds, and how many those are.
    pub number: usize,
    pub worlds: usize,
    /// How many ranks there should be, where MPI or the launcher said.
    pub size: Option<u32>,
    /// Processes that have no rank of their own, such as data loaders.
    pub bystanders: usize,
    /// It uses only Gloo, and began within the life of another world of its `run`, as the processes do that
    /// write PyTorch's checkpoints.
    pub is_helper: bool,
    /// None for a job that the recorder saw.
    pub import: Option<Import>,
    /// About files of the recording that belong to no world.
    pub warnings: Vec<String>,
    /// If it is one of several worlds of one rank that a launcher started together: how many.
    pub singletons: Option<usize>,
    /// The worlds that [`World::join`] has added to it.
    pub joined: Vec<JoinedWorld>,
    /// See [`World::narrow`].
    pub window: Option<Window>,
}

#[derive(Clone, Debug)]
pub struct JoinedWorld {
    pub number: usize,
    /// The numbers that its ranks have been given.
    pub ranks: Range<u32>,
}

/// One rank's files, of which only the two ends have been read.
#[derive(Debug)]
pub struct RankLog {
    pub rank: WorldRank,
    pub identity: Identity,
    pub end: End,
    pub(crate) clock: usize,
    pub(crate) process: Process,
    pub(crate) window: Option<RankWindow>,
}

impl WorldInfo {
    /// The number of the world that a rank is from, and its rank there.
    pub fn home_of(&self, rank: WorldRank) -> (usize, WorldRank) {
        let joined = self.joined.iter().find(|world| world.ranks.contains(&rank.0));
        joined.map_or((self.number, rank), |it| (it.number, WorldRank(rank.0 - it.ranks.start)))
    }

    /// False for a rank of a world that was joined to it.
    pub fn is_own(&self, rank: WorldRank) -> bool {
        self.home_of(rank).0 == self.number
    }

    /// What to tell of [`Self::singletons`].
    pub fn wrong_launcher(&self) -> Option<String> {
        self.singletons.map(|count| format!(
            "the launcher started {count} processes, and each became an MPI_COMM_WORLD of its own, of \
             size 1. So the launcher belongs to another MPI than the library that the program loaded. \
             Start the job with that library's own mpiexec or, under Slurm, with the right srun --mpi"
        ))
    }

    /// See [`Import::is_dump`].
    pub fn is_dump(&self) -> bool {
        self.import.as_ref().is_some_and(|import| import.is_dump)
    }
}

impl World {
    /// Adds the ranks of another world, numbered after its own.
    pub fn join(&mut self, mut other: Self) {
        let (first, size) = (self.size(), other.size());
        let ranks = first..first.saturating_add(size);
        other.ranks.iter_mut().for_each(|log| log.rank.0 = log.rank.0.saturating_add(first));
        self.ranks.append(&mut other.ranks);
        self.info.size = Some(ranks.end);
        self.info.joined.push(JoinedWorld { number: other.info.number, ranks });
        self.number_clocks();
    }

    fn size(&self) -> u32 {
        let recorded = self.ranks.last().map_or(0, |log| log.rank.0.saturating_add(1));
        self.info.size.unwrap_or(0).max(recorded)
    }

    /// Finds out whether ranks on other hosts are still running. That takes up to 2.5 s if there
    /// are any that have not ended their logs.
    pub fn listen_for_heartbeats(&mut self) {
        let is_in_doubt = |rank: &RankLog| rank.process.is_alive.is_none() && !rank.is_uploaded();
        for _ in 0..LOOKS {
            if self.ranks.iter().any(is_in_doubt) {
                std::thread::sleep(BETWEEN_LOOKS);
                self.ranks.par_iter_mut().filter(|rank| is_in_doubt(rank)).for_each(|rank| {
                    rank.process.look_for_heartbeat();
                    rank.end = rank.process.end();
                });
            }
        }
    }

    /// A warning, if hosts have stopped uploading while their ranks lived.
    pub(crate) fn overdue_uploads(&self) -> Option<String> {
        let overdue =
            self.ranks.iter().filter_map(|it| Some((&it.identity.host, it.overdue_for()?)));
        let (hosts, ages): (BTreeSet<_>, BTreeSet<_>) = overdue.unzip();
        let (first, seconds) = (hosts.first()?, ages.first()?.as_secs());
        let (who, are) = match hosts.len() {
            1 => (format!("{first} has"), "it is"),
            count => (format!("{count} hosts, such as {first}, have"), "they are"),
        };
        Some(format!(
            "{who} uploaded nothing for {seconds} s: {are} gone, or cut off from the store. What happened there since is missing"
        ))
    }

    pub(crate) fn number_clocks(&mut self) {
        let mut numbers = HashMap::new();
        for RankLog { identity, clock, .. } in &mut self.ranks {
            let next = numbers.len();
            *clock = *numbers.entry((&identity.host, &identity.clock)).or_insert(next);
        }
    }

    /// Changes whenever one of its logs does. None while they may change at any moment.
    pub fn stamp(&self) -> Option<u64> {
        let of_rank = |rank: &RankLog| {
            let ring = rank.process.ring_path().is_some();
            (rank.end != End::Running)
                .then(|| FxBuildHasher.hash_one((rank.stem(), rank.log_bytes(), ring)))
        };
        let stamps: Option<Vec<_>> = self.ranks.par_iter().map(of_rank).collect();
        Some(FxBuildHasher.hash_one((env!("CARGO_PKG_VERSION"), stamps?)))
    }

    /// The definitions in force at the end of each rank's log, at the cost of reading only what
    /// follows its last checkpoint.
    pub fn definitions(&self) -> Vec<Definitions> {
        self.ranks.par_iter().map(RankLog::definitions).collect()
    }
}

impl RankLog {
    pub(crate) fn new(process: Process, identity: Identity) -> Self {
        Self { rank: WorldRank(0), identity, end: process.end(), clock: 0, process, window: None }
    }

    /// One process, apart from its world, and so with no rank. None until its identity can be read.
    pub fn open(dir: &Path, stem: &str, segments: Vec<u32>) -> Option<Self> {
        let process = Process::open(dir, stem.into(), segments, None).ok()?;
        let identity = process.identity.clone()?;
        Some(Self::new(process, identity))
    }

    /// False where only its heartbeat can tell.
    pub fn has_ended(&self) -> bool {
        self.process.is_alive == Some(false)
    }

    /// Their numbers, in order.
    pub fn segments(&self) -> Vec<u32> {
        self.process.current_segments()
    }

    /// It lived when its host last uploaded, and that is too long ago.
    pub fn is_overdue(&self) -> bool {
        self.overdue_for().is_some()
    }

    fn overdue_for(&self) -> Option<Duration> {
        match (self.process.is_alive, self.process.uploaded_state()?) {
            (None, UploadedState::Overdue(age)) => Some(age),
            _ => None,
        }
    }

    pub(crate) fn is_uploaded(&self) -> bool {
        self.process.remote.is_some()
    }

    /// See [`World::definitions`].
    pub fn definitions(&self) -> Definitions {
        self.last_ledger().definitions
    }

    /// The real time, by its host's clock.
    pub fn unix_ns(&self, time: LocalTime) -> u64 {
        self.identity.unix_ns.wrapping_add(time.0.wrapping_sub(self.identity.opened.time.0))
    }

    /// The inverse of [`Self::unix_ns`].
    pub fn time_at(&self, unix_ns: u64) -> LocalTime {
        let Identity { opened, unix_ns: opened_at, .. } = &self.identity;
        LocalTime(opened.time.0.saturating_add(unix_ns).saturating_sub(*opened_at))
    }

    /// Reads the rank's events from first to last.
    pub fn read(&self, observer: &mut impl Observer) -> LogSummary {
        self.reader().finish(observer)
    }

    /// Of its window, if it has one.
    pub fn reader(&self) -> LogReader<'_> {
        self.window.map_or_else(|| self.whole_reader(), |window| LogReader::within(self, window))
    }

    pub(crate) fn whole_reader(&self) -> LogReader<'_> {
        LogReader::new(self, LogPosition::default())
    }

    /// How much a [`read`](Self::read) reads, at most.
    pub fn log_bytes(&self) -> u64 {
        let start = self.window.map(|window| window.start).unwrap_or_default();
        let size = |&segment: &u32| Some(self.process.segment_path(segment).metadata().ok()?.len());
        let segments = self.process.segments.iter().filter(|&&segment| segment >= start.segment);
        segments.filter_map(size).sum::<u64>().saturating_sub(start.offset)
    }

    /// Begins the names of its files.
    pub fn stem(&self) -> &str {
        &self.process.stem
    }

    /// Counts the world's clocks from 0. Ranks that share a clock have the same.
    pub fn clock(&self) -> usize {
        self.clock
    }
}
