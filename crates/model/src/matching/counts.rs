//! Matches messages by their counts alone, which is all that a checkpoint has of them.
//!
//! Messages with one route and one tag arrive in order, so counting them at both ends tells how
//! many are left over. Add all counts, and then let the open receives take from what is left.

use super::tag_matches;
use crate::{Member, Route};
use rankscope_format::event::ANY_TAG;
use rankscope_ledger::{MERGED_TAGS, TagSums};
use rustc_hash::FxHashMap;

/// Sends, less receives, with one tag from one sender.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    pub from: Member,
    /// [`MERGED_TAGS`] if either end has given up counting that sender's tags apart.
    pub tag: i32,
    pub surplus: i128,
    /// Of the messages that are left over, if that is known.
    tags: Option<TagSums>,
}

/// Above 0 for sends, and below for receives.
#[derive(Clone, Copy)]
pub struct MessageCount {
    pub route: Route,
    pub tag: i32,
    pub count: i128,
    /// With the same sign.
    pub tags: Option<TagSums>,
}

impl MessageCount {
    pub fn new(route: Route, tag: i32, count: i128) -> Self {
        let tags = (tag != MERGED_TAGS).then(|| TagSums::of(tag).times(count as i64));
        Self { route, tag, count, tags }
    }
}

/// For each receiver and communicator, the balances that are not 0, by sender and tag.
#[derive(Default)]
pub struct MessageCounts(FxHashMap<(Member, Option<u64>), Vec<Balance>>);

impl MessageCounts {
    /// A route without a sender is passed over.
    pub fn new(counts: impl IntoIterator<Item = MessageCount>) -> Self {
        let mut inboxes = FxHashMap::<_, Vec<_>>::default();
        for MessageCount { route: Route { to, comm, from }, tag, count: surplus, tags } in counts {
            let balance = from.map(|from| Balance { from, tag, surplus, tags });
            inboxes.entry((to, comm)).or_default().extend(balance);
        }
        for balances in inboxes.values_mut() {
            // A sender's merged tags sort first, and so take in all of its others.
            balances.sort_by_key(|balance| (balance.from, balance.tag));
            balances.dedup_by(|next, kept| {
                let is_same = next.from == kept.from && [next.tag, MERGED_TAGS].contains(&kept.tag);
                if is_same {
                    kept.add(next.surplus, next.tags);
                }
                is_same
            });
            balances.retain(|balance| balance.surplus != 0);
        }
        Self(inboxes)
    }

    /// Those that a receive on `route` could take from: one sender's, or without one everybody's.
    pub fn on_route(&self, route: Route) -> &[Balance] {
        let balances = self.0.get(&(route.to, route.comm)).map_or(&[][..], Vec::as_slice);
        &balances[senders(balances, route.from)]
    }

    /// The one that counts the messages with this route and tag.
    pub fn balance(&self, route: Route, tag: i32) -> Option<&Balance> {
        self.on_route(route).iter().find(|balance| [tag, MERGED_TAGS].contains(&balance.tag))
    }

    /// Whether a receive, which may have wildcards, would find a message.
    pub fn has_message(&self, route: Route, tag: i32) -> bool {
        self.on_route(route).iter().any(|balance| balance.has_message_for(tag))
    }

    /// Lets so many equal receives take a message each. Returns how many have found none.
    pub fn receive(&mut self, route: Route, tag: i32, mut receives: i128) -> i128 {
        let Some(balances) = self.0.get_mut(&(route.to, route.comm)) else { return receives };
        let senders = senders(balances, route.from);
        for balance in balances[senders].iter_mut().filter(|it| it.has_message_for(tag)) {
            let taken = balance.surplus.min(receives);
            let tags = (tag != ANY_TAG).then(|| TagSums::of(tag).times(-taken as i64));
            balance.add(-taken, tags);
            receives -= taken;
            if receives == 0 {
                break;
            }
        }
        receives
    }

    pub fn all(&self) -> impl Iterator<Item = (Route, &Balance)> {
        self.0.iter().flat_map(|(&(to, comm), balances)| {
            balances.iter().map(move |it| (Route { to, comm, from: Some(it.from) }, it))
        })
    }
}

impl Balance {
    /// That of the messages that are left over, if it is known.
    pub fn known_tag(&self) -> Option<i32> {
        if self.tag == MERGED_TAGS { self.tags?.only_tag() } else { Some(self.tag) }
    }

    fn add(&mut self, count: i128, tags: Option<TagSums>) {
        self.surplus += count;
        self.tags = self.tags.zip(tags).map(|(mut all, more)| {
            all += more;
            all
        });
    }

    fn has_message_for(&self, tag: i32) -> bool {
        let may_have_tag = match self.tag {
            MERGED_TAGS => tag == ANY_TAG || self.tags.is_none_or(|tags| tags.may_include(tag)),
            own => tag_matches(tag, own),
        };
        self.surplus > 0 && may_have_tag
    }
}

fn senders(balances: &[Balance], from: Option<Member>) -> std::ops::Range<usize> {
    let Some(from) = from else { return 0..balances.len() };
    balances.partition_point(|it| it.from < from)..balances.partition_point(|it| it.from <= from)
}
