//! What the wait analysis tells the replay, which runs on another thread.

use crate::slots::SlotId;
use rankscope_model::RunningTime;
use rankscope_model::stream::{Blocked, EventHeader, GroupIndex, SizeClass, Work};

pub enum ReplayInput {
    Work(EventHeader, Work),
    /// Time in calls that waited for nothing.
    Overhead(GroupIndex, u64),
    /// A location posts something, after some such time. Its shifts are to be kept as `mark`.
    Arrive {
        event: EventHeader,
        overhead: u64,
        mark: SlotId,
    },
    /// The shifts of a group's threads are to be kept as they stand.
    Mark(GroupIndex, SlotId),
    Join {
        event: EventHeader,
        mark: SlotId,
        collective: SlotId,
        is_first: bool,
    },
    /// The call that ends with `event` could not end before a partner's posting.
    DependOn {
        event: EventHeader,
        partner: EventHeader,
        mark: SlotId,
        link: Link,
    },
    /// Nor before all members had entered a collective.
    DependOnAll {
        event: EventHeader,
        collective: SlotId,
        members: u32,
        size: SizeClass,
    },
    /// A large exchange is posted, with this id.
    PostLarge(EventHeader, u64),
    /// This is the largest exchange of the call that is ending.
    EndLarge(u64),
    /// The clocks say that the call went on long after its last partner came, but they may be off by
    /// so much that it came only at `released`.
    DoubtClocks {
        partner: RunningTime,
        mark: SlotId,
        released: RunningTime,
        largest: SizeClass,
    },
    /// The quickest time of one of the call's links, and the usual time of such a link.
    SlowLink((u64, u64)),
    /// A partner was without a core, and this much of the call's time is due to that.
    HeldBy(GroupIndex, u64),
    Returned(Returned),
}

pub struct Returned {
    pub event: EventHeader,
    pub blocked: Blocked,
    pub end: RunningTime,
    /// Of its exchanges.
    pub largest: SizeClass,
    /// Only then is its transfer time changed.
    pub is_counted: bool,
}

/// How a call depends on a partner's posting, which decides how often the network is crossed.
#[derive(Clone, Copy)]
pub enum Link {
    Receives(SizeClass),
    Sends(SizeClass),
    /// In a collective of so many members.
    FollowsRoot(u32, SizeClass),
    Other,
}

impl Link {
    #[inline]
    pub(super) fn size(self) -> SizeClass {
        match self {
            Self::Receives(size) | Self::Sends(size) | Self::FollowsRoot(_, size) => size,
            Self::Other => 0,
        }
    }
}
