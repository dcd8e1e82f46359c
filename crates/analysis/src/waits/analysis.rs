//! Takes the matched events of all ranks in order, and keeps each location group's account.

use super::account::{Account, Arrival, Mark};
use super::booking::{Basis, BookedWait, Wait};
use super::causes::WaitCause;
use super::comparisons::Comparisons;
use super::estimates::Lead;
use super::lateness::{Progress, Share};
use super::links::Links;
use super::path::PathActivity;
use super::roles::Idleness;
use super::starvation::Starvation;
use super::{Period, SiteTotals, TimeBins, WaitState};
use crate::replay::{Arrivals, Link, Replay};
use rankscope_format::event::FrameId;
use rankscope_model::matching::{Match, Matcher, Posting};
use rankscope_model::stream::{
    Completion, Consumer, Dependency, Event, EventKind, Exchange, FINALIZE, GroupIndex, Part,
    SiteIndex, SizeClass, Waiter,
};
use rankscope_model::{Model, RunningTime};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct WaitAnalysis<'a> {
    pub model: &'a Model,
    pub period: Period,
    /// The critical path is kept segment by segment from then on.
    pub keep_path_from: RunningTime,
    pub groups: Vec<GroupState>,
    pub sites: Vec<SiteTotals>,
    /// The waiting in calls. The frame is the default one where the path is not known.
    pub paths: FxHashMap<(GroupIndex, SiteIndex, FrameId), u64>,
    pub links: Links,
    pub replay: Replay<'a>,
    pub starvation: Starvation,
    pub on_wait: Option<&'a mut dyn FnMut(BookedWait)>,
    /// The largest size of which a send has ended before its receive was posted.
    pub largest_buffered: SizeClass,
    /// The latest so far of those that the call which is ending has waited for.
    pub cause: Option<WaitCause>,
    /// For each group and communicator: its progress at its last two collectives.
    pub at_collectives: Comparisons<(GroupIndex, u64)>,
    /// For each waiter, group waited for and site: the progress of both when that last happened.
    pub at_waits: Comparisons<(GroupIndex, GroupIndex, SiteIndex)>,
    /// Each root cause, with a group that has waited because of it.
    pub victims: FxHashSet<(GroupIndex, GroupIndex)>,
    /// Kept for its allocation.
    pub shares: Vec<Share>,
    /// Waiting whose root cause the late group had forgotten.
    pub causeless_ns: u64,
}

#[derive(Default)]
pub struct GroupState {
    /// None until its first event.
    pub account: Option<Account>,
    pub untimed: Vec<Lead>,
    pub next_untimed: Option<Waiter>,
    /// When the last gap in its log ended, or 0.
    pub gap_end: RunningTime,
    is_paused: bool,
    work_before: u64,
    idleness: Idleness,
}

#[derive(Clone)]
pub struct CollectiveMark {
    pub mark: Mark,
    /// The member's progress when the communicator's members last left a collective together.
    pub at_last_collective: Progress,
}

/// Of those that have joined a collective.
#[derive(Default)]
pub struct Members {
    pub arrivals: Arrivals,
    /// The first two that are starved, so that each has one other than itself.
    pub starved: Vec<Arrival>,
}

impl GroupState {
    pub fn new(work_before: u64, idleness: Idleness) -> Self {
        Self { work_before, idleness, ..Self::default() }
    }
}

impl<'a> WaitAnalysis<'a> {
    pub fn new(
        model: &'a Model,
        period: Period,
        groups: Vec<GroupState>,
        keep_path_from: RunningTime,
        replay: Replay<'a>,
    ) -> Self {
        Self {
            model,
            period,
            keep_path_from,
            groups,
            sites: vec![SiteTotals::default(); model.global_defs().sites.len()],
            paths: FxHashMap::default(),
            links: Links::default(),
            replay,
            starvation: Starvation::of(model),
            on_wait: None,
            largest_buffered: 0,
            cause: None,
            at_collectives: Comparisons::new(),
            at_waits: Comparisons::new(),
            victims: FxHashSet::default(),
            shares: Vec::new(),
            causeless_ns: 0,
        }
    }

    #[inline]
    pub fn account(&self, group: GroupIndex) -> Option<&Account> {
        self.groups[group as usize].account.as_ref()
    }

    #[inline]
    fn is_counted(&self, event: &Event) -> bool {
        self.period.has(event.time) && !self.groups[event.group as usize].is_paused
    }

    /// Opens it at its group's first event, and afresh at the first that all logs cover.
    #[inline]
    fn account_at(&mut self, event: &Event) -> &mut Account {
        let (period, group) = (self.period, &mut self.groups[event.group as usize]);
        let account = group.account.get_or_insert_with(|| {
            // A trimmed log does not show when the run began.
            let begin =
                if period.start == RunningTime::ZERO { event.time } else { RunningTime::ZERO };
            let excused = group.idleness.excused(period.time_of(TimeBins::BINS).since(begin));
            let mut account = Account::open(event.group, event.time, group.work_before, excused);
            if group.is_paused {
                account.pause(event.time);
            }
            account
        });
        if account.totals.begin < period.start && period.has(event.time) {
            account.reopen(event.group, period.start);
        }
        account
    }

    #[cold]
    fn gap(&mut self, event: &Event, since: RunningTime) {
        for index in self.model.global_defs().groups_beside(event.group) {
            let group = &mut self.groups[index as usize];
            group.gap_end = event.time;
            let Some(account) = &mut group.account else { continue };
            account.add_gap(since, event.time);
            if index == event.group {
                account.add_overhead(event);
            }
        }
    }

