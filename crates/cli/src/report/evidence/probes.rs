//! The spans inside kernels.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::gpu::ProbeSums;

use super::{Evidence, Section, or_dash};
use crate::text::{count, duration, percent};

impl Evidence<'_> {
    pub(super) fn probes(self) -> Section {
        let mut kernels = BTreeMap::<&str, BTreeMap<Option<&str>, ProbeSums>>::new();
        for row in &self.report.gpu.probes {
            let spans = kernels.entry(&row.kernel).or_default();
            spans.entry(row.name.as_deref()).or_default().add(row.sums);
        }
        let mut rows = Vec::new();
        for (kernel, spans) in &kernels {
            let longest = spans.values().map(|sums| sums.times.time_ns).max();
            // A full buffer drops the whole runs first, since they end last.
            let whole =
                spans.get(&None).map(|sums| sums.times.time_ns).filter(|&it| Some(it) == longest);
            rows.extend(spans.iter().map(|(&name, &sums)| (longest, *kernel, name, sums, whole)));
        }
        rows.sort_by_key(|&(longest, kernel, _, sums, _)| {
            (Reverse(longest), kernel, Reverse(sums.times.time_ns))
        });
        let rows =
            rows.into_iter().map(|(_, kernel, name, ProbeSums { times, size, value }, whole)| {
                [
                    kernel.into(),
                    name.unwrap_or("(all)").into(),
                    count(times.count),
                    duration(times.time_ns),
                    or_dash(whole, |whole| percent(times.time_ns, whole)),
                    duration(times.mean_ns()),
                    duration(times.longest_ns),
                    count(size),
                    count(value),
                ]
            });
        let headings =
            ["<Kernel", "<Span", "Count", "Time", "Share", "Mean", "Max", "Size", "Value"];
        self.section("Probes", "Times are summed over ranks, blocks and groups.", &headings, rows)
    }
}
