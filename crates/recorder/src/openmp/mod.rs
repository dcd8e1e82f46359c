//! How evenly OpenMP's threads share the work of each parallel region.
//!
//! `ompt` learns of regions and barriers from LLVM's and Intel's runtimes, and `gomp` from GCC's, which
//! has no interface for tools. Only the outermost regions of threads that make traced calls are
//! followed. A thread is *busy* from its start in the region, but for its time in barriers.

pub mod gomp;
mod ompt;

use crate::clock::Clock;
use crate::log::ThreadLane;
use crate::process::Process;
use crate::thread;
use rankscope_format::activity::ParallelRegion;
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rankscope_format::time::Ticks;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Timing a region's threads costs each some tens of nanoseconds. So of a brief region, one run in
/// about this time is timed, and stands for the others.
const TIMED_EVERY_NS: f64 = 200_000.0;

/// One timed run of a region. All of its threads share it.
pub struct Team {
    clock: Clock,
    threads: AtomicU32,
    /// In ticks, over all threads, and of the busiest.
    busy: AtomicU64,
    most_busy: AtomicU64,
    /// Threads run tasks while they are in barriers, so nothing can be said of their idleness.
    has_tasks: AtomicBool,
}

/// A run of a region, as the thread that began it sees it.
struct Run {
    /// Just past the first byte of some instruction of the region's.
    place: usize,
    start: Ticks,
    team: Option<Team>,
}

/// Those of one thread, in ticks.
pub struct Regions {
    clock: Clock,
    timed_every: u64,
    is_inside: bool,
    all: FxHashMap<usize, Region>,
    /// Those that have run since the last flush.
    unflushed: Vec<usize>,
}

#[derive(Default)]
struct Region {
    site: Option<SiteId>,
    runs: u64,
    duration: u64,
    /// Of the latest timed run, and the time of the runs since then.
    threads: u32,
    shares: [u64; 3],
    last_duration: u64,
    untimed: u64,
    /// That of the average thread, of the busiest, and of the runs that made tasks.
    busy: [u64; 3],
}

thread_local! {
    /// Since when this thread has been busy in its team, and for how long it was before.
    static BUSY: Cell<(Ticks, u64)> = const { Cell::new((Ticks::ZERO, 0)) };
}

impl Team {
    fn join(&self) {
        self.threads.fetch_add(1, Relaxed);
        BUSY.set((self.clock.ticks(), 0));
    }

    /// The calling thread has come to a barrier, or to the region's end.
    fn rest(&self) {
        let (since, before) = BUSY.get();
        let more = self.clock.ticks().0.saturating_sub(since.0);
        BUSY.set((since, before + more));
        self.busy.fetch_add(more, Relaxed);
        self.most_busy.fetch_max(before + more, Relaxed);
    }
}

/// The calling thread has left a barrier. Its team may be gone by now.
fn resume(clock: Clock) {
    BUSY.set((clock.ticks(), BUSY.get().1));
}

impl Run {
    /// None if the region is not followed.
    fn begin(place: usize) -> Option<Self> {
        thread::with_meters(|meters, is_in_call| meters.regions.begin(place, is_in_call))?
    }

    fn end(&self) {
        thread::with_meters(|meters, _| meters.regions.end(self));
    }
}

impl Regions {
    pub fn new(clock: Clock) -> Self {
        let timed_every = (TIMED_EVERY_NS / clock.nanoseconds_a_tick()) as u64;
        Self {
            clock,
            timed_every,
            is_inside: false,
            all: FxHashMap::default(),
            unflushed: Vec::new(),
        }
    }

    fn begin(&mut self, place: usize, is_in_call: bool) -> Option<Run> {
        (!is_in_call && !std::mem::replace(&mut self.is_inside, true)).then_some(())?;
        let is_due = |it: &Region| it.untimed + it.last_duration >= self.timed_every;
        let team = self.all.get(&place).is_none_or(is_due).then(|| Team {
            clock: self.clock,
            threads: 0.into(),
            busy: 0.into(),
            most_busy: 0.into(),
            has_tasks: false.into(),
        });
        Some(Run { place, start: self.clock.ticks(), team })
    }

    fn end(&mut self, Run { place, start, team }: &Run) {
        /// Shares are in parts of this.
        const WHOLE: u64 = 1 << 16;
        self.is_inside = false;
        let duration = self.clock.ticks().0.saturating_sub(start.0).max(1);
        let region = self.all.entry(*place).or_default();
        (region.last_duration, region.untimed) = (duration, region.untimed + duration);
        if let Some(team) = team {
            (region.threads, region.untimed) = (team.threads.load(Relaxed), 0);
            let mean = team.busy.load(Relaxed) / u64::from(region.threads.max(1));
            let share = |busy: u64| {
                (u128::from(busy.min(duration)) * u128::from(WHOLE) / u128::from(duration)) as u64
            };
            region.shares = match team.has_tasks.load(Relaxed) {
                true => [WHOLE; 3],
                false => [mean, team.most_busy.load(Relaxed), 0].map(share),
            };
        }
        if region.threads > 1 {
            self.unflushed.extend((region.runs == 0).then_some(*place));
            (region.runs, region.duration) = (region.runs + 1, region.duration + duration);
            for (busy, share) in region.busy.iter_mut().zip(region.shares) {
                *busy += (u128::from(duration) * u128::from(share) / u128::from(WHOLE)) as u64;
            }
        }
    }

    /// Records the runs so far. Returns their time, and for how much of it the average thread was idle.
    pub fn flush(
        &mut self,
        process: &Process,
        lane: &mut ThreadLane,
        time: Ticks,
        to_ns: impl Fn(u64) -> u64,
    ) -> [u64; 2] {
        let [mut parallel, mut idle] = [0, 0];
        for place in self.unflushed.drain(..) {
            let Some(region) = self.all.get_mut(&place) else { continue };
            // SAFETY: only the loader's list and the module's own headers are read, and a module
            // that was unloaded since is not in that list.
            let define = || unsafe { process.sites.native(process, place, FunctionId::default()) };
            let (site, threads) = (*region.site.get_or_insert_with(define), region.threads);
            let (runs, duration) =
                (std::mem::take(&mut region.runs), to_ns(std::mem::take(&mut region.duration)));
            let [mean_busy, most_busy, with_tasks] = std::mem::take(&mut region.busy).map(&to_ns);
            lane.activity_at(
                time,
                ParallelRegion { runs, duration, mean_busy, most_busy, with_tasks, site, threads },
            );
            (parallel, idle) = (parallel + duration, idle + duration.saturating_sub(mean_busy));
        }
        [parallel, idle]
    }
}
