//! Sampled time, by function.

use crate::spread::{Spread, TimeByRank, all_ranks};
use rankscope_format::activity::ThreadState;
use rankscope_format::event::FrameId;
use rankscope_format::rank::WorldRank;
use rankscope_model::{Model, Rank};
use rankscope_trace::StackFunction;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Samples {
    /// By rank, kind of thread and name.
    pub sampled_functions: Vec<FunctionRow>,
    /// Over all ranks, with the most time of their own first. Other threads' sleep is left out.
    pub sampled_function_summaries: Vec<FunctionSummary>,
}

#[derive(Debug, Serialize)]
pub struct FunctionRow {
    pub rank: WorldRank,
    pub main_thread: bool,
    pub name: String,
    #[serde(flatten)]
    pub times: FunctionTimes,
    #[serde(skip)]
    pub is_system: bool,
    /// The fewest frames around it.
    #[serde(skip)]
    pub depth: usize,
}

#[derive(Debug, Serialize)]
pub struct FunctionSummary {
    pub name: String,
    #[serde(flatten)]
    pub times: FunctionTimes,
    pub self_per_rank: Spread,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FunctionTimes {
    /// With all that it called.
    pub time_ns: u64,
    /// With only the system's libraries that it called.
    pub self_ns: u64,
    /// The part of `time_ns` in which its thread was asleep or in I/O.
    pub asleep_ns: u64,
    #[serde(skip)]
    self_asleep_ns: u64,
}

impl Samples {
    pub(crate) fn of(model: &Model) -> Self {
        let of_rank = |rank: &Rank| rows(model, rank, &rank.ledger.activities.stacks);
        let rows: Vec<_> = model.ranks.par_iter().flat_map_iter(of_rank).collect();

        let mut names = BTreeMap::<&str, (FunctionTimes, TimeByRank)>::new();
        for row in &rows {
            let own = if row.main_thread { row.times } else { row.times.awake() };
            let (times, by_rank) = names.entry(&row.name).or_default();
            times.add(own);
            by_rank.add(row.rank, own.self_ns);
        }
        names.retain(|_, (times, _)| times.time_ns > 0);
        let mut summaries = Vec::new();
        for (name, (times, by_rank)) in names {
            let self_per_rank = by_rank.spread(all_ranks(model));
            summaries.push(FunctionSummary { name: name.into(), times, self_per_rank });
        }
        summaries.sort_by_key(|row| Reverse((row.times.self_ns, row.times.time_ns)));
        Self { sampled_functions: rows, sampled_function_summaries: summaries }
    }
}

/// `stacks` has the time by innermost frame.
pub(crate) fn rows(
    model: &Model,
    rank: &Rank,
    stacks: &FxHashMap<(FrameId, ThreadState), u64>,
) -> Vec<FunctionRow> {
    let mut rows = BTreeMap::new();
    for (&(innermost, state), &time_ns) in stacks {
        let stack = model.symbols.stack(rank.definitions(), innermost);
        let label = format!("({})", state.name());
        let stackless = [StackFunction { name: &label, is_system: false }];
        let functions = if stack.functions.is_empty() { &stackless[..] } else { &stack.functions };
        let owner = functions.iter().rfind(|function| !function.is_system).or(functions.last());
        let asleep_ns = if state == ThreadState::Asleep { time_ns } else { 0 };

        for (depth, function @ &StackFunction { name, is_system }) in functions.iter().enumerate() {
            if functions[..depth].iter().any(|outer| outer.name == name) {
                continue;
            }
            let (self_ns, self_asleep_ns) =
                if owner == Some(function) { (time_ns, asleep_ns) } else { (0, 0) };
            let (main_thread, times) = (stack.is_main, FunctionTimes::default());
            let row = rows.entry((!main_thread, name.to_owned())).or_insert_with(|| FunctionRow {
                rank: rank.id,
                main_thread,
                name: name.into(),
                times,
                is_system,
                depth,
            });
            row.times.add(FunctionTimes { time_ns, self_ns, asleep_ns, self_asleep_ns });
            row.depth = row.depth.min(depth);
        }
    }
    rows.into_values().collect()
}

impl FunctionTimes {
    fn add(&mut self, more: Self) {
        self.time_ns = self.time_ns.saturating_add(more.time_ns);
        self.self_ns = self.self_ns.saturating_add(more.self_ns);
        self.asleep_ns = self.asleep_ns.saturating_add(more.asleep_ns);
        self.self_asleep_ns = self.self_asleep_ns.saturating_add(more.self_asleep_ns);
    }

    fn awake(self) -> Self {
        let (time_ns, self_ns) =
            (self.time_ns - self.asleep_ns, self.self_ns - self.self_asleep_ns);
        Self { time_ns, self_ns, ..Self::default() }
    }
}
