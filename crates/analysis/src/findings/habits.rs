//! Findings that follow from totals alone.

use super::{Facts, Finding, What, median};
use crate::profile::{CallRow, RankRow, Subject, TransferKind};
use crate::waits::Site;
use rankscope_format::activity::Metric;
use rankscope_format::functions::{Api, Function, FunctionId, Mode, Role};
use std::collections::BTreeMap;

/// These are how a program is written and not faults, so they must take more time to be named.
const COSTLY: f64 = 0.1;
const TINY_BYTES: u128 = 256;
/// A message costs about as much as this many bytes of one.
const BYTES_A_MESSAGE: u128 = 4096;
const FLOOD: u128 = 100_000;
const THROTTLED_SAMPLES: f64 = 0.25;
/// Under load every GPU meets its power cap now and then. It matters if it is slower than the rest.
const SLOWER_CLOCK: f64 = 0.05;

/// Very many MPI calls of one sort.
struct Flood {
    calls: u128,
    time: u64,
    bytes: u128,
    /// Where most of the time went.
    rank: u32,
    site: Option<Site>,
}

impl Flood {
    fn of(facts: Facts, is_wanted: impl Fn(&Function, &CallRow) -> bool) -> Option<Self> {
        let rows = Vec::from_iter(facts.profile.sites.iter().filter(|row| {
            let function = FunctionId::of(row.subject.name.as_bytes()).function();
            function.api == Api::Mpi && is_wanted(function, row)
        }));
        let sum = |part: fn(&CallRow) -> u128| rows.iter().map(|row| part(row)).sum::<u128>();
        let CallRow { rank, subject: Subject { name, site }, .. } =
            rows.iter().max_by_key(|row| row.totals.time_ns)?;
        let mut times = BTreeMap::<u32, u128>::new();
        rows.iter().for_each(|row| *times.entry(row.rank).or_default() += row.totals.time_ns);
        // Threads add up, but a rank cannot lose more time than it had.
        let lost = |rank: &RankRow| Some((*times.get(&rank.rank)?).min(rank.recorded_ns()));
        let time: u128 = facts.profile.ranks.iter().filter_map(lost).sum();
        let flood = Self {
            calls: sum(|row| row.totals.count),
            time: time.try_into().unwrap_or(u64::MAX),
            bytes: sum(|row| row.totals.bytes_sent),
            rank: *rank,
            site: site.as_ref().map(|site| Site { name, place: site.text.clone() }),
        };
        (flood.calls >= FLOOD).then_some(flood)
    }
}

pub fn tiny_messages(facts: Facts) -> Option<Finding> {
    let Flood { calls: messages, bytes, rank, site, .. } = Flood::of(facts, |function, row| {
        matches!(function.role, Role::Send | Role::SendRecv)
            && row.totals.bytes_sent <= TINY_BYTES * row.totals.count
    })?;
    // Both ends pay, and often in a later call. So they get their share of all time in transfer.
    let transfers = facts.profile.sizes.iter().filter(|row| row.kind != TransferKind::Receive);
    let weight: u128 =
        transfers.map(|row| row.count * (1 + u128::from(row.min_bytes) / BYTES_A_MESSAGE)).sum();
    let transfer =
        facts.waits.active().map(|(_, totals)| totals.split.transfer_ns as f64).sum::<f64>();
    let cost = (transfer * messages as f64 / weight.max(messages) as f64) as u64;
    let what = What::TinyMessages { messages, mean_bytes: bytes / messages };
    (facts.share(cost) >= COSTLY).then(|| facts.finding(rank, None, cost, site, what))
}

pub fn polling(facts: Facts, blamed: u64) -> Option<Finding> {
    let Flood { calls: polls, time, rank, site, .. } =
        Flood::of(facts, |function, _| function.mode == Mode::Poll)?;
    let cost = time.saturating_sub(blamed);
    (facts.share(cost) >= COSTLY)
        .then(|| facts.finding(rank, None, cost, site, What::Polling { polls }))
}

pub fn exposed_communication(facts: Facts, blamed: u64) -> Option<Finding> {
    let gpus = || {
        facts
            .gpu
            .gpus
            .iter()
            .filter_map(|gpu| Some((gpu.exposed_communication_ns?, gpu.span_ns?, gpu)))
    };
    let (exposed, span) = gpus().fold((0u64, 0u64), |(all_exposed, all), (exposed, span, _)| {
        (all_exposed.saturating_add(exposed), all.saturating_add(span))
    });
    let (.., worst) = gpus().max_by_key(|&(exposed, ..)| exposed)?;
    let cost = exposed.saturating_sub(blamed);
    let what = What::ExposedCommunication { of_gpu_time: exposed as f64 / span.max(1) as f64 };
    (cost as f64 >= COSTLY * span as f64)
        .then(|| facts.finding(worst.rank, Some(worst.device), cost, None, what))
}

pub fn throttled_gpus(facts: Facts) -> Vec<Finding> {
    let rows = |metric| facts.metrics.iter().filter(move |row| row.metric == metric);
    let clocks =
        BTreeMap::from_iter(rows(Metric::GpuCoreClock).map(|row| ((row.rank, row.device), row)));
    // The upper of two in the middle: here the healthy ones are the high ones.
    let median_mhz =
        median(clocks.values().filter_map(|clock| Some(!(clock.mean? as u64)))).map(|mhz| !mhz);
    let highest_mhz = clocks.values().filter_map(|clock| clock.max).max();
    let throttled = rows(Metric::GpuThrottle).filter_map(|row| {
        let lasting =
            row.reasons.as_ref()?.iter().filter_map(|reason| Some((reason.name, reason.share?)));
        let (reasons, shares): (Vec<_>, Vec<_>) =
            lasting.filter(|&(_, share)| share >= THROTTLED_SAMPLES).unzip();
        let (clock_mhz, of_samples) =
            (clocks.get(&(row.rank, row.device))?.mean?, shares.into_iter().reduce(f64::max)?);
        // Heat and the board's signals are faults even if every GPU has them.
        let is_fault = reasons.iter().any(|reason| ["heat", "hardware"].contains(reason));
        let usual_mhz = if is_fault { highest_mhz? } else { median_mhz? } as f64;
        let slower = 1.0 - clock_mhz / usual_mhz;
        let what = What::ThrottledGpu { reasons, of_samples, clock_mhz, usual_mhz };
        let cost = (slower * row.span_ns as f64) as u64;
        (slower >= SLOWER_CLOCK).then(|| facts.finding(row.rank, row.device, cost, None, what))
    });
    throttled.collect()
}
