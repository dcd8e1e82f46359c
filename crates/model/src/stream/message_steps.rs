//! The steps of a message as the program's calls took them.
//!
//! The other events show where a rank can wait, which for NCCL is on the GPU. These show which call
//! sent a message and which call received it, for every API alike.

use super::comm_view::{CommView, Partner};
use crate::matching::Envelope;
use rankscope_ledger::Direction;

#[derive(Clone, Copy)]
pub struct MessageStep {
    /// See [`rankscope_ledger::Transfer::order`].
    pub(crate) id: u64,
    pub(crate) comm: u64,
    pub(crate) envelope: Envelope,
    pub(crate) call: u64,
    /// False if its call is in a pause or before the log, or a receive was freed before its end.
    pub(crate) is_shown: bool,
    pub(crate) action: MessageAction,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MessageAction {
    Post(Direction),
    Cancel(Direction),
    Receive,
}

impl CommView {
    /// None for no peer, and for one that has no recording.
    pub fn message_step(
        &self,
        action: MessageAction,
        id: u64,
        partner: Partner,
    ) -> Option<MessageStep> {
        let direction = match action {
            MessageAction::Post(direction) | MessageAction::Cancel(direction) => direction,
            MessageAction::Receive => Direction::Received,
        };
        let (comm, envelope) = self.channel(direction, partner);
        let step = MessageStep { id, comm, envelope, call: 0, is_shown: false, action };
        self.can_reach(partner.peer.rank).then_some(step)
    }
}
