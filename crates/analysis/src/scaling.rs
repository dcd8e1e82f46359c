//! How a program's time follows its number of ranks, and which phase holds it back. See
//! `docs/reference/comparing.md`.

use crate::diff::{BETWEEN_RUNS, NOTABLE};
use crate::summary::{Phase, PhaseKind, RunSummary, comparable_phases};
use crate::waits::Efficiency;
use rankscope_format::rank::WorldRank;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Debug, Serialize)]
pub struct Scaling {
    /// The problem grew with the ranks.
    pub weak: bool,
    /// The smallest first. The others are measured against it.
    pub runs: Vec<Run>,
    /// First those that lose the most in the largest run.
    pub phases: Vec<PhaseRow>,
    /// The phase whose uneven work has grown the most in the largest run.
    pub uneven: Option<Uneven>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Run {
    pub name: String,
    pub ranks: u64,
    pub run_ns: u64,
    /// What perfect scaling would make of the smallest run.
    pub ideal_ns: u64,
    pub speedup: f64,
    pub efficiency: f64,
    /// POP's. None where work cannot be told from waiting.
    pub computation_scalability: Option<f64>,
    pub global_efficiency: Option<f64>,
    pub efficiencies: Option<Efficiency>,
}

#[derive(Debug, Serialize)]
pub struct PhaseRow {
    #[serde(flatten)]
    pub phase: Phase,
    /// The mean for each rank, in each run.
    pub time_ns: Vec<u64>,
    /// These three are of the largest run.
    pub ideal_ns: u64,
    pub lost_ns: i64,
    pub efficiency: Option<f64>,
    /// It loses more than runs differ by, and a notable part of the run.
    pub limits_scaling: bool,
}

#[derive(Debug, Serialize)]
pub struct Uneven {
    #[serde(flatten)]
    pub phase: Phase,
    pub rank: WorldRank,
    pub max_ns: u64,
    pub mean_ns: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("scaling needs runs of at least two sizes, and these have the same number of ranks")]
pub struct OneSize;

/// The runs, in the order of their size.
struct Study<'a> {
    runs: Vec<&'a RunSummary>,
    smallest: &'a RunSummary,
    largest: &'a RunSummary,
    weak: bool,
}

impl Scaling {
    /// Each run comes with its name, and they may be in any order.
    pub fn of(mut named: Vec<(String, RunSummary)>, weak: bool) -> Result<Self, OneSize> {
        named.sort_by_key(|(_, run)| (run.size, run.breakdown.run_ns));
        let runs = Vec::from_iter(named.iter().map(|(_, run)| run));
        let study = match runs[..] {
            [smallest, .., largest] if smallest.size < largest.size => {
                Study { runs, smallest, largest, weak }
            }
            _ => return Err(OneSize),
        };
        let mut phases = study.work_rows();
        let uneven = study.most_uneven(&phases);
        phases.extend(study.communication_rows());
        phases.retain(|row| row.time_ns.iter().any(|&time| time > 0));
        phases.sort_by_key(|row| Reverse(row.lost_ns));
        let runs = named.iter().map(|(name, run)| study.run_row(name, run)).collect();
        Ok(Self { weak, runs, phases, uneven, warnings: study.warnings() })
    }
}

