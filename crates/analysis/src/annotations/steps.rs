//! The time of each of the program's steps, across ranks.

use crate::{Spread, Times};
use rankscope_format::ledger::Observer;
use rankscope_trace::{History, World};
use rayon::prelude::*;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Steps {
    /// Those that are still in the logs, in order.
    pub steps: Vec<StepRow>,
    /// Over the whole run.
    pub step_totals: Vec<StepTotals>,
}

#[derive(Debug, Serialize)]
pub struct StepRow {
    pub step: u64,
    /// How many have timed it.
    pub ranks: u32,
    pub time_per_rank: Spread,
}

#[derive(Debug, Serialize)]
pub struct StepTotals {
    pub rank: u32,
    #[serde(flatten)]
    pub times: Times,
}

/// Each with a rank, of which the lowest wins a tie.
#[derive(Clone, Copy)]
struct Across {
    ranks: u32,
    sum: u128,
    min: (u64, u32),
    max: (u64, Reverse<u32>),
}

#[derive(Default)]
struct Table {
    rank: u32,
    steps: BTreeMap<u64, Across>,
}

impl Steps {
    /// Reads the logs of the ranks that have steps once more.
    pub(super) fn of(world: &World, histories: &[History]) -> Self {
        let durations = histories.iter().map(|history| history.ledger.activities.steps.durations);
        let stepping =
            Vec::from_iter(world.ranks.iter().zip(durations).filter(|it| it.1.count > 0));
        let tables = stepping.par_iter().fold(Table::default, |mut table, (rank, _)| {
            table.rank = rank.rank;
            rank.replay(&mut table);
            table
        });
        let table = tables.reduce(Table::default, |mut table, other| {
            other.steps.into_iter().for_each(|(step, across)| table.add(step, across));
            table
        });
        let steps = table.steps.into_iter().map(|(step, Across { ranks, sum, min, max })| {
            let ((min_ns, min_rank), (max_ns, Reverse(max_rank))) = (min, max);
            let mean_ns = (sum / u128::from(ranks)) as u64;
            StepRow {
                step,
                ranks,
                time_per_rank: Spread { min_ns, min_rank, mean_ns, max_ns, max_rank },
            }
        });
        let totals =
            stepping.iter().map(|&(rank, own)| StepTotals { rank: rank.rank, times: own.into() });
        Self { steps: steps.collect(), step_totals: totals.collect() }
    }
}

impl Table {
    fn add(&mut self, step: u64, more: Across) {
        let known = self.steps.entry(step).or_insert(Across { ranks: 0, sum: 0, ..more });
        (known.ranks, known.sum) = (known.ranks + more.ranks, known.sum + more.sum);
        (known.min, known.max) = (known.min.min(more.min), known.max.max(more.max));
    }
}

impl Observer for Table {
    const HEARS_CALLS: bool = false;

    fn step(&mut self, number: u64, start: u64, end: u64) {
        let (time, rank) = (end.saturating_sub(start), self.rank);
        self.add(
            number,
            Across { ranks: 1, sum: time.into(), min: (time, rank), max: (time, Reverse(rank)) },
        );
    }
}
