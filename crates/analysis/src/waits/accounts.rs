//! Keeps each location group's account, from what the [finder](super::finder) reports.

use super::account::{Account, GroupTotals};
use super::booking::{Basis, BookedWait, Wait};
use super::causes::WaitCause;
use super::comparisons::Comparisons;
use super::critical_path::PathInput;
use super::lateness::{Progress, Share};
use super::path::PathActivity;
use super::roles::Idleness;
use super::{Period, SiteTotals, TimeBins, WaitState};
use crate::batches::BatchSender;
use crate::slots::{BySlot, SlotId};
use rankscope_format::event::FrameId;
use rankscope_model::stream::{Blocked, EventHeader, GroupIndex, SiteIndex, Waiter};
use rankscope_model::{Model, RunningTime};
use rustc_hash::{FxHashMap, FxHashSet};

/// An `overhead` is the time in calls since the group's last event, that no event stands for.
pub enum AccountInput {
    /// An event that posts nothing.
    Pass {
        event: EventHeader,
        overhead: u64,
    },
    /// It posts the exchange with this id, or else enters a wait. Its progress is to be kept as `mark`.
    Arrive {
        event: EventHeader,
        overhead: u64,
        exchange: Option<u64>,
        mark: SlotId,
    },
    /// That was a collective whose members all leave together.
    JoinAll {
        event: EventHeader,
        comm: u64,
        mark: SlotId,
    },
    /// A group's progress is to be kept as it stands.
    Mark(GroupIndex, SlotId),
    Gap {
        event: EventHeader,
        overhead: u64,
        since: RunningTime,
    },
    Pause {
        event: EventHeader,
        overhead: u64,
        is_paused: bool,
    },
    /// An operation has no end on the GPU. The group's time in communication is to be kept as `booked`.
    Untimed {
        event: EventHeader,
        exchange: u64,
        booked: SlotId,
    },
    /// Comes just before a `Return` that waited, and before each `Estimate`.
    WaitedFor(Partner),
    Return {
        event: EventHeader,
        blocked: Blocked,
        exchange: u64,
        end: RunningTime,
    },
    Estimate {
        event: EventHeader,
        waiter: Waiter,
        since: RunningTime,
        booked: SlotId,
        clock_error: u64,
    },
}

/// A [`WaitCause`], with the moment at which it let the call go on.
#[derive(Clone, Copy)]
pub struct Partner {
    pub arrival: EventHeader,
    pub mark: SlotId,
    pub state: WaitState,
    pub together: Option<u64>,
    pub released: RunningTime,
}

pub struct Accounts<'a> {
    model: &'a Model,
    pub period: Period,
    /// Whether waits are traced to their root causes.
    pub blames: bool,
    pub groups: Vec<GroupState>,
    pub marks: BySlot<Mark>,
    booked: BySlot<u64>,
    partner: Option<Partner>,
    pub sites: Vec<SiteTotals>,
    call_paths: CallPaths,
    pub critical_path: BatchSender<PathInput>,
    pub on_wait: Option<&'a mut (dyn FnMut(BookedWait) + Send)>,
    /// For each group and communicator: its progress at its last two collectives.
    pub at_collectives: Comparisons<(GroupIndex, u64)>,
    /// For each waiter, group waited for and site: the progress of both when that last happened.
    pub at_waits: Comparisons<(GroupIndex, GroupIndex, SiteIndex)>,
    /// Each root cause, with a group that has waited because of it.
    pub victims: FxHashSet<(GroupIndex, GroupIndex)>,
    /// Kept for its allocation.
    pub shares: Vec<Share>,
    pub causeless_ns: u64,
}

/// The waiting in calls. The frame is the default one where the path is not known.
pub type CallPaths = FxHashMap<(GroupIndex, SiteIndex, FrameId), u64>;

pub struct GroupState {
    /// None until its first event.
    pub account: Option<Account>,
    /// When the last gap in its log ended, or 0.
    pub gap_end: RunningTime,
    is_paused: bool,
    work_before: u64,
    idleness: Idleness,
}

/// How far a group had got at one of its postings.
#[derive(Default)]
pub struct Mark {
    pub progress: Progress,
    /// The same when the communicator's members last left a collective together.
    pub at_last_collective: Progress,
}

