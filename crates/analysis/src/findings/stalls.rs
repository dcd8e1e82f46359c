//! Time that is lost in a few long stalls, and not a little in every step.

use super::Facts;
use super::experiments::ScenarioIndex;
use crate::replay::Cut;
use crate::units::{counted, duration};
use rankscope_model::{RunningTime, median};
use std::fmt;

const SHORTEST_NS: f64 = 10e6;
/// There is at most one in this many steps.
const RARE: u64 = 4;
/// They make up at least this share of the saving.
const MOST_OF_IT: f64 = 0.6;
/// They recur at an interval if the shortest and the longest differ by less than this share.
const REGULAR: f64 = 0.25;

pub struct Stalls {
    /// Those of several ranks at once count once, and in `cuts` one by one.
    pub count: u64,
    pub cuts: u64,
    pub mean_ns: f64,
    /// When the middle one ended.
    pub moment: RunningTime,
    /// Such as `every 15 steps`.
    interval: Option<String>,
}

impl Stalls {
    /// None unless they are what the scenario's saving comes from.
    pub fn of(facts: Facts, scenario: ScenarioIndex) -> Option<Self> {
        let cuts = &facts.waits.predictions[scenario].cuts;
        let longest = cuts.iter().map(|cut| cut.length_ns).reduce(f64::max)?;
        let mut stalls = Vec::from_iter(cuts.iter().filter(|cut| cut.length_ns >= longest / 4.0));
        let cuts = stalls.len() as u64;
        stalls.dedup_by(|next, first| (next.time.since(first.time) as f64) < first.length_ns / 2.0);
        let (count, total) =
            (stalls.len() as u64, stalls.iter().map(|it| it.length_ns).sum::<f64>());

        let (steps, step_ns) = match facts.iteration {
            Some(iteration) => (iteration.count, iteration.median_ns as f64),
            None => {
                let rows = &facts.model.work().groups[stalls[0].group as usize];
                let most = rows.iter().map(|row| row.times.count()).fold(1.0, f64::max);
                (most as u64, (facts.waits.measured_ns as f64 - total) / most)
            }
        };
        let apart = |pair: &[&Cut]| pair[1].time.since(pair[0].time);
        let between = Vec::from_iter(stalls.windows(2).map(apart));
        let (mean_ns, usual) = (total / count as f64, median(between.iter().copied()));
        let in_steps =
            usual.map(|usual| ((usual as f64 - mean_ns) / step_ns.max(1.0)).round() as u64);
        let is_long = mean_ns >= SHORTEST_NS.max(step_ns / 2.0);
        let is_rare = is_long && count * RARE <= steps && in_steps.is_none_or(|steps| steps >= 2);
        (is_rare && total >= MOST_OF_IT * facts.saving(scenario) as f64).then_some(())?;

        let is_regular = |usual: &u64| {
            count >= 3
                && between
                    .iter()
                    .all(|it| it.abs_diff(*usual) as f64 <= REGULAR / 2.0 * *usual as f64)
        };
        let interval = usual.filter(is_regular).map(|usual| match facts.iteration.and(in_steps) {
            Some(steps) => format!("every {}", counted(steps, "step")),
            None => format!("every {}", duration(usual)),
        });
        Some(Self { count, cuts, mean_ns, moment: stalls[stalls.len() / 2].time, interval })
    }
}

/// `4 stalls of 700 ms, every 15 steps`.
impl fmt::Display for Stalls {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{} of {}", counted(self.count, "stall"), duration(self.mean_ns as u64))?;
        self.interval.iter().try_for_each(|interval| write!(to, ", {interval}"))
    }
}
