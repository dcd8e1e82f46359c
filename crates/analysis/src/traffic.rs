//! Who sent how much to whom, and whether every send has its receive.
//!
//! Messages on one route with one tag arrive in order, so counting them on both sides is enough
//! to know how many are left over.

use rankscope_format::event::ANY_TAG;
use rankscope_format::ledger::{Channel, Direction, MERGED_TAGS, Volume};
use rankscope_trace::{Endpoint, History, Membership, Route, World};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Traffic {
    #[serde(rename = "traffic")]
    pub pairs: Vec<Pair>,
    pub unmatched_messages: u64,
    /// Of those, the sends.
    pub unmatched_sends: u64,
    /// Sends and receives whose other end is in another world, or is not known.
    #[serde(skip)]
    pub unrouted: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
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
    pub fn of(world: &World, histories: &[History], membership: &Membership) -> Self {
        let (mut counts, mut unrouted) = (Vec::new(), 0u64);
        for (rank, History { ledger, .. }) in world.ranks.iter().zip(histories) {
            for (&channel, &volume) in ledger.channels() {
                match membership.route(
                    rank.rank,
                    &ledger.definitions,
                    channel.comm,
                    channel.peer,
                    channel.direction,
                ) {
                    Some(route) => counts.push(Count { route, channel, volume }),
                    None => unrouted = unrouted.saturating_add(volume.messages),
                }
            }
        }
        let whole =
            world.ranks.iter().zip(histories).filter(|(_, history)| history.ledger.lost == 0);
        let whole = whole.map(|(rank, _)| rank.rank).collect();
        let (sends, receives) = left_over(&counts);
        Self {
            pairs: pairs(&counts, &whole),
            unmatched_messages: sends.saturating_add(receives),
            unmatched_sends: sends,
            unrouted,
        }
    }
}

/// By the sender's account. Where its recording is missing or has gaps, by the receiver's if that
/// knows of more.
fn pairs(counts: &[Count], whole: &FxHashSet<u32>) -> Vec<Pair> {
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

    let mut surplus = BTreeMap::<Endpoint, BTreeMap<(Route, i32), i128>>::new();
    let mut open = Vec::new();
    for &Count { route, channel, volume } in counts {
        let messages = i128::from(volume.messages);
        let key = match merged.contains(&(route.from, route.to)) {
            true => (Route { comm: None, ..route }, MERGED_TAGS),
            false => (route, channel.tag),
        };
        let has_wildcard = key.0.from.is_none() || key.1 == ANY_TAG;
        match channel.direction {
            Direction::Received if has_wildcard => open.push((key, messages)),
            direction => {
                let sign = if direction == Direction::Sent { 1 } else { -1 };
                *surplus.entry(route.to).or_default().entry(key).or_default() += sign * messages;
            }
        }
    }

    // A wildcard receive that was never seen to end takes any send that is left, the choosiest first.
    open.sort_by_key(|&((route, tag), _)| (route.from.is_none() && tag == ANY_TAG, route, tag));
    for ((wanted, wanted_tag), waiting) in &mut open {
        for ((route, tag), sends) in surplus.entry(wanted.to).or_default() {
            let is_merged = *tag == MERGED_TAGS;
            if wanted.from.is_none_or(|from| Some(from) == route.from)
                && (is_merged
                    || (wanted.comm == route.comm && [ANY_TAG, *tag].contains(wanted_tag)))
            {
                let taken = (*sends).clamp(0, *waiting);
                (*sends, *waiting) = (*sends - taken, *waiting - taken);
            }
        }
    }

    let balances = || {
        surplus
            .values()
            .flat_map(BTreeMap::values)
            .copied()
            .chain(open.iter().map(|(_, waiting)| -waiting))
    };
    let total = |sign: i128| {
        balances()
            .map(|balance| (sign * balance).max(0))
            .sum::<i128>()
            .try_into()
            .unwrap_or(u64::MAX)
    };
    (total(1), total(-1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rankscope_format::event::CommId;

    /// Rows such as `send 0>1 tag 7 x3`; a receive may have `*` for its source or tag.
    fn left(rows: &str) -> (u64, u64) {
        let count = |row: &str| {
            let words: Vec<_> = row.split([' ', '>']).collect();
            let endpoint =
                |word: &str| word.parse().ok().map(|rank| Endpoint { rank: Some(rank), seat: 0 });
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
                    peer: 0,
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
