//! What is missing from a rank's history.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    /// The first segments are gone. A checkpoint has their totals.
    Trimmed {
        calls: u64,
    },
    /// Part of the log is damaged or missing, and this many calls were in it.
    Damaged {
        calls: u64,
    },
    /// The same, but a later checkpoint has those calls' totals.
    Recovered {
        calls: u64,
    },
    /// The log is damaged at its end, so nothing says how much came after.
    CutOff,
    /// The process did not close its log, and its ring is not at hand.
    RingMissing,
    RingDamaged,
    /// The disk did not keep up.
    Dropped {
        events: u64,
    },
    Unreadable {
        error: String,
    },
}

impl Gap {
    /// The number in it, which can be summed over ranks.
    pub fn amount(&mut self) -> Option<&mut u64> {
        match self {
            Self::Trimmed { calls } | Self::Damaged { calls } | Self::Recovered { calls } => {
                Some(calls)
            }
            Self::Dropped { events } => Some(events),
            _ => None,
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Trimmed { calls } => {
                write!(
                    f,
                    "the first {calls} calls were trimmed: they are in the totals, but not in the timeline"
                )
            }
            Self::Damaged { calls: 0 } => {
                write!(f, "the log is damaged in a part that held no calls")
            }
            Self::Damaged { calls } => {
                write!(f, "the log is damaged, and calls are missing from all totals: {calls}")
            }
            Self::Recovered { calls } => write!(
                f,
                "the log is damaged, and calls are missing from the timeline, though they are in the totals: {calls}"
            ),
            Self::CutOff => {
                write!(f, "the log is cut off or damaged at its end, and any later calls are lost")
            }
            Self::RingMissing => write!(
                f,
                "the log has no proper end, and the ring is not here. If the process was killed, up to \
                 its last second is lost, unless you read the recording on its host"
            ),
            Self::RingDamaged => {
                write!(f, "the ring is damaged, so the last second may be wrong or missing")
            }
            Self::Dropped { events } => write!(
                f,
                "{events} events could not be written in time: their calls are in the counts and \
                 times, but their messages are missing. Record to a faster disk, or one with room"
            ),
            Self::Unreadable { error } => write!(f, "part of the log cannot be read: {error}"),
        }
    }
}
