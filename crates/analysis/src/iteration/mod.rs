//! The job's steps, as it has marked them or as its repeating calls show them.

mod changes;

use crate::annotations::{Steps, TimedSteps};
use rankscope_model::{JobTime, median};
use serde::Serialize;

pub(crate) use changes::{LEAST_CHANGE, scatter};

/// Inferred steps that fill less of the run are only one of its loops or phases.
const MOST_OF_THE_RUN: f64 = 0.75;

#[derive(Debug, Serialize)]
pub struct Iteration {
    /// Of those that are still in the logs.
    pub count: u64,
    pub median_ns: u64,
    pub p95_ns: u64,
    pub inferred: bool,
    /// In order.
    pub changes: Vec<Change>,
    /// None if the program marks its steps, which are then among its annotations.
    #[serde(flatten)]
    pub inferred_steps: Option<Steps>,
    /// The function whose calls end the inferred steps.
    #[serde(skip)]
    pub inferred_from: Option<&'static str>,
    /// Of all steps in order, or of a sample of very many.
    #[serde(skip)]
    pub(crate) times: Vec<u64>,
}

/// From this step on, steps took another time.
#[derive(Debug, Serialize)]
pub struct Change {
    pub step: u64,
    pub start_ns: JobTime,
    /// The medians since the change before, and until the next.
    pub before_ns: u64,
    pub after_ns: u64,
    /// The step's place in [`Iteration::times`].
    #[serde(skip)]
    pub(crate) position: usize,
}

impl Iteration {
    /// None if the job has no steps. With it come the steps that the program has marked.
    pub(crate) fn with_marked(steps: TimedSteps) -> (Option<Self>, Steps) {
        let iteration = Self::of(&steps);
        if steps.inferred_from.is_none() {
            return (iteration, steps.listed);
        }
        (iteration.map(|it| Self { inferred_steps: Some(steps.listed), ..it }), Steps::default())
    }

    /// The share of the run that inferred steps fill, if much of it lies outside them. The run's
    /// times must then not be divided among them.
    pub fn only_part_of(&self, run_ns: u64) -> Option<f64> {
        let mean = self.times.iter().map(|&it| it as f64).sum::<f64>() / self.times.len() as f64;
        let share = mean * self.count as f64 / run_ns as f64;
        (self.inferred && share < MOST_OF_THE_RUN).then_some(share)
    }

    fn of(steps: &TimedSteps) -> Option<Self> {
        let times = Vec::from_iter(steps.sample.iter().map(|step| step.time_ns));
        let median_ns = median(times.iter().copied())?;
        let p95_ns = *times.clone().select_nth_unstable((times.len() * 95).div_ceil(100) - 1).1;
        let levels = changes::levels(&times);
        let changes = levels.windows(2).map(|pair| {
            let position = pair[1].steps.start;
            let first = &steps.sample[position];
            let (before_ns, after_ns) = (pair[0].median_ns, pair[1].median_ns);
            Change { step: first.number, start_ns: first.start, before_ns, after_ns, position }
        });
        Some(Self {
            count: (steps.listed.steps.len() as u64).saturating_add(steps.listed.steps_left_out),
            median_ns,
            p95_ns,
            inferred: steps.inferred_from.is_some(),
            changes: changes.collect(),
            inferred_steps: None,
            inferred_from: steps.inferred_from,
            times,
        })
    }
}
