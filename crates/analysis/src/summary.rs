//! What is kept of a run in order to compare it with others: each rank's work, and where it went.

use crate::annotations;
use crate::breakdown::Breakdown;
use crate::findings::call_at;
use crate::replay::{Network, Scenario};
use crate::samples::Samples;
use crate::suspended::SuspendedTime;
use crate::waits::{Efficiency, Waits};
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::CallSite;
use rankscope_model::work::{Histogram, Piece};
use rankscope_model::{Model, Rank};
use rankscope_trace::Gap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Fewer instances than this say nothing of their spread.
const FEWEST_INSTANCES: f64 = 6.0;
/// The standard error, as a share of a time whose spread is not known.
const UNKNOWN_ERROR: f64 = 0.1;
/// Counts that are this close are taken for the same.
const SAME_COUNT: f64 = 0.9;

pub struct RunSummary {
    pub breakdown: Breakdown,
    /// The job's ranks, with those that were not recorded.
    pub size: u64,
    pub efficiency: Option<Efficiency>,
    /// What the wait analysis could not see.
    pub warnings: Vec<String>,
    /// Empty if no rank communicated, or if it is not known for the whole run.
    pub(crate) work: TimeOfRanks,
    /// For each rank, with that before the first communication and after the last.
    pub(crate) mean_work_ns: Option<f64>,
    pub(crate) phases: BTreeMap<Phase, TimeOfRanks>,
    /// Waiting and transfer, as the mean for each rank.
    pub(crate) communication: BTreeMap<Phase, f64>,
    /// The steps that the program marked, on the rank that has the most.
    pub(crate) steps: u64,
    /// The call that each piece between two calls follows.
    follows: BTreeMap<Phase, String>,
}

