//! What the stream says of a rank, in terms on which all ranks agree.

use super::MessageStep;
use crate::RunningTime;
use crate::matching::Envelope;
use rankscope_format::event::FrameId;
use rankscope_format::rank::CommRank;

/// It indexes [`GlobalDefs::groups`](super::GlobalDefs::groups).
pub type GroupIndex = u32;
/// It indexes [`GlobalDefs::sites`](super::GlobalDefs::sites).
pub type SiteIndex = u32;
/// See [`rankscope_ledger::size_class`].
pub type SizeClass = u8;

/// A location computes from one of its events to the next, but for the `overhead`, and for the time
/// that a `Return` says it was blocked.
#[derive(Clone, Copy)]
pub struct Event {
    pub time: RunningTime,
    /// Time in calls since the rank's last event, that no event stands for.
    pub overhead: u64,
    pub group: GroupIndex,
    pub location: Location,
    pub site: SiteIndex,
    pub kind: EventKind,
}

/// When and where an [`Event`] takes place.
#[derive(Clone, Copy)]
pub struct EventHeader {
    pub time: RunningTime,
    pub group: GroupIndex,
    pub site: SiteIndex,
    pub is_on_gpu: bool,
}

/// Where an event takes place, within its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// With the kernel's id for it.
    Thread(u32),
    /// A GPU's streams are numbered as they appear. 0 is the default stream, or one that is not known.
    Stream(u32),
}

#[derive(Clone, Copy)]
pub enum EventKind {
    /// Only its time and its overhead count. The first is the end of start-up.
    Tick,
    /// Its rank's events are missing from then up to here.
    Gap {
        since: RunningTime,
    },
    /// Its rank's recording is paused from here, or resumed.
    Pause(bool),
    /// The location is ready for its part in an exchange.
    Post(Exchange),
    /// After some work, it has entered a wait or made partitions ready. Most MPIs move data only while
    /// both ends are in a call.
    EnterWait,
    /// A send that was over as soon as it was posted.
    ImmediateSend(Exchange),
    Cancel(Exchange),
    Done(Exchange),
    /// Says whose the next `Untimed` is. Together they would make every event larger.
    NextUntimed(Waiter),
    /// Follows the `Post` of an operation on a GPU whose end is not known.
    Untimed(Exchange),
    /// Follows the `Done` of each exchange that one call has ended.
    Return(Blocked),
    Work(Work),
    /// Only for the pairing of messages' calls. No consumer is shown it.
    Message(MessageStep),
}

#[derive(Clone, Copy)]
pub struct Blocked {
    /// From when the location did nothing but wait for this.
    pub since: RunningTime,
    /// How much of that was certainly inside calls.
    pub inside: u64,
    pub how: Blocking,
    /// On a thread, the call's number. On a stream, the operation's.
    pub number: u64,
    /// For how long its thread was without a core in the call.
    pub no_core: u64,
    /// One of its partners has no recording or has lost its events, so any of its time may have been a wait.
    pub has_unseen_partner: bool,
    /// Its callers, in its rank's own frames. The default is for a call whose path is not known.
    pub path: FrameId,
}

/// A call or an operation, by its number within its rank.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    Call(u64),
    Operation(u64),
}

