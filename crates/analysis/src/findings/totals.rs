//! Findings that follow from totals alone.

use super::wording::{mostly_at, of_the_run, who};
use super::{Facts, Finding};
use crate::profile::{CallRow, RankRow, Subject, TransferKind};
use crate::units::{self, count, whole_percent};
use rankscope_format::activity::Metric;
use rankscope_format::functions::{Function, FunctionId, Mode, Role};
use rankscope_format::rank::WorldRank;
use rankscope_model::median;
use rankscope_model::stream::CallSite;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// These are how a program is written and not faults, so they must take more time to be named.
const COSTLY: f64 = 0.1;
const TINY_BYTES: u128 = 256;
/// A message costs about as much as this many bytes of one.
const BYTES_A_MESSAGE: u128 = 4096;
const FEWEST_CALLS: u128 = 100_000;
const THROTTLED_SAMPLES: f64 = 0.25;
/// Under load every GPU meets its power cap now and then. It matters if it is slower than the rest.
const SLOWER_CLOCK: f64 = 0.05;

/// Very many calls of one sort, which do their work on the host.
struct ManyCalls {
    calls: u128,
    time: u64,
    bytes: u128,
    /// Where most of the time went.
    rank: WorldRank,
    site: Option<CallSite>,
}

impl ManyCalls {
    fn of(facts: Facts, is_wanted: impl Fn(&Function, &CallRow) -> bool) -> Option<Self> {
        let rows = Vec::from_iter(facts.profile.sites.iter().filter(|row| {
            let function = FunctionId::of(row.subject.name.as_bytes()).function();
            !function.api.runs_on_gpu() && is_wanted(function, row)
        }));
        let sum = |part: fn(&CallRow) -> u128| rows.iter().map(|row| part(row)).sum::<u128>();
        let CallRow { rank, subject: Subject { name, site }, .. } =
            rows.iter().max_by_key(|row| row.totals.time_ns)?;
        let mut times = BTreeMap::<_, u128>::new();
        rows.iter().for_each(|row| *times.entry(row.rank).or_default() += row.totals.time_ns);
        // Threads add up, but a rank cannot lose more time than it had.
        let lost = |rank: &RankRow| Some((*times.get(&rank.rank)?).min(rank.recorded_ns()));
        let time: u128 = facts.profile.ranks.iter().filter_map(lost).sum();
        let many = Self {
            calls: sum(|row| row.totals.count),
            time: time.try_into().unwrap_or(u64::MAX),
            bytes: sum(|row| row.totals.bytes_sent),
            rank: *rank,
            site: site.as_ref().map(|site| CallSite { name, place: site.text.clone() }),
        };
        (many.calls >= FEWEST_CALLS).then_some(many)
    }
}

pub fn tiny_messages(facts: Facts) -> Option<Finding> {
    let ManyCalls { calls: messages, bytes, rank, site, .. } =
        ManyCalls::of(facts, |function, row| {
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
    let text = format!(
        "{} messages of {} on average took about {}{}. Fewer and larger ones would cost less.",
        count(messages),
        units::bytes(bytes / messages),
        of_the_run(facts, cost),
        mostly_at(site.as_ref())
    );
    (facts.share(cost) >= COSTLY)
        .then(|| facts.finding("tiny_messages", rank, cost, site.as_ref(), text))
}

pub fn polling(facts: Facts, blamed: u64) -> Option<Finding> {
    let ManyCalls { calls: polls, time, rank, site, .. } =
        ManyCalls::of(facts, |function, _| function.mode == Mode::Poll)?;
    let cost = time.saturating_sub(blamed);
    let text = format!(
        "{} polls took {}{} on rank {}.",
        count(polls),
        of_the_run(facts, cost),
        mostly_at(site.as_ref()),
        who(facts, rank, None)
    );
    (facts.share(cost) >= COSTLY).then(|| facts.finding("polling", rank, cost, site.as_ref(), text))
}

pub fn exposed_communication(facts: Facts, blamed: u64) -> Option<Finding> {
    let rows = &facts.gpu.gpus;
    let gpus =
        || rows.iter().filter_map(|gpu| Some((gpu.exposed_communication_ns?, gpu.span_ns?, gpu)));
    let (exposed, span) = gpus().fold((0u64, 0u64), |(all_exposed, all), (exposed, span, _)| {
        (all_exposed.saturating_add(exposed), all.saturating_add(span))
    });
    let (.., worst) = gpus().max_by_key(|&(exposed, ..)| exposed)?;
    let cost = exposed.saturating_sub(blamed);
    let (rank, device) = (worst.rank, Some(worst.device));
    let text = format!(
        "The GPUs spent {} of their time communicating with no compute beside it, most of all on \
         rank {}.",
        whole_percent(exposed as f64 / span.max(1) as f64),
        who(facts, rank, device)
    );
    let finding = facts.finding("exposed_communication", rank, cost, None, text);
    (cost as f64 >= COSTLY * span as f64).then_some(Finding { device, ..finding })
}

pub fn throttled_gpus(facts: Facts) -> Vec<Finding> {
    let rows = |metric| facts.metrics.iter().filter(move |row| row.metric == metric);
    let clocks =
        BTreeMap::from_iter(rows(Metric::GpuCoreClock).map(|row| ((row.rank, row.device), row)));
    // The upper of two in the middle: here the healthy ones are the high ones.
    let median_mhz = median(clocks.values().filter_map(|clock| Some(Reverse(clock.mean? as u64))));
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
        let usual_mhz = if is_fault { highest_mhz? } else { median_mhz?.0 } as f64;
        let slower = 1.0 - clock_mhz / usual_mhz;
        let text = format!(
            "The GPU of rank {} was throttled ({}) in {} of the samples. It averaged \
             {clock_mhz:.0} MHz, against {usual_mhz:.0}.",
            who(facts, row.rank, row.device),
            reasons.join(", "),
            whole_percent(of_samples)
        );
        let cost = (slower * row.span_ns as f64) as u64;
        let finding = facts.finding("throttled_gpu", row.rank, cost, None, text);
        (slower >= SLOWER_CLOCK).then_some(Finding { device: row.device, ..finding })
    });
    throttled.collect()
}
