//! Records a simulated job, and reads its report's JSON as a script would.

use rankscope_simulator::{Job, Truth};
use serde::Deserialize;
use tempfile::TempDir;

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
    pub cost_ns: u64,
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
        let is_sorted = report.findings.is_sorted_by(|one, next| one.cost_ns >= next.cost_ns);
        let mut trial = Self { name, folder, truth, report, faults: Vec::new() };
        // The fit between hosts is made from a sample, and through the GPUs' own clocks.
        let tolerated = if job.machine.clock_error == 0 { 0 } else { trial.truth.calls / 200 };
        trial.expect(violations <= tolerated, format!("{violations} clock violations"));
        trial.expect(is_sorted, "the findings are not in order of cost".into());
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
        let blamed = self.findings("late_rank");
        let is_right = blamed.len() == ranks.len()
            && ranks.iter().all(|&rank| blamed.iter().any(|finding| finding.rank == Some(rank)));
        self.expect(is_right, format!("the late ranks are {ranks:?}"));
    }

    /// The ranks that have a delay, each at its true cost.
    pub fn expect_planted(&mut self, job: &Job) {
        let ranks = Vec::from_iter(job.delays.iter().map(|delay| delay.ranks.start));
        self.expect_blamed(&ranks);
        // The truth is what mending the rank would save. The report has the waiting that it caused,
        // which differs where one phase's delay can hide in another's built-in idle time.
        let has_idle_phase =
            ["serial pipeline", "master"].iter().any(|idle| self.name.contains(idle));
        let slack = if has_idle_phase && job.program.phases() > 1 { 0.5 } else { 0.1 };
        for Finding { rank, cost_ns, .. } in self.findings("late_rank") {
            if let Some(rank) = rank.filter(|rank| ranks.contains(rank)) {
                let cost = job.cost_of(rank) as f64;
                self.expect_near(
                    &format!("rank {rank}'s cost"),
                    cost_ns as f64,
                    cost,
                    cost * slack,
                );
            }
        }
    }

    pub fn expect_no_findings(&mut self) {
        self.expect(self.report.findings.is_empty(), "there is nothing to find".into());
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

/// Runs them all, so that one failure does not hide the next.
#[track_caller]
pub fn for_seeds(seeds: u64, trial: impl Fn(u64) -> Trial) {
    let complaints = Vec::from_iter((0..seeds).filter_map(|seed| trial(seed).complaint()));
    let failed = complaints.len();
    assert!(failed == 0, "{failed} of {seeds} failed:\n{}", complaints.join("\n"));
}
