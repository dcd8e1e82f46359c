//! Sampled time, by function.

use rankscope_analysis::samples::FunctionSummary;

use super::{Evidence, SPREAD, Section, spread};
use crate::text::percent;

impl Evidence<'_> {
    pub(super) fn sampled_functions(self) -> Section {
        let (functions, whole) =
            (&self.report.samples.sampled_function_summaries, self.all_ranks_time());
        let functions = &functions[..functions.partition_point(|row| row.times.self_ns > 0)];
        let rows = functions.iter().map(|FunctionSummary { name, times, self_per_rank }| {
            let shares =
                [times.self_ns, times.time_ns, times.asleep_ns].map(|time| percent(time, whole));
            shares.into_iter().chain(spread(self_per_rank)).chain([name.clone()])
        });
        let headings = [&["Self", "Total", "Asleep"][..], &SPREAD, &["<Function"]].concat();
        let note =
            "Self leaves out a function's callees. Min, mean and max are of each rank's self time.";
        self.section("Sampled functions", note, &headings, rows)
    }
}
