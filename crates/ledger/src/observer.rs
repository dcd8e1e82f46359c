//! What a ledger tells its observer.

use crate::{Call, Operation, Region, Transfer};
use rankscope_format::activity::Activity;
use rankscope_format::definition::{Definition, Thread};
use rankscope_format::event::{CommId, Enter, Tally};
use rankscope_format::functions::Function;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use serde::{Deserialize, Serialize};

/// It is told of the calls, messages and operations of a pause too, which say so, and nothing else of it.
#[allow(unused_variables)]
pub trait Observer {
    /// With false, the short sends and receives that are most of a program's calls may come as a
    /// [`Self::brief_call`] only. That saves the ledger from making a [`Call`] for each.
    #[inline(always)]
    fn wants_calls(&self) -> bool {
        true
    }

    fn defined(&mut self, definition: &Definition) {}
    fn entered(&mut self, thread: &Thread, call: &Call) {}
    /// The call that is open has started a persistent request. Any other's transfer is
    /// [`Transfer::of`] it.
    fn request_started(&mut self, transfer: &Transfer) {}
    /// A transfer is over, with a receive's real source, or it will never be seen to end.
    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {}
    /// A request was cancelled, or has failed.
    fn transfer_cancelled(&mut self, transfer: &Transfer) {}
    /// A call has ended. Calls inside it, and the messages that it completed, came before.
    fn call(&mut self, thread: &Thread, call: &Call, ending: CallEnd) {}
    /// Stands for both the entry and the end of a send or a receive.
    fn brief_call(&mut self, thread: &Thread, function: &Function, enter: &Enter, end: LocalTime) {}
    fn tally(&mut self, thread: &Thread, tally: &Tally) {}
    /// A send or a receive is over, or the log has ended while it was open.
    fn message(&mut self, message: &Message) {}
    /// The call numbered `by` has seen the end of the request that `posted` began.
    fn request_ended(&mut self, posted: CallPoint, by: Option<u64>) {}
    /// Every activity, as it was recorded. The next three are made of several.
    fn activity(&mut self, thread: &Thread, time: LocalTime, activity: &Activity) {}
    fn enqueued(&mut self, operation: &Operation) {}
    /// An operation is over, or the log has ended while it was in flight.
    fn operation(&mut self, operation: &Operation) {}
    /// A region has ended. Those inside it came before.
    fn region(&mut self, region: &Region, end: LocalTime) {}
    /// One of the program's steps has ended. They are numbered from 0.
    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {}
    /// Events are missing from `since` on. Whatever was open is about to be given up.
    fn gap(&mut self, since: LocalTime) {}
}

/// Tells both observers, in order.
macro_rules! tell_both {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        fn $method(&mut self, $($argument: $type),*) {
            self.0.$method($($argument),*);
            self.1.$method($($argument),*);
        }
    )*};
}

impl<A: Observer, B: Observer> Observer for (&mut A, &mut B) {
    #[inline(always)]
    fn wants_calls(&self) -> bool {
        self.0.wants_calls() || self.1.wants_calls()
    }

    tell_both! {
        defined(definition: &Definition);
        entered(thread: &Thread, call: &Call);
        request_started(transfer: &Transfer);
        transfer_ended(transfer: &Transfer, completed: Option<CallPoint>);
        transfer_cancelled(transfer: &Transfer);
        call(thread: &Thread, call: &Call, ending: CallEnd);
        brief_call(thread: &Thread, function: &Function, enter: &Enter, end: LocalTime);
        tally(thread: &Thread, tally: &Tally);
        message(message: &Message);
        request_ended(posted: CallPoint, by: Option<u64>);
        activity(thread: &Thread, time: LocalTime, activity: &Activity);
        enqueued(operation: &Operation);
        operation(operation: &Operation);
        region(region: &Region, end: LocalTime);
        step(number: u64, start: LocalTime, end: LocalTime);
        gap(since: LocalTime);
    }
}

impl Observer for () {
    #[inline(always)]
    fn wants_calls(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallEnd {
    Returned {
        time: LocalTime,
        result: i32,
    },
    /// An exception or a `longjmp` left it, or its exit was lost. It was last seen at `time`.
    Abandoned {
        time: LocalTime,
    },
    /// The process was inside it when last seen, at `time`.
    StillOpen {
        time: LocalTime,
    },
}

impl CallEnd {
    pub fn time(self) -> LocalTime {
        match self {
            Self::Returned { time, .. } | Self::Abandoned { time } | Self::StillOpen { time } => {
                time
            }
        }
    }
}

/// A point within a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallPoint {
    pub call: u64,
    pub time: LocalTime,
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
    pub peer: CommRank,
    pub tag: i32,
    pub is_partitioned: bool,
    pub bytes: u64,
    /// Within a channel, sends meet receives in this order. It is not the order of completion.
    pub order: u64,
    pub posted: CallPoint,
    /// None if it was still open when the log ended.
    pub completed: Option<CallPoint>,
    /// It was posted in a pause, and it ended in one or in a call that began in one.
    pub is_paused: bool,
    pub ends_paused: bool,
}
