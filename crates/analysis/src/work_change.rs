//! How the ranks' work changed between two runs, and where. See `docs/reference/comparing.md`.
//!
//! The busiest rank sets a run's length. Moving work between ranks leaves the mean as it was, so both
//! are compared.

use crate::diff::{BETWEEN_RUNS, NOTABLE, STANDARD_ERRORS, Verdict};
use crate::summary::{Phase, RunSummary, Time, comparable_phases};
use rankscope_format::rank::WorldRank;
use serde::Serialize;
use std::cmp::Reverse;

#[derive(Debug, Serialize)]
pub struct WorkChange {
    /// None where a run's work is not known.
    pub busiest: Option<Busiest>,
    pub mean: Option<TimeChange>,
    /// Those that changed, the most first.
    pub places: Vec<PlaceChange>,
}

#[derive(Debug, Serialize)]
pub struct Busiest {
    pub before_rank: WorldRank,
    pub after_rank: WorldRank,
    /// The rank whose places are compared: the busier of the two. None if only one run has it, and
    /// then each run's own busiest rank is taken.
    pub followed_rank: Option<WorldRank>,
    #[serde(flatten)]
    pub time: TimeChange,
}

#[derive(Debug, Serialize)]
pub struct PlaceChange {
    #[serde(flatten)]
    pub phase: Phase,
    pub busiest: Option<TimeChange>,
    pub mean: TimeChange,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimeChange {
    pub before_ns: u64,
    pub after_ns: u64,
    pub noise_ns: u64,
    pub verdict: Verdict,
}

impl WorkChange {
    pub fn of(before: &RunSummary, after: &RunSummary) -> Self {
        let notable = NOTABLE * before.breakdown.run_ns.min(after.breakdown.run_ns) as f64;
        let busiest = Busiest::of(before, after, notable);
        let [old, new] = [before, after].map(|run| run.work.mean(run.breakdown.ranks));
        let mean = busiest.is_some().then(|| TimeChange::of(old, new, notable));

        let place = |phase: &Phase| {
            let on_busiest = |busiest: &Busiest| {
                let time = |run: &RunSummary, own| {
                    let rank = busiest.followed_rank.unwrap_or(own);
                    run.phases.get(phase).map(|times| times.of_rank(rank)).unwrap_or_default()
                };
                let old = time(before, busiest.before_rank);
                TimeChange::of(old, time(after, busiest.after_rank), notable)
            };
            let mean = TimeChange::of(before.mean(phase), after.mean(phase), notable);
            PlaceChange { phase: phase.clone(), busiest: busiest.as_ref().map(on_busiest), mean }
        };
        // Once the whole has changed for certain, a part that went the same way needs no proof of its own.
        let counts = |part: Option<TimeChange>, whole: Option<TimeChange>| {
            let Some(part) = part else { return false };
            let is_large = part.change_ns().unsigned_abs() as f64 >= notable;
            part.is_real() || (is_large && whole.is_some_and(|whole| part.explains(&whole)))
        };
        let mut places = Vec::from_iter(comparable_phases(&[before, after]).into_iter().map(place));
        places.retain(|it| {
            counts(it.busiest, busiest.as_ref().map(|it| it.time)) || counts(Some(it.mean), mean)
        });
        places.sort_by_key(|it| {
            let size = |time: TimeChange| time.change_ns().unsigned_abs();
            Reverse(size(it.mean).max(it.busiest.map_or(0, size)))
        });
        Self { busiest, mean, places }
    }

    pub fn is_real(&self) -> bool {
        self.busiest.iter().map(|it| it.time).chain(self.mean).any(|it| it.is_real())
    }
}

impl Busiest {
    fn of(before: &RunSummary, after: &RunSummary, notable: f64) -> Option<Self> {
        let ((before_rank, old), (after_rank, new)) =
            (before.work.largest()?, after.work.largest()?);
        let busier = if old.ns >= new.ns { before_rank } else { after_rank };
        let is_in_both = [before, after].iter().all(|run| run.work.of_rank(busier).ns > 0.0);
        let followed_rank = is_in_both.then_some(busier);
        Some(Self {
            before_rank,
            after_rank,
            followed_rank,
            time: TimeChange::of(old, new, notable),
        })
    }
}

impl TimeChange {
    fn of(before: Time, after: Time, notable: f64) -> Self {
        let noise = STANDARD_ERRORS * (before.variance + after.variance).sqrt()
            + BETWEEN_RUNS * before.ns.min(after.ns);
        Self {
            before_ns: before.ns as u64,
            after_ns: after.ns as u64,
            noise_ns: noise as u64,
            verdict: Verdict::of(after.ns - before.ns, noise, notable),
        }
    }

    pub fn change_ns(&self) -> i128 {
        i128::from(self.after_ns) - i128::from(self.before_ns)
    }

    pub fn is_real(&self) -> bool {
        matches!(self.verdict, Verdict::Slower | Verdict::Faster)
    }

    /// Whether `whole` has really changed, and this went the same way.
    pub fn explains(&self, whole: &Self) -> bool {
        whole.is_real() && self.change_ns().signum() == whole.change_ns().signum()
    }
}