impl Study<'_> {
    /// The share of the smallest run's time that perfect scaling would leave to `run`.
    fn ideal_share(&self, run: &RunSummary) -> f64 {
        if self.weak { 1.0 } else { self.smallest.size as f64 / run.size as f64 }
    }

    fn notable_ns(&self) -> f64 {
        NOTABLE * self.largest.breakdown.run_ns as f64
    }

    fn run_row(&self, name: &str, run: &RunSummary) -> Run {
        let (run_ns, share) = (run.breakdown.run_ns, self.ideal_share(run));
        let ideal_ns = share * self.smallest.breakdown.run_ns as f64;
        let efficiency = ideal_ns / run_ns.max(1) as f64;
        let work = self.smallest.mean_work_ns.zip(run.mean_work_ns);
        let computation_scalability = work.map(|(base, own)| share * base / own.max(1.0));
        let factors = computation_scalability.zip(run.efficiency);
        Run {
            name: name.into(),
            ranks: run.size,
            run_ns,
            ideal_ns: ideal_ns as u64,
            speedup: efficiency * run.size as f64 / self.smallest.size as f64,
            efficiency,
            computation_scalability,
            global_efficiency: factors.map(|(scalability, it)| scalability * it.parallel),
            efficiencies: run.efficiency,
        }
    }

    fn phase_row(&self, phase: Phase, time_ns: impl Fn(&RunSummary) -> f64) -> PhaseRow {
        let ideal = self.ideal_share(self.largest) * time_ns(self.smallest);
        let time = time_ns(self.largest);
        PhaseRow {
            phase,
            time_ns: self.runs.iter().map(|run| time_ns(run) as u64).collect(),
            ideal_ns: ideal as u64,
            lost_ns: (time - ideal) as i64,
            efficiency: (time > 0.0).then(|| ideal / time),
            limits_scaling: time - ideal > self.notable_ns().max(BETWEEN_RUNS * ideal),
        }
    }

    /// By region, unless the work outside the regions loses more than any of them.
    fn work_rows(&self) -> Vec<PhaseRow> {
        let by_region = self.rows_of(&[PhaseKind::Region, PhaseKind::Kernel]);
        let has_regions = by_region.iter().any(|row| row.phase.kind == PhaseKind::Region);
        let worst = by_region.iter().max_by_key(|row| row.lost_ns);
        let is_outside = |row: &PhaseRow| row.limits_scaling && row.phase.kind == PhaseKind::Other;
        if has_regions && !worst.is_some_and(is_outside) {
            return by_region;
        }
        self.rows_of(&[PhaseKind::Work, PhaseKind::GpuWork, PhaseKind::Kernel])
    }

    /// The phases of these kinds, and a row for the rest of the work.
    fn rows_of(&self, kinds: &[PhaseKind]) -> Vec<PhaseRow> {
        let mut phases = comparable_phases(&self.runs);
        phases.retain(|phase| kinds.contains(&phase.kind));
        let row = |&phase: &&Phase| self.phase_row(phase.clone(), |run| run.mean(phase).ns);
        let mut rows = Vec::from_iter(phases.iter().map(row));
        if self.knows_all_work() {
            let rest = |run: &RunSummary| {
                let named: f64 = phases.iter().map(|phase| run.mean(phase).ns).sum();
                (run.mean_work_ns.unwrap_or(0.0) - named).max(0.0)
            };
            let other = Phase { kind: PhaseKind::Other, name: "the rest of the work".into() };
            rows.push(self.phase_row(other, rest));
        }
        rows
    }

    fn knows_all_work(&self) -> bool {
        self.runs.iter().all(|run| run.mean_work_ns.is_some())
    }

    fn communication_rows(&self) -> Vec<PhaseRow> {
        if !self.knows_all_work() {
            return Vec::new();
        }
        let phases = BTreeSet::from_iter(self.runs.iter().flat_map(|run| run.communication.keys()));
        let row = |phase: &Phase| {
            self.phase_row(phase.clone(), |run| {
                run.communication.get(phase).copied().unwrap_or(0.0)
            })
        };
        phases.into_iter().map(row).collect()
    }

    /// Work that one rank does alone has a mean that scales perfectly, and shows as the others' waiting.
    fn most_uneven(&self, rows: &[PhaseRow]) -> Option<Uneven> {
        let largest = |run: &RunSummary, phase: &Phase| run.phases.get(phase)?.largest();
        let excess = |run: &RunSummary, phase: &Phase| {
            largest(run, phase).map_or(0.0, |(_, time)| time.ns - run.mean(phase).ns)
        };
        let growth = |phase: &Phase| {
            let ideal = self.ideal_share(self.largest) * excess(self.smallest, phase);
            excess(self.largest, phase) - ideal
        };
        // Ranks with different tasks are uneven in every phase, though their sums may be even.
        let (_, busiest) = self.largest.work.largest()?;
        let mean_work = self.largest.work.mean(self.largest.breakdown.ranks);
        if busiest.ns - mean_work.ns < BETWEEN_RUNS * busiest.ns {
            return None;
        }
        let phase = rows.iter().map(|row| &row.phase).max_by_key(|phase| growth(phase) as i64)?;
        let (rank, time) = largest(self.largest, phase)?;
        (growth(phase) > self.notable_ns()).then(|| Uneven {
            phase: phase.clone(),
            rank,
            max_ns: time.ns as u64,
            mean_ns: self.largest.mean(phase).ns as u64,
        })
    }

    fn warnings(&self) -> Vec<String> {
        let steps = BTreeSet::from_iter(self.runs.iter().map(|run| run.steps).filter(|&it| it > 0));
        match (steps.first(), steps.last()) {
            (Some(fewest), Some(most)) if fewest != most => vec![format!(
                "the runs have from {fewest} to {most} steps, and their whole times are compared"
            )],
            _ => Vec::new(),
        }
    }
}
