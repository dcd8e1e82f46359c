//! `MPI_COMM_WORLD` and sessions: the process's rank, and whether it has finished with MPI.

use super::Mpi;
use super::queries::Group;
use crate::process::{Process, lock};
use rankscope_format::process::RankSource;
use rankscope_format::rank::WorldRank;
use std::sync::Mutex;

/// Stands for `MPI_Init` among the sessions.
const WORLD_MODEL: usize = 0;

#[derive(Default)]
pub struct World {
    sessions: Mutex<Vec<usize>>,
}

impl World {
    pub fn entering(&self, process: &Process) {
        if let Some(log) = process.log() {
            log.update_rank_info(|rank_info| {
                rank_info.source = rank_info.source.max(RankSource::MpiPending);
                rank_info.closed = false;
            });
        }
    }

    pub fn opened(&self, mpi: &Mpi, process: &Process, session: Option<usize>) {
        lock(&self.sessions).push(session.unwrap_or(WORLD_MODEL));
        self.take_rank(mpi, process);
    }

    pub fn take_rank(&self, mpi: &Mpi, process: &Process) {
        let place = self.group(mpi).and_then(|world| world.rank_and_size());
        if let Some(((rank, size), log)) = place.zip(process.log()) {
            log.update_rank_info(|rank_info| {
                rank_info.source = RankSource::Mpi;
                (rank_info.rank, rank_info.size) = (WorldRank(rank), size);
            });
        }
    }

    pub fn closed(&self, process: &Process, session: usize) {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|&open| open != session);
        if let Some(log) = process.log() {
            log.update_rank_info(|rank_info| rank_info.closed = sessions.is_empty());
        }
    }

    /// All processes of the launch. None while MPI is not running.
    pub fn group<'a>(&self, mpi: &'a Mpi) -> Option<Group<'a>> {
        let session = lock(&self.sessions).iter().copied().find(|&session| session != WORLD_MODEL);
        // SAFETY: the world is checked to exist, and a session is listed only while it is open.
        unsafe {
            match mpi.queries.has_world() {
                true => mpi.queries.group_of(mpi.abi.comm_world, false),
                false => mpi.queries.world_of(session?),
            }
        }
    }
}
