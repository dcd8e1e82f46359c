//! The messages that are under way, by communicator, pair of ranks and tag, in bounded memory.

use super::caps::{self, Dropped};
use super::postings::Postings;
use super::step::{Envelope, PartyId, SiteIndex};
use rustc_hash::{FxHashMap, FxHashSet};

/// Sends that nobody receives, as when `--skip` left the receives out, must not use up memory.
const MOST_UNRECEIVED: usize = if cfg!(test) { 64 } else { 4 << 20 };
/// Nor must channels that hold nothing but a count.
const MOST_UNBALANCED: usize = if cfg!(test) { 64 } else { 1 << 20 };
/// A sweep comes after this many uses, and more if there are many channels to go through.
const SWEEP_EVERY: usize = if cfg!(test) { 8 } else { 1 << 16 };

#[derive(Default)]
pub struct Channels {
    channels: FxHashMap<(u64, Envelope), Channel>,
    /// By communicator, sender and receiver: pairs whose earlier messages are not known tag by tag.
    uncounted: FxHashSet<(u64, i32, i32)>,
    /// By party, up to the last that has any.
    gaps: Vec<Gaps>,
    uses_until_sweep: usize,
    pub dropped: Dropped,
}

#[derive(Clone, Copy, Default)]
struct Gaps {
    count: u32,
    last_end: u64,
}

#[derive(Clone, Copy)]
pub enum Side {
    Sender,
    Receiver,
}

#[derive(Default)]
pub struct Channel {
    /// Sends that are only counted, such as those from before the log. They come before `sends`.
    pub unseen: u64,
    /// Sends that are yet to be seen, though their receives are over.
    pub owed: u64,
    /// When the last of those receives ended, if that was in sight.
    pub owed_since: Option<u64>,
    pub sends: Postings,
    pub receives: Postings,
    /// Sends that are still open though they have been received, with their receive's arrival.
    pub delivered: Postings,
    /// Who posted the last receive, and where.
    pub receiver: Option<(PartyId, SiteIndex)>,
    /// Some events are missing, so a receive without a send is no reason to pass over the next one.
    pub is_loose: bool,
    /// How many of each [`Side`]'s gaps it has allowed for.
    gaps: [u32; 2],
}

impl Channels {
    /// A party's events are missing until `time`. Each of its channels learns that when it next uses it.
    pub fn note_gap(&mut self, party: PartyId, time: u64) {
        let party = party as usize;
        self.gaps.resize(self.gaps.len().max(party + 1), Gaps::default());
        self.gaps[party] = Gaps { count: self.gaps[party].count.wrapping_add(1), last_end: time };
    }

    pub fn has_gap(&self, party: PartyId) -> bool {
        self.gaps.get(party as usize).is_some_and(|gaps| gaps.count != 0)
    }

    /// That of its last gap, or 0.
    pub fn gap_end(&self, party: PartyId) -> u64 {
        self.gaps.get(party as usize).map_or(0, |gaps| gaps.last_end)
    }

    pub fn set_uncounted(&mut self, comm: u64, Envelope { from, to, .. }: Envelope) {
        self.uncounted.insert((comm, from, to));
    }

    pub fn is_uncounted(&self, comm: u64, Envelope { from, to, .. }: Envelope) -> bool {
        self.uncounted.contains(&(comm, from, to))
    }

    pub fn get(&self, comm: u64, envelope: Envelope) -> Option<&Channel> {
        self.channels.get(&(comm, envelope))
    }

    pub fn get_mut(&mut self, comm: u64, envelope: Envelope) -> Option<&mut Channel> {
        self.channels.get_mut(&(comm, envelope))
    }

    #[inline]
    pub fn open(&mut self, comm: u64, envelope: Envelope) -> &mut Channel {
        self.channels.entry((comm, envelope)).or_insert_with(|| Channel {
            is_loose: self.uncounted.contains(&(comm, envelope.from, envelope.to)),
            ..Channel::default()
        })
    }

    #[inline]
    pub fn open_as(
        &mut self,
        side: Side,
        party: PartyId,
        comm: u64,
        envelope: Envelope,
    ) -> &mut Channel {
        if self.uses_until_sweep == 0 {
            self.sweep();
        }
        self.uses_until_sweep -= 1;
        let gaps = self.gaps.get(party as usize).copied().unwrap_or_default();
        let channel = self.open(comm, envelope);
        if channel.gaps[side as usize] != gaps.count {
            channel.allow_for(side, gaps);
        }
        channel
    }

    #[cold]
    fn sweep(&mut self) {
        let unreceived = |all: &Self| all.channels.values().map(|it| it.sends.len()).sum::<usize>();
        // A send that is over keeps nobody waiting once it is old. An open one may be waiting itself.
        for spares_open in [true, false] {
            if unreceived(self) > MOST_UNRECEIVED {
                self.drop_older_sends(spares_open);
            }
        }
        // An idle channel still knows its receiver, so it stays while there are few.
        if self.channels.len() > SWEEP_EVERY {
            self.channels.retain(|_, it| it.has_postings() || it.unseen != 0 || it.owed != 0);
        }
        if self.channels.values().filter(|it| !it.has_postings()).count() > MOST_UNBALANCED {
            for ((comm, envelope), _) in self.channels.extract_if(|_, it| !it.has_postings()) {
                self.uncounted.insert((comm, envelope.from, envelope.to));
                self.dropped.channels += 1;
            }
        }
        self.uses_until_sweep = SWEEP_EVERY + self.channels.len().min(MOST_UNBALANCED);
    }

    /// They stay in their channel's count, so later messages are matched as before.
    fn drop_older_sends(&mut self, spares_open: bool) {
        let sends = self.channels.values().flat_map(|channel| channel.sends.iter());
        let cutoff = caps::median_time(sends.map(|send| send.arrival.time));
        for Channel { sends, unseen, .. } in self.channels.values_mut() {
            while sends
                .get(0)
                .is_some_and(|send| send.arrival.time <= cutoff && !(spares_open && send.is_open))
            {
                sends.remove(0);
                *unseen = unseen.saturating_add(1);
                self.dropped.sends += 1;
            }
        }
    }
}

impl Channel {
    fn has_postings(&self) -> bool {
        !(self.sends.is_empty() && self.receives.is_empty() && self.delivered.is_empty())
    }

    #[cold]
    fn allow_for(&mut self, side: Side, Gaps { count, last_end }: Gaps) {
        (self.gaps[side as usize], self.is_loose, self.owed) = (count, true, 0);
        match side {
            Side::Sender => self.delivered = Postings::default(),
            // Any of the sends up to then may have been received, and its own receives were given up.
            Side::Receiver => {
                self.unseen = 0;
                self.sends.remove_before(last_end);
                self.receives.remove_before(last_end);
            }
        }
    }
}
