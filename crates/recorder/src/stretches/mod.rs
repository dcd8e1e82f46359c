//! Where a thread's time goes, and by which path it calls.
//!
//! A thread's life is a series of *stretches*: a call, the work until the next, and so on. At the end
//! of a long one, the thread reads its own counters and walks its own stack. That takes a microsecond
//! or two, so what counts as long rises until the cost is a fixed share of the time. The short
//! stretches are added up, and one of them stands for the rest now and then.

mod budget;
mod counters;
pub mod files;
mod path;

pub use path::{MOST_NATIVE_FRAMES, Paths};

use crate::arch::Frame;
use crate::arguments::Arguments;
use crate::clock::Clock;
use crate::log::ThreadLane;
use crate::process::{Process, lock};
use crate::{openmp, slow_path, thread};
use budget::Budget;
use counters::Counters;
use files::Files;
use rankscope_format::activity::{Stretch, StretchKind, ThreadTime};
use rankscope_format::event::SiteId;
use rankscope_format::functions::Mode;
use rankscope_format::time::Ticks;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

/// The short stretches are recorded once they add up to this.
const SAMPLE_PERIOD_NS: u64 = 10_000_000;
/// The sampler follows this many of the threads that make calls.
const MOST_CALLERS: usize = 8;

/// What the sampler may know of a thread that makes calls.
#[derive(Default)]
pub struct CallingThread {
    /// The address of its outermost open call's [`Frame`], or 0.
    pub frame: AtomicUsize,
    /// See [`Interpreter::own_state`](crate::python::Interpreter::own_state).
    pub python_state: AtomicUsize,
    /// The ticks at which it last left a call that was no empty poll.
    pub progressed: AtomicU64,
}

/// By their ids.
pub type CallingThreads = Mutex<Vec<(u32, Weak<CallingThread>)>>;

#[derive(Default)]
pub struct Stretches {
    /// The stretch under way, and from when its end is recorded.
    kind: StretchKind,
    since: Ticks,
    due: Ticks,
    /// In ticks: how long a long one is, and when the short ones are next recorded.
    long: u64,
    next_sample: Ticks,
    /// The site of the outermost open call.
    site: SiteId,
    shared: Arc<CallingThread>,
    /// None before the end of the thread's first call.
    pub meters: Option<Box<Meters>>,
}

pub struct Meters {
    pub clock: Clock,
    pub files: Files,
    pub regions: openmp::Regions,
    counters: Counters,
    paths: Paths,
    budget: Budget,
    short: ThreadTime,
}

impl Stretches {
    /// An outermost call has been recorded, at `time`.
    #[inline(always)]
    pub fn entered(
        &mut self,
        process: &Process,
        lane: &mut ThreadLane,
        call: Arguments,
        site: SiteId,
        time: Ticks,
    ) {
        self.site = site;
        self.shared.frame.store(call.frame().address(), Relaxed);
        let is_poll = call.form.mode == Mode::Poll;
        let next = if is_poll { StretchKind::Polling } else { StretchKind::Call };
        if time >= self.due && self.meters.is_some() {
            self.record(process, lane, call, time);
        }
        self.begin(next, time);
    }

    /// It has returned at `time`, and was no poll that found nothing.
    #[inline(always)]
    pub fn left(&mut self, process: &Process, lane: &mut ThreadLane, call: Arguments, time: Ticks) {
        self.shared.frame.store(0, Relaxed);
        self.shared.progressed.store(time.0, Relaxed);
        if time >= self.due {
            self.record(process, lane, call, time);
        }
        self.begin(StretchKind::Work, time);
    }

    /// For a poll that has found nothing, or a call that was lost. The stretch goes on.
    #[inline(always)]
    pub fn left_unrecorded(&mut self) {
        self.shared.frame.store(0, Relaxed);
    }

    /// For a poll that was folded into a tally, and may yet find something.
    #[inline(always)]
    pub fn entered_folded_poll(&mut self, site: SiteId) {
        self.site = site;
    }

