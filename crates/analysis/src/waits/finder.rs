//! Takes the matched events of all ranks in order, and finds what each call waited for.
//!
//! The accounts, the critical path and the replay each keep their own part of a posting's mark, on
//! their own threads. Here a mark is only the number under which they keep it.

use super::accounts::{AccountInput, Partner};
use super::causes::WaitCause;
use super::estimates::Lead;
use super::links::Links;
use super::starvation::Starvation;
use super::{Period, WaitState};
use crate::batches::BatchSender;
use crate::replay::{Link, RENDEZVOUS, ReplayInput, Returned};
use crate::slots::{Slot, SlotPool};
use rankscope_model::Model;
use rankscope_model::matching::{Match, Matcher, Posting};
use rankscope_model::stream::{
    Completion, Consumer, Dependency, Event, EventKind, Exchange, FINALIZE, Part, SizeClass, Waiter,
};

/// A group's posting, as the one that waits for it sees it.
pub type Arrival<'a> = Posting<Slot<'a>>;

pub struct WaitFinder<'a> {
    pub model: &'a Model,
    period: Period,
    pub slots: &'a Slots,
    pub accounts: BatchSender<AccountInput>,
    pub replay: BatchSender<ReplayInput>,
    pub groups: Vec<GroupState<'a>>,
    pub links: Links,
    pub starvation: Starvation<'a>,
    /// The largest size of which a send has ended before its receive was posted.
    pub largest_buffered: SizeClass,
    /// Of the call that is ending: the largest of its exchanges, and the latest that it has waited for.
    pub largest: SizeClass,
    cause: Option<WaitCause<'a>>,
}

#[derive(Default)]
pub struct Slots {
    pub marks: SlotPool,
    collectives: SlotPool,
    pub untimed: SlotPool,
}

#[derive(Default)]
pub struct GroupState<'a> {
    /// When it last entered a wait after some work.
    pub last_wait: Option<Arrival<'a>>,
    pub untimed: Vec<Lead<'a>>,
    pub next_untimed: Option<Waiter>,
    is_paused: bool,
    /// The accounts have been told of one of its events from the time that all logs cover.
    is_open: bool,
}

/// Of those that have joined a collective.
#[derive(Default)]
pub struct Members<'a> {
    /// Where the replay keeps their arrivals.
    pub arrivals: Option<Slot<'a>>,
    /// The first two that are starved, so that each has one other than itself.
    pub starved: Vec<Arrival<'a>>,
}

impl<'a> WaitFinder<'a> {
    pub fn new(
        model: &'a Model,
        period: Period,
        slots: &'a Slots,
        is_starved: Vec<bool>,
        accounts: BatchSender<AccountInput>,
        replay: BatchSender<ReplayInput>,
    ) -> Self {
        Self {
            model,
            period,
            slots,
            accounts,
            replay,
            groups: model.global_defs().groups.iter().map(|_| GroupState::default()).collect(),
            links: Links::default(),
            starvation: Starvation::new(is_starved),
            largest_buffered: 0,
            largest: 0,
            cause: None,
        }
    }

    #[inline]
    fn is_counted(&self, event: &Event) -> bool {
        self.period.has(event.time) && !self.groups[event.group as usize].is_paused
    }

    /// For an event that posts nothing.
    #[inline]
    fn pass(&mut self, event: &Event) {
        if event.overhead > 0 && self.is_counted(event) {
            self.replay.send(ReplayInput::Overhead(event.group, event.overhead));
        }
        let group = &mut self.groups[event.group as usize];
        if event.overhead > 0 || !group.is_open {
            group.is_open |= self.period.has(event.time);
            self.accounts
                .send(AccountInput::Pass { event: event.header(), overhead: event.overhead });
        }
    }

    #[inline]
    fn arrive(&mut self, whole: &Event, exchange: Option<u64>) -> Slot<'a> {
        let (slot, event, overhead) = (self.slots.marks.take(), whole.header(), whole.overhead);
        self.accounts.send(AccountInput::Arrive { event, overhead, exchange, mark: slot.id });
        let overhead = if self.is_counted(whole) { overhead } else { 0 };
        self.replay.send(ReplayInput::Arrive { event, overhead, mark: slot.id });
        slot
    }

    #[cold]
    fn pause(&mut self, event: &Event, is_paused: bool) {
        for group in self.model.global_defs().groups_beside(event.group) {
            self.groups[group as usize].is_paused = is_paused;
        }
        let (overhead, event) = (event.overhead, event.header());
        self.accounts.send(AccountInput::Pause { event, overhead, is_paused });
    }
}

impl<'a> Consumer for WaitFinder<'a> {
    type Mark = Slot<'a>;
    type Summary = Members<'a>;

