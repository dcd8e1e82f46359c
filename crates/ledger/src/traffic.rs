//! Message counts for each communicator, peer and tag.

use crate::totals::Row;
use crate::{Direction, Message, TagSums};
use rankscope_format::definition::Comm;
use rankscope_format::event::CommId;
use rankscope_format::members::OUTSIDER;
use rankscope_format::rank::CommRank;
use rankscope_format::table::{Key, Table};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The tag of a channel that holds many tags' counts.
pub const MERGED_TAGS: i32 = -2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Channel {
    /// [`CommId::NONE`] stands for all retired communicators. `peer` is then a rank in the
    /// whole world.
    pub comm: CommId,
    pub peer: CommRank,
    pub tag: i32,
    pub direction: Direction,
    /// False for operations that were still open when the log ended. Such a receive has not been
    /// given a message, and may have wildcards.
    pub completed: bool,
    /// Its messages were posted in a pause.
    pub is_paused: bool,
}

impl Channel {
    /// The one that takes its counts, once these communicators are no longer defined.
    pub(crate) fn after_retiring(self, comms: &FxHashMap<CommId, Comm>) -> Self {
        let Some(comm) = comms.get(&self.comm) else { return self };
        let peer = CommRank(comm.world_rank(self.peer).map_or(OUTSIDER, |rank| rank.0 as i32));
        Self { comm: CommId::NONE, peer, tag: MERGED_TAGS, ..self }
    }
}

impl Key for Channel {
    #[inline(always)]
    fn hint(&self) -> u8 {
        let mixed =
            self.peer.0.wrapping_add(self.tag.wrapping_mul(29)).wrapping_add(self.comm.0 as i32);
        (mixed as u8) << 1 | self.direction as u8
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub messages: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Volume {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.messages = self.messages.wrapping_add(other.messages);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ChannelTotals {
    pub volume: Volume,
    /// The site that posted the last message. Merged channels have one only if they agree on it.
    pub row: Option<Row>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) channels: Table<Channel, ChannelTotals>,
    /// How many channels the last merge left. A rank with many peers has many for good.
    pub(crate) merged_to: usize,
    /// For the channels of [`MERGED_TAGS`] whose communicators are still defined.
    pub(crate) merged_tags: FxHashMap<Channel, TagSums>,
}

impl Traffic {
    #[inline(always)]
    pub fn add(&mut self, message: &Message, row: Row) {
        let &Message { comm, peer, tag, direction, bytes, completed, is_paused, .. } = message;
        let channel =
            Channel { comm, peer, tag, direction, completed: completed.is_some(), is_paused };
        let totals = self.channels.find(channel, ChannelTotals::default).1;
        totals.volume += Volume { messages: 1, bytes };
        totals.row = Some(row);
    }

    pub fn tag_sums(&self, channel: &Channel, volume: &Volume) -> Option<TagSums> {
        let messages = volume.messages as i64;
        match channel.tag {
            MERGED_TAGS => {
                self.merged_tags.get(channel).copied().filter(|it| it.messages == messages)
            }
            tag => Some(TagSums::of(tag).times(messages)),
        }
    }

    pub fn retire(&mut self, comms: &FxHashMap<CommId, Comm>) {
        self.merged_tags.retain(|channel, _| !comms.contains_key(&channel.comm));
        self.regroup(|channel| channel.after_retiring(comms));
    }

    pub fn merge_tags_beyond(&mut self, limit: usize) {
        if self.channels.entries().len() > limit.max(self.merged_to.saturating_mul(2)) {
            let merged = |channel| Channel { tag: MERGED_TAGS, ..channel };
            for (channel, totals) in
                self.channels.entries().iter().filter(|it| it.0.tag != MERGED_TAGS)
            {
                *self.merged_tags.entry(merged(*channel)).or_default() +=
                    TagSums::of(channel.tag).times(totals.volume.messages as i64);
            }
            self.regroup(merged);
            self.merged_to = self.channels.entries().len();
        }
    }

    /// Takes all messages so far out of the totals, as if they had been posted in a pause.
    pub fn hide(&mut self) {
        let hidden = |channel| Channel { is_paused: true, ..channel };
        for (channel, sums) in std::mem::take(&mut self.merged_tags) {
            *self.merged_tags.entry(hidden(channel)).or_default() += sums;
        }
        self.regroup(hidden);
    }

    fn regroup(&mut self, group: impl Fn(Channel) -> Channel) {
        for (channel, ChannelTotals { volume, row }) in self.channels.take() {
            let all = self.channels.find(group(channel), ChannelTotals::default).1;
            all.row = row.filter(|_| all.volume.messages == 0 || all.row == row);
            all.volume += volume;
        }
    }
}
