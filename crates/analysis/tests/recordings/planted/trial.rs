//! Records a simulated job, and reads its report's JSON as a script would.

use rankscope_analysis::whatif::{Answer, WhatIf};
use rankscope_model::Model;
use rankscope_simulator::{Job, Truth};
use serde::Deserialize;
use std::collections::BTreeSet;
use tempfile::TempDir;

use super::cases::{NOISE, ROUNDS};

/// How far a saving may be from that of a rerun, as a share of the run.
pub const POINT: f64 = 0.01;

pub struct Trial {
    name: String,
    folder: TempDir,
    pub truth: Truth,
    pub report: Report,
    faults: Vec<String>,
}

#[derive(Deserialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub undecided: Vec<String>,
    pub waits: Vec<Waits>,
    pub efficiency: Option<Efficiency>,
    pub critical_path: Option<CriticalPath>,
    pub clock_violations: u64,
    pub suspended_ns: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub rank: Option<u32>,
    pub ranks: Vec<u32>,
    pub cost_ns: u64,
    pub saving_ns: Option<u64>,
    pub tentative: bool,
    pub text: String,
}

#[derive(Deserialize)]
pub struct Waits {
    pub rank: u32,
    pub useful_ns: u64,
    pub transfer_ns: u64,
    pub waiting_ns: u64,
    pub late_sender_ns: u64,
    pub late_receiver_ns: u64,
    pub collective_ns: u64,
    pub caused_ns: u64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
}

#[derive(Deserialize)]
pub struct CriticalPath {
    pub length_ns: u64,
    pub ranks: Vec<Share>,
    pub sites: Vec<Share>,
}

#[derive(Deserialize)]
pub struct Share {
    pub rank: u32,
    pub time_ns: u64,
}

impl Trial {
    pub fn of(name: &str, job: &Job) -> Self {
        let name = format!("seed {}, {} ranks, {name}", job.seed, job.program.size());
        let folder = TempDir::new().unwrap();
        let truth = job.record(folder.path()).unwrap();
        assert!(truth.ranks.iter().all(|rank| rank.has_finished), "{name} is stuck");

        let report: Report = serde_json::from_value(crate::report_of(folder.path())).unwrap();

        let violations = report.clock_violations;
        let is_sorted = report.findings.is_sorted_by(|one, next| one.saving_ns >= next.saving_ns);
        let mut trial = Self { name, folder, truth, report, faults: Vec::new() };
        // The fit between hosts is made from a sample, and through the GPUs' own clocks.
        // On a noisy machine, the simulator logs a call no earlier than a GPU's late record.
        let is_exact = job.machine.clock_error == 0 && job.machine.noise <= NOISE;
        let tolerated = if is_exact { 0 } else { trial.truth.calls / 200 };
        trial.expect(violations <= tolerated, format!("{violations} clock violations"));
        trial.expect(is_sorted, "the findings are not in order of saving".into());
        trial
    }

    pub fn expect(&mut self, holds: bool, otherwise: String) {
        self.faults.extend((!holds).then_some(otherwise));
    }

    pub fn expect_near(&mut self, what: &str, reported: f64, truth: f64, slack: f64) {
        let fault = format!("{what} is {reported}, and really {truth} ({:.3})", reported / truth);
        self.expect((reported - truth).abs() <= slack, fault);
    }

    pub fn findings(&self, kind: &str) -> Vec<Finding> {
        self.report.findings.iter().filter(|finding| finding.kind == kind).cloned().collect()
    }

    /// These and no others.
    pub fn expect_blamed(&mut self, ranks: &[u32]) {
        let late = self.report.findings.iter().filter(|it| it.kind.starts_with("late_"));
        let blamed = BTreeSet::from_iter(late.flat_map(|it| it.ranks.clone()));
        let is_right = blamed == ranks.iter().copied().collect();
        self.expect(is_right, format!("the late ranks are {ranks:?}"));
    }

    /// How much of the run a rerun of `changed` saves.
    pub fn true_saving(&self, changed: &Job) -> f64 {
        1.0 - changed.truth().runtime as f64 / self.truth.runtime as f64
    }

    pub fn expect_saving(&mut self, finding: &Finding, changed: &Job) {
        let saving = finding.saving_ns.unwrap_or(0) as f64 / self.truth.runtime as f64;
        let what = format!("the saving of {} {:?}", finding.kind, finding.ranks);
        self.expect_near(&what, saving, self.true_saving(changed), POINT);
    }

