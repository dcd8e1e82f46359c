//! Ranks that stand idle by design.
//!
//! A master waits for its workers. They must not be blamed for being busier than it, so it is
//! credited with the work that it lacks beside the median rank.

use crate::suspended::SuspendedTime;
use rankscope_format::functions::Role;
use rankscope_model::{Model, Rank, median};
use std::cmp::Reverse;

/// Of the median rank's work: for a rank with calls of its own, and for one like any other.
const CLEARLY_LESS: f64 = 0.8;
const HARDLY_ANY: f64 = 0.25;

/// A rank's time in calls over the whole run, beside the median rank's.
#[derive(Clone, Copy, Default)]
pub struct Idleness {
    usual: u64,
    extra: u64,
    /// It spends that time at call sites that most ranks lack.
    has_own_role: bool,
}

impl Idleness {
    /// For each of the model's ranks.
    pub fn of_all(model: &Model, suspended: &SuspendedTime) -> Vec<Self> {
        let defs = model.global_defs();
        let mut callers = vec![0; defs.sites.len()];
        let sites = (0..model.ranks.len()).flat_map(|index| defs.local_ids(index).sites.values());
        sites.for_each(|&site| callers[site as usize] += 1);

        // All its time in calls, and the part at sites that most ranks lack.
        let times = |(index, rank): (usize, &Rank)| {
            let is_communication = |role| !matches!(role, Role::Init | Role::Read | Role::Write);
            let (mut all, mut own) = (0u64, 0u64);
            for totals in rank.ledger.all_sites().filter(|it| is_communication(it.function.role)) {
                let (site, function) = (totals.site, totals.function.id);
                let time = totals.time.saturating_sub(suspended.at_site(rank.id, site, function));
                let callers = callers[defs.local_ids(index).site(site, function) as usize];
                all = all.saturating_add(time);
                own = own.saturating_add(if 2 * callers < model.ranks.len() { time } else { 0 });
            }
            (all, own)
        };
        let times = Vec::from_iter(model.ranks.iter().enumerate().map(times));
        // The greater of two in the middle, so that of two ranks neither is idle beside the other.
        let Reverse(usual) = median(times.iter().map(|&(all, _)| Reverse(all))).unwrap_or_default();

        let each = times.into_iter().zip(&model.ranks).map(|((all, own), Rank { ledger, .. })| {
            // A host's time in calls says nothing of its GPU's.
            let has_gpu = !ledger.activities.operations.totals.is_empty()
                || ledger.all_sites().any(|site| site.function.enqueues_operation());
            let extra = if has_gpu { 0 } else { all.saturating_sub(usual) };
            Self { usual, extra, has_own_role: own >= extra / 2 }
        });
        each.collect()
    }

    /// The share of its time for which it is credited, in a run of this length.
    pub fn excused(self, run: u64) -> f64 {
        let (usual_work, lacking) = (run.saturating_sub(self.usual) as f64, self.extra as f64);
        let limit = if self.has_own_role { CLEARLY_LESS } else { HARDLY_ANY };
        let is_idle = usual_work - lacking < limit * usual_work;
        if is_idle { lacking.min(usual_work) / run.max(1) as f64 } else { 0.0 }
    }
}
