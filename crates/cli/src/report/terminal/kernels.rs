//! Kernels with their counters, copies, and the calls that launch them.

use std::collections::BTreeMap;

use rankscope_analysis::gpu::{Counter, KernelName, Kernels};
use rankscope_analysis::{NamedSummary, Times};
use rankscope_trace::short_kernel_name;

use super::{SPREAD, SPREAD_MEANS, View, or_dash, section, shortened, spread};
use crate::report::table::{remainder, table};
use crate::text::{bytes, count, duration, percent, whole_percent};

const LONGEST_KERNEL: usize = 72;
const HEADINGS: [&str; 7] = ["Count", "Time", "Share", "Each", "Most on", "Spread", "<Kernel"];
const TITLE: &str = "Kernels (over all ranks; the spread is of each rank's total time)";

impl View<'_> {
    /// The costliest, and then the costliest of those that have counters.
    pub(super) fn kernels(&self, top: usize) -> String {
        let Kernels { summaries, counter_summaries, .. } = &self.report.gpu.kernels;
        let by_kernel = counter_summaries.chunk_by(|a, b| a.kernel == b.kernel);
        let mut counted = BTreeMap::from_iter(by_kernel.map(|own| (&own[0].kernel, own)));
        let mut kernels = Vec::from_iter(
            summaries
                .iter()
                .map(|it| (&it.name, Some(it), counted.remove(&it.name).unwrap_or(&[]))),
        );
        kernels.extend(counted.into_iter().map(|(name, counters)| (name, None, counters)));
        if kernels.is_empty() {
            return String::new();
        }

        let (all, all_time) = (kernels.len(), self.kernel_time());
        let (mut rows, mut shown, mut with_counters) = (Vec::new(), 0, 0);
        for (name, summary, counters) in kernels {
            with_counters += usize::from(!counters.is_empty());
            if shown < top || (!counters.is_empty() && with_counters <= top) {
                shown += 1;
                rows.push(kernel_row(name, summary, all_time));
                rows.extend(counters.iter().map(counter_row));
            }
        }
        format!("{TITLE}\n{}{}", table(&HEADINGS, rows), remainder(all, shown))
    }

    pub(super) fn costliest_kernels(&self, most: usize) -> String {
        let (kernels, all_time) = (self.report.gpu.kernels.summaries.iter(), self.kernel_time());
        let rows = kernels.take(most).map(|it| kernel_row(&it.name, Some(it), all_time));
        section(TITLE, &HEADINGS, rows, most)
    }

    fn kernel_time(&self) -> u128 {
        self.report.gpu.kernels.summaries.iter().map(|kernel| kernel.times.time_ns).sum()
    }

    pub(super) fn copies(&self) -> String {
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
        section("Copies (over all ranks)", &headings, rows, usize::MAX)
    }

    pub(super) fn runtime_calls(&self, top: usize) -> String {
        let (calls, whole) = (&self.report.gpu.runtime_call_summaries, self.all_ranks_time());
        let rows = calls.iter().map(|NamedSummary { name, times, time_per_rank }| {
            let own = [shortened(name), count(times.count), percent(times.time_ns, whole)];
            own.into_iter().chain(spread(time_per_rank))
        });
        let headings = [&["<Function", "Count", "Share"][..], &SPREAD].concat();
        section(&format!("GPU runtime calls ({SPREAD_MEANS})"), &headings, rows, top)
    }
}

fn kernel_row(
    name: &KernelName,
    summary: Option<&NamedSummary<KernelName>>,
    all_time: u128,
) -> [String; 7] {
    [
        or_dash(summary, |it| count(it.times.count)),
        or_dash(summary, |it| duration(it.times.time_ns)),
        or_dash(summary, |it| percent(it.times.time_ns, all_time)),
        or_dash(summary, |it| duration(it.times.mean_ns())),
        or_dash(summary, |it| format!("rank {}", it.time_per_rank.max_rank)),
        or_dash(summary, |it| whole_percent(it.time_per_rank.relative())),
        short_kernel_name(&name.0, LONGEST_KERNEL),
    ]
}

fn counter_row(counter: &Counter) -> [String; 7] {
    let mean = match counter.mean {
        None => "unknown".into(),
        Some(mean) if (1e3..1e18).contains(&mean) => count(mean.round() as u64),
        Some(mean) if mean.fract() == 0.0 && mean.abs() < 1e3 => format!("{mean}"),
        Some(mean) if (0.01..1e3).contains(&mean.abs()) => format!("{mean:.3}"),
        Some(mean) => format!("{mean:.3e}"),
    };
    let mut row = <[String; 7]>::default();
    row[6] =
        format!("  {} = {mean} (mean of {})", shortened(&counter.name), count(counter.dispatches));
    row
}
