//! One group's time, split into work, transfer and waiting.

use super::lateness::Progress;
use super::{TimeBins, TimeSplit};
use rankscope_model::RunningTime;
use rankscope_model::stream::{Blocked, EventHeader, GroupIndex, SiteIndex};
use rustc_hash::FxHashMap;

/// Shorter stretches of the critical path, and of a group's work, go with the next one.
pub const GRAIN_NS: u64 = 20_000;

pub struct Account {
    pub progress: Progress,
    pub totals: GroupTotals,
    /// A group that it is already counted as a victim of.
    pub last_cause: Option<GroupIndex>,
    /// See [`super::roles`].
    excused: f64,
    /// What counts as its work beside `totals`: that share of its time, and its work before they begin.
    credit: u64,
    /// Work that has yet to go into `totals.work_between`, and the site at which it began.
    unfiled: (u64, SiteIndex),
    /// Threads may be in calls at once, and that time counts once.
    host_busy_until: RunningTime,
    /// The same for a GPU: `totals.split` when each open operation started.
    gpu_open: FxHashMap<u64, TimeSplit>,
    /// The one that started last is kept apart. It is nearly always the next to end.
    gpu_latest: Option<(u64, TimeSplit)>,
    /// No time before this is booked for the GPU.
    gpu_floor: RunningTime,
    /// In a pause: its start, and `totals.split` then.
    before_pause: Option<(RunningTime, TimeSplit)>,
    /// The id of its latest operation without times, and since when no later one has had any.
    untimed: Option<(u64, RunningTime)>,
    /// When the last gap in its log ended.
    gap_end: RunningTime,
}

#[derive(Clone, Debug, Default)]
pub struct GroupTotals {
    pub begin: RunningTime,
    pub end: RunningTime,
    pub paused: u64,
    pub split: TimeSplit,
    /// Its work, by the site that it followed and the site that it led to.
    pub work_between: FxHashMap<(SiteIndex, SiteIndex), u64>,
    /// Its own waiting, by when that was.
    pub waited: TimeBins,
    /// The waiting of which it is the root cause, by when that ended.
    pub caused: TimeBins,
    /// The part of that which it caused by being late itself, by where it was late.
    pub late_at: FxHashMap<SiteIndex, Lateness>,
    /// How many groups have waited because of it, counting each once.
    pub victims: u32,
    /// The parts of its own waiting, and of `caused`, that are estimated from the hosts' calls.
    pub estimated: u64,
    pub caused_by_estimate: u64,
    /// The part of the last that a wrong clock could explain.
    pub caused_unaligned: u64,
    pub unseen: Unseen,
    /// In calls, after their partners had come. It is no transfer, and so passes for work.
    pub no_core_in_calls: u64,
}

/// Time that passes for work, though the group may have been waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unseen {
    /// From each operation without GPU times to the start of the next with them.
    pub untimed: u64,
    /// In gaps of its log.
    pub lost: u64,
    /// In calls with a partner that has no recording. Unlike the others, it passes for transfer.
    pub with_unseen_partners: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lateness {
    pub cost: u64,
    pub is_on_gpu: bool,
}

impl GroupTotals {
    pub fn span(&self) -> u64 {
        self.end.since(self.begin).saturating_sub(self.paused)
    }

    /// The part of [`Self::useful`] that may have been waiting.
    pub fn unseen_work(&self) -> u64 {
        let untimed = self.unseen.untimed.saturating_sub(self.estimated);
        untimed.saturating_add(self.unseen.lost).min(self.useful())
    }

    pub fn useful(&self) -> u64 {
        self.span().saturating_sub(self.split.total())
    }
}

impl Account {
    pub fn open(time: RunningTime, credit: u64, excused: f64) -> Self {
        let totals = GroupTotals { begin: time, end: time, ..GroupTotals::default() };
        Self {
            progress: Progress::default(),
            totals,
            last_cause: None,
            excused,
            credit,
            unfiled: (0, 0),
            host_busy_until: time,
            gpu_open: FxHashMap::default(),
            gpu_latest: None,
            gpu_floor: time,
            before_pause: None,
            untimed: None,
            gap_end: time,
        }
    }

    /// Begins afresh at `time`, but for the work done.
    pub fn reopen(&mut self, time: RunningTime) {
        let before_pause = self.before_pause.map(|_| (time, TimeSplit::default()));
        let fresh = Self::open(time, self.progress.work.max(self.credit), self.excused);
        *self = Self { before_pause, ..fresh };
    }

    /// Threads' overheads are booked without their times, so side by side they can add up to more
    /// time than there was.
    pub fn close(mut self) -> GroupTotals {
        self.end_untimed(u64::MAX, self.totals.end);
        let mut totals = self.totals;
        let room = totals.span().saturating_sub(totals.split.waiting());
        totals.split.transfer_ns = totals.split.transfer_ns.min(room);
        totals
    }

    pub fn is_paused(&self) -> bool {
        self.before_pause.is_some()
    }

