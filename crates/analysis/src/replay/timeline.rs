//! The replayed clocks of one location group: one for its threads, and one for its GPU.
//!
//! An operation starts once the host has launched it and the one before has ended, and a host goes
//! on after the last operation that ended while it was at work. Kernels move both clocks. So those
//! are kept without the kernels' time, which is added where a shift leaves the group. A kernel that
//! ran during a wait then still takes its time when the wait is gone. No kernel begins before its launch.

use super::Shifts;
use super::recent_waits::RecentWaits;
use super::wait_run::{AT_ONCE_NS, WaitRun};
use rankscope_model::RunningTime;
use rankscope_model::stream::{GroupIndex, KernelStart, Work, WorkKind};
use rankscope_model::work::MOST_LAUNCHES;
use std::collections::VecDeque;
use std::ops::{Deref, Range};

pub struct Timeline {
    /// All the groups of its rank. The first has the threads.
    pub siblings: Range<GroupIndex>,
    host: Point,
    gpu: Point,
    launches: VecDeque<Point>,
    /// None until one has run.
    kernels: Option<Kernels>,
    /// When what polls have found in passing had come. The next call that waits needs it too.
    deferred: Option<Shifts>,
    pub waits: WaitRun,
    pub recent_waits: RecentWaits,
    /// When its threads last came back from work.
    pub resumed: RunningTime,
    /// Time in calls that waited for nothing, which is yet to be replayed.
    pub overhead: u64,
    /// In each scenario, its time in waits and transfers.
    pub communicating: Vec<f64>,
    /// In each scenario, how much longer its calls may take for transfers of unknown length, and when
    /// the latest of those may end.
    pub unsure: Vec<(f64, f64)>,
    /// At its latest posting or return.
    end: (RunningTime, Box<[f64]>),
    /// When its first work began, and its last ended.
    work: Option<(RunningTime, RunningTime)>,
}

/// A moment on one of the two clocks.
#[derive(Clone)]
struct Point<S = Shifts> {
    time: RunningTime,
    /// `time`, less that of the kernels so far.
    idle: f64,
    /// Of `idle`.
    shifts: S,
    /// Of the kernels' time so far.
    kernel_shifts: Option<Shifts>,
}

struct Kernels {
    /// These two include all of the latest.
    busy: u64,
    shifts: Shifts,
    /// The latest one's end, its length, and by how much that changes.
    until: RunningTime,
    length: u64,
    changes: Shifts,
    /// `shifts` when the host last waited for them. It has gone on at its own pace since.
    when_awaited: Shifts,
}

impl Point {
    #[inline]
    fn whole_shifts(&self) -> Shifts {
        let mut shifts = self.shifts.clone();
        if let Some(of_kernels) = &self.kernel_shifts {
            shifts.combine(of_kernels, |own, more| own + more);
        }
        shifts
    }

    /// Whichever of the two is later, in each scenario.
    #[inline]
    fn join(&mut self, other: &Point<impl Deref<Target = [f64]>>) {
        let idle = self.idle.max(other.idle);
        let (own_slack, other_slack) = (idle - self.idle, idle - other.idle);
        self.shifts.combine(&other.shifts, |own, other| (own - own_slack).max(other - other_slack));
        self.idle = idle;
        if other.time >= self.time {
            (self.time, self.kernel_shifts) = (other.time, other.kernel_shifts.clone());
        }
    }

    /// The same for a moment whose whole shifts are known.
    #[inline]
    fn join_at(&mut self, time: RunningTime, shifts: &[f64], kernels: Option<&Kernels>) {
        match kernels {
            None => self.join(&Point { time, idle: time.0 as f64, shifts, kernel_shifts: None }),
            Some(_) => self.join(&Self::at(time, shifts.into(), kernels)),
        }
    }

