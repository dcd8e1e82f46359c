//! Kernels by name, and their hardware counters.

use crate::annotations::UNNAMED;
use crate::{NamedSummary, Times};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::CounterTotals;
use rankscope_model::{Model, Rank};
use rankscope_trace::kernel_name;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Debug, Default, Serialize)]
pub struct Kernels {
    /// By rank, device and name.
    #[serde(rename = "kernels")]
    pub rows: Vec<KernelRow>,
    /// Over all ranks, costliest first.
    #[serde(rename = "kernel_summaries")]
    pub summaries: Vec<NamedSummary<KernelName>>,
    /// By rank, device, kernel and name.
    pub counters: Vec<CounterRow>,
    /// Over all ranks, by kernel and name.
    pub counter_summaries: Vec<Counter>,
}

/// Demangled. Ranks share it, since it may run to kilobytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct KernelName(pub Rc<str>);

#[derive(Debug, Serialize)]
pub struct KernelRow {
    pub rank: WorldRank,
    pub device: u32,
    pub name: KernelName,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Debug, Serialize)]
pub struct CounterRow {
    pub rank: WorldRank,
    pub device: u32,
    #[serde(flatten)]
    pub counter: Counter,
}

#[derive(Debug, Serialize)]
pub struct Counter {
    pub kernel: KernelName,
    pub name: String,
    pub dispatches: u64,
    /// None if a value was not a finite number.
    pub sum: Option<Sum>,
    pub mean: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Sum {
    Integer(u128),
    Real(f64),
}

impl Kernels {
    pub(super) fn of(model: &Model) -> Self {
        let mut names = FxHashMap::<&str, KernelName>::default();
        let (mut kernels, mut counters) = (BTreeMap::<_, Times>::new(), BTreeMap::new());
        let mut overall = BTreeMap::new();
        for &Rank { id: rank, ref ledger, .. } in &model.ranks {
            let mut name = |id| {
                let known = names.entry(ledger.definitions.name(id));
                known.or_insert_with_key(|symbol| KernelName::of(symbol)).clone()
            };
            for (&(device, kernel), &durations) in &ledger.activities.kernels {
                kernels.entry((rank, device, name(kernel))).or_default().add(durations);
            }
            for (&(device, kernel, counter), totals) in &ledger.activities.counters {
                let key = (name(kernel), ledger.definitions.name(counter));
                add(overall.entry(key.clone()).or_default(), totals);
                add(counters.entry((rank, device, key)).or_default(), totals);
            }
        }
        let row = |((rank, device, name), times)| KernelRow { rank, device, name, times };
        let rows = Vec::from_iter(kernels.into_iter().map(row));
        // Ranks that ran no kernel at all have no part in the spread.
        let mut ranks = Vec::from_iter(rows.iter().map(|row| row.rank));
        ranks.dedup();
        let parts = rows.iter().map(|row| (row.rank, &row.name, row.times));
        let counters = counters.into_iter().map(|((rank, device, key), totals)| CounterRow {
            rank,
            device,
            counter: Counter::of((key, totals)),
        });
        Self {
            summaries: NamedSummary::all(ranks.into_iter(), parts),
            rows,
            counters: counters.collect(),
            counter_summaries: overall.into_iter().map(Counter::of).collect(),
        }
    }
}

fn add(totals: &mut CounterTotals, other: &CounterTotals) {
    totals.integers = totals.integers.saturating_add(other.integers);
    totals.integer_sum = totals.integer_sum.saturating_add(other.integer_sum);
    totals.reals = totals.reals.saturating_add(other.reals);
    totals.real_sum += other.real_sum;
}

impl Counter {
    fn of(((kernel, name), totals): ((KernelName, &str), CounterTotals)) -> Self {
        let dispatches = totals.integers.saturating_add(totals.reals);
        let real = Some(totals.integer_sum as f64 + totals.real_sum).filter(|sum| sum.is_finite());
        let sum = match totals.reals {
            0 => Some(Sum::Integer(totals.integer_sum)),
            _ => real.map(Sum::Real),
        };
        let mean = real.map(|sum| sum / dispatches as f64);
        Self { kernel, name: name.into(), dispatches, sum, mean }
    }
}

impl KernelName {
    fn of(symbol: &str) -> Self {
        Self(if symbol.is_empty() { UNNAMED.into() } else { kernel_name(symbol).into() })
    }
}
