//! One rank's main loop: the call that ends each step, and where the first step begins.

use super::calls::{CallKind, CallNotes};
use super::nesting::{self, IN_BURSTS};
use super::series::{FEWEST_STEPS, Series};
use crate::median;
use rankscope_format::functions::Function;
use rankscope_format::time::LocalTime;
use rankscope_ledger::Ledger;
use serde::{Deserialize, Serialize};

/// A loop that takes a smaller share of the time from a rank's first call to its last is part of
/// its start-up or of its end.
const LEAST_SHARE: f64 = 0.02;
/// In fewer, its edges give some ranks a step more than others, and a step's parts pass for steps.
const FEWEST_IN_A_WINDOW: u64 = 7;
/// A window has no start-up, so its steps fill most of it.
const LEAST_SHARE_OF_A_WINDOW: f64 = 0.25;
/// A host's calls that follow each other this closely have no work between them.
const NO_WORK_NS: u64 = 50_000;
/// After up to this many calls, one long gap is enough to end a burst.
const SHORT_BURST: usize = 8;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Repetition {
    #[default]
    None,
    /// The program marks its steps itself.
    Annotated,
    Inferred(MainLoop),
    /// Its window has too few steps, or what repeats there looks like the calls within them.
    WindowTooShort,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MainLoop {
    pub steps: u64,
    pub(super) start: LocalTime,
    /// The calls that end the steps: which of them, from 0, ends the first, and how many each has.
    pub(super) kind: CallKind,
    pub(super) first_end: u64,
    pub(super) calls_a_step: u64,
}

impl Repetition {
    /// `window_ns` is the length of what was read, if that began in the middle of the log.
    pub(crate) fn of(notes: CallNotes, ledger: &Ledger, window_ns: Option<u64>) -> Self {
        if ledger.activities.steps.durations.count > 0 {
            return Self::Annotated;
        }
        let all = Series::all(notes);
        let most_calls = all.iter().map(Series::count).max();
        if window_ns.is_some() && most_calls.is_some_and(|calls| calls < FEWEST_IN_A_WINDOW) {
            return Self::WindowTooShort;
        }
        let Some((found, series)) = MainLoop::of(&all) else { return Self::None };
        let is_one_burst =
            |window_ns| series.duration() < LEAST_SHARE_OF_A_WINDOW * window_ns as f64;
        let are_few_bursts = || found.calls_a_step == 1 && series.unevenness() >= IN_BURSTS;
        match window_ns {
            Some(length)
                if found.steps < FEWEST_IN_A_WINDOW || is_one_burst(length) || are_few_bursts() =>
            {
                Self::WindowTooShort
            }
            _ => Self::Inferred(found),
        }
    }
}

impl MainLoop {
    /// That of the call which ends each step.
    pub fn function(&self) -> &'static Function {
        self.kind.source.function.function()
    }

    /// With the calls that end its steps.
    fn of(all: &[Series]) -> Option<(Self, &Series)> {
        let once_a_step = nesting::once_a_step(all);
        // An operation ends when the GPU gets there, and a collective on all ranks at once.
        let last = *once_a_step
            .iter()
            .max_by_key(|it| (it.kind.source.is_operation, it.is_collective(), it.calls.last))?;
        let begin = all.iter().filter_map(|it| Some(it.calls.kept.first()?.ended)).min()?;
        let end = all.iter().map(|it| it.calls.last).max()?;
        if last.duration() < LEAST_SHARE * end.since(begin) as f64 {
            return None;
        }

        let is_alone = once_a_step.iter().all(|it| it.function().id == last.function().id);
        let has_only_messages = once_a_step.iter().all(|it| !it.is_collective());
        let past_start_up = |(end, length)| match begins_in_start_up(last, end, all) {
            true => (end + length, length),
            false => (end, length),
        };
        let (first_end, calls_a_step) = nesting::runs(last, all.iter())
            .map(past_start_up)
            .or_else(|| bursts(last).filter(|_| is_alone || has_only_messages))
            .unwrap_or_else(|| past_start_up((0, 1)));
        let steps = (last.count() - first_end as u64).div_ceil(calls_a_step as u64);
        let start = start(last, first_end, calls_a_step, all)?;
        let (first_end, calls_a_step) = (first_end as u64, calls_a_step as u64);
        let found = Self { steps, start, kind: last.kind, first_end, calls_a_step };
        (steps >= FEWEST_STEPS).then_some((found, last))
    }

    /// Makes one step of every `steps`.
    pub(super) fn grouped(self, steps: u64) -> Self {
        Self {
            steps: self.steps / steps,
            first_end: self.first_end + (steps - 1) * self.calls_a_step,
            calls_a_step: self.calls_a_step * steps,
            ..self
        }
    }
}

