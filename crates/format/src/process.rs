//! What a log says about its process as a whole.

use crate::clock::Anchor;
use crate::event::{LaneId, Tally};
use crate::launch::Launch;
use crate::rank::WorldRank;
use serde::{Deserialize, Serialize};

/// What is known of a process when it makes its first traced call. It opens every segment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub host: String,
    pub pid: u32,
    /// The program's name. Its arguments may hold secrets, and are not recorded.
    pub program: String,
    /// See [`crate::clock::name`].
    pub clock: String,
    pub launch: Launch,
    /// See [`crate::settings::RUN`].
    pub run: String,
    pub only: String,
    pub skip: String,
    /// The ring's folder on the host, unless that is the recording itself.
    pub ring_dir: Option<String>,
    /// When the process started.
    pub started: Anchor,
    /// A second anchor, for the ring of a process that was killed before its first beat.
    pub opened: Anchor,
    /// `CLOCK_REALTIME` at `opened`.
    pub unix_ns: u64,
    /// None for a process that the recorder saw.
    pub import: Option<Import>,
}

/// Where an imported process's events are from. Its `pid` is 0 if that is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub tool: String,
    /// It shows what was open at one moment, and has no durations. Any other is a window of what
    /// had finished.
    pub is_dump: bool,
}

impl Identity {
    pub fn known_pid(&self) -> Option<u32> {
        (self.pid != 0 || self.import.is_none()).then_some(self.pid)
    }
}

/// A process's rank, and how that is known. It fits in one word, so that the ring can hold it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankInfo {
    pub source: RankSource,
    pub rank: WorldRank,
    pub size: u32,
    /// It has finalised MPI, and destroyed every NCCL communicator that it made.
    pub closed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RankSource {
    /// It has only asked questions such as `ncclGetVersion`, as a data loader may.
    #[default]
    None,
    /// Its rank in its largest NCCL communicator, or Gloo group.
    Ccl,
    /// It has entered `MPI_Init` or started a session, and MPI has not said its rank yet.
    MpiPending,
    Mpi,
}

const FIELD: u64 = (1 << 30) - 1;

impl RankInfo {
    pub fn to_word(self) -> u64 {
        let flags = (self.source as u64) << 1 | u64::from(self.closed);
        flags << 60 | (u64::from(self.size) & FIELD) << 30 | u64::from(self.rank.0) & FIELD
    }

    pub fn from_word(word: u64) -> Self {
        use RankSource::*;
        Self {
            source: [None, Ccl, MpiPending, Mpi][(word >> 61) as usize & 3],
            rank: WorldRank((word & FIELD) as u32),
            size: (word >> 30 & FIELD) as u32,
            closed: word >> 60 & 1 == 1,
        }
    }
}

/// It heads every batch of events, and is written each second without any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Counts this process's beats from 0, so a missing one shows.
    pub number: u64,
    pub now: Anchor,
    pub rank_info: RankInfo,
    /// Calls in all earlier batches, so that a damaged batch can be declared exactly.
    pub calls_before: u64,
    /// The last checkpoint before this batch.
    pub checkpoint: LogPosition,
    /// How far this batch took each lane that it took from.
    pub drained: Vec<(LaneId, u64)>,
    /// Tallies that are still growing. They count only if nothing later survives.
    pub pending: Vec<(LaneId, Tally)>,
    /// The status that the process passed to `exit`, in its last beat.
    pub exit: Option<i32>,
}

/// A place in a process's log from which it can be read. The default is the log's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    pub segment: u32,
    pub offset: u64,
}
