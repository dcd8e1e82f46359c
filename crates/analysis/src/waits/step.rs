//! What the analysis needs to know of a rank's events, in terms on which all ranks agree.

/// A rank, or one of its GPUs if it drives several. It indexes [`super::Waits::parties`].
pub type PartyId = u32;
/// A function called from one place, on whichever rank. It indexes [`super::Waits::sites`].
pub type SiteIndex = u32;

#[derive(Clone, Copy)]
pub struct Step {
    pub time: u64,
    /// Time in calls since the last step, that no step stands for.
    pub overhead: u64,
    pub party: PartyId,
    pub site: SiteIndex,
    pub on_gpu: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Only its time and its overhead count. The first is the end of start-up.
    Tick,
    /// Its rank's events are missing from then up to here.
    Gap {
        since: u64,
    },
    /// Its rank's recording is paused from here, or resumed.
    Pause(bool),
    /// The party is ready for its part in an exchange.
    Post(Exchange),
    /// After some work, it has entered a wait. Most MPIs move data only while both ends are in a call.
    Attend,
    /// A send that was over as soon as it was posted.
    Toss(Exchange),
    Withdraw(Exchange),
    Done(Exchange),
    /// Follows the `Post` of an operation on a GPU whose end is not known.
    Untimed(Exchange),
    /// Follows the `Done` of each exchange that one call has ended.
    Return(Blocked),
}

#[derive(Clone, Copy)]
pub struct Blocked {
    /// From when the party did nothing but wait for this.
    pub since: u64,
    /// How much of that was certainly inside calls.
    pub inside: u64,
}

#[derive(Clone, Copy)]
pub struct Exchange {
    /// Rises with each of a party's postings.
    pub id: u64,
    pub comm: u64,
    pub part: Part,
}

#[derive(Clone, Copy)]
pub enum Part {
    Send(Envelope, SizeClass, Protocol),
    /// Its envelope may have wildcards until it is done.
    Receive(Envelope, SizeClass),
    Probe(Envelope),
    /// With a rank that has no recording.
    Unseen,
    Collective {
        number: u64,
        needs: Needs,
        /// 0 where [`super::roster::Roster::attendance`] has them all.
        members: u32,
    },
}

/// Collectives that are counted apart from a communicator's others. It is in their numbers' top bits.
#[derive(Clone, Copy)]
pub enum Series {
    /// NCCL's calls that have no operation.
    Calls = 1,
    FileAccesses = 2,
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

impl Part {
    /// That of a send or a receive.
    pub fn envelope(self) -> Option<Envelope> {
        match self {
            Self::Send(envelope, ..) | Self::Receive(envelope, _) => Some(envelope),
            _ => None,
        }
    }
}

pub type SizeClass = u8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// Libraries buffer such a small message, unless they have run out of room.
    Eager,
    MayNeedReceiver,
}

/// Both ends are ranks in the communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub from: i32,
    pub to: i32,
    pub tag: i32,
}

/// Who must have entered a collective before this member can leave it. It may also be held up by
/// any other, if the library makes it wait for a rendezvous or for a relay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// And all of them need each other, so they leave together.
    Everyone,
    /// The root of a gather, or any member of a nonblocking collective.
    AllOthers,
    Root,
    /// The root of a broadcast.
    NobodyAsRoot,
    Nobody,
}
