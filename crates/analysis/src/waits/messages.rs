//! Matches sends to receives as they happen: within a channel, in the order of their posting.

use super::account::Arrival;
use super::postings::{Posting, Postings};
use super::step::{Envelope, Exchange, Part, PartyId, SiteIndex};
use rankscope_format::event::{ANY_PEER, ANY_TAG};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Sends that nobody receives, as when `--skip` left the receives out, must not use up memory.
const MOST_UNRECEIVED: usize = 4 << 20;
const MOST_DELIVERED: usize = 1 << 16;
const FEWEST_CHANNELS_SWEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Messages {
    channels: FxHashMap<(u64, Envelope), Channel>,
    /// Open receives that have a wildcard, by communicator and receiver.
    wildcards: FxHashMap<(u64, i32), VecDeque<(Envelope, Posting)>>,
    unreceived: usize,
    swept_to: usize,
    /// Some events are missing, so a receive without a send is no reason to pass over the next one.
    pub is_loose: bool,
    /// Receives that ended before their send was posted.
    pub violations: u64,
}

#[derive(Default)]
struct Channel {
    /// Sends from before the sender's log begins. They come before `sends`.
    unseen: u64,
    /// Sends that are yet to be seen, though their receives are over.
    owed: u64,
    /// When the last of those receives ended, if that was in sight.
    owed_since: Option<u64>,
    sends: Postings,
    receives: Postings,
    /// Sends that are still open though they have been received, with their receive's arrival.
    delivered: Postings,
    /// Who posted the last receive, and where.
    receiver: Option<(PartyId, SiteIndex)>,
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
    /// Counts sends or receives that were over before their rank's log begins.
    pub fn add_earlier(&mut self, exchange: Exchange, count: u64) {
        let Some(envelope) = exchange.part.envelope() else { return };
        let channel = self.channels.entry((exchange.comm, envelope)).or_default();
        let side = if let Part::Send(..) = exchange.part {
            &mut channel.unseen
        } else {
            &mut channel.owed
        };
        *side = side.saturating_add(count);
        let paired = channel.unseen.min(channel.owed);
        (channel.unseen, channel.owed) = (channel.unseen - paired, channel.owed - paired);
    }

    /// Starts afresh, after events were lost.
    pub fn forget(&mut self) {
        *self = Self { is_loose: true, violations: self.violations, ..Self::default() };
    }

    pub fn post_send(
        &mut self,
        comm: u64,
        envelope: Envelope,
        id: u64,
        is_open: bool,
        arrival: Arrival,
    ) {
        if self.channels.len() > FEWEST_CHANNELS_SWEPT.max(2 * self.swept_to) {
            self.channels.retain(|_, channel| !channel.is_empty());
            self.swept_to = self.channels.len();
        }
        if self.unreceived > MOST_UNRECEIVED {
            self.forget();
        }
        let channel = self.channels.entry((comm, envelope)).or_default();
        if channel.owed == 0 {
            self.unreceived += 1;
            return channel.sends.push(Posting { id, is_open, arrival });
        }
        self.violations +=
            u64::from(channel.owed_since.is_some_and(|received| arrival.time > received));
        channel.owed -= 1;
    }

    pub fn post_receive(&mut self, comm: u64, envelope: Envelope, id: u64, arrival: Arrival) {
        let posting = Posting { id, is_open: true, arrival };
        match envelope.has_wildcard() {
            true => self
                .wildcards
                .entry((comm, envelope.to))
                .or_default()
                .push_back((envelope, posting)),
            false => {
                let channel = self.channels.entry((comm, envelope)).or_default();
                channel.receiver = Some((posting.arrival.party, posting.arrival.site));
                channel.receives.push(posting);
            }
        }
    }

    pub fn withdraw(&mut self, Exchange { id, comm, part }: Exchange) {
        let Some(envelope) = part.envelope() else { return };
        let Some(channel) = self.channels.get_mut(&(comm, envelope)) else {
            return drop(take_wildcard(&mut self.wildcards, comm, envelope, id));
        };
        let postings =
            if let Part::Send(..) = part { &mut channel.sends } else { &mut channel.receives };
        postings.find(id).and_then(|place| postings.remove(place));
    }

    pub fn end_send(&mut self, comm: u64, envelope: Envelope, id: u64) -> Option<Receive> {
        let channel = self.channels.get_mut(&(comm, envelope))?;
        let Some(place) = channel.sends.find(id) else {
            let place = channel.delivered.find(id)?;
            return Some(Receive::Posted(channel.delivered.remove(place)?.arrival));
        };
        channel.sends.get_mut(place)?.is_open = false;
        let place = place.saturating_add(channel.unseen as usize);
        let by_wildcard = || {
            let open = self.wildcards.get(&(comm, envelope.to))?.iter().take(64);
            let mut fitting = open.filter(|(asked, _)| asked.admits(envelope));
            fitting.nth(place - channel.receives.len()).map(|(_, posting)| posting)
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
        comm: u64,
        envelope: Envelope,
        id: u64,
        time: u64,
    ) -> Option<(Arrival, Option<u64>)> {
        let channel = self.channels.entry((comm, envelope)).or_default();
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
        let is_too_late = self.is_loose
            && channel.sends.get(place as usize).is_some_and(|send| send.arrival.time > time);
        let Some(send) = (!is_too_late).then(|| channel.sends.remove(place as usize)).flatten()
        else {
            if !self.is_loose && !envelope.has_wildcard() {
                (channel.owed, channel.owed_since) = (channel.owed.saturating_add(1), Some(time));
            }
            return None;
        };
        self.unreceived -= 1;
        self.violations += u64::from(send.arrival.time > time);
        let posted = receive.as_ref().map(|receive| receive.arrival.time);
        if let Some(receive) =
            receive.filter(|_| send.is_open && channel.delivered.len() < MOST_DELIVERED)
        {
            channel.delivered.insert(Posting { id: send.id, ..receive });
        }
        Some((send.arrival, posted))
    }

    /// The arrival of the send that a probe has found.
    pub fn peek(&self, comm: u64, envelope: Envelope) -> Option<Arrival> {
        let channel = self.channels.get(&(comm, envelope))?;
        let place = (channel.receives.len() as u64).checked_sub(channel.unseen)?;
        Some(channel.sends.get(place as usize)?.arrival.clone())
    }
}

fn take_wildcard(
    wildcards: &mut FxHashMap<(u64, i32), VecDeque<(Envelope, Posting)>>,
    comm: u64,
    envelope: Envelope,
    id: u64,
) -> Option<Posting> {
    let open = wildcards.get_mut(&(comm, envelope.to))?;
    Some(open.remove(open.binary_search_by_key(&id, |(_, posting)| posting.id).ok()?)?.1)
}

impl Channel {
    fn is_empty(&self) -> bool {
        (self.unseen, self.owed) == (0, 0)
            && [&self.sends, &self.receives, &self.delivered]
                .iter()
                .all(|postings| postings.is_empty())
    }
}