pub struct ClosedAccounts {
    /// By the group's index. None for one that never communicated.
    pub totals: Vec<Option<GroupTotals>>,
    pub sites: Vec<SiteTotals>,
    pub call_paths: CallPaths,
    pub dropped_comparisons: u64,
    /// Waiting whose root cause the late group had forgotten.
    pub causeless_ns: u64,
}

impl Partner {
    pub fn of(cause: &WaitCause, released: RunningTime) -> Self {
        let &WaitCause { ref arrival, state, together, .. } = cause;
        Self { arrival: arrival.header(), mark: arrival.mark.id, state, together, released }
    }
}

impl<'a> Accounts<'a> {
    /// `groups` has each one's work before its log begins, and its role.
    pub fn new(
        model: &'a Model,
        period: Period,
        groups: Vec<(u64, Idleness)>,
        blames: bool,
        critical_path: BatchSender<PathInput>,
        on_wait: Option<&'a mut (dyn FnMut(BookedWait) + Send)>,
    ) -> Self {
        let state = |(work_before, idleness)| GroupState {
            account: None,
            gap_end: RunningTime::ZERO,
            is_paused: false,
            work_before,
            idleness,
        };
        Self {
            model,
            period,
            blames,
            groups: groups.into_iter().map(state).collect(),
            marks: BySlot::default(),
            booked: BySlot::default(),
            partner: None,
            sites: vec![SiteTotals::default(); model.global_defs().sites.len()],
            call_paths: CallPaths::default(),
            critical_path,
            on_wait,
            at_collectives: Comparisons::new(),
            at_waits: Comparisons::new(),
            victims: FxHashSet::default(),
            shares: Vec::new(),
            causeless_ns: 0,
        }
    }

    #[inline]
    pub fn take(&mut self, input: AccountInput) {
        match input {
            AccountInput::Pass { event, overhead } => {
                self.account_at(event).add_overhead(event.time, overhead)
            }
            AccountInput::Arrive { event, overhead, exchange, mark } => {
                self.arrive(event, overhead, exchange, mark)
            }
            AccountInput::JoinAll { .. } if !self.blames => {}
            AccountInput::JoinAll { event, comm, mark } => {
                let [before, latest] = self.at_collectives.at((event.group, comm), event.time);
                let mark = self.marks.entry(mark);
                *before = std::mem::replace(latest, mark.progress.clone());
                mark.at_last_collective = before.clone();
            }
            AccountInput::Mark(group, mark) => {
                let account = self.groups[group as usize].account.as_ref();
                let progress = account.map(|it| it.progress.clone()).unwrap_or_default();
                *self.marks.entry(mark) = Mark { progress, ..Mark::default() };
                self.critical_path.send(PathInput::Mark(group, mark));
            }
            AccountInput::Gap { event, overhead, since } => self.gap(event, overhead, since),
            AccountInput::Pause { event, overhead, is_paused } => {
                self.pause(event, overhead, is_paused)
            }
            AccountInput::Untimed { event, exchange, booked } => {
                *self.booked.entry(booked) =
                    self.account_at(event).begin_untimed(exchange, event.time)
            }
            AccountInput::WaitedFor(partner) => self.partner = Some(partner),
            AccountInput::Return { event, blocked, exchange, end } => {
                self.returned(event, blocked, exchange, end)
            }
            AccountInput::Estimate { event, waiter, since, booked, clock_error } => {
                self.estimate(event, waiter, since, self.booked[booked], clock_error)
            }
        }
    }

    /// Opens it at its group's first event, and afresh at the first that all logs cover.
    #[inline]
    fn account_at(&mut self, EventHeader { time, group: index, .. }: EventHeader) -> &mut Account {
        let (period, group) = (self.period, &mut self.groups[index as usize]);
        let account = group.account.get_or_insert_with(|| {
            // A trimmed log does not show when the run began.
            let begin = if period.start == RunningTime::ZERO { time } else { RunningTime::ZERO };
            let excused = group.idleness.excused(period.time_of(TimeBins::BINS).since(begin));
            let mut account = Account::open(time, group.work_before, excused);
            if group.is_paused {
                account.pause(time);
            }
            self.critical_path.send(PathInput::Begin(index, time));
            account
        });
        if account.totals.begin < period.start && period.has(time) {
            account.reopen(period.start);
            self.critical_path.send(PathInput::Begin(index, period.start));
        }
        account
    }