/// A part of the program, by a name that is the same in every run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Phase {
    pub kind: PhaseKind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PhaseKind {
    /// Outside calls, and outside the regions within it.
    Region,
    /// Between two call sites.
    Work,
    /// Between two operations on a GPU.
    GpuWork,
    Kernel,
    /// The main thread's samples in a function itself.
    Sampled,
    /// The work that is in no phase which all runs have.
    Other,
    Waiting,
    Transfer,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Time {
    pub ns: f64,
    /// Of `ns`, as the spread of its instances suggests.
    pub variance: f64,
    count: f64,
}

#[derive(Default)]
pub(crate) struct TimeOfRanks(BTreeMap<WorldRank, Time>);

impl RunSummary {
    /// Reads the logs once.
    pub fn of(model: &Model) -> Self {
        let (breakdown, waits) =
            Breakdown::with_waits(model, &[Scenario::of_network(Network::ideal())]);
        let steps = model.ranks.iter().map(|rank| rank.ledger.activities.steps.durations.count);
        let mut summary = Self {
            size: breakdown.ranks.max(model.world.size.unwrap_or(0).into()),
            breakdown,
            efficiency: waits.rows(Some(waits.predictions[0].run_ns)).efficiency,
            warnings: waits.blind_spots.warnings.clone(),
            work: TimeOfRanks::default(),
            mean_work_ns: None,
            phases: BTreeMap::new(),
            communication: BTreeMap::new(),
            steps: steps.max().unwrap_or(0),
            follows: BTreeMap::new(),
        };
        model.ranks.iter().for_each(|rank| summary.add_regions(rank, &waits.suspended));
        for row in Samples::of(model).sampled_functions.into_iter().filter(|it| it.main_thread) {
            let time = row.times.self_ns.saturating_sub(waits.suspended.in_function_itself(&row));
            let phase = Phase { kind: PhaseKind::Sampled, name: row.name };
            summary.add(phase, row.rank, Time::of_total(time as f64));
        }

        let mut gaps = model.ranks.iter().flat_map(|rank| &rank.gaps);
        if gaps.any(|gap| matches!(gap, Gap::Trimmed { .. })) {
            summary.warnings.push("its work is not compared, since its logs were trimmed".into());
        } else if waits.blind_spots.work_is_unknown {
            let warning = "its work is not compared, since that cannot be told from its waiting";
            summary.warnings.push(warning.into());
        } else {
            summary.add_work(model, &waits);
            summary.add_communication(&waits);
        }
        summary
    }

    pub(crate) fn mean(&self, phase: &Phase) -> Time {
        self.phases.get(phase).map(|times| times.mean(self.breakdown.ranks)).unwrap_or_default()
    }

    fn add(&mut self, phase: Phase, rank: WorldRank, time: Time) {
        self.phases.entry(phase).or_default().0.entry(rank).or_default().add(time);
    }

    fn add_regions(&mut self, rank: &Rank, suspended: &SuspendedTime) {
        let tree = Vec::from_iter(rank.ledger.activities.regions.tree());
        // A region's time in calls has that of the regions within it too.
        let mut own_calls = Vec::from_iter(tree.iter().map(|(_, totals)| totals.calling));
        for (node, totals) in &tree {
            if let Some(calls) = node.parent.and_then(|it| own_calls.get_mut(it as usize)) {
                *calls = calls.saturating_sub(totals.calling);
            }
        }
        // A name may have several places in the tree, and its suspended time is taken off once.
        let mut to_take_off = BTreeMap::new();
        for ((node, totals), calls) in tree.iter().zip(own_calls) {
            let name: String = annotations::name(rank.definitions(), node.name).into();
            let left = to_take_off
                .entry(name.clone())
                .or_insert_with(|| suspended.in_region_itself(rank.id, &name));
            let own = totals.own.saturating_sub(calls);
            let time = Time::of_total(own.saturating_sub(*left) as f64);
            *left = left.saturating_sub(own);
            self.add(Phase { kind: PhaseKind::Region, name }, rank.id, time);
        }
    }

    /// A rank with several GPUs counts once, with the one that communicated most.
    fn add_work(&mut self, model: &Model, waits: &Waits) {
        let (profile, defs) = (model.work(), model.global_defs());
        let phases = Vec::from_iter(profile.pieces.iter().map(|it| Phase::of(it, &defs.sites)));
        for (piece, phase) in profile.pieces.iter().zip(&phases) {
            // A piece that is too short to have rows is still one that this run has.
            self.phases.entry(phase.clone()).or_default();
            if let Some([from, _]) = piece.sites() {
                self.follows.insert(phase.clone(), call_at(&defs.sites[from as usize]));
            }
        }
        for (index, rank) in model.ranks.iter().enumerate() {
            let groups = defs.local_ids(index).groups.clone();
            let totals = |group| waits.totals[group as usize].as_ref();
            let group = groups.max_by_key(|&group| totals(group).map(|it| it.split.total()));
            let Some(group) = group else { continue };
            let mut variance = 0.0;
            for row in &profile.groups[group as usize] {
                let time = Time::of_instances(&row.times);
                variance += time.variance;
                self.add(phases[row.piece as usize].clone(), rank.id, time);
            }
            if let Some(totals) = totals(group) {
                let time = Time { ns: totals.useful() as f64, variance, count: 1.0 };
                self.work.0.insert(rank.id, time);
            }
        }
        // One rank has nobody to wait for. Several without calls may have used a library that is not traced.
        if !self.work.0.is_empty() || self.size == 1 {
            let outside = self.breakdown.run_ns.saturating_sub(waits.runtime());
            self.mean_work_ns = Some(self.work.mean(self.breakdown.ranks).ns + outside as f64);
        }
    }

    fn add_communication(&mut self, waits: &Waits) {
        let groups = waits.active().count().max(1) as f64;
        for (site, totals) in waits.sites.iter().zip(&waits.site_totals) {
            let (waiting, transfer) = (totals.split.waiting(), totals.split.transfer_ns);
            for (kind, time) in [(PhaseKind::Waiting, waiting), (PhaseKind::Transfer, transfer)] {
                if time > 0 {
                    let phase = Phase { kind, name: call_at(site) };
                    self.communication.insert(phase, time as f64 / groups);
                }
            }
        }
    }
}

/// The phases of work that mean the same in all `runs`.
///
/// A call that only one run makes cuts a piece in two there. Neither half is new work, and what is
/// left of the whole has not become faster.
pub(crate) fn comparable_phases<'a>(runs: &[&'a RunSummary]) -> BTreeSet<&'a Phase> {
    let is_in_all = |phase: &Phase| runs.iter().all(|run| run.phases.contains_key(phase));
    let has_same_count = |phase: &Phase| {
        let counts = runs.iter().map(|run| run.phases[phase].largest_count());
        counts.clone().fold(f64::MAX, f64::min) >= SAME_COUNT * counts.fold(0.0, f64::max)
    };
    let unmatched = runs.iter().flat_map(|run| &run.follows).filter(|(it, _)| !is_in_all(it));
    let forks = BTreeSet::from_iter(unmatched.map(|(_, call)| call));
    let kinds_of = |run: &&RunSummary| BTreeSet::from_iter(run.phases.keys().map(|it| it.kind));
    let kinds = Vec::from_iter(runs.iter().map(kinds_of));

    let mut phases = BTreeSet::new();
    for run in runs {
        phases.extend(run.phases.keys().filter(|phase| match run.follows.get(phase) {
            Some(call) => is_in_all(phase) && (!forks.contains(call) || has_same_count(phase)),
            None => kinds.iter().all(|recorded| recorded.contains(&phase.kind)),
        }));
    }
    phases
}

