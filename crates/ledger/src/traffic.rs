//! Message counts for each communicator, peer and tag.

use crate::{Direction, Message};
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) channels: Table<Channel, Volume>,
    /// How many channels the last merge left. A rank with many peers has many for good.
    pub(crate) merged_to: usize,
}

impl Traffic {
    #[inline(always)]
    pub fn add(&mut self, message: &Message, times: u64) {
        let &Message { comm, peer, tag, direction, bytes, completed, is_paused, .. } = message;
        let channel =
            Channel { comm, peer, tag, direction, completed: completed.is_some(), is_paused };
        *self.channels.find(channel, Volume::default).1 +=
            Volume { messages: times, bytes: bytes.wrapping_mul(times) };
    }

    pub fn retire(&mut self, comms: &FxHashMap<CommId, Comm>) {
        self.regroup(|channel| match comms.get(&channel.comm) {
            Some(comm) => {
                let peer =
                    CommRank(comm.world_rank(channel.peer).map_or(OUTSIDER, |rank| rank.0 as i32));
                Channel { comm: CommId::NONE, peer, tag: MERGED_TAGS, ..channel }
            }
            None => channel,
        });
    }

    pub fn merge_tags_beyond(&mut self, limit: usize) {
        if self.channels.entries().len() > limit.max(self.merged_to.saturating_mul(2)) {
            self.regroup(|channel| Channel { tag: MERGED_TAGS, ..channel });
            self.merged_to = self.channels.entries().len();
        }
    }

    fn regroup(&mut self, group: impl Fn(Channel) -> Channel) {
        for (channel, volume) in self.channels.take() {
            *self.channels.find(group(channel), Volume::default).1 += volume;
        }
    }
}
