//! Matches sends to receives as they happen: within a channel, in the order of their posting.

use super::channels::{Channel, Channels, Side};
use super::{Dropped, Envelope, Posting};
use crate::RunningTime;
use crate::stream::{GroupIndex, Protocol, SiteIndex};
use rankscope_format::rank::CommRank;
use rankscope_ledger::Direction;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const MOST_DELIVERED: usize = if cfg!(test) { 4 } else { 1 << 16 };
const WILDCARDS_SEARCHED: usize = if cfg!(test) { 4 } else { 1024 };

/// Open receives that have a wildcard, by communicator and receiver.
type Wildcards<M> = FxHashMap<(u64, CommRank), VecDeque<(Envelope, Posting<M>)>>;

pub struct MessageMatcher<M> {
    pub channels: Channels<M>,
    wildcards: Wildcards<M>,
    /// Receives that ended before their send was posted.
    pub violations: u64,
    dropped_receives: u64,
}

/// Sends or receives that were over before their rank's log begins.
#[derive(Clone, Copy)]
pub struct EarlierMessages {
    pub comm: u64,
    pub envelope: Envelope,
    pub direction: Direction,
    /// None if their pair of ranks has no true count for each tag.
    pub count: Option<u64>,
}

/// What is known of a send's receive when the send ends.
pub enum Receive<M> {
    Posted(Posting<M>),
    /// The receiver has yet to ask for this many messages, up to this one.
    Behind {
        group: GroupIndex,
        site: SiteIndex,
        by: usize,
    },
}

/// What is known of a receive's send when the receive ends.
pub enum Send<M> {
    /// With the time of the receive's own posting.
    Posted(Posting<M>, Option<RunningTime>),
    /// It is only counted, as those from before the log are.
    Counted,
    Missing,
}

impl<M> Default for MessageMatcher<M> {
    fn default() -> Self {
        Self {
            channels: Channels::default(),
            wildcards: Wildcards::default(),
            violations: 0,
            dropped_receives: 0,
        }
    }
}

impl<M: Clone> MessageMatcher<M> {
    pub fn dropped(&self) -> Dropped {
        Dropped { receives: self.dropped_receives, ..self.channels.dropped }
    }

    pub fn count_earlier(&mut self, earlier: &[EarlierMessages]) {
        for uncounted in earlier.iter().filter(|it| it.count.is_none()) {
            self.channels.set_uncounted(uncounted.comm, uncounted.envelope);
        }
        for &EarlierMessages { comm, envelope, direction, count } in earlier {
            if let Some(count) = count.filter(|_| !self.channels.is_uncounted(comm, envelope)) {
                let Channel { counted, owed, .. } = self.channels.open(comm, envelope);
                let side = if direction == Direction::Sent { &mut *counted } else { &mut *owed };
                *side = side.saturating_add(count);
                (*counted, *owed) = (counted.saturating_sub(*owed), owed.saturating_sub(*counted));
            }
        }
    }

    /// If its receive has ended already, returns how many such receives there were, up to the last.
    #[inline]
    pub fn post_send(&mut self, comm: u64, envelope: Envelope, send: Posting<M>) -> Option<u64> {
        let channel = self.channels.open_as(Side::Sender, send.group, comm, envelope);
        if channel.owed == 0 {
            channel.sends.insert(send);
            return None;
        }
        self.violations +=
            u64::from(channel.owed_since.is_some_and(|received| send.time > received));
        channel.owed -= 1;
        Some(channel.owed + 1)
    }

    #[inline]
    pub fn post_receive(&mut self, comm: u64, envelope: Envelope, receive: Posting<M>) {
        if envelope.has_wildcard() {
            let open = self.wildcards.entry((comm, envelope.to)).or_default();
            // Those from before a gap were given up there.
            let gap_end = self.channels.gap_end(receive.group);
            while open.pop_front_if(|(_, earlier)| earlier.time < gap_end).is_some() {}
            let place = open.partition_point(|(_, other)| other.id < receive.id);
            open.insert(place, (envelope, receive));
        } else {
            let channel = self.channels.open_as(Side::Receiver, receive.group, comm, envelope);
            channel.receiver = Some((receive.group, receive.site));
            channel.receives.insert(receive);
        }
    }

    pub fn cancel_send(&mut self, comm: u64, envelope: Envelope, id: u64) {
        self.channels.get_mut(comm, envelope).and_then(|channel| channel.sends.take(id));
    }

    pub fn cancel_receive(&mut self, comm: u64, envelope: Envelope, id: u64) {
        match envelope.has_wildcard() {
            true => take_wildcard(&mut self.wildcards, comm, envelope, id),
            false => self.channels.get_mut(comm, envelope).and_then(|it| it.receives.take(id)),
        };
    }

