//! Ranks that stand idle by design.
//!
//! A master waits for its workers. None of them is late for working more than it does, so it is
//! credited with the work that it lacks beside the median rank.

use super::roster::Roster;
use crate::suspended::Suspended;
use rankscope_format::functions::{Api, Role};
use rankscope_format::ledger::SiteTotals;
use rankscope_trace::History;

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
    /// For each of the world's ranks.
    pub fn of_all(roster: &Roster, histories: &[History], suspended: &Suspended) -> Vec<Self> {
        let mut callers = vec![0; roster.sites.len()];
        let sites = roster.glossaries.iter().flat_map(|glossary| glossary.sites.values());
        sites.for_each(|&site| callers[site as usize] += 1);

        let times =
            Vec::from_iter(histories.iter().zip(&roster.glossaries).map(|(history, glossary)| {
                let is_communication =
                    |role| !matches!(role, Role::Init | Role::Read | Role::Write);
                let sites =
                    history.ledger.all_sites().filter(|site| is_communication(site.function.role));
                let rank = roster.parties[glossary.host as usize].rank;
                sites.fold((0u64, 0u64), |(all, own), site| {
                    let index = glossary.sites.get(&(site.site, site.function.id));
                    let is_own =
                        index.is_some_and(|&index| 2 * callers[index as usize] < histories.len());
                    let time = site.time.saturating_sub(suspended.at_site(
                        rank,
                        site.site,
                        site.function.id,
                    ));
                    (all.saturating_add(time), own.saturating_add(time * u64::from(is_own)))
                })
            }));
        let mut sorted = Vec::from_iter(times.iter().map(|&(all, _)| all));
        sorted.sort_unstable();
        let usual = sorted.get(sorted.len() / 2).copied().unwrap_or(0);
        let each = times.into_iter().zip(histories).map(|((all, own), history)| {
            // A host's time in calls says nothing of its GPU's.
            let is_on_gpu = |site: &SiteTotals| {
                site.function.api == Api::Ccl
                    && matches!(site.function.role, Role::Collective(_) | Role::Send | Role::Recv)
            };
            let has_gpu = !history.ledger.activities.operations.totals.is_empty()
                || history.ledger.all_sites().any(is_on_gpu);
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
