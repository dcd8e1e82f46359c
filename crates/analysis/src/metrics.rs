//! Sampled values of processes, their hosts and their GPUs.

use rankscope_format::activity::{Metric, Throttle, Unit};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::MetricTotals;
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::collections::BTreeMap;

/// A running total has `total`, throttling has `reasons`, and any other metric has `min`, `mean` and `max`.
#[derive(Debug, Serialize)]
pub struct MetricRow {
    pub rank: WorldRank,
    pub device: Option<u32>,
    pub name: &'static str,
    #[serde(skip)]
    pub metric: Metric,
    pub unit: &'static str,
    pub scope: Scope,
    pub samples: u64,
    /// From the first sample to the last, as `total` is.
    pub span_ns: u64,
    pub total: Option<u64>,
    pub min: Option<u64>,
    pub mean: Option<f64>,
    pub max: Option<u64>,
    pub reasons: Option<Vec<Reason>>,
}

/// Whose a value is. Ranks that share a host or a device each report all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Process,
    Host,
    Device,
}

#[derive(Debug, Serialize)]
pub struct Reason {
    pub name: &'static str,
    /// Of the samples that are left in the log, from 0 to 1. None if it is in none of those.
    pub share: Option<f64>,
}

/// By rank, device and name.
pub(crate) fn rows(model: &Model) -> Vec<MetricRow> {
    let mut rows = Vec::new();
    for rank in &model.ranks {
        for (&(device, metric), totals) in &rank.ledger.activities.metrics {
            if metric != Metric::Unknown {
                rows.push(MetricRow::of(rank, device, metric, totals));
            }
        }
    }
    rows.sort_by_key(|row| (row.rank, row.device, row.name));
    rows
}

/// The sum of a running total over the job. A host counts once, by the rank that saw the most.
pub fn job_total(model: &Model, rows: &[MetricRow], metric: Metric) -> Option<u128> {
    let mut owners = BTreeMap::<_, u64>::new();
    for row in rows.iter().filter(|row| row.metric == metric) {
        let Some((total, rank)) = row.total.zip(model.rank(row.rank)) else { continue };
        let owner = (&rank.log.identity.host, (row.scope != Scope::Host).then_some(row.rank));
        let most = owners.entry(owner).or_default();
        *most = total.max(*most);
    }
    owners.into_values().map(u128::from).reduce(|a, b| a + b)
}

impl MetricRow {
    fn of(rank: &Rank, device: u32, metric: Metric, totals: &MetricTotals) -> Self {
        let throttling = rank.notes.gpus.throttling.get(&device);
        let ((first_time, first), (last_time, last)) = (totals.first, totals.last);
        let (name, unit) = metric.name_and_unit();
        let level = Some(totals).filter(|_| !metric.is_cumulative() && unit != Unit::Reasons);
        let has_total = metric.is_cumulative() && totals.samples > 1;
        let reason = |name| {
            let share =
                throttling.and_then(|it| Some(*it.by_reason.get(name)? as f64 / it.samples as f64));
            Reason { name, share }
        };
        Self {
            rank: rank.id,
            device: metric.is_of_gpu().then_some(device),
            name,
            metric,
            unit: unit_name(unit),
            scope: Scope::of(metric),
            samples: totals.samples,
            span_ns: last_time.since(first_time),
            // A counter that went back was reset, and what it had counted until then is unknown.
            total: last.checked_sub(first).filter(|_| has_total && last == totals.max),
            min: level.map(|level| level.min),
            mean: level.map(|level| level.sum as f64 / level.samples as f64),
            max: level.map(|level| level.max),
            reasons: (unit == Unit::Reasons)
                .then(|| Throttle::names(totals.bits).map(reason).collect()),
        }
    }
}

impl Scope {
    fn of(metric: Metric) -> Self {
        use Metric::*;
        match metric {
            NetworkSent | NetworkReceived | RdmaSent | RdmaReceived => Self::Host,
            _ if metric.is_of_gpu() => Self::Device,
            _ => Self::Process,
        }
    }
}

fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "ns",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
        Unit::Percent => "percent",
        Unit::Milliwatts => "mW",
        Unit::Celsius => "celsius",
        Unit::Megahertz => "MHz",
        Unit::Reasons => "reasons",
    }
}
