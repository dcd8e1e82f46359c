//! One rank's sends and receives. Those that reach into the window are kept, and the rest can be
//! read again.

use super::Cut;
use rankscope_analysis::pairing::{Postings, filter_hides_messages};
use rankscope_format::definition::CommKind;
use rankscope_format::functions::Api;
use rankscope_format::ledger::{Definitions, Message};
use rankscope_trace::{Membership, Rank, Route};

pub struct Ends<'a> {
    pub rank: &'a Rank,
    pub definitions: Definitions,
    /// Sorted by the call that posted them.
    pub in_window: Vec<Message>,
    /// The order of the last that was posted by the window's end. Later ones can have no arrow,
    /// and change the place of none that can.
    last_order: u64,
    whole_until: Option<u64>,
    hides_mpi: bool,
    hides_ccl: bool,
}

/// Why a send or a receive takes no part in pairing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unpaired {
    Filtered,
    AfterGap,
    UnknownComm,
    Outsider,
}

impl<'a> Ends<'a> {
    pub fn read(rank: &'a Rank, cut: &Cut) -> Self {
        let (mut in_window, mut last_order) = (Vec::new(), 0);
        let mut postings = Postings::new(|message: &Message, is_freed: bool| {
            if rank.world_time(message.posted.time) > cut.to {
                return;
            }
            last_order = message.order.max(last_order);
            let is_shown = !message.is_paused
                && message.completed.is_none_or(|done| cut.from <= rank.world_time(done.time));
            if is_shown {
                in_window.push(as_seen(message, is_freed));
            }
        });
        let history = rank.replay(&mut postings);
        let whole_until = postings.finish(&history);
        in_window.sort_unstable_by_key(|message| (message.posted.call, message.direction));
        in_window.shrink_to_fit();

        let [hides_mpi, hides_ccl] =
            [Api::Mpi, Api::Ccl].map(|api| filter_hides_messages(&rank.identity, api));
        let definitions = history.ledger.definitions;
        Self { rank, definitions, in_window, last_order, whole_until, hides_mpi, hides_ccl }
    }

    /// Hands over all that can be paired, up to the window's end. False if the log has lost its
    /// start, as a live one may have since it was first read.
    pub fn read_again(
        &self,
        membership: &Membership,
        mut take: impl FnMut(Route, &Message),
    ) -> bool {
        let mut postings = Postings::new(|message: &Message, is_freed: bool| {
            if message.order <= self.last_order
                && let Ok(route) = self.route(membership, message)
            {
                take(route, &as_seen(message, is_freed));
            }
        });
        let history = self.rank.replay(&mut postings);
        postings.finish(&history) != Some(0)
    }

    pub fn route(&self, membership: &Membership, message: &Message) -> Result<Route, Unpaired> {
        let &Message { comm, peer, direction, posted, .. } = message;
        if self.whole_until.is_some_and(|time| posted.time >= time) {
            return Err(Unpaired::AfterGap);
        }
        // A retired communicator lacks all of its messages here, so it shifts no other pair.
        let kind = self.definitions.comms.get(&comm).ok_or(Unpaired::UnknownComm)?.comm.kind;
        let is_filtered = if kind == CommKind::Ccl { self.hides_ccl } else { self.hides_mpi };
        if is_filtered {
            return Err(Unpaired::Filtered);
        }
        let route = membership.route(self.rank.rank, &self.definitions, comm, peer, direction);
        route.ok_or(Unpaired::Outsider)
    }
}

fn as_seen(message: &Message, is_freed: bool) -> Message {
    Message { completed: message.completed.filter(|_| !is_freed), ..*message }
}
