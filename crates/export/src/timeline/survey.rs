//! The first pass: what a slice must show, but only later events or other ranks can tell.

use super::Cut;
use rankscope_analysis::RankSet;
use rankscope_analysis::pairing::{Pairing, Postings, filter_hides_messages};
use rankscope_format::definition::CommKind;
use rankscope_format::functions::Api;
use rankscope_format::ledger::{Definitions, Message};
use rankscope_trace::{Membership, Rank};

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

/// A message's end: the index of its rank, and its index among that rank's.
type End = (u32, u32);

impl<'a> Survey<'a> {
    pub fn of(ranks: &[&'a Rank], membership: &Membership, cut: &Cut) -> Self {
        let mut survey = Self { ranks: Vec::new(), warnings: Vec::new() };
        let mut pairing = Pairing::default();
        let (mut with_gaps, mut filtered) = (Vec::new(), Vec::new());
        for (rank_index, &rank) in (0..).zip(ranks) {
            let mut postings = Postings::default();
            let history = rank.replay(&mut postings);
            let whole_until = postings.whole_until(&history);
            let (mut messages, definitions) = (postings.messages, history.ledger.definitions);
            messages.sort_unstable_by_key(|message| (message.posted.call, message.direction));
            messages.shrink_to_fit();

            let [hides_mpi, hides_ccl] =
                [Api::Mpi, Api::Ccl].map(|api| filter_hides_messages(&rank.identity, api));
            for (index, message) in (0..).zip(&messages) {
                let is_ccl = || {
                    definitions
                        .comms
                        .get(&message.comm)
                        .is_some_and(|entry| entry.comm.kind == CommKind::Ccl)
                };
                if (hides_mpi && !is_ccl()) || (hides_ccl && is_ccl()) {
                    note(&mut filtered, rank.rank);
                } else if whole_until.is_some_and(|time| message.posted.time >= time) {
                    note(&mut with_gaps, rank.rank);
                } else if let Some(route) = membership.route(
                    rank.rank,
                    &definitions,
                    message.comm,
                    message.peer,
                    message.direction,
                ) {
                    pairing.add(route, message, (rank_index, index));
                }
            }
            survey.ranks.push(Surveyed {
                rank,
                definitions,
                messages,
                departures: Vec::new(),
                arrivals: Vec::new(),
            });
        }
        survey.warn(
            filtered,
            "have no arrows, because --only or --skip left out calls that send or receive",
        );
        survey.warn(
            with_gaps,
            "have no arrows after the first gap, because their partners are unsure from there on",
        );
        survey.add_arrows(pairing, cut);
        survey
    }

    fn warn(&mut self, ranks: Vec<u32>, what: &str) {
        if !ranks.is_empty() {
            self.warnings
                .push(format!("messages of {} {what}", RankSet::from_iter(ranks).describe()));
        }
    }

    fn add_arrows(&mut self, pairing: Pairing<End>, cut: &Cut) {
        for (arrow, ((sender, send), (receiver, receive))) in (1..).zip(pairing.pairs()) {
            let (sender, receiver) = (sender as usize, receiver as usize);
            let posted = self.ranks[sender].messages[send as usize].posted;
            let Some(done) = self.ranks[receiver].messages[receive as usize].completed else {
                continue;
            };
            let sent = self.ranks[sender].rank.world_time(posted.time);
            let completed = self.ranks[receiver].rank.world_time(done.time);
            if cut.from <= sent && sent.max(completed) <= cut.to {
                self.ranks[sender].departures.push(Departure { call: posted.call, arrow });
                self.ranks[receiver].arrivals.push(Arrival {
                    call: done.call,
                    arrow,
                    sent,
                    completed,
                });
            }
        }
        for rank in &mut self.ranks {
            rank.departures.sort_unstable_by_key(|departure| departure.call);
            rank.arrivals.sort_unstable_by_key(|arrival| arrival.call);
        }
    }
}

fn note(ranks: &mut Vec<u32>, rank: u32) {
    if ranks.last() != Some(&rank) {
        ranks.push(rank);
    }
}
