//! Sampled time, by function.

use rankscope_analysis::samples::FunctionSummary;

use super::{SPREAD, View, section, shortened, spread};
use crate::text::percent;

impl View<'_> {
    pub(super) fn sampled_functions(&self, top: usize) -> String {
        let (functions, whole) =
            (&self.report.samples.sampled_function_summaries, self.all_ranks_time());
        let functions = &functions[..functions.partition_point(|row| row.times.self_ns > 0)];
        let rows = functions.iter().map(|FunctionSummary { name, times, self_per_rank }| {
            let shares =
                [times.self_ns, times.time_ns, times.asleep_ns].map(|time| percent(time, whole));
            shares.into_iter().chain(spread(self_per_rank)).chain([shortened(name)])
        });
        let headings = [&["Self", "Total", "Asleep"][..], &SPREAD, &["<Function"]].concat();
        let title = "Samples (min, mean and max are of each rank's own time in the function)";
        section(title, &headings, rows, top)
    }
}