/// Equal calls that are issued in bursts of one length: the last of the first burst, and that length.
fn bursts(series: &Series) -> Option<(usize, usize)> {
    // The first steps are often far slower than the rest, also within their bursts.
    let warm_up = series.calls.kept.len() / 3;
    let gaps = || series.gaps().enumerate().skip(warm_up);
    let mean = gaps().map(|(_, gap)| gap as f64).sum::<f64>() / gaps().count().max(1) as f64;
    let is_long = |&(_, gap): &(usize, u64)| gap as f64 > mean;
    let within = median(gaps().filter(|it| !is_long(it)).map(|(_, gap)| gap))?;
    let between = median(gaps().filter(is_long).map(|(_, gap)| gap))?;
    let ends = Vec::from_iter(gaps().filter(is_long).map(|(call, _)| call));
    let lengths = Vec::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0]));
    let length = nesting::usual(&lengths).filter(|_| lengths.len() >= 2)?;

    // Steps with a stall every so often look alike. But they have work between them, and are many.
    let is_back_to_back = series.is_on_gpu() || within <= NO_WORK_NS;
    let pause = if length <= SHORT_BURST { between as f64 } else { mean };
    let first_end = median(ends.iter().map(|end| end % length))?;
    (is_back_to_back && pause >= IN_BURSTS * within as f64).then_some((first_end, length))
}

/// A program may make the loop's calls once while it sets up. A collective that never comes again
/// then lies between those and the next.
fn begins_in_start_up(series: &Series, first_end: usize, all: &[Series]) -> bool {
    let Some([first, second, ..]) = series.calls.kept.get(first_end..) else { return false };
    let mut collectives = all.iter().filter(|it| it.is_collective() && !it.is_on_gpu());
    collectives.any(|it| {
        !it.is_part_of_site() && first.issued < it.calls.last && it.calls.last < second.issued
    })
}

/// The first step follows the last call of the start-up. Nothing shows where the start-up's own work
/// ends, so the step begins at most a usual step's time before its first call.
fn start(
    last: &Series,
    first_end: usize,
    calls_a_step: usize,
    all: &[Series],
) -> Option<LocalTime> {
    let ends = Vec::from_iter(last.calls.kept.iter().skip(first_end).step_by(calls_a_step));
    let usual = median(ends.windows(2).map(|pair| pair[1].ended.since(pair[0].ended)))?;
    let until_first_end = |series: &'_ Series| {
        series.calls.kept.partition_point(|call| call.issued <= ends[0].issued)
    };
    // An earlier loop may have as many calls.
    let is_in_loop = |it: &&Series| {
        it.count() * 2 * calls_a_step as u64 >= last.count() && it.calls.last > ends[0].issued
    };
    let of_start_up = all.iter().filter(|it| !is_in_loop(it));
    let set_up = of_start_up.filter_map(|it| it.calls.kept[..until_first_end(it)].last());
    let set_up = set_up.map(|call| call.ended).filter(|&time| time <= ends[0].issued).max();
    let calls = all.iter().filter(is_in_loop).flat_map(|it| &it.calls.kept[..until_first_end(it)]);
    let first_call = calls.map(|call| call.issued).filter(|&time| Some(time) >= set_up).min()?;
    Some(set_up.map_or(first_call, |it| it.max(LocalTime(first_call.0.saturating_sub(usual)))))
}
