//! All of a report that takes events rather than totals, from one reading of the logs.

use crate::annotations::{StepTable, StepTimes, TimedSteps};
use crate::gpu::{DeviceSweeps, GpuRow, device_sweeps, untraced_spans};
use crate::replay::Scenario;
use crate::waits::{Options, Waits};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{Enter, NameId};
use rankscope_format::functions::Function;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, Observer, Operation};
use rankscope_model::gpu_unions::KernelClass;
use rankscope_model::steps::{CallObserver, StepCutter, StepSink};
use rankscope_model::stream::StreamOptions;
use rankscope_model::work::Speedups;
use rankscope_model::{Model, Rank};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// How much a report works out.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    /// Has neither waits nor findings, and reads only the logs that have marked steps or GPU work.
    Totals,
    Waits,
}

pub struct SecondPass {
    pub waits: Option<Waits>,
    pub gpus: Vec<GpuRow>,
    pub steps: TimedSteps,
}

/// Is shown one rank's events.
struct RankObserver<'a, F> {
    gpus: DeviceSweeps<'a, F>,
    steps: CallObserver<StepCutter<'a, StepTimes<'a>>>,
}

impl SecondPass {
    pub fn of(model: &Model, depth: Depth, scenarios: &[Scenario]) -> Self {
        let step_table = StepTable::new(model);
        let untraced: FxHashMap<_, _> =
            model.ranks.par_iter().map(|rank| (rank.id, untraced_spans(model, rank))).collect();
        let observer = |rank| RankObserver {
            gpus: device_sweeps(rank, &untraced[&rank.id]),
            steps: StepCutter::observer(rank, step_table.of_rank(rank)),
        };
        let read_alone = |rank| {
            let mut observer = observer(rank);
            let has_steps = rank.ledger.activities.steps.durations.count > 0;
            if has_steps || !rank.notes.gpus.work.is_empty() {
                rank.log.read(&mut observer);
            }
            observer.finish()
        };
        let (waits, gpus) = if depth >= Depth::Waits {
            let work = |_: &Rank| Speedups::default();
            let stream =
                model.stream(observer, StreamOptions { work: Some(&work), on_message: None });
            let options = Options { scenarios, checks_buffering: true, ..Options::default() };
            let (waits, observers) = Waits::of(model, stream, options);
            (Some(waits), observers.into_par_iter().flat_map_iter(RankObserver::finish).collect())
        } else {
            (None, model.ranks.par_iter().flat_map_iter(read_alone).collect())
        };
        Self { waits, gpus, steps: step_table.finish() }
    }
}

impl<F: Fn(NameId) -> KernelClass> RankObserver<'_, F> {
    fn finish(mut self) -> Vec<GpuRow> {
        self.steps.0.sink.flush();
        self.gpus.finish()
    }
}

impl<F: Fn(NameId) -> KernelClass> Observer for RankObserver<'_, F> {
    fn wants_calls(&self) -> bool {
        false
    }

    fn call(&mut self, thread: &Thread, call: &Call, end: CallEnd) {
        self.steps.call(thread, call, end);
    }

    #[inline(always)]
    fn brief_call(&mut self, thread: &Thread, function: &Function, enter: &Enter, end: LocalTime) {
        self.steps.brief_call(thread, function, enter, end);
    }

    fn operation(&mut self, operation: &Operation) {
        self.steps.operation(operation);
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        self.gpus.add(activity);
    }

    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        self.steps.0.sink.step(number, start, end);
    }
}
