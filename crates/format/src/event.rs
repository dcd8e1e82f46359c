//! What a process does, as the ring and the log both carry it.
//!
//! A call is an [`Enter`], then any [`Status`]es, then an [`Exit`]. They are in
//! [`Ticks`](crate::time::Ticks) on their way into the ring, and in [`LocalTime`] ever after.

use crate::activity::{Activity, RegionBegun, RegionEnded};
use crate::definition::Definition;
use crate::functions::FunctionId;
use crate::rank::CommRank;
use crate::ring::Loop;
use crate::time::LocalTime;
use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u32);
    )*};
}

ids! {
    /// One function called from one place, within a process. 0 is no site.
    SiteId
    /// A communicator, window or file, within a process. Ids are never reused.
    CommId
    /// An executable or a shared library, within a process.
    ModuleId
    /// A lane of the ring. It belongs to one thread at a time.
    LaneId
    /// The name of a kernel, a region or the like, within a process. 0 is no name.
    NameId
    /// A frame of a sampled call stack, within a process.
    FrameId
    /// A collective's [`Context`](crate::definition::Context), within a process. 0 is none.
    ContextId
}

impl CommId {
    pub const NONE: Self = Self(0);
}

/// `MPI_ANY_TAG`.
pub const ANY_TAG: i32 = -1;
pub const EXCLUSIVE_LOCK: i32 = 1;
pub const SHARED_LOCK: i32 = 2;
/// The size of data whose type the recorder does not know.
pub const UNKNOWN_SIZE: u64 = u64::MAX;

#[inline]
pub fn known_size(bytes: u64) -> Option<u64> {
    (bytes != UNKNOWN_SIZE).then_some(bytes)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Enter<Time = LocalTime> {
    pub time: Time,
    pub site: SiteId,
    pub function: FunctionId,
    /// How many traced calls of this thread are open around this one. Deeper ones that never
    /// exited were left by an exception or a `longjmp`.
    pub depth: u8,
    pub comm: CommId,
    /// The destination, source, root or target, as a rank in `comm`.
    pub peer: CommRank,
    /// Calls that have no tag use its place: a collective for its [`ContextId`], `MPI_Win_lock` for
    /// [`EXCLUSIVE_LOCK`] or [`SHARED_LOCK`], and a one-sided read that adds nothing for its displacement plus 1.
    /// An API that has flags uses it for [those](crate::functions::Role::AwaitFlag). Version 1 has 0.
    pub tag: i32,
    pub sent: u64,
    /// For a receive or a read, the room offered: its status says how much arrived.
    pub received: u64,
}

impl<Time> Enter<Time> {
    /// Only for a collective.
    #[inline(always)]
    pub fn context(&self) -> ContextId {
        ContextId(self.tag as u32)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Exit<Time = LocalTime> {
    pub time: Time,
    pub depth: u8,
    /// The function's own result code; 0 for functions that return something else.
    pub result: i32,
    /// The request or the matched message that the call made.
    pub made: Token,
}

/// The end of a request, or with [`Token::NONE`] what the open call itself received.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status<Time = LocalTime> {
    pub time: Time,
    pub request: Token,
    pub outcome: Outcome,
    /// These three mean nothing for a send: only the ledger knows which requests are receives.
    pub source: CommRank,
    pub tag: i32,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    #[default]
    Completed,
    Cancelled,
    Failed,
    /// `MPI_Request_free`: the operation goes on, and nobody will see it end.
    Freed,
    /// `MPI_Start` gave the request another handle, whose token is in place of the bytes.
    Replaced,
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        match bits & 15 {
            0 => Self::Completed,
            1 => Self::Cancelled,
            3 => Self::Freed,
            4 => Self::Replaced,
            _ => Self::Failed,
        }
    }
}

/// A request's handle, and a hint of the variable that held it. Handles are not unique, since
/// MPIs give one handle to all sends that finish at once; the variable tells those apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(pub u64);

impl Token {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn new(handle: usize, variable: usize) -> Self {
        Self((handle as u64) << 16 | (variable as u64 >> 2) & 0xffff)
    }

    #[inline]
    pub fn handle(self) -> u64 {
        self.0 >> 16
    }
}

/// Calls at one site that were counted in place of being recorded one by one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub site: SiteId,
    pub function: FunctionId,
    pub first: LocalTime,
    pub last: LocalTime,
    pub calls: u64,
    /// The time spent inside those calls.
    pub time: u64,
    pub sent: u64,
    pub received: u64,
    /// Events that a full ring had no room for. Polls that found nothing lose none.
    pub lost: u64,
}

/// Receives a process's events, in an order in which causes come before their effects.
pub trait Sink {
    /// What `arguments` holds depends on the function: see [`crate::functions::Role`].
    fn enter(&mut self, lane: LaneId, enter: &Enter, arguments: &[u64]);
    /// More arguments of the open call, when there were too many for one record.
    fn arguments(&mut self, lane: LaneId, arguments: &[u64]);
    fn status(&mut self, lane: LaneId, status: &Status);
    fn exit(&mut self, lane: LaneId, exit: &Exit);
    fn tally(&mut self, lane: LaneId, tally: &Tally);
    fn define(&mut self, lane: LaneId, definition: &Definition);
    fn activity(&mut self, lane: LaneId, time: LocalTime, activity: &Activity);

    /// An entry without arguments, and its exit with nothing in between. Most calls are such.
    #[inline(always)]
    fn whole_call(&mut self, lane: LaneId, enter: &Enter, exit: &Exit) {
        self.enter(lane, enter, &[]);
        self.exit(lane, exit);
    }

    /// A nested region with nothing inside it, as the shortest ones are.
    #[inline(always)]
    fn whole_region(&mut self, lane: LaneId, name: NameId, [start, end]: [LocalTime; 2]) {
        self.activity(lane, start, &RegionBegun { range: 0, name }.into());
        self.activity(lane, end, &RegionEnded { range: 0 }.into());
    }

    /// Only a ring's records come this way. A sink that has a use for it can take them in bulk.
    fn whole_loop(&mut self, lane: LaneId, calls: &Loop) {
        let mut scratch = Vec::new();
        calls.iterations().for_each(|iteration| iteration.play(lane, self, &mut scratch));
    }
}
