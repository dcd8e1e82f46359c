//! The first reading of each log. Beside the ledger's totals, it notes all that the second reading
//! must know in advance, so that there need be no third.

mod data_loader;
mod long_spans;
mod longest_steps;
mod neighbours;
mod start_up_sleep;
mod untraced;

pub use long_spans::{LongSpan, SpanKind};
pub use longest_steps::{LongestSteps, MOST_STEPS};
pub use neighbours::{MessageSeries, Neighbours};

use crate::clocks::{ClockSampler, ClockSamples, GpuClock};
use crate::gpu_unions::{GpuWorkIndex, Interval};
use crate::steps::{CallNotes, CallObserver, Repetition};
use crate::work::{Boundaries, Hold, LogTraits, Site, Speedups, WorkNotes};
use data_loader::DataLoaderWaits;
use long_spans::LongSpans;
use longest_steps::{StepRanking, StepTimes};
use rankscope_format::activity::{Activity, Metric, Throttle};
use rankscope_format::definition::Thread;
use rankscope_format::event::FrameId;
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Ledger, Observer};
use rankscope_trace::{Gap, RankLog, Suspensions, World};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use start_up_sleep::StartUpSleep;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use untraced::UntracedFinder;

#[derive(Default)]
pub(crate) struct FirstPass {
    pub ledger: Ledger,
    pub wall_ns: u64,
    pub gaps: Vec<Gap>,
    pub notes: Notes,
}

/// Unlike a ledger's totals, these cover only the events that are still in the log.
#[derive(Default)]
pub struct Notes {
    pub gpus: GpuNotes,
    /// The rank's pauses, and what was trimmed or lost, in order. That time is neither idle nor work.
    pub untraced: Vec<Range<LocalTime>>,
    /// What was under way while the process was suspended.
    pub long_spans: Vec<LongSpan>,
    pub neighbours: Neighbours,
    /// The main thread's time in its data loader, by the call that followed.
    pub data_loader: FxHashMap<Site, u64>,
    /// Its samples of sleep from before it joined the job, by their stacks.
    pub start_up_sleep: FxHashMap<FrameId, u64>,
    /// From its first heartbeat to its last, and when it did not run in between.
    pub(crate) heartbeats: Range<LocalTime>,
    pub(crate) suspensions: Suspensions,
    pub(crate) gpu_clocks: BTreeMap<u32, GpuClock>,
    /// Empty if the world has one clock.
    pub(crate) clock_samples: ClockSamples,
    pub(crate) work: WorkNotes,
    pub(crate) log_traits: LogTraits,
    pub(crate) repetition: Repetition,
    /// Unlike the gaps themselves, this is known of other shards' ranks too.
    pub(crate) has_gaps: bool,
}

/// By device.
#[derive(Default)]
pub struct GpuNotes {
    pub work: BTreeMap<u32, GpuWorkIndex>,
    pub throttling: BTreeMap<u32, Throttling>,
}

#[derive(Default)]
pub struct Throttling {
    pub samples: u64,
    pub by_reason: BTreeMap<&'static str, u64>,
}

/// Reads `logs`, which are some of the world's, on all cores. The passes are in their order.
pub(crate) fn read(world: &World, logs: &[RankLog]) -> (Vec<FirstPass>, LongestSteps) {
    let has_one_clock = world.ranks.iter().all(|log| log.clock() == 0);
    let ranking = Mutex::default();
    let passes = logs.par_iter().map(|log| read_one(world, log, has_one_clock, &ranking)).collect();
    (passes, ranking.into_inner().expect("no reader has panicked").finish())
}

fn read_one(
    world: &World,
    log: &RankLog,
    has_one_clock: bool,
    ranking: &Mutex<StepRanking>,
) -> FirstPass {
    let mut reader = log.reader();
    reader.read_checkpoint(&mut ());
    let (mut gpus, mut untraced) = (GpuNotes::default(), UntracedFinder::new(reader.ledger()));
    let (mut long_spans, mut steps) = (LongSpans::default(), StepTimes::new(ranking));
    let (notes, pid) = (WorkNotes::default(), log.identity.pid);
    let mut work =
        Boundaries::new(notes, Hold::FirstFew, pid, reader.ledger(), Speedups::default());
    let mut log_traits = LogTraits::default();
    let (mut neighbours, mut calls) = (Neighbours::default(), CallObserver(CallNotes::default()));
    let mut of_totals = (&mut (&mut gpus, &mut untraced), &mut (&mut long_spans, &mut steps));
    let mut of_calls = (&mut (&mut work, &mut log_traits), &mut (&mut neighbours, &mut calls));
    let mut data_loader = DataLoaderWaits::new(reader.ledger(), pid);
    let mut start_up_sleep = StartUpSleep::new(reader.ledger());
    let mut of_sleep = (&mut data_loader, &mut start_up_sleep);
    let mut observer = (&mut (&mut of_totals, &mut of_sleep), &mut of_calls);
    let mut sampler = (!has_one_clock).then(|| ClockSampler::new(world, log, reader.ledger()));
    let mut summary = match &mut sampler {
        Some(sampler) => reader.finish(&mut (&mut observer, sampler)),
        None => reader.finish(&mut observer),
    };
    let gpu_clocks = GpuClock::fit_all(&mut summary.ledger);
    let clock_samples =
        sampler.map(|it| it.finish(&summary.ledger, &gpu_clocks)).unwrap_or_default();
    steps.finish();
    work.release(LocalTime::MAX);
    let work = work.sink;

    let heartbeats = summary.heartbeats.first.unwrap_or_default()..summary.heartbeats.last;
    let suspensions = summary.heartbeats.into_suspensions();
    let long_spans = long_spans.during(&suspensions);
    let untraced = untraced.finish();
    let notes = Notes {
        gpus,
        untraced,
        long_spans,
        neighbours,
        data_loader: data_loader.by_site,
        start_up_sleep: start_up_sleep.finish(),
        heartbeats,
        suspensions,
        gpu_clocks,
        clock_samples,
        work,
        log_traits,
        repetition: Repetition::of(
            calls.0,
            &summary.ledger,
            (log.started() > log.identity.started.time).then_some(summary.wall_ns),
        ),
        has_gaps: !summary.gaps.is_empty(),
    };
    FirstPass { ledger: summary.ledger, wall_ns: summary.wall_ns, gaps: summary.gaps, notes }
}

impl Observer for GpuNotes {
    fn wants_calls(&self) -> bool {
        false
    }

    fn activity(&mut self, _: &Thread, _: LocalTime, activity: &Activity) {
        if let Some((device, interval)) = Interval::of(activity) {
            self.work.entry(device).or_default().note(interval);
        } else if let Activity::Sample(sample) = activity
            && sample.metric == Metric::GpuThrottle
        {
            let throttling = self.throttling.entry(sample.device).or_default();
            throttling.samples += 1;
            for reason in Throttle::names(sample.value) {
                *throttling.by_reason.entry(reason).or_default() += 1;
            }
        }
    }
}