    pub fn pause(&mut self, time: RunningTime) {
        self.end_untimed(u64::MAX, time);
        self.before_pause.get_or_insert((time.max(self.totals.end), self.totals.split));
    }

    /// Takes back what was booked in the pause. Its work still counts for how far the group has got.
    pub fn resume(&mut self) {
        let Some((since, split)) = self.before_pause.take() else { return };
        let work = self.totals.useful();
        self.totals.paused += self.totals.end.since(since);
        self.totals.split = split;
        self.credit = self.credit.saturating_add(work.saturating_sub(self.totals.useful()));
        self.unfiled.0 = self.totals.useful();
        self.host_busy_until = self.host_busy_until.max(self.totals.end);
        self.gpu_open.clear();
        self.gpu_latest = None;
        self.gpu_floor = self.totals.end;
    }

    /// Takes the time up to `time` that has not been booked as communication for work.
    pub fn catch_up(&mut self, time: RunningTime, site: SiteIndex) {
        let elapsed = time.since(self.totals.end);
        self.credit = self.credit.saturating_add((self.excused * elapsed as f64) as u64);
        self.totals.end = self.totals.end.max(time);
        let work = self.totals.useful();
        if work >= self.unfiled.0.saturating_add(GRAIN_NS) && !self.is_paused() {
            *self.totals.work_between.entry((self.unfiled.1, site)).or_default() +=
                work - self.unfiled.0;
            self.unfiled.0 = work;
        }
        (self.progress.work, self.unfiled.1) = (work.saturating_add(self.credit), site);
    }

    pub fn arrive(&mut self, event: EventHeader, id: u64) {
        self.catch_up(event.time, event.site);
        if event.is_on_gpu {
            self.end_untimed(id, event.time);
            self.gpu_open.extend(self.gpu_latest.replace((id, self.totals.split)));
        }
    }

    pub fn add_overhead(&mut self, time: RunningTime, overhead: u64) {
        let GroupTotals { begin, split, .. } = &mut self.totals;
        let overhead = overhead.min(time.since(*begin));
        split.transfer_ns = split.transfer_ns.saturating_add(overhead);
    }

    pub fn add_gap(&mut self, since: RunningTime, end: RunningTime) {
        let time = if self.is_paused() { 0 } else { end.since(since.max(self.gap_end)) };
        self.totals.unseen.lost = self.totals.unseen.lost.saturating_add(time);
        self.gap_end = self.gap_end.max(end);
    }

    /// For a posted operation whose end is not known. Returns the time in communication before it.
    pub fn begin_untimed(&mut self, id: u64, time: RunningTime) -> u64 {
        if !self.is_paused() {
            self.untimed = Some((id, self.untimed.map_or(time, |(_, since)| since)));
        }
        self.end_on_gpu(id).unwrap_or(self.totals.split).total()
    }

    fn end_untimed(&mut self, id: u64, time: RunningTime) {
        if let Some((_, since)) = self.untimed.take_if(|(untimed, _)| *untimed < id) {
            let unseen = &mut self.totals.unseen.untimed;
            *unseen = unseen.saturating_add(time.since(since));
        }
    }

    /// The wait from `since` to `released`, less all communication beyond `booked`, which may overlap it.
    pub fn estimate(&self, since: RunningTime, released: RunningTime, booked: u64) -> u64 {
        let beside = self.totals.split.total().saturating_sub(booked);
        released.since(since.max(self.gpu_floor)).saturating_sub(beside)
    }

    fn end_on_gpu(&mut self, id: u64) -> Option<TimeSplit> {
        let latest = self.gpu_latest.take_if(|(latest, _)| *latest == id);
        latest.map(|(_, split)| split).or_else(|| self.gpu_open.remove(&id))
    }

    /// The waiting and the transfer in a stretch that ends with `event`, less what is booked already.
    /// What it waited for came at `released`.
    pub fn measure(
        &mut self,
        event: EventHeader,
        id: u64,
        blocked: Blocked,
        released: Option<RunningTime>,
    ) -> (u64, u64) {
        let floor = if event.is_on_gpu { self.gpu_floor } else { self.host_busy_until };
        let since = blocked.since.max(floor);
        let mut wait = released.map_or(0, |released| released.since(since));
        let mut all = blocked.inside.min(event.time.since(since)).max(wait);
        if !event.is_on_gpu {
            self.host_busy_until = floor.max(event.time);
        } else if let Some(at_start) = self.end_on_gpu(id) {
            all = all.saturating_sub(self.totals.split.total() - at_start.total());
            wait = wait.saturating_sub(self.totals.split.waiting() - at_start.waiting()).min(all);
        }
        let no_core = blocked.no_core.min(all - wait);
        self.totals.no_core_in_calls += if self.is_paused() { 0 } else { no_core };
        let transfer = all - wait - no_core;
        if blocked.has_unseen_partner && !self.is_paused() {
            let unseen = &mut self.totals.unseen.with_unseen_partners;
            *unseen = unseen.saturating_add(transfer);
        }
        (wait, transfer)
    }
}
