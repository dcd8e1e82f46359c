//! A job as it stands, from each log's last checkpoint and the little that follows it.

mod busy_threads;
mod connections;
mod old_suspensions;

pub use busy_threads::BusyThreads;

use crate::{kernel_groups, warnings};
use rankscope_format::rank::WorldRank;
use rankscope_trace::{Error, Liveness, RankLog, RankSnapshot, Recording, World, WorldInfo};
use rayon::prelude::*;
use std::path::Path;
use std::time::Duration;

/// Its cost does not grow with the run's length, and its clocks are not aligned.
pub struct Snapshot {
    pub world: WorldInfo,
    /// Those that have a recording, in order.
    pub ranks: Vec<SnapshotOfRank>,
    /// The gaps in the evidence, in words.
    pub warnings: Vec<String>,
    /// None if it was left to the default.
    pub stuck_after_ns: Option<u64>,
}

pub struct SnapshotOfRank {
    pub log: RankLog,
    pub state: RankSnapshot,
}

impl Snapshot {
    /// Its uploads have stopped while it ran, and no rank is known to live or to have ended. It may
    /// have lost only its way to the store.
    pub fn is_cut_off(&self) -> bool {
        self.ranks.iter().all(|rank| rank.state.liveness == Liveness::Silent)
            && self.ranks.iter().any(|rank| rank.log.is_overdue())
    }

    pub const DEFAULT_STUCK_AFTER_NS: u64 = 30_000_000_000;

    /// The last world of the recording in `dir`. See [`Self::of`].
    pub fn open(dir: &Path, stuck_after: Option<Duration>) -> Result<Self, Error> {
        Ok(Self::of(Recording::open(dir)?.into_world(None)?, stuck_after))
    }

    /// `stuck_after` is how long a rank may wait before it counts as stuck. It is given here
    /// because that much of the past must be read, of each rank that stands still.
    ///
    /// Worlds that it is still connected to, as by `MPI_Comm_spawn`, are [joined](World::join) to it.
    pub fn of(mut world: World, stuck_after: Option<Duration>) -> Self {
        let stuck_after_ns = stuck_after.map(|time| time.as_nanos().try_into().unwrap_or(u64::MAX));
        let lookback_ns = stuck_after_ns.unwrap_or(Self::DEFAULT_STUCK_AFTER_NS);
        let take = |world: &World| {
            let mut states: Vec<_> =
                world.ranks.par_iter().map(|log| log.snapshot(lookback_ns)).collect();
            old_suspensions::add(&world.ranks, &mut states);
            states
        };
        let mut states = take(&world);
        let warnings = warnings::of_snapshot(&world, &states);
        connections::join_connected(&mut world, &mut states, take);
        kernel_groups::form(states.iter_mut().map(|it| &mut it.summary.ledger.definitions));
        let ranks =
            world.ranks.into_iter().zip(states).map(|(log, state)| SnapshotOfRank { log, state });
        Self { ranks: ranks.collect(), world: world.info, warnings, stuck_after_ns }
    }

    /// None if it has no recording.
    pub fn rank(&self, id: WorldRank) -> Option<&SnapshotOfRank> {
        let index = self.ranks.binary_search_by_key(&id, |rank| rank.log.rank).ok()?;
        Some(&self.ranks[index])
    }
}
