//! Estimates the waiting in NCCL operations that have no GPU times, from when the hosts called them.
//!
//! An operation cannot end before its partners have called theirs. But its host does not wait for
//! that, and may be many steps ahead of its GPU. A peer that only waits for its own GPU more often
//! is then last to every call, and holds nobody up.
//!
//! So a group's lead over its partners counts only if they have caught up by its next event, which
//! is what happens when its host has had to wait. And only the lead's longest delay counts, since
//! a partner that falls behind a little with each call may be keeping pace with its GPU.

use super::WaitState;
use super::accounts::{AccountInput, Partner};
use super::causes::{WaitCause, late_member};
use super::finder::WaitFinder;
use crate::slots::Slot;
use rankscope_model::RunningTime;
use rankscope_model::matching::{Match, Matcher};
use rankscope_model::stream::{
    Dependency, Event, EventHeader, Exchange, GroupIndex, Part, SiteIndex, Waiter,
};
use std::collections::VecDeque;

/// No GPU's queue holds more launches, so the partners of these are not in the recording.
const LONGEST_LEAD: usize = 1 << 14;

/// A group's operations on one communicator, since its partners had last called all of theirs.
#[derive(Default)]
pub struct Lead<'a> {
    comm: u64,
    open: VecDeque<Untimed<'a>>,
    /// When the partners of those that are over had come.
    released: RunningTime,
    longest: Option<(u64, Untimed<'a>, WaitCause<'a>)>,
}

struct Untimed<'a> {
    waiter: Waiter,
    exchange: Exchange,
    site: SiteIndex,
    since: RunningTime,
    /// Where the accounts keep the group's time in communication by then.
    booked: Slot<'a>,
}

impl<'a> WaitFinder<'a> {
    pub fn begin_untimed(
        &mut self,
        event: &Event,
        exchange: Exchange,
        matcher: &mut Matcher<Self>,
    ) {
        let group = &mut self.groups[event.group as usize];
        let Some(waiter) = group.next_untimed else { return };
        let booked = self.slots.untimed.take();
        self.accounts.send(AccountInput::Untimed {
            event: event.header(),
            exchange: exchange.id,
            booked: booked.id,
        });

        let (comm, leads) = (exchange.comm, &mut group.untimed);
        match exchange.part {
            // Its GPU has yet to make what it sends, so an early call does not mean that it waits.
            Part::Send(..) => matcher.end(event.group, exchange, None, |_| {}),
            Part::Receive(..) | Part::Collective { .. } => {
                let index = leads.iter().position(|lead| lead.comm == comm).unwrap_or_else(|| {
                    leads.push(Lead { comm, ..Lead::default() });
                    leads.len() - 1
                });
                let untimed =
                    Untimed { waiter, exchange, site: event.site, since: event.time, booked };
                leads[index].open.push_back(untimed);
            }
            Part::Probe(..) | Part::Unmatched | Part::Window(..) | Part::Key => {}
        }
    }

    /// Books the wait of each lead that the group has lost by `event`.
    #[cold]
    pub fn estimate_waits(&mut self, event: &Event, matcher: &mut Matcher<Self>) {
        let mut leads = std::mem::take(&mut self.groups[event.group as usize].untimed);
        leads.retain_mut(|lead| {
            Self::shorten(event.group, lead, matcher);
            let is_over = lead.open.is_empty();
            if is_over && lead.released <= event.time {
                self.book_lead(event, lead);
            }
            !is_over
        });
        self.groups[event.group as usize].untimed = leads;
    }

    /// Ends the operations whose partners have come, or never will.
    fn shorten(group: GroupIndex, lead: &mut Lead<'a>, matcher: &mut Matcher<Self>) {
        // Operations are called in order, so the partners of those before it were lost.
        let is_overtaken = lead.open.back().is_some_and(|last| {
            matches!(last.exchange.part, Part::Collective { dependency: Dependency::Mutual, .. })
                && matcher.is_ready(last.exchange) == Some(true)
        });
        let gives_up = is_overtaken || lead.open.len() > LONGEST_LEAD;
        while let Some(first) = lead.open.pop_front() {
            let is_ready = matcher.is_ready(first.exchange);
            if is_ready == Some(false) && !gives_up {
                return lead.open.push_front(first);
            }
            let cause =
                Self::end_untimed(group, &first, matcher).filter(|_| is_ready == Some(true));
            let Some(cause) = cause else { continue };
            let since = first.since.max(lead.released);
            let delay = cause.arrival.time.since(since);
            lead.released = since.max(cause.arrival.time);
            if lead.longest.as_ref().is_none_or(|(longest, ..)| delay > *longest) {
                lead.longest = Some((delay, Untimed { since, ..first }, cause));
            }
        }
    }

    fn end_untimed(
        group: GroupIndex,
        untimed: &Untimed,
        matcher: &mut Matcher<Self>,
    ) -> Option<WaitCause<'a>> {
        let mut cause = None;
        matcher.end(group, untimed.exchange, None, |found| {
            cause = match found {
                Match::Receive { send, .. } => Some(WaitCause::new(send, WaitState::LateSender)),
                Match::Collective { dependency, members, .. } => {
                    let late = late_member(members, dependency, untimed.since, untimed.since);
                    late.map(|arrival| WaitCause::new(arrival.clone(), WaitState::Collective))
                }
                Match::Send { .. }
                | Match::Probe { .. }
                | Match::Window { .. }
                | Match::Key { .. } => None,
            }
        });
        cause.filter(|cause| cause.arrival.group != group)
    }

    fn book_lead(&mut self, event: &Event, lead: &mut Lead) {
        let Some((_, untimed, cause)) = lead.longest.take() else { return };
        let Untimed { waiter, site, since, booked, .. } = untimed;
        let (released, clock_error) =
            (cause.arrival.time, self.clock_error(cause.arrival.group, event.group));
        let event = EventHeader { time: released, site, ..event.header() };
        self.accounts.send(AccountInput::WaitedFor(Partner::of(&cause, released)));
        self.accounts.send(AccountInput::Estimate {
            event,
            waiter,
            since,
            booked: booked.id,
            clock_error,
        });
    }
}