    #[inline]
    fn arrive(&mut self, event: EventHeader, overhead: u64, exchange: Option<u64>, mark: SlotId) {
        if exchange.is_some() && self.period.has(event.time) {
            self.sites[event.site as usize].pace.add(self.period, event.time, 1);
        }
        let account = self.account_at(event);
        account.add_overhead(event.time, overhead);
        account.arrive(event, exchange.unwrap_or(0));
        let work = PathActivity::work(event.group, event.site).unless(account.is_paused());
        *self.marks.entry(mark) = Mark { progress: account.progress.clone(), ..Mark::default() };
        self.critical_path.send(PathInput::Arrive(work, event.time, mark));
    }

    #[inline]
    fn returned(&mut self, event: EventHeader, blocked: Blocked, exchange: u64, end: RunningTime) {
        let (partner, period) = (self.partner.take(), self.period);
        let account = self.account_at(event);
        let (wait, transfer) =
            account.measure(event, exchange, blocked, partner.map(|it| it.released));
        if wait > 0 && period.has(event.time) && !account.is_paused() {
            let waited =
                self.call_paths.entry((event.group, event.site, blocked.path)).or_default();
            *waited = waited.saturating_add(wait);
        }
        let (waiter, since) = (Waiter::of(event, blocked), blocked.since);
        self.book(
            event,
            Wait {
                waiter,
                since,
                end,
                wait,
                transfer,
                basis: Basis::Measured,
                has_unseen_partner: blocked.has_unseen_partner,
            },
            partner,
        );
    }

    /// `event` is at the moment at which the partner came.
    #[cold]
    fn estimate(
        &mut self,
        event: EventHeader,
        waiter: Waiter,
        since: RunningTime,
        booked: u64,
        clock_error: u64,
    ) {
        let (partner, account) = (self.partner.take(), &self.groups[event.group as usize].account);
        let wait =
            account.as_ref().map_or(0, |account| account.estimate(since, event.time, booked));
        if wait > 0 {
            let basis =
                if clock_error > wait / 2 { Basis::UnalignedHostTimes } else { Basis::HostTimes };
            self.book(
                event,
                Wait {
                    waiter,
                    since,
                    end: event.time,
                    wait,
                    transfer: 0,
                    basis,
                    has_unseen_partner: false,
                },
                partner,
            );
        }
    }

    #[cold]
    fn gap(&mut self, event: EventHeader, overhead: u64, since: RunningTime) {
        for index in self.model.global_defs().groups_beside(event.group) {
            let group = &mut self.groups[index as usize];
            group.gap_end = event.time;
            let Some(account) = &mut group.account else { continue };
            account.add_gap(since, event.time);
            if index == event.group {
                account.add_overhead(event.time, overhead);
            }
        }
    }

    #[cold]
    fn pause(&mut self, event: EventHeader, overhead: u64, is_paused: bool) {
        for index in self.model.global_defs().groups_beside(event.group) {
            let group = &mut self.groups[index as usize];
            group.is_paused = is_paused;
            let Some(account) = &mut group.account else { continue };
            if is_paused {
                account.add_overhead(event.time, overhead);
                account.pause(event.time);
            } else {
                let work = PathActivity::work(index, event.site).unless(account.is_paused());
                self.critical_path.send(PathInput::Extend(work, event.time));
                account.catch_up(event.time, event.site);
                account.resume();
            }
        }
    }

    pub fn close(mut self) -> ClosedAccounts {
        let close = |(index, group): (GroupIndex, GroupState)| {
            let mut account = group.account?;
            account.resume();
            self.critical_path.send(PathInput::End(index, account.totals.end));
            Some(account.close()).filter(|it| it.span() > 0 && it.begin >= self.period.start)
        };
        ClosedAccounts {
            totals: (0..).zip(self.groups).map(close).collect(),
            sites: self.sites,
            call_paths: self.call_paths,
            dropped_comparisons: self.at_collectives.dropped + self.at_waits.dropped,
            causeless_ns: self.causeless_ns,
        }
    }
}