    /// A moment whose whole shifts are known.
    #[inline]
    fn at(time: RunningTime, mut shifts: Shifts, kernels: Option<&Kernels>) -> Self {
        let (idle, kernel_shifts) = read(kernels, time);
        kernel_shifts.iter().for_each(|it| shifts.combine(it, |whole, kernels| whole - kernels));
        Self { time, idle, shifts, kernel_shifts }
    }

    /// The time in between passes as it did.
    #[inline]
    fn advance(&mut self, time: RunningTime, kernels: Option<&Kernels>) {
        if time > self.time {
            self.time = time;
            (self.idle, self.kernel_shifts) = read(kernels, time);
        }
    }
}

/// The idle time and the kernels' shifts at `time`, which is not before the latest kernel's start.
#[inline]
fn read(kernels: Option<&Kernels>, time: RunningTime) -> (f64, Option<Shifts>) {
    let Some(kernels) = kernels else { return (time.0 as f64, None) };
    let (to_come, mut shifts) =
        (kernels.until.since(time).min(kernels.length), kernels.shifts.clone());
    if to_come > 0 {
        let share = to_come as f64 / kernels.length as f64;
        shifts.combine(&kernels.changes, |all, latest| all - share * latest);
    }
    (time.0 as f64 - (kernels.busy - to_come) as f64, Some(shifts))
}

impl Timeline {
    pub fn new(scenarios: usize, siblings: Range<GroupIndex>) -> Self {
        let start = Point::at(RunningTime::ZERO, Shifts::zero(scenarios), None);
        Self {
            siblings,
            host: start.clone(),
            gpu: start,
            launches: VecDeque::new(),
            kernels: None,
            deferred: None,
            waits: WaitRun::new(scenarios),
            recent_waits: RecentWaits::default(),
            resumed: RunningTime::ZERO,
            overhead: 0,
            communicating: vec![0.0; scenarios],
            unsure: vec![(0.0, 0.0); scenarios],
            end: (RunningTime::ZERO, vec![0.0; scenarios].into()),
            work: None,
        }
    }

    #[inline]
    fn clock(&mut self, is_on_gpu: bool) -> &mut Point {
        if is_on_gpu { &mut self.gpu } else { &mut self.host }
    }

    pub fn run_kernel(
        &mut self,
        time: RunningTime,
        length: u64,
        start: KernelStart,
        changes: &[f64],
    ) {
        let kernels = self.kernels.get_or_insert_with(|| {
            let none = Shifts::zero(changes.len());
            let (shifts, changes, when_awaited) = (none.clone(), none.clone(), none);
            Kernels { busy: 0, shifts, until: time, length, changes, when_awaited }
        });
        let Kernels { shifts, when_awaited, .. } = kernels;
        match start {
            KernelStart::AfterWait => when_awaited.combine(shifts, |_, now| now),
            KernelStart::Queued(ahead) => {
                shifts.combine(when_awaited, |now, host| now.max(host - ahead as f64))
            }
            KernelStart::AtLaunch(idle) => {
                shifts.combine(when_awaited, |now, host| host.max(now - idle as f64))
            }
        }
        shifts.combine(changes, |all, more| all + more);
        kernels.changes.combine(changes, |_, latest| latest);
        (kernels.until, kernels.length) = (time + length, length);
        kernels.busy = kernels.busy.saturating_add(length);
    }

    #[inline]
    pub fn work_on_host(&mut self, end: RunningTime, changes: &[f64]) {
        self.host.advance(end, self.kernels.as_ref());
        self.host.shifts.combine(changes, |shift, change| shift + change);
    }

    pub fn work_on_gpu(&mut self, end: RunningTime, launch: Option<RunningTime>, changes: &[f64]) {
        let found = launch.map(|launch| self.launches.binary_search_by_key(&launch, |it| it.time));
        if let Some(launch) = found.and_then(|place| self.launches.remove(place.ok()?)) {
            self.gpu.join(&launch);
        }
        self.gpu.advance(end, self.kernels.as_ref());
        self.gpu.shifts.combine(changes, |shift, change| shift + change);
    }

