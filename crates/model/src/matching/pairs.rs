//! Pairs the call that sent each message with the call that received it, where that is certain.
//!
//! The matcher answers as soon as a receive ends. But an earlier wildcard receive that is still open
//! may turn out to have taken the first message, and with a clock that is off the send may be yet to
//! come. Such ends are held until their channel's order is known.

use super::messages::{EarlierMessages, MessageMatcher, Send};
use super::{Envelope, Posting};
use crate::RunningTime;
use crate::stream::{Event, EventKind, GroupIndex, MessageAction, MessageStep};
use rankscope_format::rank::CommRank;
use rankscope_ledger::Direction;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A channel that has to hold more ends is given up.
const MOST_HELD: usize = 1 << 20;

pub type OnMessage<'a> = &'a mut (dyn FnMut(MatchedMessage) + std::marker::Send);

pub struct MatchedMessage {
    /// From its posting.
    pub send: MessageEnd,
    /// From its completion.
    pub receive: MessageEnd,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageEnd {
    pub group: GroupIndex,
    /// See [`rankscope_ledger::Call::number`].
    pub call: u64,
    pub time: RunningTime,
}

/// Its place in its channel, and its end if that is to be shown.
type Ordered = (u64, Option<MessageEnd>);

#[derive(Default)]
struct Held {
    sends: BinaryHeap<Reverse<Ordered>>,
    receives: BinaryHeap<Reverse<Ordered>>,
}

pub struct MessagePairs<'a> {
    matcher: MessageMatcher<Option<MessageEnd>>,
    held: FxHashMap<(u64, Envelope), Held>,
    /// By communicator and receiver: the first receive with each envelope that has taken a message
    /// that will never be known. No later one that could have taken it is certain.
    unknown: FxHashMap<(u64, CommRank), FxHashMap<Envelope, u64>>,
    show: OnMessage<'a>,
}

impl<'a> MessagePairs<'a> {
    pub fn new(show: OnMessage<'a>) -> Self {
        let matcher = MessageMatcher::default();
        Self { matcher, held: FxHashMap::default(), unknown: FxHashMap::default(), show }
    }

    pub fn count_earlier(&mut self, earlier: &[EarlierMessages]) {
        self.matcher.count_earlier(earlier);
    }

    pub fn take(&mut self, event: &Event) {
        match event.kind {
            EventKind::Message(step) => self.take_step(event, step),
            EventKind::Gap { .. } => self.matcher.channels.note_gap(event.group, event.time),
            _ => {}
        }
    }

    fn take_step(&mut self, event: &Event, step: MessageStep) {
        let MessageStep { id, comm, envelope, call, is_shown, action } = step;
        let end = is_shown.then_some(MessageEnd { group: event.group, call, time: event.time });
        let posting = Posting { is_open: false, ..Posting::new(event, id, end) };
        match action {
            MessageAction::Post(Direction::Sent) => {
                // Receives from before the log come first, and are not held.
                if let Some(owed) = self.matcher.post_send(comm, envelope, posting)
                    && let Some(held) = self.held.get_mut(&(comm, envelope))
                    && held.receives.len().saturating_sub(held.sends.len()) as u64 >= owed
                {
                    held.sends.push(Reverse((id, end)));
                    self.release(comm, envelope);
                }
            }
            MessageAction::Post(Direction::Received) => {
                self.matcher.post_receive(comm, envelope, posting)
            }
            MessageAction::Cancel(Direction::Sent) => self.matcher.cancel_send(comm, envelope, id),
            MessageAction::Cancel(Direction::Received) => {
                self.matcher.cancel_receive(comm, envelope, id)
            }
            MessageAction::Receive => self.receive(event, comm, envelope, (id, end)),
        }
    }

    fn receive(&mut self, event: &Event, comm: u64, envelope: Envelope, receive: Ordered) {
        let id = receive.0;
        let send = match self.matcher.end_receive(event.group, comm, envelope, id, event.time) {
            Send::Posted(send, _) => Some((send.id, send.mark)),
            Send::Counted => Some((0, None)),
            Send::Missing => None,
        };
        if envelope.has_wildcard() {
            return self.give_up_from(comm, envelope, id);
        }
        if self.matcher.channels.get(comm, envelope).is_none_or(|channel| channel.is_unsure) {
            return drop(self.held.remove(&(comm, envelope)));
        }
        let is_final = self.matcher.first_wildcard(comm, envelope).is_none_or(|first| first > id)
            && !self.held.contains_key(&(comm, envelope));
        if let Some(send) = send.filter(|_| is_final) {
            return self.pair(comm, envelope, send, receive);
        }
        let held = self.held.entry((comm, envelope)).or_default();
        held.sends.extend(send.map(Reverse));
        held.receives.push(Reverse(receive));
        if held.receives.len() > MOST_HELD {
            self.held.remove(&(comm, envelope));
            self.give_up_from(comm, envelope, 0);
        }
        self.release(comm, envelope);
    }

    fn give_up_from(&mut self, comm: u64, envelope: Envelope, id: u64) {
        let first =
            self.unknown.entry((comm, envelope.to)).or_default().entry(envelope).or_insert(id);
        *first = id.min(*first);
    }

    /// Pairs the held ends that no open receive comes before.
    fn release(&mut self, comm: u64, envelope: Envelope) {
        let Some(mut held) = self.held.remove(&(comm, envelope)) else { return };
        let channel = self.matcher.channels.get(comm, envelope);
        let open = channel.and_then(|it| it.receives.get(0));
        let wildcard = self.matcher.first_wildcard(comm, envelope);
        let first_open = open.map(|it| it.id).into_iter().chain(wildcard).min();
        while let Some(&Reverse(send)) = held.sends.peek()
            && let Some(&Reverse(receive)) = held.receives.peek()
            && first_open.is_none_or(|first| receive.0 < first)
        {
            held.sends.pop();
            held.receives.pop();
            self.pair(comm, envelope, send, receive);
        }
        if !held.receives.is_empty() {
            self.held.insert((comm, envelope), held);
        }
    }

    fn pair(&mut self, comm: u64, envelope: Envelope, (_, send): Ordered, (id, receive): Ordered) {
        let mut unknown = self.unknown.get(&(comm, envelope.to)).into_iter().flatten();
        if let (Some(send), Some(receive)) = (send, receive)
            && !unknown.any(|(asked, &first)| first < id && asked.accepts(envelope))
        {
            (self.show)(MatchedMessage { send, receive });
        }
    }

    pub fn finish(mut self) {
        for (comm, envelope) in Vec::from_iter(self.held.keys().copied()) {
            self.release(comm, envelope);
        }
    }
}

#[cfg(test)]
mod tests;
