//! Matches sends to receives as they happen: within a channel, in the order of their posting.

use super::account::Arrival;
use super::caps::Dropped;
use super::channels::{Channel, Channels, Side};
use super::postings::Posting;
use super::step::{Envelope, Exchange, Part, PartyId, Protocol, SiteIndex};
use rankscope_format::event::{ANY_PEER, ANY_TAG};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

const MOST_DELIVERED: usize = if cfg!(test) { 4 } else { 1 << 16 };
const WILDCARDS_SEARCHED: usize = if cfg!(test) { 4 } else { 1024 };

type Wildcards = FxHashMap<(u64, i32), VecDeque<(Envelope, Posting)>>;

#[derive(Default)]
pub struct Messages {
    pub channels: Channels,
    /// Open receives that have a wildcard, by communicator and receiver.
    wildcards: Wildcards,
    /// Receives that ended before their send was posted.
    pub violations: u64,
    dropped_receives: u64,
}

/// What is known of a send's receive when the send ends.
pub enum Receive {
    Posted(Arrival),
    /// The receiver has yet to ask for this many messages, up to this one.
    Behind {
        party: PartyId,
        site: SiteIndex,
        by: usize,
    },
}

impl Envelope {
    fn has_wildcard(self) -> bool {
        self.from == ANY_PEER || self.tag == ANY_TAG
    }

    fn admits(self, sent: Self) -> bool {
        [ANY_PEER, sent.from].contains(&self.from) && [ANY_TAG, sent.tag].contains(&self.tag)
    }
}

impl Messages {
    pub fn dropped(&self) -> Dropped {
        Dropped { receives: self.dropped_receives, ..self.channels.dropped }
    }

    /// Takes the counts of sends and receives that were over before their ranks' logs begin.
    pub fn take_up(&mut self, earlier: &[(Exchange, u64)], uncounted: &[Exchange]) {
        for Exchange { comm, part, .. } in uncounted {
            part.envelope().into_iter().for_each(|it| self.channels.set_uncounted(*comm, it));
        }
        earlier.iter().for_each(|&(exchange, count)| self.add_earlier(exchange, count));
    }

    fn add_earlier(&mut self, exchange: Exchange, count: u64) {
        let Some(envelope) = exchange.part.envelope() else { return };
        if self.channels.is_uncounted(exchange.comm, envelope) {
            return;
        }
        let channel = self.channels.open(exchange.comm, envelope);
        let side = if let Part::Send(..) = exchange.part {
            &mut channel.unseen
        } else {
            &mut channel.owed
        };
        *side = side.saturating_add(count);
        let paired = channel.unseen.min(channel.owed);
        (channel.unseen, channel.owed) = (channel.unseen - paired, channel.owed - paired);
    }

    pub fn post_send(
        &mut self,
        comm: u64,
        envelope: Envelope,
        id: u64,
        is_open: bool,
        arrival: Arrival,
    ) {
        let channel = self.channels.open_as(Side::Sender, arrival.party, comm, envelope);
        if channel.owed == 0 {
            return channel.sends.insert(Posting { id, is_open, arrival });
        }
        self.violations +=
            u64::from(channel.owed_since.is_some_and(|received| arrival.time > received));
        channel.owed -= 1;
    }

    pub fn post_receive(&mut self, comm: u64, envelope: Envelope, id: u64, arrival: Arrival) {
        let (party, site) = (arrival.party, arrival.site);
        let posting = Posting { id, is_open: true, arrival };
        if envelope.has_wildcard() {
            let open = self.wildcards.entry((comm, envelope.to)).or_default();
            // Those from before a gap were given up there.
            let gap_end = self.channels.gap_end(party);
            while open.pop_front_if(|(_, earlier)| earlier.arrival.time < gap_end).is_some() {}
            open.insert(open.partition_point(|(_, other)| other.id < id), (envelope, posting));
        } else {
            let channel = self.channels.open_as(Side::Receiver, party, comm, envelope);
            channel.receiver = Some((party, site));
            channel.receives.insert(posting);
        }
    }

    pub fn withdraw(&mut self, Exchange { id, comm, part }: Exchange) {
        let Some(envelope) = part.envelope() else { return };
        if envelope.has_wildcard() {
            take_wildcard(&mut self.wildcards, comm, envelope, id);
        } else if let Some(Channel { sends, receives, .. }) = self.channels.get_mut(comm, envelope)
        {
            let postings = if let Part::Send(..) = part { sends } else { receives };
            postings.find(id).and_then(|place| postings.remove(place));
        }
    }

