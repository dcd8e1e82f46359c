//! One party's time, split into work, transfer and waiting.

use super::lateness::Progress;
use super::path::{Chain, Doing};
use super::step::{Blocked, PartyId, SiteIndex, Step};
use super::{Split, Timeline};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Shorter stretches of the critical path, and of a party's work, go with the next one.
const GRAIN_NS: u64 = 20_000;

/// A party's posting, as the one that waits for it sees it.
#[derive(Clone)]
pub struct Arrival {
    pub time: u64,
    pub party: PartyId,
    pub site: SiteIndex,
    pub on_gpu: bool,
    pub progress: Progress,
    pub path: Chain,
}

impl Arrival {
    #[cfg(test)]
    pub fn bare(party: PartyId, time: u64) -> Self {
        let (progress, path) = (Progress::default(), Chain::begin(party, time));
        Self { time, party, site: 0, on_gpu: false, progress, path }
    }

    /// Whether a call that could have ended from `ready` on did so soon after this, at `end`.
    pub fn has_ended_wait(&self, ready: u64, end: u64) -> bool {
        ready < self.time && self.time <= end && end - self.time < (self.time - ready) / 2
    }
}

pub struct Account {
    pub progress: Progress,
    pub path: Chain,
    pub totals: PartyTotals,
    /// When it last entered a wait after some work, and the collectives that it is in.
    pub attended: Option<Arrival>,
    pub meetings: VecDeque<(u64, u64)>,
    /// A party that it is already counted as a victim of.
    pub last_cause: Option<PartyId>,
    /// See [`super::roles`].
    excused: f64,
    /// What counts as its work beside `totals`: that share of its time, and its work before they begin.
    credit: u64,
    /// Work that has yet to go into `totals.gaps`, and the site at which it began.
    unfiled: (u64, SiteIndex),
    /// Threads may be in calls at once, and that time counts once.
    host_busy_until: u64,
    /// The same for a GPU: `totals.split` when each open operation started.
    gpu_open: FxHashMap<u64, Split>,
    /// The one that started last is kept apart. It is nearly always the next to end.
    gpu_latest: Option<(u64, Split)>,
    /// No time before this is booked for the GPU.
    gpu_floor: u64,
    /// In a pause: its start, and `totals.split` then.
    before_pause: Option<(u64, Split)>,
    /// The id of its latest operation without times, and since when no later one has had any.
    untimed: Option<(u64, u64)>,
    /// Where its last gap ended.
    gap_end: u64,
}

#[derive(Clone, Debug, Default)]
pub struct PartyTotals {
    pub begin: u64,
    pub end: u64,
    pub paused: u64,
    pub split: Split,
    /// Its work, by the site that it followed and the site that it led to.
    pub gaps: FxHashMap<(SiteIndex, SiteIndex), u64>,
    /// Its own waiting, by when that was.
    pub waited: Timeline,
    /// The waiting of which it is the root cause, by when that ended.
    pub caused: Timeline,
    /// The part of that which it caused by being late itself, by where it was late.
    pub late_at: FxHashMap<SiteIndex, Lateness>,
    pub postings: FxHashMap<SiteIndex, Postings>,
    /// How many parties have waited because of it, counting each once.
    pub victims: u32,
    /// The parts of its own waiting, and of `caused`, that are estimated from the hosts' calls.
    pub estimated: u64,
    pub caused_by_estimate: u64,
    /// The part of the last that a wrong clock could explain.
    pub caused_unaligned: u64,
    pub unseen: Unseen,
}