    #[inline]
    pub fn note_work(&mut self, time: RunningTime, Work { duration, kind, .. }: Work) {
        let start = if matches!(kind, WorkKind::Kernel(_)) { time } else { time - duration };
        let (_, end) = self.work.get_or_insert((start, start));
        *end = (start + duration).max(*end);
        if matches!(kind, WorkKind::Host { .. }) && duration >= AT_ONCE_NS {
            self.resumed = time;
        }
    }

    pub fn launch(&mut self, time: RunningTime, shifts: &Shifts) {
        self.launches.push_back(Point::at(time, shifts.clone(), self.kernels.as_ref()));
        if self.launches.len() > MOST_LAUNCHES {
            self.launches.pop_front();
        }
    }

    #[inline]
    pub fn shifts_at(&mut self, time: RunningTime, is_on_gpu: bool) -> Shifts {
        let clock = if is_on_gpu { &mut self.gpu } else { &mut self.host };
        clock.advance(time, self.kernels.as_ref());
        clock.whole_shifts()
    }

    #[inline]
    pub fn arrive(&mut self, time: RunningTime, is_on_gpu: bool) -> Shifts {
        let shifts = self.shifts_at(time, is_on_gpu);
        self.waits.end();
        if time >= self.end.0 {
            self.end.0 = time;
            self.end.1.copy_from_slice(&shifts);
        }
        shifts
    }

    pub fn shifts_of_host(&self) -> Shifts {
        self.host.whole_shifts()
    }

    pub fn defer(&mut self, arrivals: &[f64]) {
        self.deferred.get_or_insert_with(|| arrivals.into()).combine(arrivals, f64::max);
    }

    #[inline]
    pub fn take_deferred(&mut self, arrivals: &mut [f64]) {
        if let Some(deferred) = self.deferred.take() {
            arrivals.iter_mut().zip(deferred.iter()).for_each(|(own, more)| *own = own.max(*more));
        }
    }

    /// From when a call that was entered at `since` had nothing to do but wait. Sets `replayed` to
    /// that time in each scenario.
    #[inline]
    pub fn ready(
        &mut self,
        since: RunningTime,
        is_on_gpu: bool,
        replayed: &mut [f64],
    ) -> RunningTime {
        let clock = self.clock(is_on_gpu);
        clock.idle += since.since(clock.time) as f64;
        clock.time = clock.time.max(since);
        let shifts = clock.whole_shifts();
        replayed
            .iter_mut()
            .zip(shifts.iter())
            .for_each(|(it, shift)| *it = clock.time.0 as f64 + shift);
        clock.time
    }

    #[inline]
    pub fn end_call(&mut self, time: RunningTime, is_on_gpu: bool, shifts: &[f64]) {
        if time >= self.end.0 {
            self.end.0 = time;
            self.end.1.copy_from_slice(shifts);
        }
        let clock = if is_on_gpu { &mut self.gpu } else { &mut self.host };
        if self.kernels.is_some() || time < clock.time {
            clock.join_at(time, shifts, self.kernels.as_ref());
        } else {
            (clock.time, clock.idle) = (time, time.0 as f64);
            clock.shifts.combine(shifts, |_, ended| ended);
        }
    }

    /// One of the rank's operations has ended.
    #[inline]
    pub fn synchronise(&mut self, time: RunningTime, shifts: &[f64]) {
        self.host.join_at(time, shifts, self.kernels.as_ref());
    }

    /// For a job without exchanges. Returns when the group's work began and ended.
    pub fn end_with_work(&mut self) -> Option<(RunningTime, RunningTime)> {
        let (begin, end) = self.work?;
        self.arrive(end.max(self.end.0), false);
        Some((begin, end))
    }

    pub fn shifts_at_end(&self) -> &[f64] {
        &self.end.1
    }
}