impl Waiter {
    /// The one that returns with `event`.
    pub fn of(event: EventHeader, blocked: Blocked) -> Self {
        if event.is_on_gpu { Self::Operation(blocked.number) } else { Self::Call(blocked.number) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocking {
    /// The location could not go on without what it has ended.
    Waits,
    /// A poll between stretches of work has found something, and would have gone on without.
    InPassing,
    /// Its thread does nothing but wait, while the rank's work goes on. Or the wait is idle by design.
    Listens,
}

/// An instance of a [piece](crate::work), which ends at the event's time. A kernel begins then.
#[derive(Clone, Copy)]
pub struct Work {
    /// Among its group's rows in the [`WorkProfile`](crate::work::WorkProfile), if it has one.
    pub row: Option<u32>,
    pub duration: u64,
    /// The share of that which the [`Speedups`](crate::work::Speedups) leave.
    pub scale: f32,
    pub kind: WorkKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkKind {
    Host {
        ends_in_launch: bool,
    },
    /// With the time at which the host launched the operation, if that is known.
    BeforeOperation {
        launch: Option<RunningTime>,
    },
    Kernel(KernelStart),
}

/// What a kernel had to wait for, besides the kernel before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KernelStart {
    /// The host has waited for its GPU since the kernel before, or it is not known to have been ahead.
    AfterWait,
    /// It had been launched this long before, and could have begun no sooner than that.
    Queued(u64),
    /// The GPU had been idle for this long, until the host launched it.
    AtLaunch(u64),
}

/// One rank's part in a message or a collective.
#[derive(Clone, Copy)]
pub struct Exchange {
    /// Rises with each of a rank's postings.
    pub id: u64,
    /// The communicator's key.
    pub comm: u64,
    pub part: Part,
}

#[derive(Clone, Copy)]
pub enum Part {
    Send(Envelope, SizeClass, Protocol),
    /// Its envelope may have wildcards until it is done. With whether its sender has more to do for it
    /// after the posting.
    Receive(Envelope, SizeClass, bool),
    /// With what it has found, and whether it would have taken any source.
    Probe(Envelope, bool),
    /// With nobody, or with a rank that has no recording.
    Unmatched,
    Collective {
        number: u64,
        dependency: Dependency,
        /// 0 where the global definitions know them all.
        members: u32,
        size: SizeClass,
    },
    /// With its target, or [`CommRank::ANY`] if that is not known.
    Window(WindowStep, CommRank),
    /// One of a store's, or a flag in a rank's memory. Its hash is in place of a communicator's key.
    /// Setting it is posted, and a wait for it is done.
    Key,
}

/// The first three are posted, and the others are done.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum WindowStep {
    /// `MPI_Win_post`, by the target itself.
    Post,
    Complete,
    Unlock,
    AwaitPost,
    /// `MPI_Win_wait`, by the target itself.
    AwaitCompletes,
    /// For the holder of a lock, or for a passive target to make progress.
    AwaitTarget,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// Libraries buffer such a small message, unless they have run out of room.
    Eager,
    MayNeedReceiver,
}

/// Who must have entered a collective before this member can leave it. It follows from the
/// collective's [`Flow`](rankscope_format::functions::Flow).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dependency {
    /// Everyone, and all of them depend on each other, so they leave together.
    Mutual,
    /// For the root of a gather, or any member of a nonblocking collective.
    AllOthers,
    Root,
    /// For the root of a broadcast.
    NobodyAsRoot,
    Nobody,
}

/// Collectives that are counted apart from a communicator's others. It is in their numbers' top bits.
#[derive(Clone, Copy)]
pub(crate) enum Series {
    /// NCCL's calls that have no operation.
    Calls = 1,
    FileAccesses = 2,
    /// The starts of persistent collectives.
    Starts = 3,
}

impl Series {
    const SHIFT: u32 = 62;

    pub fn number(self, count: u64) -> u64 {
        (self as u64) << Self::SHIFT | count
    }

    pub fn of(number: u64) -> u64 {
        number >> Self::SHIFT
    }
}

impl Event {
    pub fn is_on_gpu(&self) -> bool {
        matches!(self.location, Location::Stream(_))
    }

    #[inline]
    pub fn header(&self) -> EventHeader {
        let &Self { time, group, site, .. } = self;
        EventHeader { time, group, site, is_on_gpu: self.is_on_gpu() }
    }
}

impl Part {
    /// 0 for what has none.
    #[inline]
    pub fn size(self) -> SizeClass {
        match self {
            Self::Send(_, size, _) | Self::Receive(_, size, _) | Self::Collective { size, .. } => {
                size
            }
            _ => 0,
        }
    }

    /// That of a send or a receive.
    pub fn envelope(self) -> Option<Envelope> {
        match self {
            Self::Send(envelope, ..) | Self::Receive(envelope, ..) => Some(envelope),
            _ => None,
        }
    }
}
