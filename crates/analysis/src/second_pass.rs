//! All of a report that takes events rather than totals, from one reading of the logs.

use crate::annotations::{StepTable, StepTimes, TimedSteps};
use crate::breakdown::{self, RankBreakdown, Series, Subject};
use crate::gpu::{DeviceSweeps, GpuRow, device_sweeps, untraced_spans};
use crate::replay::Scenario;
use crate::waits::{Options, Waits};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::{Enter, NameId};
use rankscope_format::functions::Function;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Call, CallEnd, CallPoint, Observer, Operation, Transfer};
use rankscope_model::gpu_unions::KernelClass;
use rankscope_model::steps::{CallObserver, StepCutter, StepSink};
use rankscope_model::stream::StreamOptions;
use rankscope_model::work::Speedups;
use rankscope_model::{Model, Rank, RunningClock};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How much a report works out. Each has all that the one before has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    /// Has neither waits nor findings, and reads only the logs that have marked steps or GPU work.
    Totals,
    Waits,
    /// Also the time of each function's transfers, by their size.
    Sizes,
}

pub struct SecondPass {
    pub waits: Option<Waits>,
    pub gpus: Vec<GpuRow>,
    pub steps: TimedSteps,
    pub sizes: BTreeMap<Subject, Series>,
}

/// Is shown one rank's events.
struct RankObserver<'a, F> {
    gpus: DeviceSweeps<'a, F>,
    steps: CallObserver<StepCutter<'a, StepTimes<'a>>>,
    sizes: Option<RankBreakdown<'a>>,
}

impl SecondPass {
    pub fn of(model: &Model, depth: Depth, scenarios: &[Scenario]) -> Self {
        let step_table = StepTable::new(model);
        let untraced: FxHashMap<_, _> =
            model.ranks.par_iter().map(|rank| (rank.id, untraced_spans(model, rank))).collect();
        let observer = |rank| RankObserver {
            sizes: (depth == Depth::Sizes).then(|| {
                RankBreakdown::of_sizes(RunningClock { rank, suspensions: &model.suspensions })
            }),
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
        let mut sizes = BTreeMap::new();
        let (waits, gpus) = if depth >= Depth::Waits {
            let work = |_: &Rank| Speedups::default();
            let stream =
                model.stream(observer, StreamOptions { work: Some(&work), on_message: None });
            let options = Options { scenarios, checks_buffering: true, ..Options::default() };
            let (waits, mut observers) = Waits::of(model, stream, options);
            let of_ranks = observers.iter_mut().filter_map(|it| it.sizes.take());
            sizes = breakdown::merged(sizes, of_ranks.flat_map(RankBreakdown::into_subjects));
            (Some(waits), observers.into_par_iter().flat_map_iter(RankObserver::finish).collect())
        } else {
            (None, model.ranks.par_iter().flat_map_iter(read_alone).collect())
        };
        Self { waits, gpus, sizes, steps: step_table.finish() }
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
        self.sizes.is_some()
    }

    fn transfer_ended(&mut self, transfer: &Transfer, completed: Option<CallPoint>) {
        self.sizes.iter_mut().for_each(|it| it.transfer_ended(transfer, completed));
    }

    fn call(&mut self, thread: &Thread, call: &Call, end: CallEnd) {
        self.sizes.iter_mut().for_each(|it| it.call(thread, call, end));
        self.steps.call(thread, call, end);
    }

    #[inline(always)]
    fn brief_call(&mut self, thread: &Thread, function: &Function, enter: &Enter, end: LocalTime) {
        self.steps.brief_call(thread, function, enter, end);
    }

    fn operation(&mut self, operation: &Operation) {
        self.sizes.iter_mut().for_each(|it| it.operation(operation));
        self.steps.operation(operation);
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        self.gpus.add(activity);
    }

    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        self.steps.0.sink.step(number, start, end);
    }
}
