//! The data that a call moves, from its posting to its end.

use crate::totals::Row;
use crate::{Call, CallPoint, Direction, Ledger, Message, Observer};
use rankscope_format::event::{ANY_TAG, CommId, Enter, Outcome, Status, known_size};
use rankscope_format::functions::{FunctionId, Pattern, Role};
use rankscope_format::rank::CommRank;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// No data, and so no place in the size histogram.
    Empty,
    /// Its sizes are known when it is posted.
    Sized,
    /// A read, which may come up short.
    Read,
    Messages,
    /// Messages whose status says nothing, or is an earlier request's.
    MessagesAsAsked,
}

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    /// [`CommRank::NONE`] if there is no message in this direction.
    pub rank: CommRank,
    pub tag: i32,
}

const NO_PEER: Peer = Peer { rank: CommRank::NONE, tag: 0 };

/// What one call, or one start of a persistent request, has set in motion.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub(crate) shape: Shape,
    pub function: FunctionId,
    pub(crate) is_collective: bool,
    /// See [`Call::collective`].
    pub collective: Option<u64>,
    /// How often a persistent request has been started, this time included. 0 for any other.
    pub starts: u64,
    pub comm: CommId,
    /// A collective's, as a rank in `comm`.
    pub root: CommRank,
    pub to: Peer,
    pub from: Peer,
    pub sent: u64,
    pub received: u64,
    /// The site that its bytes are credited to.
    pub(crate) row: Row,
    /// No other posting of the process has the same.
    pub order: u64,
    pub posted: CallPoint,
}

impl Transfer {
    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        let Call { function, row, order, number, collective, .. } = *call;
        let transfer = Self::new(function.role, &call.enter, &call.arguments, row, order, number);
        Self { collective, ..transfer }
    }

    #[inline(always)]
    pub(crate) fn new(
        role: Role,
        enter: &Enter,
        arguments: &[u64],
        row: Row,
        order: u64,
        call: u64,
    ) -> Self {
        let peer = Peer { rank: enter.peer, tag: enter.tag };
        let asked = |source: u64, tag: u64| Peer { rank: CommRank(source as i32), tag: tag as i32 };
        let (shape, to, from) = match (role, arguments) {
            (Role::Send, _) => (Shape::Messages, peer, NO_PEER),
            (Role::Recv | Role::MatchedRecv, _) => (Shape::Messages, NO_PEER, peer),
            (Role::SendRecv, &[source, tag]) => (Shape::Messages, peer, asked(source, tag)),
            (Role::SendRecv, &[source, tag, _status_is_unreliable]) => {
                (Shape::MessagesAsAsked, peer, asked(source, tag))
            }
            (Role::Read, _) => (Shape::Read, NO_PEER, NO_PEER),
            (Role::Collective(Pattern::Barrier), _) => (Shape::Empty, NO_PEER, NO_PEER),
            (
                Role::Collective(_) | Role::Put | Role::Get | Role::GetAccumulate | Role::Write,
                _,
            ) => (Shape::Sized, NO_PEER, NO_PEER),
            _ => (Shape::Empty, NO_PEER, NO_PEER),
        };
        Self {
            shape,
            function: enter.function,
            is_collective: role.is_collective(),
            collective: None,
            starts: 0,
            root: enter.peer,
            comm: enter.comm,
            to,
            from,
            sent: enter.sent,
            received: enter.received,
            row,
            order,
            posted: CallPoint { call, time: enter.time },
        }
    }

    #[inline(always)]
    pub fn is_message(&self) -> bool {
        matches!(self.shape, Shape::Messages | Shape::MessagesAsAsked)
    }

    /// The same for all of a collective's members, and below 2^62. The starts of a persistent one
    /// count in the lower 32 bits, with one more than the request's number above them.
    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        let number = self.collective?;
        Some(match self.starts.checked_sub(1) {
            None => number,
            Some(start) => ((number % ((1 << 30) - 1) + 1) << 32) | (start % (1 << 32)),
        })
    }

    /// Takes the real source, tag and size from a receive's status. Returns false if it cannot.
    #[inline(always)]
    fn learn(&mut self, status: &Status) -> bool {
        let fits = |asked: i32, any, got| asked == got || (asked == any && got >= 0);
        if self.shape == Shape::Read {
            self.received = status.bytes.min(self.received);
        } else if self.from.rank != CommRank::NONE
            && self.shape == Shape::Messages
            && fits(self.from.rank.0, CommRank::ANY.0, status.source.0)
            && fits(self.from.tag, ANY_TAG, status.tag)
        {
            self.from = Peer { rank: status.source, tag: status.tag };
            self.received = status.bytes.min(self.received);
        } else if self.shape == Shape::MessagesAsAsked {
            return self.from.rank == CommRank::NONE;
        }
        true
    }
}

