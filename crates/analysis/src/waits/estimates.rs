//! Estimates the waiting in NCCL operations that have no GPU times, from when the hosts called them.
//!
//! An operation cannot end before its partners have called theirs. But its host does not wait for
//! that, and may be many steps ahead of its GPU. A peer that only waits for its own GPU more often
//! is then last to every call, and holds nobody up.
//!
//! So a party's lead over its partners counts only if they have caught up by its next step, which
//! is what happens when its host has had to wait. And only the lead's longest delay counts, since
//! a partner that falls behind a little with each call may be keeping pace with its GPU.

use super::Reason;
use super::booking::{Basis, Wait};
use super::engine::Engine;
use super::keepers::Keeper;
use super::step::{Exchange, Needs, Part, PartyId, SiteIndex, Step};
use std::collections::VecDeque;

/// No GPU's queue holds more launches, so the partners of these are not in the recording.
const LONGEST_LEAD: usize = 1 << 14;

/// A party's operations on one communicator, since its partners had last called all of theirs.
pub struct Lead {
    comm: u64,
    open: VecDeque<Untimed>,
    /// When the partners of those that are over had come.
    relieved: u64,
    longest: Option<(u64, Untimed, Keeper)>,
}

#[derive(Clone, Copy)]
struct Untimed {
    exchange: Exchange,
    site: SiteIndex,
    since: u64,
    /// The party's time in communication by then.
    booked: u64,
}

impl Engine<'_> {
    pub fn begin_untimed(&mut self, step: &Step, exchange: Exchange) {
        let Some(account) = &mut self.accounts[step.party as usize] else { return };
        let booked = account.lose_sight_of(exchange.id, step.time);
        let exchange = self.renumbered(step.party, exchange);
        let (comm, leads) = (exchange.comm, &mut self.leads[step.party as usize]);
        match exchange.part {
            // Its GPU has yet to make what it sends, so an early call does not mean that it waits.
            Part::Send(envelope, _, protocol) => {
                self.messages.end_send(comm, envelope, exchange.id, protocol);
            }
            Part::Receive(..) | Part::Collective { .. } => {
                let place = leads.iter().position(|lead| lead.comm == comm).unwrap_or_else(|| {
                    leads.push(Lead { comm, open: VecDeque::new(), relieved: 0, longest: None });
                    leads.len() - 1
                });
                let untimed = Untimed { exchange, site: step.site, since: step.time, booked };
                leads[place].open.push_back(untimed);
            }
            Part::Probe(_) | Part::Unseen => {}
        }
    }

    /// Books the wait of each lead that the party has lost by `step`.
    #[cold]
    pub fn settle_leads(&mut self, step: &Step) {
        let mut leads = std::mem::take(&mut self.leads[step.party as usize]);
        leads.retain_mut(|lead| {
            self.shorten(step.party, lead);
            let is_over = lead.open.is_empty();
            if is_over && lead.relieved <= step.time {
                self.book_lead(step, lead);
            }
            !is_over
        });
        self.leads[step.party as usize] = leads;
    }

    /// Ends the operations whose partners have come, or never will.
    fn shorten(&mut self, party: PartyId, lead: &mut Lead) {
        // Operations are called in order, so the partners of those before it were lost.
        let is_overtaken = lead.open.back().is_some_and(|last| {
            matches!(last.exchange.part, Part::Collective { needs: Needs::Everyone, .. })
                && self.is_ready(last.exchange) == Some(true)
        });
        let gives_up = is_overtaken || lead.open.len() > LONGEST_LEAD;
        while let Some(&first) = lead.open.front() {
            let is_ready = self.is_ready(first.exchange);
            if is_ready == Some(false) && !gives_up {
                break;
            }
            lead.open.pop_front();
            let keeper = self.end_untimed(party, first).filter(|_| is_ready == Some(true));
            let Some(keeper) = keeper else { continue };
            let since = first.since.max(lead.relieved);
            let delay = keeper.arrival.time.saturating_sub(since);
            lead.relieved = since.max(keeper.arrival.time);
            if lead.longest.as_ref().is_none_or(|(longest, ..)| delay > *longest) {
                lead.longest = Some((delay, Untimed { since, ..first }, keeper));
            }
        }
    }

    /// Whether its partners have called theirs. None if that cannot be told.
    fn is_ready(&self, Exchange { id, comm, part }: Exchange) -> Option<bool> {
        match part {
            Part::Collective { number, needs, .. } => {
                Some(self.meetings.is_ready(comm, number, needs))
            }
            _ => self.messages.has_send(comm, part.envelope()?, id),
        }
    }

    fn end_untimed(&mut self, party: PartyId, untimed: Untimed) -> Option<Keeper> {
        let Untimed { exchange: Exchange { id, comm, part }, since, .. } = untimed;
        let (arrival, reason) = match part {
            Part::Collective { number, needs, .. } => {
                if self.meetings.is_ready(comm, number, needs) {
                    self.pass(comm, number, needs);
                }
                (
                    self.meetings.leave(comm, number, needs, since, since)?.arrival,
                    Reason::Collective,
                )
            }
            _ => {
                let (send, _) =
                    self.messages.end_receive(party, comm, part.envelope()?, id, u64::MAX)?;
                (send, Reason::LateSender)
            }
        };
        (arrival.party != party).then(|| Keeper::paired(arrival, reason))
    }

    fn book_lead(&mut self, step: &Step, lead: &mut Lead) {
        let Some((_, Untimed { site, since, booked, .. }, keeper)) = lead.longest.take() else {
            return;
        };
        let Some(account) = &self.accounts[step.party as usize] else { return };
        let relief = keeper.arrival.time;
        let wait = account.estimate(since, relief, booked);
        if wait > 0 {
            let is_in_doubt = self.clock_error(keeper.arrival.party, step.party) > wait / 2;
            let basis = if is_in_doubt { Basis::UnalignedHostTimes } else { Basis::HostTimes };
            let wait = Wait { since, relief, end: relief, wait, transfer: 0, basis };
            self.book(&Step { time: relief, site, ..*step }, wait, Some(keeper));
        }
    }
}
