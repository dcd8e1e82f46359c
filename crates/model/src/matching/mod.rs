//! Which receive took which send, and which calls were one collective.
//!
//! MPI's rule, which NCCL shares, is that messages with one [`Envelope`] on one communicator never
//! overtake each other: the nth send meets the nth receive. A collective is known by its number on
//! its communicator. [`Matcher`] applies that to the events of a stream, and [`MessageCounts`] to
//! the counts of a checkpoint.

mod caps;
mod channels;
mod collectives;
mod counts;
mod keys;
mod matcher;
mod messages;
mod numbering;
mod pairs;
mod postings;
mod windows;

pub use caps::{Dropped, drop_older_half};
pub use collectives::Collective;
pub use counts::{Balance, MessageCount, MessageCounts};
pub use matcher::{Match, Matcher, Members};
pub(crate) use messages::EarlierMessages;
pub use messages::Receive;
pub(crate) use pairs::MessagePairs;
pub use pairs::{MatchedMessage, MessageEnd, OnMessage};
pub use postings::Posting;

use rankscope_format::event::ANY_TAG;
use rankscope_format::rank::CommRank;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Envelope {
    pub from: CommRank,
    pub to: CommRank,
    pub tag: i32,
}

impl Envelope {
    fn has_wildcard(self) -> bool {
        self.from == CommRank::ANY || self.tag == ANY_TAG
    }

    /// Whether a receive with this envelope can take a message that was sent to its rank.
    fn accepts(self, sent: Self) -> bool {
        [CommRank::ANY, sent.from].contains(&self.from) && tag_matches(self.tag, sent.tag)
    }
}

fn tag_matches(asked: i32, sent: i32) -> bool {
    asked == ANY_TAG || asked == sent
}
