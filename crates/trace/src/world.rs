//! Worlds: the processes of one launch, each under its job-wide rank, on one clock.

use crate::process::{End, Process};
use crate::replay::{self, History, Player};
use crate::{ClockErrors, Timescale};
use rankscope_format::ledger::{Definitions, Observer};
use rankscope_format::process::{Bookmark, Identity, Import};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

/// A process on another host is alive if it beats within this many naps: two and a half beats.
const NAPS: usize = 10;
const NAP: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct World {
    /// The ranks that have a recording, in order.
    pub ranks: Vec<Rank>,
    /// How many ranks there should be, where MPI or the launcher said.
    pub size: Option<u32>,
    /// Processes that have no rank of their own, such as data loaders.
    pub bystanders: usize,
    pub(crate) clock_errors: ClockErrors,
}

#[derive(Debug)]
pub struct Rank {
    pub rank: u32,
    pub identity: Identity,
    pub end: End,
    clock: usize,
    scale: Arc<Timescale>,
    pub(crate) process: Process,
}

impl World {
    /// Finds out whether ranks on other hosts are still running. That takes up to 2.5 s if there
    /// are any that have not ended their logs.
    pub fn listen_for_heartbeats(&mut self) {
        let is_in_doubt = |rank: &Rank| rank.process.is_alive.is_none();
        for _ in 0..NAPS {
            if self.ranks.iter().any(is_in_doubt) {
                std::thread::sleep(NAP);
                self.ranks.par_iter_mut().filter(|rank| is_in_doubt(rank)).for_each(|rank| {
                    rank.process.listen();
                    rank.end = rank.process.end();
                });
            }
        }
    }

    /// Numbers the clocks, and aligns them as their real-time clocks claim.
    pub(crate) fn align_clocks(&mut self) {
        let (mut numbers, mut scales) = (HashMap::new(), Vec::new());
        for Rank { identity, clock, .. } in &mut self.ranks {
            *clock = *numbers.entry((&identity.host, &identity.clock)).or_insert_with(|| {
                scales.push(Timescale::through([(
                    identity.opened.ns as i64,
                    identity.unix_ns as i64,
                )]));
                scales.len() - 1
            });
        }
        let errors = ClockErrors::new(scales.len(), []);
        self.set_clocks(scales, errors);
    }

    /// Takes a scale for each clock. Their world times may have any origin.
    pub fn set_clocks(&mut self, mut scales: Vec<Timescale>, errors: ClockErrors) {
        let start = |rank: &Rank| scales[rank.clock].world(rank.identity.started.ns as i64);
        let origin = self.ranks.iter().map(start).min().unwrap_or(0);
        scales.iter_mut().for_each(|scale| scale.count_from(origin));
        let scales = Vec::from_iter(scales.into_iter().map(Arc::new));
        self.ranks.iter_mut().for_each(|rank| rank.scale = scales[rank.clock].clone());
        self.clock_errors = errors;
    }

    /// Changes whenever one of its logs does. None while they may change at any moment.
    pub fn stamp(&self) -> Option<u64> {
        let of_rank = |rank: &Rank| {
            let ring = rank.process.ring_path().is_some();
            (rank.end != End::Running)
                .then(|| FxBuildHasher.hash_one((rank.stem(), rank.log_bytes(), ring)))
        };
        let stamps: Option<Vec<_>> = self.ranks.par_iter().map(of_rank).collect();
        Some(FxBuildHasher.hash_one((env!("CARGO_PKG_VERSION"), stamps?)))
    }

    pub fn import(&self) -> Option<&Import> {
        self.ranks.first()?.identity.import.as_ref()
    }

    /// See [`Import::is_dump`].
    pub fn is_dump(&self) -> bool {
        self.import().is_some_and(|import| import.is_dump)
    }

    pub fn clocks(&self) -> usize {
        self.ranks.iter().map(|rank| rank.clock + 1).max().unwrap_or(0)
    }

    /// How far a difference between the two ranks' world times may be from the truth. None if
    /// nothing bounds it.
    pub fn clock_error_ns(&self, a: &Rank, b: &Rank) -> Option<u64> {
        self.clock_errors.between(a.clock, b.clock)
    }

    /// The definitions in force at the end of each rank's log, at the cost of reading only what
    /// follows its last checkpoint.
    pub fn definitions(&self) -> Vec<Definitions> {
        self.ranks
            .par_iter()
            .map(|rank| replay::last_ledger(&rank.process, &rank.identity).definitions)
            .collect()
    }
}

impl Rank {
    pub(crate) fn new(rank: u32, identity: Identity, process: Process) -> Self {
        let scale = Arc::new(Timescale::through([]));
        Self { rank, identity, end: process.end(), clock: 0, scale, process }
    }

    /// Reads the rank's events from first to last. Their times are on the process's own clock.
    pub fn replay(&self, observer: &mut impl Observer) -> History {
        self.player().finish(observer)
    }

    pub fn player(&self) -> Player<'_> {
        Player::new(&self.process, &self.identity, Bookmark::default())
    }

    /// A player that has little left to read, however long the log is.
    pub fn player_at_last_checkpoint(&self) -> Player<'_> {
        Player::at_last_checkpoint(&self.process, &self.identity)
    }

    /// Nanoseconds since the world's first process started. It never runs backwards. Ranks with one
    /// clock agree exactly, and others within [`World::clock_error_ns`].
    #[inline]
    pub fn world_time(&self, time: u64) -> u64 {
        self.scale.world(time.min(i64::MAX as u64) as i64).max(0) as u64
    }

    /// The inverse of [`world_time`](Self::world_time).
    pub fn own_time(&self, world_time: u64) -> u64 {
        self.scale.own(world_time.min(i64::MAX as u64) as i64).max(0) as u64
    }

    /// How much a [`replay`](Self::replay) reads.
    pub fn log_bytes(&self) -> u64 {
        let size = |&segment: &u32| Some(self.process.segment_path(segment).metadata().ok()?.len());
        self.process.segments.iter().filter_map(size).sum()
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
