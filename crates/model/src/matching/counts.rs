//! Matches messages by their counts alone, which is all that a checkpoint has of them.
//!
//! Messages with one route and one tag arrive in order, so counting them at both ends tells how
//! many are left over. Add all counts, and then let the open receives take from what is left.

use super::tag_matches;
use crate::{Member, Route};
use rankscope_ledger::MERGED_TAGS;
use rustc_hash::FxHashMap;

/// Sends, less receives, with one tag from one sender.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    pub from: Member,
    /// [`MERGED_TAGS`] if either end has given up counting that sender's tags apart.
    pub tag: i32,
    pub surplus: i128,
}

/// For each receiver and communicator, the balances that are not 0, by sender and tag.
#[derive(Default)]
pub struct MessageCounts(FxHashMap<(Member, Option<u64>), Vec<Balance>>);

impl MessageCounts {
    /// Takes each route's tag and a count: above 0 for sends, and below for receives. A route
    /// without a sender is passed over.
    pub fn new(counts: impl IntoIterator<Item = (Route, i32, i128)>) -> Self {
        let mut inboxes = FxHashMap::<_, Vec<_>>::default();
        for (Route { to, comm, from }, tag, surplus) in counts {
            let balance = from.map(|from| Balance { from, tag, surplus });
            inboxes.entry((to, comm)).or_default().extend(balance);
        }
        for balances in inboxes.values_mut() {
            // A sender's merged tags sort first, and so take in all of its others.
            balances.sort_by_key(|balance| (balance.from, balance.tag));
            balances.dedup_by(|next, kept| {
                let is_same = next.from == kept.from && [next.tag, MERGED_TAGS].contains(&kept.tag);
                kept.surplus += if is_same { next.surplus } else { 0 };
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
            (balance.surplus, receives) = (balance.surplus - taken, receives - taken);
            if receives == 0 {
                break;
            }
        }
        receives
    }

    pub fn all(&self) -> impl Iterator<Item = &Balance> {
        self.0.values().flatten()
    }
}

impl Balance {
    fn has_message_for(&self, tag: i32) -> bool {
        self.surplus > 0 && (self.tag == MERGED_TAGS || tag_matches(tag, self.tag))
    }
}

fn senders(balances: &[Balance], from: Option<Member>) -> std::ops::Range<usize> {
    let Some(from) = from else { return 0..balances.len() };
    balances.partition_point(|it| it.from < from)..balances.partition_point(|it| it.from <= from)
}
