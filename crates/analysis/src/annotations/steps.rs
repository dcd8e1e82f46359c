//! The time of each of the program's steps, across ranks.
//!
//! The steps to list are chosen beforehand. All ranks add theirs to one table, so memory does not
//! grow with the length of the logs.

use crate::{Spread, Times};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_model::first_pass::MOST_STEPS;
use rankscope_model::steps::StepSink;
use rankscope_model::{JobTime, Model, Rank, RunningClock};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// A rank locks the table once for this many steps.
const BATCH: usize = 32;
/// Of more inferred steps than this, a sample is listed.
const MOST_INFERRED: usize = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Steps {
    /// Those that are still in the logs, in order. Of very many, the longest, or a
    /// sample if they are inferred.
    pub steps: Vec<StepRow>,
    pub steps_left_out: u64,
    /// Over the whole run.
    pub step_totals: Vec<StepTotals>,
}

/// The job's steps, whether marked or inferred.
#[derive(Debug, Default)]
pub struct TimedSteps {
    pub listed: Steps,
    /// The function whose calls end the steps, if the program marks none.
    pub inferred_from: Option<&'static str>,
    /// All steps in order, or of very many an even sample.
    pub(crate) sample: Vec<SampledStep>,
}

#[derive(Debug)]
pub(crate) struct SampledStep {
    pub number: u64,
    pub start: JobTime,
    /// On its slowest rank, without the job's suspensions.
    pub time_ns: u64,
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
    inferred_from: Option<&'static str>,
    sampling: Sampling,
    sums: Mutex<Sums>,
}

/// Takes one step of each block of `1 << shift`.
#[derive(Clone, Copy)]
struct Sampling {
    blocks: usize,
    shift: u32,
}

/// A step's are None until a rank has timed it.
struct Sums {
    /// One for each of the model's longest steps.
    longest: Vec<Option<StepSums>>,
    /// One for each block of the sampling.
    sampled: Vec<Option<StepSums>>,
    inferred_totals: BTreeMap<WorldRank, Times>,
}

/// The least and the most time each come with a rank, of which the lowest wins a tie.
#[derive(Clone, Copy)]
struct StepSums {
    number: u64,
    start: JobTime,
    ranks: u32,
    time: u128,
    min: (u64, WorldRank),
    max: (u64, Reverse<WorldRank>),
    most_running: u64,
}

/// One rank's steps, on their way to the table.
pub struct StepTimes<'a> {
    table: &'a StepTable<'a>,
    rank: &'a Rank,
    batch: Vec<(Place, StepSums)>,
    totals: Times,
}

enum Place {
    Longest(usize),
    Sampled(usize),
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

impl Sampling {
    fn of(steps: u64, most: usize) -> Self {
        let block = steps.div_ceil(most as u64).next_power_of_two();
        Self { blocks: steps.div_ceil(block) as usize, shift: block.ilog2() }
    }

    /// The step's block, if it is the one that is taken. Its place in the block is scrambled, since a
    /// fixed one could always meet, or always miss, what the program does every so many steps.
    #[inline]
    fn block_of(self, step: u64) -> Option<usize> {
        let block = step >> self.shift;
        let place = block.wrapping_mul(0x9e37_79b9_7f4a_7c15).unbounded_shr(64 - self.shift);
        (block < self.blocks as u64 && step == (block << self.shift) + place)
            .then_some(block as usize)
    }
}

impl<'a> StepTable<'a> {
    pub fn new(model: &'a Model) -> Self {
        let loops = || model.ranks.iter().filter_map(Rank::main_loop);
        let longest = &model.longest_steps;
        let sampling = match (loops().map(|it| it.steps).max(), longest.numbers.last()) {
            (Some(steps), _) => Sampling::of(steps, MOST_INFERRED),
            (None, Some(last)) if longest.left_out > 0 => {
                let all = longest.left_out.saturating_add(longest.numbers.len() as u64);
                Sampling::of(all.max(*last), MOST_STEPS)
            }
            // The longest steps are all that there are.
            (None, _) => Sampling::of(0, MOST_STEPS),
        };
        let sums = Sums {
            longest: vec![None; longest.numbers.len()],
            sampled: vec![None; sampling.blocks],
            inferred_totals: BTreeMap::new(),
        };
        let inferred_from = loops().next().map(|it| it.function().name.as_str());
        Self { model, inferred_from, sampling, sums: Mutex::new(sums) }
    }

