//! The messages that are under way, by communicator, pair of ranks and tag, in bounded memory.

use super::postings::Postings;
use super::{Dropped, Envelope, Posting};
use crate::stream::{GroupIndex, SiteIndex};
use crate::{RunningTime, median};
use rankscope_format::rank::CommRank;
use rustc_hash::{FxHashMap, FxHashSet};

/// Sends that nobody receives, as when `--skip` left the receives out, must not use up memory.
const MOST_UNRECEIVED: usize = if cfg!(test) { 64 } else { 4 << 20 };
/// Nor must channels that hold nothing but a count.
const MOST_UNBALANCED: usize = if cfg!(test) { 64 } else { 1 << 20 };
/// A sweep comes after this many uses, and more if there are many channels to go through.
const SWEEP_EVERY: usize = if cfg!(test) { 8 } else { 1 << 16 };

pub struct Channels<M> {
    channels: FxHashMap<(u64, Envelope), Channel<M>>,
    /// By communicator, sender and receiver: pairs whose earlier messages are not known tag by tag.
    uncounted: FxHashSet<(u64, CommRank, CommRank)>,
    /// By group, up to the last that has any.
    gaps: Vec<Gaps>,
    uses_until_sweep: usize,
    pub dropped: Dropped,
}

#[derive(Clone, Copy, Default)]
struct Gaps {
    count: u32,
    last_end: RunningTime,
}

#[derive(Clone, Copy)]
pub enum Side {
    Sender,
    Receiver,
}

pub struct Channel<M> {
    /// Sends that are only counted, such as those from before the log. They come before `sends`.
    pub counted: u64,
    /// Sends that are yet to be seen, though their receives are over.
    pub owed: u64,
    /// When the last of those receives ended, if that was in sight.
    pub owed_since: Option<RunningTime>,
    pub sends: Postings<M>,
    pub receives: Postings<M>,
    /// Sends that are still open though they have been received, as their receives' postings.
    pub delivered: Postings<M>,
    /// Who posted the last receive, and where.
    pub receiver: Option<(GroupIndex, SiteIndex)>,
    /// Some events are missing, so a receive without a send is no reason to pass over the next one.
    pub is_unsure: bool,
    /// How many of each [`Side`]'s gaps it has allowed for.
    gaps: [u32; 2],
}

impl<M> Default for Channels<M> {
    fn default() -> Self {
        Self {
            channels: FxHashMap::default(),
            uncounted: FxHashSet::default(),
            gaps: Vec::new(),
            uses_until_sweep: 0,
            dropped: Dropped::default(),
        }
    }
}

impl<M> Channels<M> {
    /// A group's events are missing until `time`. Each of its channels learns that when it next uses it.
    pub fn note_gap(&mut self, group: GroupIndex, time: RunningTime) {
        let group = group as usize;
        self.gaps.resize(self.gaps.len().max(group + 1), Gaps::default());
        self.gaps[group] = Gaps { count: self.gaps[group].count.wrapping_add(1), last_end: time };
    }

    pub fn has_gap(&self, group: GroupIndex) -> bool {
        self.gaps.get(group as usize).is_some_and(|gaps| gaps.count != 0)
    }

    /// That of its last gap, or 0.
    pub fn gap_end(&self, group: GroupIndex) -> RunningTime {
        self.gaps.get(group as usize).map_or(RunningTime::ZERO, |gaps| gaps.last_end)
    }

    pub fn set_uncounted(&mut self, comm: u64, Envelope { from, to, .. }: Envelope) {
        self.uncounted.insert((comm, from, to));
    }

    pub fn is_uncounted(&self, comm: u64, Envelope { from, to, .. }: Envelope) -> bool {
        self.uncounted.contains(&(comm, from, to))
    }

    pub fn get(&self, comm: u64, envelope: Envelope) -> Option<&Channel<M>> {
        self.channels.get(&(comm, envelope))
    }

    pub fn get_mut(&mut self, comm: u64, envelope: Envelope) -> Option<&mut Channel<M>> {
        self.channels.get_mut(&(comm, envelope))
    }

    #[inline]
    pub fn open(&mut self, comm: u64, envelope: Envelope) -> &mut Channel<M> {
        self.channels.entry((comm, envelope)).or_insert_with(|| Channel {
            counted: 0,
            owed: 0,
            owed_since: None,
            sends: Postings::default(),
            receives: Postings::default(),
            delivered: Postings::default(),
            receiver: None,
            is_unsure: self.uncounted.contains(&(comm, envelope.from, envelope.to)),
            gaps: [0; 2],
        })
    }

    #[inline]
    pub fn open_as(
        &mut self,
        side: Side,
        group: GroupIndex,
        comm: u64,
        envelope: Envelope,
    ) -> &mut Channel<M> {
        if self.uses_until_sweep == 0 {
            self.sweep();
        }
        self.uses_until_sweep -= 1;
        let gaps = self.gaps.get(group as usize).copied().unwrap_or_default();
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
            self.channels.retain(|_, it| it.has_postings() || it.counted != 0 || it.owed != 0);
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
        let cutoff = median(sends.map(|send| send.time)).unwrap_or_default();
        let is_dropped = |send: &Posting<M>| send.time <= cutoff && !(spares_open && send.is_open);
        for Channel { sends, counted, .. } in self.channels.values_mut() {
            while sends.get(0).is_some_and(is_dropped) {
                sends.remove(0);
                *counted = counted.saturating_add(1);
                self.dropped.sends += 1;
            }
        }
    }
}

impl<M> Channel<M> {
    fn has_postings(&self) -> bool {
        !(self.sends.is_empty() && self.receives.is_empty() && self.delivered.is_empty())
    }

    #[cold]
    fn allow_for(&mut self, side: Side, Gaps { count, last_end }: Gaps) {
        (self.gaps[side as usize], self.is_unsure, self.owed) = (count, true, 0);
        match side {
            Side::Sender => self.delivered = Postings::default(),
            // Any of the sends up to then may have been received, and its own receives were given up.
            Side::Receiver => {
                self.counted = 0;
                self.sends.remove_before(last_end);
                self.receives.remove_before(last_end);
            }
        }
    }
}
