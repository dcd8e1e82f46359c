//! Where each rank was while the whole job was suspended.
//!
//! That time is in the totals of its calls, regions and sampled functions. It must not pass for
//! idleness, or for extra work.

use crate::annotations;
use crate::samples::{self, FunctionRow};
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rankscope_format::rank::WorldRank;
use rankscope_model::first_pass::{LongSpan, SpanKind};
use rankscope_model::{Model, Rank, RunningClock};
use rustc_hash::FxHashMap;

/// By rank. Empty if the job was never suspended.
#[derive(Default)]
pub struct SuspendedTime(FxHashMap<WorldRank, OfRank>);

#[derive(Default)]
struct OfRank {
    sites: FxHashMap<(SiteId, FunctionId), u64>,
    /// Outside calls.
    regions: FxHashMap<String, u64>,
    /// Outside calls, and outside the regions within them.
    regions_themselves: FxHashMap<String, u64>,
    functions: Vec<FunctionRow>,
}

impl SuspendedTime {
    pub fn of(model: &Model) -> Self {
        let ranks = model.ranks.iter().filter(|_| !model.suspensions.spans().is_empty());
        Self(ranks.map(|rank| (rank.id, OfRank::of(model, rank))).collect())
    }

    pub fn at_site(&self, rank: WorldRank, site: SiteId, function: FunctionId) -> u64 {
        self.0.get(&rank).and_then(|own| own.sites.get(&(site, function)).copied()).unwrap_or(0)
    }

    pub fn in_region(&self, rank: WorldRank, name: &str) -> u64 {
        self.0.get(&rank).and_then(|own| own.regions.get(name).copied()).unwrap_or(0)
    }

    pub fn in_region_itself(&self, rank: WorldRank, name: &str) -> u64 {
        self.0.get(&rank).and_then(|own| own.regions_themselves.get(name).copied()).unwrap_or(0)
    }

    pub fn in_function_itself(&self, function: &FunctionRow) -> u64 {
        self.row_of(function).map_or(0, |row| row.times.self_ns)
    }

    fn row_of(&self, function: &FunctionRow) -> Option<&FunctionRow> {
        let mut rows = self.0.get(&function.rank).into_iter().flat_map(|own| &own.functions);
        rows.find(|row| row.main_thread == function.main_thread && row.name == function.name)
    }
}

impl OfRank {
    fn of(model: &Model, rank: &Rank) -> Self {
        let clock = RunningClock { rank, suspensions: &model.suspensions };
        let (mut own, mut stacks) = (Self::default(), FxHashMap::default());
        // The thread, the start and the suspended time of each outermost call.
        let mut calls = Vec::new();
        // The same of each region itself.
        let mut regions = Vec::new();
        for &LongSpan { start, end, thread, ref kind } in &rank.notes.long_spans {
            let suspended = clock.suspended(start, end);
            match *kind {
                _ if suspended == 0 => {}
                SpanKind::Call { site, function, is_outermost } => {
                    add(own.sites.entry((site, function)).or_default(), suspended);
                    calls.extend(is_outermost.then_some((thread, start, suspended)));
                }
                // Polls have more time than there was only if they were suspended inside.
                SpanKind::Polls { site, function, inside }
                    if inside > clock.between(start, end) =>
                {
                    add(own.sites.entry((site, function)).or_default(), suspended);
                    calls.push((thread, start, suspended));
                }
                SpanKind::Polls { .. } | SpanKind::Stretch(_) => {}
                SpanKind::Region(name) => {
                    let without = |spans: &[(_, _, u64)], time| {
                        let inside = spans.iter().filter(|it| thread == it.0 && start <= it.1);
                        inside.map(|it| it.2).fold(time, u64::saturating_sub)
                    };
                    let outside = without(&calls, suspended);
                    let itself = without(&regions, outside);
                    regions.push((thread, start, itself));
                    let name = annotations::name(rank.definitions(), name);
                    add(own.regions.entry(name.into()).or_default(), outside);
                    add(own.regions_themselves.entry(name.into()).or_default(), itself);
                }
                SpanKind::StackSample(frame, state) => {
                    add(stacks.entry((frame, state)).or_default(), suspended)
                }
            }
        }
        Self { functions: samples::rows(model, rank, &stacks), ..own }
    }
}

fn add(sum: &mut u64, time: u64) {
    *sum = sum.saturating_add(time);
}