    pub fn end_send(
        &mut self,
        comm: u64,
        envelope: Envelope,
        id: u64,
        protocol: Protocol,
    ) -> Option<Receive> {
        let channel = self.channels.get_mut(comm, envelope)?;
        let Some(place) = channel.sends.find(id) else {
            let place = channel.delivered.find(id)?;
            return Some(Receive::Posted(channel.delivered.remove(place)?.arrival));
        };
        channel.sends.get_mut(place)?.is_open = false;
        let place = place.saturating_add(channel.unseen as usize);
        let by_wildcard = || {
            let open = self.wildcards.get(&(comm, envelope.to))?;
            let searched = open.iter().take(WILDCARDS_SEARCHED);
            let mut fitting = searched.filter(|(asked, _)| asked.admits(envelope));
            let found = fitting.nth(place - channel.receives.len());
            let is_cut_short = found.is_none() && open.len() > WILDCARDS_SEARCHED;
            self.dropped_receives += u64::from(is_cut_short && protocol != Protocol::Eager);
            found.map(|(_, posting)| posting)
        };
        if let Some(receive) = channel.receives.get(place).or_else(by_wildcard) {
            return Some(Receive::Posted(receive.arrival.clone()));
        }
        let ((party, site), by) =
            (channel.receiver?, (place - channel.receives.len()).saturating_add(1));
        Some(Receive::Behind { party, site, by })
    }

    /// Returns the arrival of the receive's send, and the time of the receive's own posting.
    pub fn end_receive(
        &mut self,
        party: PartyId,
        comm: u64,
        envelope: Envelope,
        id: u64,
        time: u64,
    ) -> Option<(Arrival, Option<u64>)> {
        let channel = self.channels.open_as(Side::Receiver, party, comm, envelope);
        // Open receives that were posted earlier have taken the first messages.
        let (place, receive) = match channel.receives.find(id) {
            Some(place) => (place, channel.receives.remove(place)),
            None => {
                let earlier = channel.receives.before(id);
                (earlier, take_wildcard(&mut self.wildcards, comm, envelope, id))
            }
        };
        let Some(place) = (place as u64).checked_sub(channel.unseen) else {
            channel.unseen -= 1;
            return None;
        };
        let is_too_late = channel.is_loose
            && channel.sends.get(place as usize).is_some_and(|send| send.arrival.time > time);
        let Some(send) = (!is_too_late).then(|| channel.sends.remove(place as usize)).flatten()
        else {
            if !channel.is_loose && !envelope.has_wildcard() {
                (channel.owed, channel.owed_since) = (channel.owed.saturating_add(1), Some(time));
            }
            return None;
        };
        self.violations += u64::from(send.arrival.time > time);
        let posted = receive.as_ref().map(|receive| receive.arrival.time);
        if let Some(receive) = receive.filter(|_| send.is_open) {
            channel.delivered.insert(Posting { id: send.id, ..receive });
            // A wait for many sends is for the receive that came last.
            if channel.delivered.len() > MOST_DELIVERED {
                channel.delivered.remove(0);
                self.dropped_receives += 1;
            }
        }
        Some((send.arrival, posted))
    }

    /// The arrival of the send that a probe has found.
    pub fn peek(&self, comm: u64, envelope: Envelope) -> Option<Arrival> {
        let channel = self.channels.get(comm, envelope)?;
        let place = (channel.receives.len() as u64).checked_sub(channel.unseen)?;
        Some(channel.sends.get(place as usize)?.arrival.clone())
    }

    /// Whether an open receive's send has been posted. None if that cannot be told.
    pub fn has_send(&self, comm: u64, envelope: Envelope, id: u64) -> Option<bool> {
        let channel = self.channels.get(comm, envelope).filter(|channel| !channel.is_loose)?;
        let sent = channel.unseen.saturating_add(channel.sends.len() as u64);
        Some((channel.receives.find(id)? as u64) < sent)
    }
}

fn take_wildcard(
    wildcards: &mut Wildcards,
    comm: u64,
    envelope: Envelope,
    id: u64,
) -> Option<Posting> {
    let open = wildcards.get_mut(&(comm, envelope.to))?;
    let (_, posting) = open.remove(open.binary_search_by_key(&id, |(_, it)| it.id).ok()?)?;
    if open.is_empty() {
        wildcards.remove(&(comm, envelope.to));
    }
    Some(posting)
}

#[cfg(test)]
mod tests;
