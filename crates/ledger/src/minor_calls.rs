//! A thread's run of calls that succeed, and yet may get its program nowhere.

use crate::totals::Row;
use rankscope_format::activity::{Stretch, StretchKind};
use rankscope_format::event::{CommId, Enter};
use rankscope_format::functions::{Api, Function, Role, WindowSync};
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

/// Room for a flag or a lock's word, and for a negotiation's bit set.
const LARGEST_FLAG: u64 = 64;
const LARGEST_CONTROL_MESSAGE: u64 = 1024;
/// A thread that reads more places than this is going through data.
const MOST_FLAGS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MinorKind {
    /// One-sided reads of the same few words.
    FlagReads,
    SmallCollectives,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MinorCalls {
    /// None after any other call. The rest then means nothing.
    pub kind: Option<MinorKind>,
    pub since: LocalTime,
    /// How many there have been, and the time inside them.
    pub count: u64,
    pub inside: u64,
    /// The time in the program's own code between them, as far as it has been measured.
    pub computed: u64,
    /// The time asleep between them, likewise.
    pub slept: u64,
    /// The window or communicator of the last, and its target.
    pub comm: CommId,
    pub target: CommRank,
    pub(crate) row: Row,
    flags: Vec<(CommId, CommRank, i32)>,
}

impl MinorCalls {
    #[inline(always)]
    pub(crate) fn end(&mut self) {
        self.kind = None;
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, function: &Function, enter: &Enter, row: Row, inside: u64) {
        use WindowSync::{Flush, FlushLocal, Local, Lock, LockAll, Unlock, UnlockAll};
        let kind = match function.role {
            Role::Get | Role::GetAccumulate if enter.received <= LARGEST_FLAG && enter.tag != 0 => {
                MinorKind::FlagReads
            }
            Role::Window(Local) => MinorKind::FlagReads,
            Role::Collective(_) if !function.api.runs_on_gpu() && is_control_message(enter) => {
                MinorKind::SmallCollectives
            }
            // These only complete what another call has begun.
            Role::Complete(_)
            | Role::Window(Flush | FlushLocal | Lock | LockAll | Unlock | UnlockAll) => {
                return self.add_time(inside);
            }
            _ => return self.end(),
        };
        if self.kind != Some(kind) || kind == MinorKind::FlagReads && !self.note_flag(enter) {
            (self.kind, self.since) = (Some(kind), enter.time);
            (self.count, self.inside, self.computed, self.slept) = (0, 0, 0, 0);
            self.flags.clear();
        }
        (self.comm, self.target, self.row) = (enter.comm, enter.peer, row);
        self.add_time(inside);
    }

    pub(crate) fn add_stretch(&mut self, stretch: &Stretch) {
        if stretch.kind == StretchKind::Work {
            self.computed = self.computed.saturating_add(stretch.time.user());
        }
        // A sample is of short calls and work alike. MPI spins in its calls, so the sleep is the work's.
        let is_work = match stretch.is_sample {
            true => matches!(stretch.function.function().api, Api::Mpi | Api::Shmem),
            false => stretch.kind == StretchKind::Work,
        };
        self.slept = self.slept.saturating_add(if is_work { stretch.time.asleep } else { 0 });
    }

    #[inline(always)]
    fn add_time(&mut self, inside: u64) {
        (self.count, self.inside) = (self.count.wrapping_add(1), self.inside.wrapping_add(inside));
    }

    /// Returns false if it is one too many.
    fn note_flag(&mut self, enter: &Enter) -> bool {
        let flag = (enter.comm, enter.peer, enter.tag);
        if !self.flags.contains(&flag) {
            self.flags.push(flag);
        }
        self.flags.len() <= MOST_FLAGS
    }
}

/// A root's total grows with the communicator, so the smaller side counts.
#[inline(always)]
fn is_control_message(enter: &Enter) -> bool {
    let size = match (enter.sent, enter.received) {
        (0, only) | (only, 0) => only,
        (sent, received) => sent.min(received),
    };
    size <= LARGEST_CONTROL_MESSAGE
}
