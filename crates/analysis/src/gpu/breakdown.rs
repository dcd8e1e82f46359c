//! Where each device's time went.

use super::unions::{Interval, Sweep};
use crate::survey::Survey;
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::NameId;
use rankscope_format::kernels::is_communication_kernel;
use rankscope_format::ledger::Observer;
use rankscope_trace::{History, Rank};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;

/// The times are unknown if none of the device's records is left in the log.
#[derive(Debug, Serialize)]
pub struct GpuRow {
    pub rank: u32,
    pub device: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub kernels: u64,
    /// Those that the times cover: all, unless part of the log is gone.
    pub kernels_in_span: u64,
    pub span_ns: Option<u64>,
    pub busy_ns: Option<u64>,
    pub compute_ns: Option<u64>,
    pub communication_ns: Option<u64>,
    pub exposed_communication_ns: Option<u64>,
}

/// Reads the rank's log again, if there are kernels or copies in it.
pub fn rows(rank: &Rank, history: &History, survey: &Survey) -> Vec<GpuRow> {
    let (definitions, activities) = (&history.ledger.definitions, &history.ledger.activities);
    let mut kernels =
        BTreeMap::from_iter(activities.copies.keys().map(|&(device, _)| (device, 0u64)));
    let mut communication = FxHashSet::default();
    for (&(device, name), durations) in &activities.kernels {
        let count = kernels.entry(device).or_default();
        *count = count.saturating_add(durations.count);
        communication.extend(is_communication_kernel(definitions.name(name)).then_some(name));
    }

    let is_communication = |name| communication.contains(&name);
    let sweeps = survey.arrivals.iter().map(|(&device, it)| (device, it.sweep(is_communication)));
    let mut sweeps = Sweeps(sweeps.collect());
    if !sweeps.0.is_empty() {
        rank.replay(&mut sweeps);
    }

    let row = |(device, kernels)| {
        let unions = sweeps.0.remove(&device).and_then(Sweep::finish);
        let known = definitions.devices.get(&device);
        GpuRow {
            rank: rank.rank,
            device,
            name: known.and_then(|known| super::known(&known.name)),
            uuid: known.and_then(|known| super::known(&known.uuid)),
            kernels,
            kernels_in_span: survey.arrivals.get(&device).map_or(0, |arrivals| arrivals.kernels),
            span_ns: unions.map(|unions| unions.span),
            busy_ns: unions.map(|unions| unions.busy),
            compute_ns: unions.map(|unions| unions.compute),
            communication_ns: unions.map(|unions| unions.communication),
            exposed_communication_ns: unions.map(|unions| unions.exposed_communication),
        }
    };
    kernels.into_iter().map(row).collect()
}

/// Whether the totals know of kernels or copies that are no longer in the log.
pub fn is_partial(history: &History, survey: &Survey) -> bool {
    let activities = &history.ledger.activities;
    let all = activities.kernels.values().chain(activities.copies.values().map(|(it, _)| it));
    let left = survey.arrivals.values().map(|arrivals| u128::from(arrivals.records));
    left.sum::<u128>() < all.map(|durations| u128::from(durations.count)).sum()
}

struct Sweeps<F>(BTreeMap<u32, Sweep<F>>);

impl<F: Fn(NameId) -> bool> Observer for Sweeps<F> {
    const HEARS_CALLS: bool = false;

    fn activity(&mut self, _: &Thread, _: u64, activity: &Activity) {
        if let Some((device, interval)) = Interval::of(activity)
            && let Some(sweep) = self.0.get_mut(&device)
        {
            sweep.add(interval);
        }
    }
}
