//! A job whose steps take longer from some point on, until its end.

use super::{Facts, Finding, wording};
use crate::iteration::{Change, Iteration, LEAST_CHANGE, scatter};
use crate::units::duration;
use rankscope_model::median;

/// The steps before the change are at least this many, and this share of all. Fewer are a warm-up,
/// in which queues fill.
const FEWEST_STEPS: usize = 10;
const LEAST_SHARE: f64 = 0.05;
/// Steps must have grown by this many times their scatter.
const BEYOND_NOISE: u64 = 3;
/// A smaller share of the loss than this may be the error of the other findings' savings.
const LEAST_UNEXPLAINED: f64 = 0.25;

struct Slowdown<'a> {
    change: &'a Change,
    /// The medians of all steps before it, and of all after.
    before_ns: u64,
    after_ns: u64,
    lost_ns: u64,
}

/// `uneven` are the findings about uneven work, which may have begun partway.
pub fn find(facts: Facts, uneven: &[Finding]) -> Option<Finding> {
    let iteration = facts.iteration?;
    let slowdowns = iteration.changes.iter().filter_map(|change| Slowdown::at(iteration, change));
    let Slowdown { change, before_ns, after_ns, lost_ns } =
        slowdowns.max_by_key(|it| it.lost_ns)?;

    let groups = facts.waits.active().count() as u64;
    let explained = |it: &Finding| it.saving_ns.unwrap_or(it.cost_ns / (groups.max(2) - 1));
    let lost_ns = lost_ns.min(facts.waits.measured_ns);
    let saving = uneven.iter().map(explained).fold(lost_ns, u64::saturating_sub);
    if !facts.is_notable(saving) || (saving as f64) < LEAST_UNEXPLAINED * lost_ns as f64 {
        return None;
    }

    let text = format!(
        "The job slowed down at step {}, after {}: a step took {} before, and {} from then on. \
         {} would save {}.",
        change.step,
        duration(change.start_ns.0),
        duration(before_ns),
        duration(after_ns),
        if saving < lost_ns {
            "Beyond the other findings, its earlier pace"
        } else {
            "Its earlier pace"
        },
        wording::saved(facts, saving)
    );
    let advice = "Look for what changed then: the program's phase or amount of data, the clock \
                  rates, or other load on the hosts and the network.";
    let (busiest, _) = facts.waits.active().max_by_key(|(_, totals)| totals.useful())?;
    let (rank, cost) = (facts.rank_of(busiest).id, saving.saturating_mul(groups));
    let finding = facts.finding("slowdown", rank, cost, None, text);
    Some(Finding {
        saving_ns: Some(saving),
        moment: Some(facts.model.suspensions.running_time(change.start_ns)),
        advice: advice.into(),
        ..finding
    })
}

impl<'a> Slowdown<'a> {
    fn at(iteration: &Iteration, change: &'a Change) -> Option<Self> {
        let (before, after) = iteration.times.split_at(change.position);
        let share = before.len() as f64 / iteration.times.len() as f64;
        if before.len() < FEWEST_STEPS || share < LEAST_SHARE {
            return None;
        }
        let before_ns = median(before.iter().copied())?;
        let after_ns = median(after.iter().copied())?;
        let later = Vec::from_iter(iteration.changes.iter().filter(|it| it.step >= change.step));
        let least_growth = (LEAST_CHANGE * before_ns as f64) as u64;
        let least_growth = least_growth.max(scatter(before).saturating_mul(BEYOND_NOISE));
        if later.iter().any(|it| it.after_ns.saturating_sub(before_ns) < least_growth.max(1)) {
            return None;
        }

        // Medians leave stalls out. Means show where a few long steps have only become many even ones.
        let ends = later.iter().skip(1).map(|it| it.position).chain([iteration.times.len()]);
        let lost = |(it, end): (&&Change, usize)| {
            (it.after_ns - before_ns) as f64 * (end - it.position) as f64
        };
        let by_medians: f64 = later.iter().zip(ends).map(lost).sum();
        let mean =
            |times: &[u64]| times.iter().map(|&it| it as f64).sum::<f64>() / times.len() as f64;
        let since_warm_up = &before[before.len() / 2..];
        let by_means = (mean(after) - mean(since_warm_up)) * after.len() as f64;
        let steps_of_a_time = iteration.count as f64 / iteration.times.len() as f64;
        let lost_ns = (by_medians.min(by_means) * steps_of_a_time) as u64;
        Some(Self { change, before_ns, after_ns, lost_ns })
    }
}