impl Phase {
    fn of(piece: &Piece, sites: &[CallSite]) -> Self {
        let call = |site: &u32| call_at(&sites[*site as usize]);
        let between = |from, to| match from == to {
            true => format!("between calls of {}", call(to)),
            false => format!("between {} and {}", call(from), call(to)),
        };
        let (kind, name) = match piece {
            Piece::Host { from, to } => (PhaseKind::Work, between(from, to)),
            Piece::Gpu { from, to } => (PhaseKind::GpuWork, between(from, to)),
            Piece::BetweenPolls(at) => (PhaseKind::Work, format!("between polls of {}", call(at))),
            Piece::Kernel(name) => (PhaseKind::Kernel, name.clone()),
        };
        Self { kind, name }
    }
}

impl Time {
    fn of_total(ns: f64) -> Self {
        Self { ns, variance: (UNKNOWN_ERROR * ns).powi(2), count: 0.0 }
    }

    fn of_instances(times: &Histogram) -> Self {
        let (ns, count) = (times.total_ns(), times.count());
        match count < FEWEST_INSTANCES {
            true => Self { count, ..Self::of_total(ns) },
            false => Self { ns, variance: count * times.variance(), count },
        }
    }

    fn add(&mut self, more: Self) {
        self.ns += more.ns;
        self.variance += more.variance;
        self.count += more.count;
    }
}

impl TimeOfRanks {
    pub fn of_rank(&self, rank: WorldRank) -> Time {
        self.0.get(&rank).copied().unwrap_or_default()
    }

    /// Ranks on one machine slow down together, so the mean is taken to be no surer than one rank's time.
    pub fn mean(&self, ranks: u64) -> Time {
        let (mut sum, ranks) = (Time::default(), ranks.max(1) as f64);
        self.0.values().for_each(|&time| sum.add(time));
        Time { ns: sum.ns / ranks, variance: sum.variance / ranks, count: sum.count / ranks }
    }

    pub fn largest(&self) -> Option<(WorldRank, Time)> {
        let times = self.0.iter().map(|(&rank, &time)| (rank, time));
        times.max_by_key(|&(rank, time)| (time.ns as u64, Reverse(rank)))
    }

    fn largest_count(&self) -> f64 {
        self.0.values().map(|time| time.count).fold(0.0, f64::max)
    }
}
