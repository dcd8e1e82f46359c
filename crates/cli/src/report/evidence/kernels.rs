//! Kernels with their counters, copies, and the calls that launch them.

use std::collections::BTreeMap;

use rankscope_analysis::gpu::Counter;
use rankscope_analysis::{NamedSummary, Times};
use rankscope_format::kernels::is_communication_kernel;
use rankscope_trace::short_kernel_name;

use super::{Evidence, OVER_ALL_RANKS, SPREAD, SPREAD_MEANS, Section, or_dash, spread};
use crate::text::{bytes, count, duration, percent, whole_percent};

const LONGEST_KERNEL: usize = 60;

impl Evidence<'_> {
    pub(super) fn kernels(self) -> Section {
        let kernels = &self.report.gpu.kernels.summaries;
        let all_time: u128 = kernels.iter().map(|kernel| kernel.times.time_ns).sum();
        let rows = kernels.iter().map(|NamedSummary { name, times, time_per_rank }| {
            [
                count(times.count),
                percent(times.time_ns, all_time),
                duration(times.mean_ns()),
                whole_percent(time_per_rank.relative()),
                time_per_rank.max_rank.to_string(),
                short_kernel_name(&name.0, LONGEST_KERNEL),
            ]
        });
        let note =
            "Spread is how much less time the fastest rank spent in the kernel than the slowest.";
        self.section(
            "Kernels",
            note,
            &["Count", "Share", "Each", "Spread", "Max on", "<Kernel"],
            rows,
        )
    }

    pub(super) fn costliest_kernel(self) -> Option<String> {
        let NamedSummary { name, times, .. } = self
            .report
            .gpu
            .kernels
            .summaries
            .iter()
            .find(|it| !is_communication_kernel(&it.name.0))?;
        let (name, share) = (
            short_kernel_name(&name.0, LONGEST_KERNEL),
            percent(times.time_ns, self.all_ranks_time()),
        );
        Some(format!("Costliest compute kernel: {name}, {share}"))
    }

    /// Those of the costliest kernels first.
    pub(super) fn counters(self) -> Section {
        let kernels = &self.report.gpu.kernels;
        let places = BTreeMap::from_iter(kernels.summaries.iter().map(|it| &it.name).zip(0..));
        let mut counters = Vec::from_iter(&kernels.counter_summaries);
        counters.sort_by_key(|it| places.get(&it.kernel).copied().unwrap_or(u64::MAX));
        let rows = counters.into_iter().map(|it| {
            [
                short_kernel_name(&it.kernel.0, LONGEST_KERNEL),
                it.name.clone(),
                mean(it),
                count(it.dispatches),
            ]
        });
        self.section("Hardware counters", "", &["<Kernel", "<Counter", "Mean", "Dispatches"], rows)
    }

    pub(super) fn copies(self) -> Section {
        let mut kinds = BTreeMap::<_, (Times, u128)>::new();
        for row in &self.report.gpu.copies {
            let (times, size) = kinds.entry(row.kind).or_default();
            times.add(row.times);
            *size = size.saturating_add(row.bytes.unwrap_or(0));
        }
        let rows = kinds.into_iter().map(|(kind, (times, size))| {
            let size = Some(size).filter(|&size| size > 0);
            let rate =
                size.filter(|_| times.time_ns > 0).map(|size| size as f64 / times.time_ns as f64);
            let rate = or_dash(rate, |rate| format!("{rate:.2}"));
            [kind.into(), count(times.count), or_dash(size, bytes), duration(times.time_ns), rate]
        });
        let headings = ["<Kind", "Count", "Bytes", "Time", "GB/s"];
        self.section("Copies", OVER_ALL_RANKS, &headings, rows)
    }

    pub(super) fn runtime_calls(self) -> Section {
        let (calls, whole) = (&self.report.gpu.runtime_call_summaries, self.all_ranks_time());
        let rows = calls.iter().map(|NamedSummary { name, times, time_per_rank }| {
            let own = [name.clone(), count(times.count), percent(times.time_ns, whole)];
            own.into_iter().chain(spread(time_per_rank))
        });
        let headings = [&["<Function", "Count", "Share"][..], &SPREAD].concat();
        self.section("GPU runtime calls", SPREAD_MEANS, &headings, rows)
    }
}

fn mean(counter: &Counter) -> String {
    match counter.mean {
        None => "unknown".into(),
        Some(mean) if (1e3..1e18).contains(&mean) => count(mean.round() as u64),
        Some(mean) if mean.fract() == 0.0 && mean.abs() < 1e3 => format!("{mean}"),
        Some(mean) if (0.01..1e3).contains(&mean.abs()) => format!("{mean:.3}"),
        Some(mean) => format!("{mean:.3e}"),
    }
}