    #[cold]
    fn pause(&mut self, event: &Event, is_paused: bool) {
        for index in self.model.global_defs().groups_beside(event.group) {
            let group = &mut self.groups[index as usize];
            group.is_paused = is_paused;
            let Some(account) = &mut group.account else { continue };
            if is_paused {
                account.add_overhead(event);
                account.pause(event.time);
            } else {
                let work = PathActivity::work(index, event.site);
                account.extend_path(work, event.time, self.keep_path_from);
                account.catch_up(event.time, event.site);
                account.resume();
            }
        }
    }
}

impl Consumer for WaitAnalysis<'_> {
    type Mark = Mark;
    type CollectiveMark = CollectiveMark;
    type Summary = Members;

    #[inline]
    fn event(&mut self, event: &Event, matcher: &mut Matcher<Self>) {
        match event.kind {
            EventKind::Work(work) => return self.replay.work(event, work),
            EventKind::NextUntimed(waiter) => {
                return self.groups[event.group as usize].next_untimed = Some(waiter);
            }
            EventKind::Gap { since } => return self.gap(event, since),
            EventKind::Pause(is_paused) => return self.pause(event, is_paused),
            EventKind::Post(_) | EventKind::ImmediateSend(_)
                if !self.groups[event.group as usize].untimed.is_empty() =>
            {
                self.estimate_waits(event, matcher)
            }
            _ => {}
        }
        if self.is_counted(event) {
            self.replay.add_overhead(event);
        }
        self.account_at(event).add_overhead(event);
        match event.kind {
            EventKind::EnterWait => {
                let (shifts, keep_path_from) = (self.replay.arrive(event), self.keep_path_from);
                let mark = self.account_at(event).enter_wait(event, shifts, keep_path_from);
                let mark = CollectiveMark { mark, at_last_collective: Progress::default() };
                matcher.resume_collectives(event, mark);
            }
            EventKind::Untimed(exchange) => self.begin_untimed(event, exchange, matcher),
            _ => {}
        }
    }

    #[inline]
    fn posted(&mut self, event: &Event, exchange: Exchange) -> Mark {
        if self.period.has(event.time) {
            self.sites[event.site as usize].pace.add(self.period, event.time, 1);
        }
        let (shifts, keep_path_from) = (self.replay.arrive(event), self.keep_path_from);
        self.account_at(event).arrive(event, exchange.id, shifts, keep_path_from)
    }

    fn joined(&mut self, event: &Event, exchange: Exchange, mark: Mark) -> CollectiveMark {
        let Part::Collective { dependency: Dependency::Mutual, .. } = exchange.part else {
            return CollectiveMark { mark, at_last_collective: Progress::default() };
        };
        let [before, latest] = self.at_collectives.at((event.group, exchange.comm), event.time);
        *before = std::mem::replace(latest, mark.progress.clone());
        CollectiveMark { mark, at_last_collective: before.clone() }
    }

    fn summarise(&mut self, all: &mut Members, event: &Event, member: &CollectiveMark) {
        self.replay.join(&mut all.arrivals, event, &member.mark.shifts);
        if self.starvation.applies_to(event.group, event.is_on_gpu()) && all.starved.len() < 2 {
            all.starved.push(Posting::new(event, 0, member.mark.clone()));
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

    fn returned(&mut self, &Completion { event, blocked, exchanges }: &Completion) {
        let (since, last) = (blocked.since, exchanges[exchanges.len() - 1]);
        let cause = self.cause.take().map(|cause| (self.released_by(&cause, event), cause));
        let (released, cause) = cause.filter(|&(released, _)| released > since).unzip();
        let end = if last.comm == FINALIZE { released.unwrap_or(since) } else { event.time };
        if let Some((WaitCause { arrival, is_inferred, .. }, released)) =
            cause.as_ref().zip(released)
        {
            if *is_inferred {
                self.replay.depend_on(event, arrival, &arrival.mark.shifts, Link::Other);
            }
            // Clocks that are bounded both ways err in opposite directions, which cancels out.
            if released == event.time && self.clock_error(arrival.group, event.group) == u64::MAX {
                self.replay.doubt_clocks(arrival, &arrival.mark.shifts, released);
            }
        }
        let transfer = end.since(released.unwrap_or(since)).saturating_sub(blocked.no_core);
        // The file system may take any time.
        let is_on_file = |_: &Arrival| {
            self.model.global_defs().sites[event.site as usize].name.starts_with("MPI_File_")
        };
        let holder = self.starvation.holder(transfer);
        let holder = holder.filter(|it| !is_on_file(it) && !blocked.has_unseen_partner);
        let held = holder.as_ref().map(|holder| (holder.group, transfer));
        self.replay.returned(event, blocked, end, held, self.is_counted(event));
        let (released, cause) = match holder {
            Some(holder) => {
                let is_collective = matches!(last.part, Part::Collective { .. });
                let state =
                    if is_collective { WaitState::Collective } else { WaitState::LateSender };
                (Some(end - blocked.no_core), cause.or(Some(WaitCause::new(holder, state))))
            }
            None => (released, cause),
        };
        let (wait, transfer) = self.account_at(event).measure(event, last.id, blocked, released);
        if wait > 0 && self.is_counted(event) {
            let waited = self.paths.entry((event.group, event.site, blocked.path)).or_default();
            *waited = waited.saturating_add(wait);
        }
        let released = released.unwrap_or(event.time);
        let waiter = if event.is_on_gpu() {
            Waiter::Operation(blocked.number)
        } else {
            Waiter::Call(blocked.number)
        };
        let wait = Wait { waiter, since, released, end, wait, transfer, basis: Basis::Measured };
        self.book(event, wait, cause);
    }
}