    pub fn of_rank(&'a self, rank: &'a Rank) -> StepTimes<'a> {
        StepTimes { table: self, rank, batch: Vec::new(), totals: Times::default() }
    }

    pub fn finish(self) -> TimedSteps {
        let Model { ranks, longest_steps, .. } = self.model;
        let sums = self.sums.into_inner().expect("no reader has panicked");
        let inferred = self.inferred_from.is_some();
        let listed = if inferred { &sums.sampled } else { &sums.longest };
        let steps = Vec::from_iter(listed.iter().flatten().map(StepSums::row));
        let sample = if sums.sampled.is_empty() { &sums.longest } else { &sums.sampled };
        let sample = sample.iter().flatten().map(|it| SampledStep {
            number: it.number,
            start: it.start,
            time_ns: it.most_running,
        });
        let totals = ranks.iter().map(|rank| {
            let marked = rank.ledger.activities.steps.durations.into();
            let times = sums.inferred_totals.get(&rank.id).copied().unwrap_or(marked);
            StepTotals { rank: rank.id, times }
        });
        let most_inferred = sums.inferred_totals.values().map(|it| it.count as u64).max();
        let listed = Steps {
            steps_left_out: most_inferred
                .map_or(longest_steps.left_out, |all| all.saturating_sub(steps.len() as u64)),
            steps,
            step_totals: totals.filter(|totals| totals.times.count > 0).collect(),
        };
        TimedSteps { listed, inferred_from: self.inferred_from, sample: sample.collect() }
    }
}

impl StepSums {
    fn with(self, other: Self) -> Self {
        Self {
            number: self.number,
            start: self.start.min(other.start),
            ranks: self.ranks + other.ranks,
            time: self.time + other.time,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            most_running: self.most_running.max(other.most_running),
        }
    }

    fn row(&self) -> StepRow {
        let ((min_ns, min_rank), (max_ns, Reverse(max_rank))) = (self.min, self.max);
        let mean_ns = (self.time / u128::from(self.ranks)) as u64;
        let time_per_rank = Spread { min_ns, min_rank, mean_ns, max_ns, max_rank };
        StepRow { step: self.number, ranks: self.ranks, time_per_rank }
    }
}

impl StepSink for StepTimes<'_> {
    #[inline]
    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        let time = end.since(start);
        self.totals.add(Times {
            count: 1,
            time_ns: time.into(),
            shortest_ns: time,
            longest_ns: time,
        });
        if let Ok(position) = self.table.model.longest_steps.numbers.binary_search(&number) {
            self.add(Place::Longest(position), number, start, end);
        }
        if let Some(block) = self.table.sampling.block_of(number) {
            self.add(Place::Sampled(block), number, start, end);
        }
    }
}

impl StepTimes<'_> {
    fn add(&mut self, place: Place, number: u64, start: LocalTime, end: LocalTime) {
        let (rank, time) = (self.rank, end.since(start));
        let clock = RunningClock { rank, suspensions: &self.table.model.suspensions };
        let sums = StepSums {
            number,
            start: rank.job_time(start),
            ranks: 1,
            time: time.into(),
            min: (time, rank.id),
            max: (time, Reverse(rank.id)),
            most_running: clock.between(start, end),
        };
        self.batch.push((place, sums));
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let mut table = self.table.sums.lock().expect("no reader has panicked");
        for (place, own) in self.batch.drain(..) {
            let sums = match place {
                Place::Longest(position) => &mut table.longest[position],
                Place::Sampled(block) => &mut table.sampled[block],
            };
            *sums = Some(sums.map_or(own, |sums| sums.with(own)));
        }
        if self.rank.main_loop().is_some() {
            table.inferred_totals.insert(self.rank.id, self.totals);
        }
    }
}
