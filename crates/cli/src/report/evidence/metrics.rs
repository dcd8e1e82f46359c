//! Sampled metrics, in a few lines.

use std::collections::BTreeMap;

use rankscope_analysis::metrics::{MetricRow, job_total};
use rankscope_format::activity::Metric::{self, *};
use rankscope_model::RankSet;

use super::Evidence;
use crate::text::{bytes, count, counted, duration};

impl Evidence<'_> {
    pub(super) fn metrics(self) -> Vec<String> {
        let total = |metric| job_total(self.model, &self.report.metrics, metric);
        let moved =
            |metric, how| Some(format!("{} {how}", bytes(total(metric).filter(|&n| n > 0)?)));
        let (mean, peak) = (|row: &MetricRow| row.mean, |row: &MetricRow| Some(row.max? as f64));
        let size = |value: f64| bytes(value as u64);
        let events = |metric, what| Some(format!("{} {what}", count(total(metric)?)));
        let cpu = [
            total(UserTime).map(|time| format!("{} user", duration(time))),
            total(SystemTime).map(|time| format!("{} system", duration(time))),
            total(MajorFaults).map(|faults| counted(faults, "major fault")),
            events(InvoluntarySwitches, "involuntary switches"),
        ];
        let counters = [
            events(Cycles, "cycles"),
            events(Instructions, "instructions"),
            events(CacheMisses, "cache misses"),
            events(BranchMisses, "branch misses"),
            events(Migrations, "moves to another core"),
        ];
        let memory = [
            self.range(ResidentMemory, "host", peak, size),
            self.range(GpuMemory, "GPU", peak, size),
        ];
        let gpu_means = [
            self.range(GpuUtilisation, "utilisation", mean, |value| format!("{value:.0}%")),
            self.range(GpuCoreClock, "clock", mean, |value| format!("{value:.0} MHz")),
        ];
        let gpu_peaks = [
            self.range(GpuPower, "power", peak, |value| format!("{:.0} W", value / 1e3)),
            self.range(GpuTemperature, "temperature", peak, |value| format!("{value:.0} C")),
        ];
        let network = [
            moved(NetworkSent, "sent"),
            moved(NetworkReceived, "received"),
            moved(RdmaSent, "sent by RDMA"),
            moved(RdmaReceived, "received by RDMA"),
        ];
        let lines = [
            line("CPU, all ranks", cpu),
            line("CPU counters, all ranks", counters),
            line("Peak memory", memory),
            line("GPU means", gpu_means),
            line("GPU peaks", gpu_peaks),
            line("Network, whole hosts", network),
            self.throttling(),
        ];
        lines.into_iter().flatten().collect()
    }

    fn throttling(self) -> Option<String> {
        let mut reasons = BTreeMap::<_, (Vec<_>, Option<f64>)>::new();
        for row in &self.report.metrics {
            for reason in row.reasons.iter().flatten() {
                let (ranks, most) = reasons.entry(reason.name).or_default();
                ranks.push(row.rank);
                *most = most.iter().copied().chain(reason.share).reduce(f64::max);
            }
        }
        let each = reasons.into_iter().map(|(name, (ranks, most))| {
            let share = most.map(|most| format!(" (up to {:.1}% of samples)", 100.0 * most));
            let ranks = RankSet::from_iter(ranks).describe();
            Some(format!("by {name} on {ranks}{}", share.unwrap_or_default()))
        });
        line("GPUs were throttled", each)
    }

    /// From the rank with the least to the one with the most.
    fn range(
        self,
        metric: Metric,
        label: &str,
        value: impl Fn(&MetricRow) -> Option<f64>,
        show: impl Fn(f64) -> String,
    ) -> Option<String> {
        let rows = self.report.metrics.iter().filter(|row| row.metric == metric);
        let mut values = Vec::from_iter(rows.filter_map(|row| Some((value(row)?, row.rank))));
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (&(least, low_rank), &(most, high_rank)) = (values.first()?, values.last()?);
        Some(match (show(least), show(most)) {
            (least, most) if least == most => format!("{label} {most}"),
            (least, most) => {
                format!("{label} {least} (rank {low_rank}) to {most} (rank {high_rank})")
            }
        })
    }
}

fn line(title: &str, parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts = parts.into_iter().flatten().reduce(|a, b| format!("{a}; {b}"));
    parts.map(|parts| format!("{title}: {parts}."))
}