/// Time that passes for work, though the party may have been waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unseen {
    /// From each operation without GPU times to the start of the next with them.
    pub untimed: u64,
    /// In gaps of its log.
    pub lost: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Postings {
    pub count: u64,
    pub first: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lateness {
    pub cost: u64,
    pub on_gpu: bool,
    /// The postings for which somebody waited, and the sum of the longest wait for each.
    pub occasions: u64,
    pub margins: u64,
    pub largest_margin: u64,
    latest: (u64, u64),
}

impl Lateness {
    pub fn add(&mut self, arrival: &Arrival, cost: u64) {
        if self.latest.0 != arrival.time {
            (self.occasions, self.latest) = (self.occasions + 1, (arrival.time, 0));
        }
        self.margins = self.margins.saturating_add(cost.saturating_sub(self.latest.1));
        self.latest.1 = self.latest.1.max(cost);
        self.largest_margin = self.largest_margin.max(cost);
        (self.cost, self.on_gpu) = (self.cost.saturating_add(cost), arrival.on_gpu);
    }
}

impl PartyTotals {
    pub fn span(&self) -> u64 {
        self.end.saturating_sub(self.begin).saturating_sub(self.paused)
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
    pub fn open(party: PartyId, time: u64, credit: u64, excused: f64) -> Self {
        let totals = PartyTotals { begin: time, end: time, ..PartyTotals::default() };
        let (progress, unfiled, gpu_open) = Default::default();
        Self {
            progress,
            path: Chain::begin(party, time),
            totals,
            attended: None,
            meetings: VecDeque::new(),
            last_cause: None,
            excused,
            credit,
            unfiled,
            host_busy_until: time,
            gpu_open,
            gpu_latest: None,
            gpu_floor: time,
            before_pause: None,
            untimed: None,
            gap_end: time,
        }
    }

    /// Begins afresh at `time`, but for the work done.
    pub fn reopen(&mut self, party: PartyId, time: u64) {
        let before_pause = self.before_pause.map(|_| (time, Split::default()));
        let fresh = Self::open(party, time, self.progress.work.max(self.credit), self.excused);
        *self = Self { before_pause, ..fresh };
    }

    /// Threads' overheads are booked without their times, so side by side they can add up to more
    /// time than there was.
    pub fn close(mut self) -> PartyTotals {
        self.regain_sight(u64::MAX, self.totals.end);
        let mut totals = self.totals;
        let room = totals.span().saturating_sub(totals.split.waiting());
        totals.split.transfer_ns = totals.split.transfer_ns.min(room);
        totals
    }

    pub fn is_paused(&self) -> bool {
        self.before_pause.is_some()
    }

    pub fn pause(&mut self, time: u64) {
        self.regain_sight(u64::MAX, time);
        self.before_pause.get_or_insert((time.max(self.totals.end), self.totals.split));
    }

    /// Takes back what was booked in the pause. Its work still counts for how far the party has got.
    pub fn resume(&mut self) {
        let Some((since, split)) = self.before_pause.take() else { return };
        let work = self.totals.useful();
        self.totals.paused += self.totals.end.saturating_sub(since);
        self.totals.split = split;
        self.credit = self.credit.saturating_add(work.saturating_sub(self.totals.useful()));
        self.unfiled.0 = self.totals.useful();
        self.host_busy_until = self.host_busy_until.max(self.totals.end);
        self.gpu_open.clear();
        self.gpu_latest = None;
        self.gpu_floor = self.totals.end;
    }

    /// Takes the time up to `time` that has not been booked as communication for work.
    pub fn catch_up(&mut self, time: u64, site: SiteIndex) {
        let elapsed = time.saturating_sub(self.totals.end);
        self.credit = self.credit.saturating_add((self.excused * elapsed as f64) as u64);
        self.totals.end += elapsed;
        let work = self.totals.useful();
        if work >= self.unfiled.0.saturating_add(GRAIN_NS) && !self.is_paused() {
            *self.totals.gaps.entry((self.unfiled.1, site)).or_default() += work - self.unfiled.0;
            self.unfiled.0 = work;
        }
        (self.progress.work, self.unfiled.1) = (work.saturating_add(self.credit), site);
    }

    pub fn follow_path(&mut self, doing: Doing, time: u64, keep_from: u64) {
        if time >= self.path.end().saturating_add(GRAIN_NS) {
            self.extend_path(doing, time, keep_from);
        }
    }

    pub fn extend_path(&mut self, doing: Doing, time: u64, keep_from: u64) {
        let site = if self.is_paused() { Doing::PAUSED } else { doing.site };
        self.path.extend(Doing { site, ..doing }, time, keep_from);
    }

    pub fn arrive(&mut self, step: &Step, id: u64, keep_from: u64) -> Arrival {
        let &Step { time, party, site, on_gpu, .. } = step;
        self.catch_up(time, site);
        self.follow_path(Doing { party, site, is_transfer: false }, time, keep_from);
        let postings = self.totals.postings.entry(site).or_insert(Postings {
            count: 0,
            first: time,
            last: time,
        });
        (postings.count, postings.last) =
            (postings.count + u64::from(self.before_pause.is_none()), time);
        if on_gpu {
            self.regain_sight(id, time);
            self.gpu_open.extend(self.gpu_latest.replace((id, self.totals.split)));
        }
        self.as_arrival(step)
    }

    pub fn as_arrival(&self, &Step { time, party, site, on_gpu, .. }: &Step) -> Arrival {
        let (progress, path) = (self.progress.clone(), self.path.clone());
        Arrival { time, party, site, on_gpu, progress, path }
    }

    pub fn add_overhead(&mut self, step: &Step) {
        let PartyTotals { begin, split, .. } = &mut self.totals;
        let overhead = step.overhead.min(step.time.saturating_sub(*begin));
        split.transfer_ns = split.transfer_ns.saturating_add(overhead);
    }

    pub fn add_gap(&mut self, since: u64, end: u64) {
        let time = if self.is_paused() { 0 } else { end.saturating_sub(since.max(self.gap_end)) };
        self.totals.unseen.lost = self.totals.unseen.lost.saturating_add(time);
        self.gap_end = self.gap_end.max(end);
        // Their requests were given up.
        self.meetings.clear();
    }

    /// For a posted operation whose end is not known. Returns the time in communication before it.
    pub fn lose_sight_of(&mut self, id: u64, time: u64) -> u64 {
        if !self.is_paused() {
            self.untimed = Some((id, self.untimed.map_or(time, |(_, since)| since)));
        }
        self.end_on_gpu(id).unwrap_or(self.totals.split).total()
    }

    fn regain_sight(&mut self, id: u64, time: u64) {
        if let Some((_, since)) = self.untimed.take_if(|(untimed, _)| *untimed < id) {
            let unseen = &mut self.totals.unseen.untimed;
            *unseen = unseen.saturating_add(time.saturating_sub(since));
        }
    }

    /// The wait from `since` to `relief`, less all communication beyond `booked`, which may overlap it.
    pub fn estimate(&self, since: u64, relief: u64, booked: u64) -> u64 {
        let beside = self.totals.split.total().saturating_sub(booked);
        relief.saturating_sub(since.max(self.gpu_floor)).saturating_sub(beside)
    }

    fn end_on_gpu(&mut self, id: u64) -> Option<Split> {
        let latest = self.gpu_latest.take_if(|(latest, _)| *latest == id);
        latest.map(|(_, split)| split).or_else(|| self.gpu_open.remove(&id))
    }

    /// The waiting and the transfer in a stretch that ends with `step`, less what is booked already.
    /// What it waited for came at `relief`.
    pub fn measure(
        &mut self,
        step: &Step,
        id: u64,
        blocked: Blocked,
        relief: Option<u64>,
    ) -> (u64, u64) {
        let floor = if step.on_gpu { self.gpu_floor } else { self.host_busy_until };
        let since = blocked.since.max(floor);
        let mut wait = relief.map_or(0, |relief| relief.saturating_sub(since));
        let mut all = blocked.inside.min(step.time.saturating_sub(since)).max(wait);
        if !step.on_gpu {
            self.host_busy_until = floor.max(step.time);
        } else if let Some(at_start) = self.end_on_gpu(id) {
            all = all.saturating_sub(self.totals.split.total() - at_start.total());
            wait = wait.saturating_sub(self.totals.split.waiting() - at_start.waiting()).min(all);
        }
        (wait, all - wait)
    }
}
