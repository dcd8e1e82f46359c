//! Who sent how much to whom, and whether every send has its receive.

use crate::matching::{MessageCount, MessageCounts};
use crate::{Communicators, Rank, Route};
use rankscope_format::event::ANY_TAG;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Channel, Direction, MERGED_TAGS, Volume};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;

/// It comes from the ledgers' counts, so it is exact also where the logs have been trimmed.
#[derive(Debug, Default, Serialize)]
pub struct Traffic {
    #[serde(rename = "traffic")]
    pub pairs: Vec<Pair>,
    /// None for a window that ends before the job does, since their partners may lie beyond it.
    pub unmatched_messages: Option<u64>,
    /// Of those, the sends.
    pub unmatched_sends: Option<u64>,
    /// Sends and receives whose other end is in another world, or is not known.
    #[serde(skip)]
    pub unrouted: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Pair {
    pub from: WorldRank,
    pub to: WorldRank,
    pub messages: u64,
    pub bytes: u64,
}

/// One side's count of the messages on a route.
struct Count {
    route: Route,
    channel: Channel,
    volume: Volume,
}

impl Traffic {
    pub(crate) fn of(ranks: &[Rank], communicators: &Communicators) -> Self {
        let (mut counts, mut unrouted) = (Vec::new(), 0u64);
        for rank in ranks {
            for (&channel, &volume) in
                rank.ledger.channels().chain(&rank.ledger.activities.operations.replayed)
            {
                let Channel { comm, peer, direction, .. } = channel;
                match communicators.route(rank.id, rank.definitions(), comm, peer, direction) {
                    Some(route) => counts.push(Count { route, channel, volume }),
                    None => unrouted = unrouted.saturating_add(volume.messages),
                }
            }
        }
        let whole = ranks.iter().filter(|rank| rank.ledger.lost == 0).map(|rank| rank.id).collect();
        let is_cut_short = ranks.iter().any(|rank| rank.log.is_cut_short());
        let unmatched = (!is_cut_short).then(|| left_over(&counts));
        Self {
            pairs: pairs(&counts, &whole),
            unmatched_messages: unmatched.map(|(sends, receives)| sends.saturating_add(receives)),
            unmatched_sends: unmatched.map(|(sends, _)| sends),
            unrouted,
        }
    }
}

/// By the sender's account. Where its recording is missing or has gaps, by the receiver's if that
/// knows of more.
fn pairs(counts: &[Count], whole: &FxHashSet<WorldRank>) -> Vec<Pair> {
    let mut pairs = BTreeMap::<_, (Volume, Volume)>::new();
    for Count { route, channel, volume } in counts.iter().filter(|count| !count.channel.is_paused) {
        if let Some(pair) = route.from.and_then(|from| from.rank).zip(route.to.rank) {
            let (sent, received) = pairs.entry(pair).or_default();
            match channel.direction {
                Direction::Sent => *sent += *volume,
                Direction::Received if channel.completed && !whole.contains(&pair.0) => {
                    *received += *volume
                }
                Direction::Received => {}
            }
        }
    }
    let rows = pairs.into_iter().map(|((from, to), (sent, received))| {
        let Volume { messages, bytes } =
            if received.messages > sent.messages { received } else { sent };
        Pair { from, to, messages, bytes }
    });
    rows.filter(|pair| pair.messages > 0).collect()
}

/// How many sends, and how many receives, have no partner.
fn left_over(counts: &[Count]) -> (u64, u64) {
    // Where a checkpoint has merged tags or communicators, only a pair's totals can be compared.
    let merged = counts.iter().filter(|count| count.channel.tag == MERGED_TAGS);
    let merged: FxHashSet<_> = merged.map(|count| (count.route.from, count.route.to)).collect();

    let (mut closed, mut wildcards) = (Vec::new(), Vec::new());
    for &Count { route, channel, volume } in counts {
        let messages = i128::from(volume.messages);
        let (route, tag) = match merged.contains(&(route.from, route.to)) {
            true => (Route { comm: None, ..route }, MERGED_TAGS),
            false => (route, channel.tag),
        };
        match channel.direction {
            Direction::Sent => closed.push(MessageCount::new(route, tag, messages)),
            _ if route.from.is_none() || tag == ANY_TAG => wildcards.push((route, tag, messages)),
            Direction::Received => closed.push(MessageCount::new(route, tag, -messages)),
        }
    }

    // A wildcard receive that was never seen to end takes any send that is left, the choosiest first.
    let (mut counts, mut waiting) = (MessageCounts::new(closed), 0);
    wildcards.sort_by_key(|&(route, tag, _)| (route.from.is_none() && tag == ANY_TAG, route, tag));
    for (route, tag, receives) in wildcards {
        let left = counts.receive(Route { comm: None, ..route }, tag, receives);
        waiting += counts.receive(route, tag, left);
    }
    let sends: i128 = counts.all().map(|(_, balance)| balance.surplus.max(0)).sum();
    let receives = waiting - counts.all().map(|(_, balance)| balance.surplus.min(0)).sum::<i128>();
    (sends.try_into().unwrap_or(u64::MAX), receives.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rankscope_format::event::CommId;

    /// Rows such as `send 0>1 tag 7 x3`; a receive may have `*` for its source or tag.
    fn left(rows: &str) -> (u64, u64) {
        let count = |row: &str| {
            let words: Vec<_> = row.split([' ', '>']).collect();
            let endpoint = |word: &str| {
                word.parse().ok().map(|rank| crate::Member::process(Some(WorldRank(rank))))
            };
            let direction = if words[0] == "send" { Direction::Sent } else { Direction::Received };
            let tag = if words[4] == "merged" {
                MERGED_TAGS
            } else {
                words[4].parse().unwrap_or(ANY_TAG)
            };
            Count {
                route: Route {
                    from: endpoint(words[1]),
                    to: endpoint(words[2]).unwrap(),
                    comm: Some(1),
                },
                channel: Channel {
                    comm: CommId(1),
                    peer: Default::default(),
                    tag,
                    direction,
                    completed: true,
                    is_paused: false,
                },
                volume: Volume { messages: words[5][1..].parse().unwrap(), bytes: 0 },
            }
        };
        left_over(&rows.split("; ").map(count).collect::<Vec<_>>())
    }

    #[test]
    fn tags_must_agree() {
        assert_eq!(left("send 0>1 tag 7 x3; recv 0>1 tag 7 x3"), (0, 0));
        assert_eq!(left("send 0>1 tag 7 x3; recv 0>1 tag 8 x1"), (3, 1));
    }

    #[test]
    fn an_open_wildcard_takes_what_fits() {
        assert_eq!(
            left("send 0>1 tag 7 x1; send 2>1 tag 8 x1; recv *>1 tag * x1; recv *>1 tag 7 x1"),
            (0, 0)
        );
        assert_eq!(left("send 0>2 tag 7 x1; recv *>1 tag * x1"), (1, 1));
    }

    #[test]
    fn merged_tags_are_compared_as_totals() {
        assert_eq!(left("send 0>1 tag merged x5; send 0>1 tag 9 x1; recv 0>1 tag 4 x5"), (1, 0));
    }
}