    #[inline]
    fn event(&mut self, event: &Event, matcher: &mut Matcher<Self>) {
        let group = &mut self.groups[event.group as usize];
        match event.kind {
            EventKind::Work(work) => self.replay.send(ReplayInput::Work(event.header(), work)),
            EventKind::NextUntimed(waiter) => group.next_untimed = Some(waiter),
            EventKind::Gap { since } => {
                let (overhead, event) = (event.overhead, event.header());
                self.accounts.send(AccountInput::Gap { event, overhead, since });
            }
            EventKind::Pause(is_paused) => self.pause(event, is_paused),
            EventKind::Post(_) | EventKind::ImmediateSend(_) => {
                if !group.untimed.is_empty() {
                    self.estimate_waits(event, matcher)
                }
            }
            EventKind::EnterWait => {
                let mark = self.arrive(event, None);
                self.groups[event.group as usize].last_wait =
                    Some(Posting::new(event, 0, mark.clone()));
                matcher.resume_collectives(event, mark);
            }
            EventKind::Untimed(exchange) => {
                self.pass(event);
                self.begin_untimed(event, exchange, matcher);
            }
            _ => self.pass(event),
        }
    }

    #[inline]
    fn posted(&mut self, event: &Event, exchange: Exchange) -> Slot<'a> {
        if exchange.part.size() >= RENDEZVOUS && !event.is_on_gpu() {
            self.replay.send(ReplayInput::PostLarge(event.header(), exchange.id));
        }
        self.arrive(event, Some(exchange.id))
    }

    fn joined(
        &mut self,
        all: &mut Members<'a>,
        whole: &Event,
        exchange: Exchange,
        slot: &Slot<'a>,
    ) {
        let (event, mark, is_first) = (whole.header(), slot.id, all.arrivals.is_none());
        if let Part::Collective { dependency: Dependency::Mutual, .. } = exchange.part {
            self.accounts.send(AccountInput::JoinAll { event, comm: exchange.comm, mark });
        }
        let collective = all.arrivals.get_or_insert_with(|| self.slots.collectives.take()).id;
        self.replay.send(ReplayInput::Join { event, mark, collective, is_first });
        if self.starvation.applies_to(event.group, event.is_on_gpu) && all.starved.len() < 2 {
            all.starved.push(Posting::new(whole, 0, slot.clone()));
        }
    }

    #[inline]
    fn matched(&mut self, call: &Completion, found: Match<Self>) {
        if let Some(cause) = self.wait_cause(call, found)
            && cause.arrival.group != call.event.group
            && self.cause.as_ref().is_none_or(|last| !cause.is_before(last))
        {
            self.cause = Some(cause);
        }
    }

    fn returned(&mut self, call @ &Completion { event, blocked, exchanges }: &Completion) {
        let (since, last) = (blocked.since, exchanges[exchanges.len() - 1]);
        let largest = std::mem::take(&mut self.largest);
        let cause = self.cause.take().map(|cause| (self.released_by(&cause, event), cause));
        let (released, cause) = cause.filter(|&(released, _)| released > since).unzip();
        let end = if last.comm == FINALIZE { released.unwrap_or(since) } else { event.time };
        if let Some((WaitCause { arrival, is_inferred, .. }, released)) =
            cause.as_ref().zip(released)
        {
            if *is_inferred {
                self.depend_on(call, arrival, Link::Other);
            }
            // Clocks that are bounded both ways err in opposite directions, which cancels out.
            if released == event.time && self.clock_error(arrival.group, event.group) == u64::MAX {
                let (partner, mark) = (arrival.time, arrival.mark.id);
                self.replay.send(ReplayInput::DoubtClocks { partner, mark, released, largest });
            }
        }
        let transfer = end.since(released.unwrap_or(since)).saturating_sub(blocked.no_core);
        // The file system may take any time.
        let is_on_file = |_: &Arrival| {
            self.model.global_defs().sites[event.site as usize].name.starts_with("MPI_File_")
        };
        let holder = self.starvation.holder(transfer);
        let (released, cause) =
            match holder.filter(|it| !is_on_file(it) && !blocked.has_unseen_partner) {
                Some(holder) => {
                    self.replay.send(ReplayInput::HeldBy(holder.group, transfer));
                    let is_collective = matches!(last.part, Part::Collective { .. });
                    let state =
                        if is_collective { WaitState::Collective } else { WaitState::LateSender };
                    (Some(end - blocked.no_core), cause.or(Some(WaitCause::new(holder, state))))
                }
                None => (released, cause),
            };
        if largest >= RENDEZVOUS && !event.is_on_gpu() {
            let exchange = exchanges.iter().max_by_key(|it| (it.part.size(), it.id));
            self.replay.send(ReplayInput::EndLarge(exchange.unwrap_or(&last).id));
        }
        let (is_counted, event) = (self.is_counted(event), event.header());
        self.replay.send(ReplayInput::Returned(Returned {
            event,
            blocked,
            end,
            largest,
            is_counted,
        }));
        if let Some((cause, released)) = cause.zip(released) {
            self.accounts.send(AccountInput::WaitedFor(Partner::of(&cause, released)));
        }
        self.accounts.send(AccountInput::Return { event, blocked, exchange: last.id, end });
    }
}