impl Ledger {
    /// Books a transfer's bytes and messages. Without `completed` it was never seen to end: what
    /// it sent may have arrived, but it has received nothing.
    #[inline(always)]
    pub(crate) fn end_transfer(
        &mut self,
        mut transfer: Transfer,
        status: Option<&Status>,
        completed: Option<CallPoint>,
        observer: &mut impl Observer,
    ) {
        let guess = match status.map(|status| (status.outcome, status)) {
            None | Some((Outcome::Replaced, _)) => None,
            Some((Outcome::Cancelled | Outcome::Failed, _)) => {
                self.doubt_cancelled_send(&transfer);
                return observer.transfer_cancelled(&transfer);
            }
            Some((Outcome::Completed, status)) => {
                (!transfer.learn(status)).then_some("this MPI gives MPI_Isendrecv no status")
            }
            Some((Outcome::Freed, _)) => (transfer.from.rank != CommRank::NONE)
                .then_some("receives were freed before they ended"),
        };
        if let Some(reason) = guess {
            self.note_guess(reason);
        }
        observer.transfer_ended(&transfer, completed);
        self.book(&transfer, completed, observer);
    }

    /// Only a wait says whether a cancel has worked, and for a send it often has not.
    #[cold]
    fn doubt_cancelled_send(&mut self, transfer: &Transfer) {
        let is_freed =
            self.lane.innermost().is_some_and(|it| it.function.role == Role::FreeRequest);
        if is_freed && transfer.to.rank != CommRank::NONE {
            let note = "sends were cancelled and then freed. They count as cancelled, but may have arrived";
            self.definitions.notes.insert(note.into());
        }
    }

    #[cold]
    fn note_guess(&mut self, reason: &str) {
        let note = format!("{reason}, so those receives count at the size offered");
        self.definitions.notes.insert(note);
    }

    #[inline(always)]
    fn book(
        &mut self,
        transfer: &Transfer,
        completed: Option<CallPoint>,
        observer: &mut impl Observer,
    ) {
        let Transfer { shape, comm, to, from, sent, order, posted, .. } = *transfer;
        if shape == Shape::Empty
            || (transfer.is_message() && (to.rank, from.rank) == (CommRank::NONE, CommRank::NONE))
        {
            return;
        }
        let received = if completed.is_some() { transfer.received } else { 0 };
        let totals = self.totals.get(transfer.row);
        let is_paused = totals.as_ref().is_some_and(|totals| totals.is_paused);
        if let Some(totals) = totals.filter(|_| completed.is_some() || sent != 0) {
            totals.add_transfer(sent, received);
        }
        let ends_paused = self.activities.pauses.is_on()
            || self.lane.innermost().is_some_and(|call| call.is_paused);
        let message = |direction, Peer { rank: peer, tag }, bytes| Message {
            direction,
            comm,
            peer,
            tag,
            is_partitioned: transfer.function.is_partitioned(),
            bytes: known_size(bytes).unwrap_or(0),
            order,
            posted,
            completed,
            is_paused,
            ends_paused,
        };
        if to.rank != CommRank::NONE && comm != CommId::NONE {
            self.traffic.add(&message(Direction::Sent, to, sent), transfer.row);
            observer.message(&message(Direction::Sent, to, sent));
        }
        if from.rank != CommRank::NONE && comm != CommId::NONE {
            self.traffic.add(&message(Direction::Received, from, received), transfer.row);
            observer.message(&message(Direction::Received, from, received));
        }
    }
}
