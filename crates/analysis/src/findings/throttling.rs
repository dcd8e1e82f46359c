//! GPUs that ran at a lower clock than they should.

use super::wording::who;
use super::{Facts, Finding};
use crate::units::whole_percent;
use rankscope_format::activity::Metric;
use rankscope_model::median;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const THROTTLED_SAMPLES: f64 = 0.25;
/// Under load every GPU meets its power cap now and then. It matters if it is slower than the rest.
const SLOWER_CLOCK: f64 = 0.05;
const ADVICE: &str = "Check that GPU's cooling and power limit, or move the rank to another.";

/// What a full clock would save cannot be replayed. If the rank is late for it, that is a finding too.
pub fn find(facts: Facts) -> Vec<Finding> {
    let rows = |metric| facts.metrics.iter().filter(move |row| row.metric == metric);
    let clocks =
        BTreeMap::from_iter(rows(Metric::GpuCoreClock).map(|row| ((row.rank, row.device), row)));
    // The upper of two in the middle: here the healthy ones are the high ones.
    let median_mhz = median(clocks.values().filter_map(|clock| Some(Reverse(clock.mean? as u64))));
    let highest_mhz = clocks.values().filter_map(|clock| clock.max).max();
    let throttled = rows(Metric::GpuThrottle).filter_map(|row| {
        let lasting =
            row.reasons.as_ref()?.iter().filter_map(|reason| Some((reason.name, reason.share?)));
        let (reasons, shares): (Vec<_>, Vec<_>) =
            lasting.filter(|&(_, share)| share >= THROTTLED_SAMPLES).unzip();
        let (clock_mhz, of_samples) =
            (clocks.get(&(row.rank, row.device))?.mean?, shares.into_iter().reduce(f64::max)?);
        // Heat and the board's signals are faults even if every GPU has them.
        let is_fault = reasons.iter().any(|reason| ["heat", "hardware"].contains(reason));
        let usual_mhz = if is_fault { highest_mhz? } else { median_mhz?.0 } as f64;
        let slower = 1.0 - clock_mhz / usual_mhz;
        let text = format!(
            "The GPU of rank {} was throttled ({}) in {} of the samples. It averaged \
             {clock_mhz:.0} MHz, against {usual_mhz:.0}.",
            who(facts, row.rank, row.device),
            reasons.join(", "),
            whole_percent(of_samples)
        );
        let cost = (slower * row.span_ns as f64) as u64;
        let finding = facts.finding("throttled_gpu", row.rank, cost, None, text);
        (slower >= SLOWER_CLOCK).then_some(Finding {
            device: row.device,
            ranks: vec![row.rank],
            advice: ADVICE.into(),
            ..finding
        })
    });
    throttled.collect()
}
