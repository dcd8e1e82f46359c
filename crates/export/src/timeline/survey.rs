//! A first reading of all ranks, which pairs their messages and takes notes for each call.

use super::notes::{self, Arrival, Notebook};
use super::pairing::{Name, Pairing};
use super::{Cut, Source};
use rankscope_analysis::RankSet;
use rankscope_analysis::pairing::{Postings, filter_hides_messages};
use rankscope_format::definition::CommKind;
use rankscope_format::functions::Api;
use rankscope_format::ledger::{Definitions, Direction, Message};
use rankscope_trace::{Rank, Route};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// In place of a rank's index, for an end at which no arrow can be.
const UNSEEN: u64 = u64::MAX;

pub struct Survey<'a> {
    pub ranks: Vec<Surveyed<'a>>,
    pub notes: notes::Reader,
    pub warnings: Vec<String>,
}

pub struct Surveyed<'a> {
    pub rank: &'a Rank,
    /// Later than the source's, if the log is live.
    pub definitions: Definitions,
    /// In world time. From then on, a send or a receive of its may be missing.
    whole_until: u64,
}

/// Why a send or a receive takes no part in pairing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unpaired {
    Filtered,
    AfterGap,
    UnknownComm,
    Outsider,
}

#[derive(Default)]
struct Surveyor {
    pairing: Pairing,
    notebook: Notebook,
    unpaired: BTreeMap<Unpaired, BTreeSet<u32>>,
}

impl<'a> Survey<'a> {
    pub fn of(source: &Source<'a>, cut: &Cut) -> io::Result<Self> {
        let (mut surveyor, mut ranks) = (Surveyor::default(), Vec::new());
        for (rank, history) in source.world.ranks.iter().zip(source.histories) {
            if cut.includes(rank.rank) {
                ranks.push(surveyor.read(
                    source,
                    rank,
                    &history.ledger.definitions,
                    ranks.len() as u64,
                    cut,
                ));
            }
        }
        let (Surveyor { pairing, mut notebook, unpaired }, mut arrow) = (surveyor, 0);
        let sure = |[index, call, time]: Name| {
            let surveyed: &Surveyed = ranks.get(index as usize)?;
            (time < surveyed.whole_until).then_some((surveyed.rank.rank, call, time))
        };
        pairing.each_pair(|send, receive| {
            if let (Some((sender, posting, sent)), Some((receiver, ending, completed))) =
                (sure(send), sure(receive))
                && sent.max(completed) <= cut.to
            {
                arrow += 1;
                notebook.departure(sender, posting, arrow);
                notebook.arrival(receiver, ending, Arrival { arrow, sent, completed });
            }
        })?;
        Ok(Self {
            ranks,
            notes: notebook.read()?,
            warnings: unpaired.into_iter().filter_map(warning).collect(),
        })
    }
}

impl Surveyor {
    fn read<'a>(
        &mut self,
        source: &Source,
        rank: &'a Rank,
        definitions: &Definitions,
        index: u64,
        cut: &Cut,
    ) -> Surveyed<'a> {
        let (mut routes, mut last_shown) = (FxHashMap::default(), None);
        let [hides_mpi, hides_ccl] =
            [Api::Mpi, Api::Ccl].map(|api| filter_hides_messages(&rank.identity, api));
        let find = |&(comm, peer, direction): &_| -> Result<(Route, CommKind), _> {
            // A retired communicator lacks all of its messages here, so it shifts no other pair.
            let kind = definitions.comms.get(&comm).ok_or(Unpaired::UnknownComm)?.comm.kind;
            if if kind == CommKind::Ccl { hides_ccl } else { hides_mpi } {
                return Err(Unpaired::Filtered);
            }
            let route = source.membership.route(rank.rank, definitions, comm, peer, direction);
            route.map(|route| (route, kind)).ok_or(Unpaired::Outsider)
        };
        let mut postings = Postings::new(|message: &Message, is_freed: bool| {
            let message =
                &Message { completed: message.completed.filter(|_| !is_freed), ..*message };
            let posted = rank.world_time(message.posted.time);
            let completed = message.completed.map(|done| (done.call, rank.world_time(done.time)));
            // A later one can have no arrow, and changes the place of none that can.
            if posted > cut.to {
                return;
            }
            let is_early = completed.is_some_and(|(_, time)| time < cut.from);
            let is_shown = !message.is_paused && !is_early;
            if is_shown {
                self.notebook.posted(rank.rank, message);
                last_shown = last_shown.max(Some(message.posted.time));
            }
            let name =
                |(call, time)| if message.is_paused { [UNSEEN; 3] } else { [index, call, time] };
            match (
                *routes
                    .entry((message.comm, message.peer, message.direction))
                    .or_insert_with_key(find),
                message.direction,
            ) {
                (Err(cause), _) => {
                    _ = is_shown && self.unpaired.entry(cause).or_default().insert(rank.rank)
                }
                (Ok((route, _)), Direction::Sent) if posted < cut.from => {
                    self.pairing.count(route, message)
                }
                (Ok((route, _)), Direction::Sent) => {
                    self.pairing.add(route, message, name((message.posted.call, posted)))
                }
                // NCCL's receives only enqueue, and may end long before their sends.
                (Ok((route, kind)), _) if is_early && kind != CommKind::Ccl => {
                    self.pairing.count(route, message)
                }
                (Ok((route, _)), _) => {
                    let seen = completed.filter(|_| !message.ends_paused);
                    self.pairing.add(route, message, seen.map_or([UNSEEN; 3], name));
                }
            }
        });
        let history = rank.replay(&mut postings);
        let first_loss = postings.finish(&history);
        if first_loss.is_some() && last_shown >= first_loss {
            self.unpaired.entry(Unpaired::AfterGap).or_default().insert(rank.rank);
        }
        let whole_until = first_loss.map_or(u64::MAX, |time| rank.world_time(time));
        Surveyed { rank, definitions: history.ledger.definitions, whole_until }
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
