//! The data that a call moves, from its posting to its end.

use super::totals::Row;
use super::{Call, Direction, Ledger, Message, Moment, Observer};
use crate::event::{ANY_PEER, ANY_TAG, CommId, Enter, NO_PEER, Outcome, Status, UNKNOWN_SIZE};
use crate::functions::{Function, FunctionId, Pattern, Role};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Shape {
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    /// [`NO_PEER`] if there is no message in this direction.
    pub peer: i32,
    pub tag: i32,
}

const NOBODY: Envelope = Envelope { peer: NO_PEER, tag: 0 };

/// What one call, or one start of a persistent request, has set in motion.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub(super) shape: Shape,
    pub function: FunctionId,
    pub(super) is_collective: bool,
    /// See [`Call::collective`].
    pub collective: Option<u64>,
    pub comm: CommId,
    /// A collective's, as a rank in `comm`.
    pub root: i32,
    pub to: Envelope,
    pub from: Envelope,
    pub sent: u64,
    pub received: u64,
    /// The site that its bytes are credited to.
    pub(super) row: Row,
    /// No other posting of the process has the same.
    pub order: u64,
    pub posted: Moment,
}

impl Transfer {
    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        let Call { function, row, order, number, collective, .. } = *call;
        Self { collective, ..Self::new(function, &call.enter, &call.arguments, row, order, number) }
    }

    #[inline(always)]
    pub(super) fn new(
        function: &Function,
        enter: &Enter,
        arguments: &[u64],
        row: Row,
        order: u64,
        call: u64,
    ) -> Self {
        let peer = Envelope { peer: enter.peer, tag: enter.tag };
        let (shape, to, from) = match (function.role, arguments) {
            (Role::Send, _) => (Shape::Messages, peer, NOBODY),
            (Role::Recv | Role::MatchedRecv, _) => (Shape::Messages, NOBODY, peer),
            (Role::SendRecv, &[source, tag]) => {
                (Shape::Messages, peer, Envelope { peer: source as i32, tag: tag as i32 })
            }
            (Role::SendRecv, &[source, tag, _status_is_unreliable]) => {
                (Shape::MessagesAsAsked, peer, Envelope { peer: source as i32, tag: tag as i32 })
            }
            (Role::Read, _) => (Shape::Read, NOBODY, NOBODY),
            (Role::Collective(Pattern::Barrier), _) => (Shape::Empty, NOBODY, NOBODY),
            (
                Role::Collective(_) | Role::Put | Role::Get | Role::GetAccumulate | Role::Write,
                _,
            ) => (Shape::Sized, NOBODY, NOBODY),
            _ => (Shape::Empty, NOBODY, NOBODY),
        };
        Self {
            shape,
            function: function.id,
            is_collective: function.is_collective(),
            collective: None,
            root: enter.peer,
            comm: enter.comm,
            to,
            from,
            sent: enter.sent,
            received: enter.received,
            row,
            order,
            posted: Moment { call, time: enter.time },
        }
    }

    /// Takes the real source, tag and size from a receive's status. Returns false if it cannot.
    #[inline(always)]
    fn learn(&mut self, status: &Status) -> bool {
        let fits = |asked, any, got| asked == got || (asked == any && got >= 0);
        if self.shape == Shape::Read {
            self.received = status.bytes.min(self.received);
        } else if self.from.peer != NO_PEER
            && self.shape == Shape::Messages
            && fits(self.from.peer, ANY_PEER, status.source)
            && fits(self.from.tag, ANY_TAG, status.tag)
        {
            self.from = Envelope { peer: status.source, tag: status.tag };
            self.received = status.bytes.min(self.received);
        } else if self.shape == Shape::MessagesAsAsked {
            return self.from.peer == NO_PEER;
        }
        true
    }
}

impl Ledger {
    /// Books a transfer's bytes and messages. Without `completed` it was never seen to end: what
    /// it sent may have arrived, but it has received nothing.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        mut transfer: Transfer,
        status: Option<&Status>,
        completed: Option<Moment>,
        observer: &mut impl Observer,
    ) {
        let guess = match status.map(|status| (status.outcome, status)) {
            None | Some((Outcome::Replaced, _)) => None,
            Some((Outcome::Cancelled | Outcome::Failed, _)) => {
                return observer.withdrawn(&transfer);
            }
            Some((Outcome::Completed, status)) => {
                (!transfer.learn(status)).then_some("this MPI gives MPI_Isendrecv no status")
            }
            Some((Outcome::Freed, _)) => {
                (transfer.from.peer != NO_PEER).then_some("receives were freed before they ended")
            }
        };
        if let Some(reason) = guess {
            self.note_guess(reason);
        }
        observer.settled(&transfer, completed);
        self.book(&transfer, completed, 1, observer);
    }

    #[cold]
    fn note_guess(&mut self, reason: &str) {
        self.definitions
            .notes
            .insert(format!("{reason}, so those receives count at the size offered"));
    }

    #[inline(always)]
    pub(super) fn book(
        &mut self,
        transfer: &Transfer,
        completed: Option<Moment>,
        times: u64,
        observer: &mut impl Observer,
    ) {
        let Transfer { shape, comm, to, from, sent, order, posted, .. } = *transfer;
        if shape == Shape::Empty
            || (matches!(shape, Shape::Messages | Shape::MessagesAsAsked)
                && (to.peer, from.peer) == (NO_PEER, NO_PEER))
        {
            return;
        }
        let received = if completed.is_some() { transfer.received } else { 0 };
        let totals = self.totals.get(transfer.row);
        let is_paused = totals.as_ref().is_some_and(|totals| totals.is_paused);
        if let Some(totals) = totals.filter(|_| completed.is_some() || sent != 0) {
            totals.add_transfers(sent, received, times);
        }
        let ends_paused = self.activities.pauses.is_on()
            || self.lane.innermost().is_some_and(|call| call.is_paused);
        let message = |direction, Envelope { peer, tag }, bytes| {
            let bytes = if bytes == UNKNOWN_SIZE { 0 } else { bytes };
            Message {
                direction,
                comm,
                peer,
                tag,
                bytes,
                order,
                posted,
                completed,
                is_paused,
                ends_paused,
            }
        };
        if to.peer != NO_PEER && comm != CommId::NONE {
            self.traffic.add(&message(Direction::Sent, to, sent), times);
            observer.message(&message(Direction::Sent, to, sent));
        }
        if from.peer != NO_PEER && comm != CommId::NONE {
            self.traffic.add(&message(Direction::Received, from, received), times);
            observer.message(&message(Direction::Received, from, received));
        }
    }
}
