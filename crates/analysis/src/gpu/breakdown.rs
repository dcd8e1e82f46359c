//! Where each device's time went.

use super::unions::{Class, Interval, Sweep};
use crate::RankSet;
use crate::survey::Survey;
use rankscope_format::activity::Activity;
use rankscope_format::definition::Thread;
use rankscope_format::event::NameId;
use rankscope_format::kernels::{is_ccl_kernel, is_communication_kernel, is_graph_run};
use rankscope_format::ledger::Observer;
use rankscope_trace::{History, Rank, Suspensions, World};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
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
pub fn rows(
    rank: &Rank,
    history: &History,
    survey: &Survey,
    suspensions: &Suspensions,
) -> Vec<GpuRow> {
    let (definitions, activities) = (&history.ledger.definitions, &history.ledger.activities);
    let mut kernels =
        BTreeMap::from_iter(activities.copies.keys().map(|&(device, _)| (device, 0u64)));
    let mut classes = FxHashMap::default();
    for (&(device, name), durations) in &activities.kernels {
        let class = *classes.entry(name).or_insert_with(|| class_of(definitions.name(name)));
        let count = kernels.entry(device).or_default();
        *count = count.saturating_add(if class == Class::Graph { 0 } else { durations.count });
    }

    let class = |name| classes.get(&name).copied().unwrap_or(Class::Compute);
    let mut untraced = if survey.arrivals.is_empty() { Vec::new() } else { rank.untraced(history) };
    let suspended = suspensions.spans().iter();
    untraced.extend(suspended.map(|span| rank.own_time(span.start)..rank.own_time(span.end)));
    untraced.sort_by_key(|span| span.start);
    let sweeps = survey.arrivals.iter().map(|(&device, it)| (device, it.sweep(class, &untraced)));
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
            kernels_in_span: unions.map_or(0, |unions| unions.kernels),
            span_ns: unions.map(|unions| unions.span),
            busy_ns: unions.map(|unions| unions.busy),
            compute_ns: unions.map(|unions| unions.compute),
            communication_ns: unions.map(|unions| unions.communication),
            exposed_communication_ns: unions.map(|unions| unions.exposed_communication),
        }
    };
    kernels.into_iter().map(row).collect()
}

fn class_of(name: &str) -> Class {
    match name {
        _ if is_graph_run(name) => Class::Graph,
        _ if is_communication_kernel(name) => Class::Communication,
        _ => Class::Compute,
    }
}

/// A warning if ranks communicate in kernels that cannot be matched with their peers'.
pub fn unmatched_communication(world: &World, histories: &[History]) -> Option<String> {
    let has_any = |History { ledger, .. }: &History| {
        let mut names = ledger.activities.kernels.keys().map(|it| ledger.definitions.name(it.1));
        names.any(|name| is_communication_kernel(name) && !is_ccl_kernel(name))
    };
    let ranks = world.ranks.par_iter().zip(histories).filter(|(_, history)| has_any(history));
    let ranks = RankSet::from_iter(ranks.map(|(rank, _)| rank.rank).collect::<Vec<_>>());
    (!ranks.is_empty() && world.ranks.len() > 1).then(|| {
        format!(
            "{}: some communication is in kernels other than NCCL's and RCCL's. They are not \
             matched across ranks, so a rank that is late for them is not found",
            ranks.describe()
        )
    })
}

/// Whether the totals know of kernels or copies that are no longer in the log.
pub fn is_partial(history: &History, survey: &Survey) -> bool {
    let activities = &history.ledger.activities;
    let all = activities.kernels.values().chain(activities.copies.values().map(|(it, _)| it));
    let left = survey.arrivals.values().map(|arrivals| u128::from(arrivals.records));
    left.sum::<u128>() < all.map(|durations| u128::from(durations.count)).sum()
}

struct Sweeps<'a, F>(BTreeMap<u32, Sweep<'a, F>>);

impl<F: Fn(NameId) -> Class> Observer for Sweeps<'_, F> {
    const HEARS_CALLS: bool = false;

    fn activity(&mut self, _: &Thread, _: u64, activity: &Activity) {
        if let Some((device, interval)) = Interval::of(activity)
            && let Some(sweep) = self.0.get_mut(&device)
        {
            sweep.add(interval);
        }
    }
}
