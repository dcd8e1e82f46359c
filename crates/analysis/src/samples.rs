//! Sampled time, by function.

use crate::Spread;
use rankscope_format::activity::ThreadState;
use rankscope_format::event::FrameId;
use rankscope_format::ledger::Definitions;
use rankscope_trace::{History, StackFunction, Symbols, World};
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
    pub rank: u32,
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
    pub fn of(world: &World, histories: &[History], symbols: &Symbols) -> Self {
        let each = world.ranks.par_iter().zip(histories);
        let rows: Vec<_> = each
            .flat_map_iter(|(rank, history)| {
                rows(
                    rank.rank,
                    &history.ledger.activities.stacks,
                    &history.ledger.definitions,
                    symbols,
                )
            })
            .collect();

        let mut names = BTreeMap::<&str, (FunctionTimes, Vec<(u32, u64)>)>::new();
        for row in &rows {
            let own = if row.main_thread { row.times } else { row.times.awake() };
            let (times, by_rank) = names.entry(&row.name).or_default();
            times.add(own);
            let earlier = by_rank.pop_if(|last| last.0 == row.rank).map_or(0, |(_, time)| time);
            by_rank.push((row.rank, own.self_ns.saturating_add(earlier)));
        }
        let ranks = Vec::from_iter(world.ranks.iter().map(|rank| rank.rank));
        let busy = names.into_iter().filter(|(_, (times, _))| times.time_ns > 0);
        let mut summaries = Vec::from_iter(busy.map(|(name, (times, by_rank))| FunctionSummary {
            name: name.into(),
            times,
            self_per_rank: Spread::of(&ranks, &by_rank),
        }));
        summaries.sort_by_key(|row| Reverse((row.times.self_ns, row.times.time_ns)));
        Self { sampled_functions: rows, sampled_function_summaries: summaries }
    }
}

/// `stacks` has the time by innermost frame.
pub(crate) fn rows(
    rank: u32,
    stacks: &FxHashMap<(FrameId, ThreadState), u64>,
    definitions: &Definitions,
    symbols: &Symbols,
) -> Vec<FunctionRow> {
    let mut rows = BTreeMap::new();
    for (&(innermost, state), &time_ns) in stacks {
        let stack = symbols.stack(definitions, innermost);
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
                rank,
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