    pub fn end_send(
        &mut self,
        comm: u64,
        envelope: Envelope,
        id: u64,
        protocol: Protocol,
    ) -> Option<Receive<M>> {
        let channel = self.channels.get_mut(comm, envelope)?;
        let Some(place) = channel.sends.find(id) else {
            return channel.delivered.take(id).map(Receive::Posted);
        };
        channel.sends.get_mut(place)?.is_open = false;
        let place = place.saturating_add(channel.counted as usize);
        let by_wildcard = || {
            let open = self.wildcards.get(&(comm, envelope.to))?;
            let searched = open.iter().take(WILDCARDS_SEARCHED);
            let mut fitting = searched.filter(|(asked, _)| asked.accepts(envelope));
            let found = fitting.nth(place - channel.receives.len());
            let is_cut_short = found.is_none() && open.len() > WILDCARDS_SEARCHED;
            self.dropped_receives += u64::from(is_cut_short && protocol != Protocol::Eager);
            found.map(|(_, posting)| posting)
        };
        if let Some(receive) = channel.receives.get(place).or_else(by_wildcard) {
            return Some(Receive::Posted(receive.clone()));
        }
        let (group, site) = channel.receiver?;
        let by = (place - channel.receives.len()).saturating_add(1);
        Some(Receive::Behind { group, site, by })
    }

    pub fn end_receive(
        &mut self,
        group: GroupIndex,
        comm: u64,
        envelope: Envelope,
        id: u64,
        time: RunningTime,
    ) -> Send<M> {
        let channel = self.channels.open_as(Side::Receiver, group, comm, envelope);
        // Open receives that were posted earlier have taken the first messages.
        let earlier = channel.receives.before(id);
        let receive = channel.receives.take_at(earlier, id);
        let receive = receive.or_else(|| take_wildcard(&mut self.wildcards, comm, envelope, id));
        let Some(place) = (earlier as u64).checked_sub(channel.counted) else {
            channel.counted -= 1;
            return Send::Counted;
        };
        let is_too_late = channel.is_unsure
            && channel.sends.get(place as usize).is_some_and(|send| send.time > time);
        let Some(send) = (!is_too_late).then(|| channel.sends.remove(place as usize)).flatten()
        else {
            if !channel.is_unsure && !envelope.has_wildcard() {
                (channel.owed, channel.owed_since) = (channel.owed.saturating_add(1), Some(time));
            }
            return Send::Missing;
        };
        self.violations += u64::from(send.time > time);
        let posted = receive.as_ref().map(|receive| receive.time);
        if let Some(receive) = receive.filter(|_| send.is_open) {
            channel.delivered.insert(Posting { id: send.id, ..receive });
            // A wait for many sends is for the receive that came last.
            if channel.delivered.len() > MOST_DELIVERED {
                channel.delivered.remove(0);
                self.dropped_receives += 1;
            }
        }
        Send::Posted(send, posted)
    }

    /// The send that a probe has found.
    pub fn peek(&self, comm: u64, envelope: Envelope) -> Option<&Posting<M>> {
        let channel = self.channels.get(comm, envelope)?;
        channel.sends.get((channel.receives.len() as u64).checked_sub(channel.counted)? as usize)
    }

    /// Whether an open receive's send has been posted. None if that cannot be told.
    pub fn has_send(&self, comm: u64, envelope: Envelope, id: u64) -> Option<bool> {
        let channel = self.channels.get(comm, envelope).filter(|channel| !channel.is_unsure)?;
        let sent = channel.counted.saturating_add(channel.sends.len() as u64);
        Some((channel.receives.find(id)? as u64) < sent)
    }

    /// The id of the first open wildcard receive that could take a message of this channel. One that
    /// is too far back to be looked at is taken to.
    pub fn first_wildcard(&self, comm: u64, envelope: Envelope) -> Option<u64> {
        let mut open = self.wildcards.get(&(comm, envelope.to))?.iter().enumerate();
        let first = open
            .find(|(place, (asked, _))| *place >= WILDCARDS_SEARCHED || asked.accepts(envelope));
        first.map(|(_, (_, receive))| receive.id)
    }
}

fn take_wildcard<M>(
    wildcards: &mut Wildcards<M>,
    comm: u64,
    envelope: Envelope,
    id: u64,
) -> Option<Posting<M>> {
    let open = wildcards.get_mut(&(comm, envelope.to))?;
    let (_, posting) = open.remove(open.binary_search_by_key(&id, |(_, it)| it.id).ok()?)?;
    if open.is_empty() {
        wildcards.remove(&(comm, envelope.to));
    }
    Some(posting)
}

#[cfg(test)]
mod tests;
