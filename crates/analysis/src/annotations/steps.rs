//! The time of each of the program's steps, across ranks.
//!
//! The model has chosen the steps to list. All ranks add theirs to one table, so memory does not
//! grow with the length of the logs.

use crate::{Spread, Times};
use rankscope_format::rank::WorldRank;
use rankscope_model::Model;
use rankscope_model::first_pass::MOST_STEPS;
use serde::Serialize;
use std::cmp::Reverse;
use std::sync::Mutex;

/// A rank locks the table once for this many steps.
const BATCH: usize = 128;

#[derive(Debug, Default, Serialize)]
pub struct Steps {
    /// Those that are still in the logs, in order. Of very many, the longest.
    pub steps: Vec<StepRow>,
    pub steps_left_out: u64,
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
    pub rank: WorldRank,
    #[serde(flatten)]
    pub times: Times,
}

pub struct StepTable<'a> {
    model: &'a Model,
    /// One for each of the model's longest steps. None until a rank has timed it.
    sums: Mutex<Vec<Option<StepSums>>>,
}

/// The least and the most time each come with a rank, of which the lowest wins a tie.
#[derive(Clone, Copy)]
struct StepSums {
    ranks: u32,
    time: u128,
    min: (u64, WorldRank),
    max: (u64, Reverse<WorldRank>),
}

/// One rank's steps, on their way to the table.
pub struct StepTimes<'a> {
    table: &'a StepTable<'a>,
    rank: WorldRank,
    /// Each is a position in the table, and a time.
    batch: Vec<(usize, u64)>,
}

impl Steps {
    pub(crate) fn warning(&self) -> Option<String> {
        (self.steps_left_out > 0).then(|| {
            format!(
                "the report lists the {MOST_STEPS} longest steps, and leaves out {}. The `steps` \
                 table of `query` and `export` has them all",
                self.steps_left_out
            )
        })
    }
}

impl<'a> StepTable<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, sums: Mutex::new(vec![None; model.longest_steps.numbers.len()]) }
    }

    pub fn of_rank(&self, rank: WorldRank) -> StepTimes<'_> {
        StepTimes { table: self, rank, batch: Vec::new() }
    }

    pub fn finish(self) -> Steps {
        let Model { ranks, longest_steps, .. } = self.model;
        let sums = self.sums.into_inner().expect("no reader has panicked");
        let rows = longest_steps.numbers.iter().zip(sums).filter_map(|(&step, sums)| {
            let StepSums { ranks, time, min, max } = sums?;
            let ((min_ns, min_rank), (max_ns, Reverse(max_rank))) = (min, max);
            let mean_ns = (time / u128::from(ranks)) as u64;
            let time_per_rank = Spread { min_ns, min_rank, mean_ns, max_ns, max_rank };
            Some(StepRow { step, ranks, time_per_rank })
        });
        let totals = ranks.iter().map(|rank| StepTotals {
            rank: rank.id,
            times: rank.ledger.activities.steps.durations.into(),
        });
        let steps = rows.collect();
        let step_totals = totals.filter(|totals| totals.times.count > 0).collect();
        Steps { steps, steps_left_out: longest_steps.left_out, step_totals }
    }
}

impl StepTimes<'_> {
    pub fn add(&mut self, number: u64, time: u64) {
        if let Ok(position) = self.table.model.longest_steps.numbers.binary_search(&number) {
            self.batch.push((position, time));
        }
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let mut table = self.table.sums.lock().expect("no reader has panicked");
        for (position, time) in self.batch.drain(..) {
            let (min, max) = ((time, self.rank), (time, Reverse(self.rank)));
            let sums = table[position].get_or_insert(StepSums { ranks: 0, time: 0, min, max });
            (sums.ranks, sums.time) = (sums.ranks + 1, sums.time + u128::from(time));
            (sums.min, sums.max) = (sums.min.min(min), sums.max.max(max));
        }
    }
}
