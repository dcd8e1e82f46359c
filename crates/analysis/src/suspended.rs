//! Where each rank was while the whole job was suspended.
//!
//! That time is in the totals of its calls, regions and sampled functions. It must not pass for
//! idleness, or for extra work.

use crate::annotations;
use crate::running_time::RunningTime;
use crate::samples::{self, FunctionRow};
use rankscope_format::activity::{Activity, ThreadState};
use rankscope_format::definition::Thread;
use rankscope_format::event::{FrameId, NameId, SiteId, Tally};
use rankscope_format::functions::FunctionId;
use rankscope_format::ledger::{Call, Ending, Observer, Region};
use rankscope_trace::{Suspensions, Symbols, World};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// By rank. Empty if the job was never suspended.
#[derive(Default)]
pub struct Suspended(FxHashMap<u32, OfRank>);

#[derive(Default)]
struct OfRank {
    sites: FxHashMap<(SiteId, FunctionId), u64>,
    /// Outside calls.
    regions: FxHashMap<String, u64>,
    functions: Vec<FunctionRow>,
}

struct Overlaps<'a> {
    clock: RunningTime<'a>,
    /// The thread, the start and the suspended time of each call that has any.
    calls: Vec<(u32, u64, u64)>,
    sites: FxHashMap<(SiteId, FunctionId), u64>,
    regions: FxHashMap<NameId, u64>,
    stacks: FxHashMap<(FrameId, ThreadState), u64>,
}

impl Suspended {
    /// Reads the logs once more, if there were any suspensions.
    pub fn of(world: &World, suspensions: &Suspensions, symbols: &Symbols) -> Self {
        let ranks = world.ranks.par_iter().filter(|_| !suspensions.is_empty());
        let each = ranks.map(|rank| {
            let (clock, (calls, sites, regions, stacks)) =
                (RunningTime { rank, suspensions }, Default::default());
            let mut overlaps = Overlaps { clock, calls, sites, regions, stacks };
            let definitions = rank.replay(&mut overlaps).ledger.definitions;
            let functions = samples::rows(rank.rank, &overlaps.stacks, &definitions, symbols);
            let mut own = OfRank { sites: overlaps.sites, functions, ..OfRank::default() };
            for (id, time) in overlaps.regions {
                add(
                    own.regions.entry(annotations::name(&definitions, id).into()).or_default(),
                    time,
                );
            }
            (rank.rank, own)
        });
        Self(each.collect())
    }

    pub fn at_site(&self, rank: u32, site: SiteId, function: FunctionId) -> u64 {
        self.0.get(&rank).and_then(|own| own.sites.get(&(site, function)).copied()).unwrap_or(0)
    }

    pub fn in_region(&self, rank: u32, name: &str) -> u64 {
        self.0.get(&rank).and_then(|own| own.regions.get(name).copied()).unwrap_or(0)
    }

    pub fn in_function(&self, function: &FunctionRow) -> u64 {
        let mut rows = self.0.get(&function.rank).into_iter().flat_map(|own| &own.functions);
        rows.find(|row| row.main_thread == function.main_thread && row.name == function.name)
            .map_or(0, |row| row.times.time_ns)
    }
}

fn add(sum: &mut u64, time: u64) {
    *sum = sum.saturating_add(time);
}

impl Observer for Overlaps<'_> {
    fn call(&mut self, thread: &Thread, call: &Call, ending: Ending) {
        if let suspended @ 1.. = self.clock.suspended(call.enter.time, ending.time()) {
            add(self.sites.entry((call.enter.site, call.function.id)).or_default(), suspended);
            self.calls.extend((call.enter.depth == 0).then_some((
                thread.id,
                call.enter.time,
                suspended,
            )));
        }
    }

    /// Polls have more time than there was only if they were suspended inside.
    fn tally(&mut self, thread: &Thread, tally: &Tally) {
        let suspended = self.clock.suspended(tally.first, tally.last);
        if suspended > 0 && tally.time > self.clock.between(tally.first, tally.last) {
            add(self.sites.entry((tally.site, tally.function)).or_default(), suspended);
            self.calls.push((thread.id, tally.first, suspended));
        }
    }

    fn region(&mut self, region: &Region, end: u64) {
        if let suspended @ 1.. = self.clock.suspended(region.start, end) {
            let is_inside =
                |&&(thread, start, _): &&_| thread == region.thread && start >= region.start;
            let in_calls = self.calls.iter().filter(is_inside).map(|&(.., time)| time);
            let outside = in_calls.fold(suspended, u64::saturating_sub);
            add(self.regions.entry(region.name).or_default(), outside);
        }
    }

    fn activity(&mut self, _: &Thread, _: u64, activity: &Activity) {
        if let Activity::StackSample(it) = activity
            && let time @ 1.. = self.clock.suspended(it.start, it.start.saturating_add(it.duration))
        {
            add(self.stacks.entry((it.innermost, it.state)).or_default(), time);
        }
    }
}
