//! Where each device's time went.

use rankscope_format::activity::Activity;
use rankscope_format::capture::{self, Capture};
use rankscope_format::event::NameId;
use rankscope_format::kernels::{is_communication_kernel, is_graph_run};
use rankscope_format::rank::WorldRank;
use rankscope_format::time::LocalTime;
use rankscope_model::gpu_unions::{Interval, KernelClass, Sweep};
use rankscope_model::{Model, Rank};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::Range;

/// The times are unknown if none of the device's records is left in the log.
#[derive(Debug, Serialize)]
pub struct GpuRow {
    pub rank: WorldRank,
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

/// Adds up one rank's kernels and copies, as its log is read.
pub struct DeviceSweeps<'a, F> {
    rank: &'a Rank,
    by_device: BTreeMap<u32, Sweep<'a, F>>,
}

/// When a rank's GPUs were not traced, or the job was suspended, in order.
pub fn untraced_spans(model: &Model, rank: &Rank) -> Vec<Range<LocalTime>> {
    let mut untraced = Vec::new();
    if !rank.notes.gpus.work.is_empty() {
        let suspended = model.suspensions.spans().iter();
        untraced.clone_from(&rank.notes.untraced);
        untraced.extend(suspended.map(|it| rank.local_time(it.start)..rank.local_time(it.end)));
        let captures = || rank.definitions().captures_of(capture::Kind::Gpu);
        let between = |(one, next): (&Capture, &Capture)| Some(one.until?..next.from);
        untraced.extend(captures().zip(captures().skip(1)).filter_map(between));
        untraced.sort_by_key(|span| span.start);
    }
    untraced
}

pub fn device_sweeps<'a>(
    rank: &'a Rank,
    untraced: &'a [Range<LocalTime>],
) -> DeviceSweeps<'a, impl Fn(NameId) -> KernelClass> {
    let names = rank.ledger.activities.kernels.keys().map(|&(_, name)| name);
    let classes = FxHashMap::from_iter(names.map(|id| (id, class_of(rank.definitions().name(id)))));
    let class = move |name| classes.get(&name).copied().unwrap_or(KernelClass::Compute);
    let indices = rank.notes.gpus.work.iter();
    let sweeps = indices.map(|(&device, index)| (device, index.sweep(class.clone(), untraced)));
    DeviceSweeps { rank, by_device: sweeps.collect() }
}

impl<F: Fn(NameId) -> KernelClass> DeviceSweeps<'_, F> {
    pub fn add(&mut self, activity: &Activity) {
        if let Some((device, interval)) = Interval::of(activity)
            && let Some(sweep) = self.by_device.get_mut(&device)
        {
            sweep.add(interval);
        }
    }

    pub fn finish(mut self) -> Vec<GpuRow> {
        let rank = self.rank;
        let activities = &rank.ledger.activities;
        let mut kernels =
            BTreeMap::from_iter(activities.copies.keys().map(|&(device, _)| (device, 0u64)));
        for (&(device, name), durations) in &activities.kernels {
            let count = kernels.entry(device).or_default();
            if !is_graph_run(rank.definitions().name(name)) {
                *count = count.saturating_add(durations.count);
            }
        }
        let row = |(device, kernels)| {
            let unions = self.by_device.remove(&device).and_then(Sweep::finish);
            let known = rank.definitions().devices.get(&device);
            GpuRow {
                rank: rank.id,
                device,
                name: known.and_then(|known| super::non_empty(&known.name)),
                uuid: known.and_then(|known| super::non_empty(&known.uuid)),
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
}

fn class_of(name: &str) -> KernelClass {
    match name {
        _ if is_graph_run(name) => KernelClass::Graph,
        _ if is_communication_kernel(name) => KernelClass::Communication,
        _ => KernelClass::Compute,
    }
}
