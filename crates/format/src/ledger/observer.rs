//! What a ledger tells its listener.

use super::{Call, Operation, Region, Transfer};
use crate::activity::Activity;
use crate::definition::{Definition, Thread};
use crate::event::{CommId, Tally};
use serde::{Deserialize, Serialize};

/// It hears the calls, messages and operations of a pause too, which say so, and nothing else of it.
#[allow(unused_variables)]
pub trait Observer {
    /// False spares the ledger the making of a [`Call`] where it has no need of one itself.
    const HEARS_CALLS: bool = true;

    fn defined(&mut self, definition: &Definition) {}
    fn entered(&mut self, thread: &Thread, call: &Call) {}
    /// The call that is open has started a persistent request. Any other's transfer is
    /// [`Transfer::of`] it.
    fn started(&mut self, transfer: &Transfer) {}
    /// A transfer is over, with a receive's real source, or it will never be seen to end.
    fn settled(&mut self, transfer: &Transfer, completed: Option<Moment>) {}
    /// A request was cancelled, or has failed.
    fn withdrawn(&mut self, transfer: &Transfer) {}
    /// A call has ended. Calls inside it, and the messages that it completed, came before.
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {}
    fn tally(&mut self, thread: &Thread, tally: &Tally) {}
    /// A send or a receive is over, or the log has ended while it was open.
    fn message(&mut self, message: &Message) {}
    /// The call numbered `by` has seen the end of the request that `posted` began.
    fn request_ended(&mut self, posted: Moment, by: Option<u64>) {}
    /// Every activity, as it was recorded. The next three are made of several.
    fn activity(&mut self, thread: &Thread, time: u64, activity: &Activity) {}
    fn enqueued(&mut self, operation: &Operation) {}
    /// An operation is over, or the log has ended while it was in flight.
    fn operation(&mut self, operation: &Operation) {}
    /// A region has ended. Those inside it came before.
    fn region(&mut self, region: &Region, end: u64) {}
    /// One of the program's steps has ended. They are numbered from 0.
    fn step(&mut self, number: u64, start: u64, end: u64) {}
    /// Events are missing here. Whatever was open is about to be given up.
    fn gap(&mut self) {}
}

impl Observer for () {
    const HEARS_CALLS: bool = false;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Returned {
        time: u64,
        result: i32,
    },
    /// An exception or a `longjmp` left it, or its exit was lost. It was last seen at `time`.
    Abandoned {
        time: u64,
    },
    /// The process was inside it when last seen, at `time`.
    StillOpen {
        time: u64,
    },
}

impl Ending {
    pub fn time(self) -> u64 {
        match self {
            Self::Returned { time, .. } | Self::Abandoned { time } | Self::StillOpen { time } => {
                time
            }
        }
    }
}

/// A point within a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub call: u64,
    pub time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Sent,
    Received,
}

/// One end of a point-to-point message. Cancelled and failed ones are not messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message {
    pub direction: Direction,
    pub comm: CommId,
    /// A rank in `comm`. With the tag, it is a wildcard only if the receive was never seen to end.
    pub peer: i32,
    pub tag: i32,
    pub bytes: u64,
    /// Within a channel, sends meet receives in this order. It is not the order of completion.
    pub order: u64,
    pub posted: Moment,
    /// None if it was still open when the log ended.
    pub completed: Option<Moment>,
    /// It was posted in a pause, and it ended in one or in a call that began in one.
    pub is_paused: bool,
    pub ends_paused: bool,
}
