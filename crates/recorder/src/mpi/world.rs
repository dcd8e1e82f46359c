//! `MPI_COMM_WORLD` and sessions: the process's rank, and whether it has finished with MPI.

use super::Mpi;
use super::queries::Group;
use crate::process::{Process, lock};
use rankscope_format::process::RankSource;
use rankscope_format::rank::WorldRank;

/// Stands for `MPI_Init` among the sessions.
const WORLD_MODEL: usize = 0;

pub fn note_init_begun(process: &Process) {
    if let Some(log) = process.log() {
        log.update_rank_info(|rank_info| {
            rank_info.source = rank_info.source.max(RankSource::MpiPending);
            rank_info.closed = false;
        });
    }
}

impl Mpi {
    pub(super) fn after_init(&self, process: &Process, session: Option<usize>) {
        lock(&self.sessions).push(session.unwrap_or(WORLD_MODEL));
        self.take_rank(process);
    }

    pub(super) fn take_rank(&self, process: &Process) {
        let place = self.world_group().and_then(|world| world.rank_and_size());
        if let Some(((rank, size), log)) = place.zip(process.log()) {
            log.update_rank_info(|rank_info| {
                rank_info.source = RankSource::Mpi;
                (rank_info.rank, rank_info.size) = (WorldRank(rank), size);
            });
        }
    }

    pub(super) fn after_finalize(&self, process: &Process, session: usize) {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|&open| open != session);
        if let Some(log) = process.log() {
            log.update_rank_info(|rank_info| rank_info.closed = sessions.is_empty());
        }
    }

    /// All processes of the launch. None while MPI is not running.
    pub(super) fn world_group(&self) -> Option<Group<'_>> {
        let session = lock(&self.sessions).iter().copied().find(|&session| session != WORLD_MODEL);
        // SAFETY: the world is checked to exist, and a session is listed only while it is open.
        unsafe {
            match self.queries.has_world() {
                true => self.queries.group_of(self.abi.comm_world, false),
                false => self.queries.world_of(session?),
            }
        }
    }
}
