//! A job whose main loop goes round more slowly from some point on.

use super::{Facts, Finding, wording};
use crate::units::duration;
use crate::waits::TimeBins;
use rankscope_model::median;

const SLOWER: f64 = 1.3;
/// On each side of the change.
const FEWEST_BINS: usize = 8;
/// For each rank in a bin before the change. With fewer, the count of a bin is mostly chance.
const FEWEST_CALLS: u64 = 3;
const SHORTEST_RUN_NS: u64 = 1_000_000_000;

pub fn find(facts: Facts, blamed: u64) -> Option<Finding> {
    let waits = facts.waits;
    let is_in_main_loop = |pace: &TimeBins| {
        pace.0.iter().filter(|&&calls| calls > 0).count() >= TimeBins::BINS * 3 / 4
    };
    let sites =
        waits.site_totals.iter().enumerate().filter(|(_, totals)| is_in_main_loop(&totals.pace));
    let (site, totals) = sites.max_by_key(|(_, totals)| totals.pace.total())?;
    // Only while every rank is in the loop: a pipeline fills and drains.
    let callers = waits.active().filter_map(|(_, totals)| totals.postings.get(&(site as u32)));
    let callers = Vec::from_iter(callers);
    let first = waits.period.bin_of(callers.iter().map(|postings| postings.first).max()?) + 1;
    let end = waits.period.bin_of(callers.iter().map(|postings| postings.last).min()?);
    let pace = totals.pace.0.get(first..end)?;

    let mean =
        |bins: &[u64]| bins.iter().map(|&calls| calls as f64).sum::<f64>() / bins.len() as f64;
    let separation = |&at: &usize| {
        (mean(&pace[..at]) - mean(&pace[at..])) * ((at * (pace.len() - at)) as f64).sqrt()
    };
    let at = (FEWEST_BINS..=pace.len().checked_sub(FEWEST_BINS)?)
        .max_by(|a, b| separation(a).total_cmp(&separation(b)))?;
    let (before, after) = pace.split_at(at);
    let (factor, usual) = (mean(before) / mean(after), median(before.iter().copied())?);
    let relapses = after.iter().filter(|&&calls| calls >= usual).count();
    let is_clear = factor >= SLOWER
        && relapses <= after.len() / 10
        && usual >= FEWEST_CALLS * callers.len() as u64;
    let has_long_pauses = waits.active().any(|(_, totals)| totals.paused > waits.period.width);
    if !is_clear || has_long_pauses || waits.runtime() < SHORTEST_RUN_NS {
        return None;
    }

    // A late rank's own extra time is not among the waiting that it is blamed for.
    let groups = waits.active().count() as f64;
    let lost = (1.0 - 1.0 / factor) * after.len() as f64 * waits.period.width as f64 * groups;
    let unexplained = lost - blamed as f64 * groups / (groups - 1.0).max(1.0);
    let (busiest, _) = waits.active().max_by_key(|(_, totals)| totals.useful())?;
    let (site, cost) = (&waits.sites[site], unexplained as u64);
    let text = format!(
        "From {} on, the job took {factor:.1} times as long for each {}. That cost {}.",
        duration(waits.job_time(waits.period.time_of(first + at)).0),
        wording::at(site),
        wording::of_the_run(facts, cost)
    );
    (unexplained >= lost / 2.0)
        .then(|| facts.finding("slowdown", facts.rank_of(busiest).id, cost, Some(site), text))
}