    #[inline(always)]
    fn begin(&mut self, kind: StretchKind, time: Ticks) {
        (self.kind, self.since) = (kind, time);
        self.due = Ticks(time.0.wrapping_add(self.long).min(self.next_sample.0));
    }

    /// When the open call was entered.
    pub fn since(&self) -> Ticks {
        self.since
    }

    #[cold]
    #[inline(never)]
    fn record(&mut self, process: &Process, lane: &mut ThreadLane, call: Arguments, time: Ticks) {
        slow_path(|| {
            let meters =
                self.meters.get_or_insert_with(|| Meters::new(process, lane.clock(), &self.shared));
            let scale = meters.clock.nanoseconds_a_tick();
            let (to_ns, to_ticks) =
                (|ticks| (ticks as f64 * scale) as u64, |ns| (ns as f64 / scale) as u64);
            let ticks = time.0.saturating_sub(self.since.0);
            let is_first = self.long == 0;

            let io = meters.files.flush(process, lane, time, to_ns);
            let [parallel, threads_idle] = meters.regions.flush(process, lane, time, to_ns);
            let all = ThreadTime { parallel, threads_idle, ..meters.counters.read(io, self.kind) };
            let is_sample = ticks < self.long;
            let own = if is_sample { ThreadTime::default() } else { part_of(all, to_ns(ticks)) };
            meters.short += all.combine(own, u64::saturating_sub);
            let spent = if is_sample { std::mem::take(&mut meters.short) } else { own };
            // SAFETY: `call` is open on this thread.
            let path = unsafe { meters.paths.of(process, call.caller()) };
            let python_state = process.python().map_or(0, |python| python.own_state());
            self.shared.python_state.store(python_state, Relaxed);
            if !is_first {
                let (site, function, kind) = (self.site, call.hook().id, self.kind);
                lane.activity_at(
                    time,
                    Stretch { path, site, function, kind, is_sample, time: spent },
                );
            }

            let cost = to_ns(meters.clock.ticks().0.saturating_sub(time.0));
            self.long = to_ticks(meters.budget.charge(all.duration, cost)).max(1);
            let short = SAMPLE_PERIOD_NS.saturating_sub(meters.short.duration);
            self.next_sample = Ticks(time.0.wrapping_add(to_ticks(short)));
        });
    }
}

impl Meters {
    fn new(process: &Process, clock: Clock, shared: &Arc<CallingThread>) -> Box<Self> {
        let mut callers = lock(&process.calling_threads);
        callers.retain(|(_, thread)| thread.strong_count() > 0);
        if callers.len() < MOST_CALLERS || thread::id() == std::process::id() {
            callers.push((thread::id(), Arc::downgrade(shared)));
        }
        drop(callers);
        crate::annotations::functions::find_allocator();
        Box::new(Self {
            clock,
            files: Files::new(clock),
            regions: openmp::Regions::new(clock),
            counters: Counters::new(),
            paths: Paths::new(process),
            budget: Budget::default(),
            short: ThreadTime::default(),
        })
    }
}

impl CallingThread {
    /// Where the caller of its open call saved its registers, if it is in one.
    pub fn saved_registers(&self) -> Option<usize> {
        Some(self.frame.load(Relaxed)).filter(|&frame| frame != 0).map(Frame::saved_registers)
    }
}

/// The share of `all` that falls to its last `duration`. Whatever takes a thread off its core makes a
/// stretch long, so that goes to this one first.
fn part_of(all: ThreadTime, duration: u64) -> ThreadTime {
    let duration = duration.min(all.duration);
    let mut left = duration;
    let [io, no_core, asleep, gc] = [all.io, all.no_core, all.asleep, all.gc].map(|time| {
        let taken = time.min(left);
        left -= taken;
        taken
    });
    let share = left as f64 / (all.user() + all.kernel).max(1) as f64;
    let [kernel, faults] = [all.kernel, all.faults].map(|it| (it as f64 * share.min(1.0)) as u64);
    let [parallel, threads_idle] = [all.parallel, all.threads_idle].map(|it| it.min(duration));
    ThreadTime { duration, io, no_core, asleep, gc, kernel, faults, parallel, threads_idle }
}