    pub fn ask(&self, question: &WhatIf) -> Answer {
        question.answer(&Model::open(self.folder.path()).unwrap()).unwrap()
    }

    pub fn expect_prediction(&mut self, question: WhatIf, changed: &Job) {
        let answer = self.ask(&question);
        let (measured, runtime) = (answer.measured_ns as f64, self.truth.runtime as f64);
        let saving = 1.0 - answer.predicted_ns as f64 / measured;
        let truth = self.true_saving(changed);
        self.expect_near("the predicted saving", saving, truth, POINT * truth.abs().max(1.0));
        // The run ends with the last exchange, which in a pipeline on GPUs is one kernel before the job.
        let last_kernel =
            if self.name.contains("pipeline parallel") { runtime / ROUNDS as f64 } else { 0.0 };
        self.expect_near(
            "the measured time",
            measured,
            runtime,
            POINT / 2.0 * runtime + last_kernel,
        );
    }

    /// The ranks that have a delay, each with what a rerun without that saves. One whose delay hides
    /// in idle time is no finding.
    pub fn expect_planted(&mut self, job: &Job) {
        let planted = Vec::from_iter(job.delays.iter().map(|delay| delay.ranks.start));
        let is_named = |rank: &u32| self.report.findings.iter().any(|it| it.ranks.contains(rank));
        let matters = |rank: &u32| {
            let least = if is_named(rank) { 0.02 - POINT } else { 0.02 + POINT };
            self.true_saving(&without_delays(job, &[*rank])) >= least
        };
        self.expect_blamed(&Vec::from_iter(planted.iter().copied().filter(matters)));
        self.expect(self.findings("late_group").is_empty(), "each is late by itself".into());
        // Where the clocks cannot be aligned, the finding gives no saving.
        let is_firm = |it: &Finding| it.saving_ns.is_some() || job.machine.clock_error == 0;
        for finding in self.findings("late_rank").into_iter().filter(is_firm) {
            self.expect_saving(&finding, &without_delays(job, &finding.ranks));
        }
        self.expect_costs(job);
    }

    /// The waiting that a rank causes is what the others would be spared without it, unless one
    /// phase's delay can hide in another's built-in idle time.
    pub fn expect_costs(&mut self, job: &Job) {
        let has_idle_phase =
            ["serial pipeline", "master"].iter().any(|idle| self.name.contains(idle));
        let slack = if has_idle_phase && job.program.phases() > 1 { 0.5 } else { 0.1 };
        for Finding { ranks, cost_ns, .. } in self.findings("late_rank") {
            let (what, cost) = (format!("the cost of {ranks:?}"), job.cost_of(ranks[0]) as f64);
            self.expect_near(&what, cost_ns as f64, cost, cost * slack);
        }
    }

    /// Ranks that take turns by design are the one thing that a balanced job may be told.
    pub fn expect_no_findings(&mut self) {
        let takes_turns = ["pipeline", "ping-pong"].iter().any(|it| self.name.contains(it));
        let is_due = |it: &Finding| takes_turns && it.kind == "serialised" && it.ranks.is_empty();
        self.expect(self.report.findings.iter().all(is_due), "there is nothing to find".into());
        self.expect(self.report.undecided.is_empty(), "all of it was seen".into());
    }

    fn complaint(self) -> Option<String> {
        let describe = |Finding { kind, cost_ns, text, .. }| format!("> {kind}, {cost_ns}: {text}");
        (!self.faults.is_empty()).then(|| {
            let heading = format!("{}, in {}", self.name, self.folder.keep().display());
            let findings = self.report.findings.into_iter().take(4).map(describe);
            let lines = [heading].into_iter().chain(self.faults.into_iter().take(6));
            Vec::from_iter(lines.chain(findings)).join("\n    ")
        })
    }
}

pub fn without_delays(job: &Job, ranks: &[u32]) -> Job {
    let mut mended = job.clone();
    mended.delays.retain(|delay| !ranks.contains(&delay.ranks.start));
    mended
}

/// Runs them all, so that one failure does not hide the next.
#[track_caller]
pub fn for_seeds(seeds: u64, trial: impl Fn(u64) -> Trial) {
    let complaints = Vec::from_iter((0..seeds).filter_map(|seed| trial(seed).complaint()));
    let failed = complaints.len();
    assert!(failed == 0, "{failed} of {seeds} failed:\n{}", complaints.join("\n"));
}
