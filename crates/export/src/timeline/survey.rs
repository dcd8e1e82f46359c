//! What a slice must show, but only later events or other ranks can tell.

use super::Cut;
use super::ends::{Ends, Unpaired};
use rankscope_analysis::RankSet;
use rankscope_analysis::pairing::Pairing;
use rankscope_format::ledger::{Definitions, Direction, Message, Moment};
use rankscope_trace::{Membership, Rank};
use std::collections::{BTreeMap, BTreeSet};

pub struct Survey<'a> {
    pub ranks: Vec<Surveyed<'a>>,
    pub warnings: Vec<String>,
}

pub struct Surveyed<'a> {
    pub rank: &'a Rank,
    pub definitions: Definitions,
    /// These three are sorted by call.
    messages: Vec<Message>,
    departures: Vec<Departure>,
    arrivals: Vec<Arrival>,
}

pub struct Departure {
    call: u64,
    pub arrow: u64,
}

pub struct Arrival {
    /// The call that completed the receive or, if that was not recorded, the one that posted it.
    call: u64,
    pub arrow: u64,
    pub sent: u64,
    pub completed: u64,
}

impl Surveyed<'_> {
    pub fn posted_by(&self, call: u64) -> &[Message] {
        with_key(&self.messages, call, |message| message.posted.call)
    }

    pub fn departures_from(&self, call: u64) -> &[Departure] {
        with_key(&self.departures, call, |departure| departure.call)
    }

    pub fn arrivals_at(&self, call: u64) -> &[Arrival] {
        with_key(&self.arrivals, call, |arrival| arrival.call)
    }
}

fn with_key<T>(sorted: &[T], wanted: u64, key: impl Fn(&T) -> u64) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < wanted)..];
    &rest[..rest.iter().take_while(|item| key(item) == wanted).count()]
}

/// Where an arrow may begin or end.
struct Anchor {
    rank_index: u32,
    /// False for a receive that was not seen to complete, and for an end in a pause.
    is_seen: bool,
    at: Moment,
}

impl Anchor {
    fn of(rank_index: u32, message: &Message) -> Self {
        let at = match message.direction {
            _ if message.is_paused => None,
            Direction::Sent => Some(message.posted),
            Direction::Received => message.completed.filter(|_| !message.ends_paused),
        };
        Self { rank_index, is_seen: at.is_some(), at: at.unwrap_or_default() }
    }
}

impl<'a> Survey<'a> {
    pub fn of(ranks: &[&'a Rank], membership: &Membership, cut: &Cut) -> Self {
        let all_ends = Vec::from_iter(ranks.iter().map(|rank| Ends::read(rank, cut)));
        let mut pairing = Pairing::default();
        let mut unpaired = BTreeMap::<Unpaired, BTreeSet<u32>>::new();
        for ends in &all_ends {
            for message in &ends.in_window {
                let may_begin_arrow = message.direction == Direction::Sent
                    && cut.from <= ends.rank.world_time(message.posted.time);
                match ends.route(membership, message) {
                    Ok(route) if may_begin_arrow => pairing.want(route, message),
                    Ok(_) => {}
                    Err(cause) => drop(unpaired.entry(cause).or_default().insert(ends.rank.rank)),
                }
            }
        }

        let mut trimmed = BTreeSet::new();
        if pairing.wants_any() {
            if cut.from > 0 {
                for ends in &all_ends {
                    ends.read_again(membership, |route, message| pairing.count(route, message));
                }
            }
            for (index, ends) in (0..).zip(&all_ends) {
                let add =
                    |route, message: &_| pairing.add(route, message, Anchor::of(index, message));
                if !ends.read_again(membership, add) {
                    trimmed.insert(index);
                    unpaired.entry(Unpaired::AfterGap).or_default().insert(ends.rank.rank);
                }
            }
        }

        let surveyed = |Ends { rank, definitions, in_window: messages, .. }| Surveyed {
            rank,
            definitions,
            messages,
            departures: Vec::new(),
            arrivals: Vec::new(),
        };
        let mut survey = Self {
            ranks: all_ends.into_iter().map(surveyed).collect(),
            warnings: unpaired.into_iter().filter_map(warning).collect(),
        };
        let is_sure = |end: &Anchor| end.is_seen && !trimmed.contains(&end.rank_index);
        let pairs = pairing.pairs().filter(|(send, receive)| is_sure(send) && is_sure(receive));
        survey.add_arrows(pairs, cut);
        survey
    }

    fn add_arrows(&mut self, pairs: impl Iterator<Item = (Anchor, Anchor)>, cut: &Cut) {
        for (arrow, (send, receive)) in (1..).zip(pairs) {
            let (sender, receiver) = (send.rank_index as usize, receive.rank_index as usize);
            let sent = self.ranks[sender].rank.world_time(send.at.time);
            let completed = self.ranks[receiver].rank.world_time(receive.at.time);
            if cut.from <= sent && sent.max(completed) <= cut.to {
                self.ranks[sender].departures.push(Departure { call: send.at.call, arrow });
                let arrival = Arrival { call: receive.at.call, arrow, sent, completed };
                self.ranks[receiver].arrivals.push(arrival);
            }
        }
        for rank in &mut self.ranks {
            rank.departures.sort_unstable_by_key(|departure| departure.call);
            rank.arrivals.sort_unstable_by_key(|arrival| arrival.call);
        }
    }
}

fn warning((cause, ranks): (Unpaired, BTreeSet<u32>)) -> Option<String> {
    let rest = match cause {
        Unpaired::Filtered => ", because --only or --skip left out calls that send or receive",
        Unpaired::AfterGap => {
            " after the first gap, because their partners are unsure from there on"
        }
        Unpaired::UnknownComm => {
            " or peers on some communicators, because the job freed too many to keep track of"
        }
        // The recording's own warnings count these.
        Unpaired::Outsider => return None,
    };
    Some(format!("messages of {} have no arrows{rest}", RankSet::from_iter(ranks).describe()))
}
