//! All that `rankscope report` says of a job.

use crate::TimeSpent;
use crate::annotations::Annotations;
use crate::causes::{CauseRows, Usage, doubt_of_sockets, tasks_hide_idle_threads};
use crate::findings::{Experiments, Facts, Finding};
use crate::gpu::GpuWork;
use crate::hang::faults_of_finished_job;
use crate::iteration::Iteration;
use crate::layout::CommunicatorRows;
use crate::metrics::{self, MetricRow};
use crate::profile::Profile;
use crate::replay::Scenario;
use crate::samples::Samples;
use crate::second_pass::{Depth, SecondPass};
use crate::waits::{WaitRows, Waits};
use rankscope_model::clocks::ClockRow;
use rankscope_model::{JobTime, Model, Traffic};
use rankscope_trace::Window;
use serde::Serialize;

/// Serialised, it is the whole of `report --json`.
#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    pub world: usize,
    pub worlds: usize,
    /// None for the whole run.
    pub window: Option<Window>,
    /// First those whose fix would save the most.
    pub findings: Vec<Finding>,
    /// Why the findings may lack a rank that kept the others waiting.
    pub undecided: Vec<String>,
    /// The model's, and those of the analysis.
    pub warnings: Vec<String>,
    /// For how long the whole job was suspended, and when.
    pub suspended_ns: u64,
    pub suspensions: Vec<SuspensionRow>,
    pub breakdown: Option<TimeSpent>,
    /// None where the job has no steps.
    pub iteration: Option<Iteration>,
    #[serde(flatten)]
    pub waits: Option<WaitRows>,
    #[serde(flatten)]
    pub profile: Profile,
    #[serde(flatten)]
    pub gpu: GpuWork,
    #[serde(flatten)]
    pub annotations: Annotations,
    #[serde(flatten)]
    pub samples: Samples,
    #[serde(flatten)]
    pub causes: CauseRows,
    pub metrics: Vec<MetricRow>,
    #[serde(flatten)]
    pub traffic: &'a Traffic,
    #[serde(flatten)]
    pub communicators: CommunicatorRows,
    pub clocks: &'a [ClockRow],
    #[serde(skip)]
    pub model: &'a Model,
    /// What `waits` is drawn from.
    #[serde(skip)]
    pub wait_analysis: Option<Waits>,
    /// Each rank's part of `breakdown`.
    #[serde(skip)]
    pub rank_breakdowns: Vec<TimeSpent>,
    /// What the findings have replayed.
    #[serde(skip)]
    pub scenarios: Vec<Scenario>,
}

#[derive(Serialize)]
pub struct SuspensionRow {
    pub start_ns: JobTime,
    pub end_ns: JobTime,
}

impl<'a> Report<'a> {
    /// Reads the logs once, as the model has done.
    ///
    /// ```no_run
    /// use rankscope_analysis::Report;
    /// use rankscope_model::Model;
    ///
    /// let model = Model::open("job".as_ref())?;
    /// for finding in Report::of(&model).findings {
    ///     println!("{} on rank {}: {}", finding.kind, finding.rank, finding.text);
    /// }
    /// # Ok::<(), rankscope_trace::Error>(())
    /// ```
    pub fn of(model: &'a Model) -> Self {
        Self::with_depth(model, Depth::Waits)
    }

    pub fn with_depth(model: &'a Model, depth: Depth) -> Self {
        let depth = if model.world.is_dump() { Depth::Totals } else { depth };
        let usage = &Usage::of(model);
        let experiments = if depth >= Depth::Waits {
            Experiments::of(model, usage)
        } else {
            Experiments::default()
        };
        let SecondPass { waits, gpus, steps } =
            SecondPass::of(model, depth, &experiments.scenarios);
        let (iteration, steps) = Iteration::with_marked(steps);
        let mut warnings = model.warnings.clone();
        warnings.extend(waits.iter().flat_map(|waits| waits.blind_spots.warnings.clone()));
        warnings.extend(steps.warning());
        warnings.extend(faults_of_finished_job(model));
        warnings.extend(waits.iter().filter_map(|waits| waits.unsafe_exchange.clone()));
        let mut undecided = match &waits {
            Some(waits) => waits.blind_spots.undecided.clone(),
            None if model.world.is_dump() => vec!["a dump has no times".into()],
            None => vec![
                "the job made too many calls to analyse here, so ask `rankscope report`".into(),
            ],
        };
        if tasks_hide_idle_threads(model, usage) {
            undecided.push("how evenly OpenMP's threads share tasks is not measured".into());
        }
        undecided.extend(doubt_of_sockets(model, usage));

        let (profile, gpu) = (Profile::of(model), GpuWork::of(model, gpus));
        let annotations = Annotations::of(model, steps);
        let (samples, metrics) = (Samples::of(model), metrics::rows(model));
        let findings = waits.as_ref().map(|waits| {
            let (profile, gpu, annotations, metrics) = (&profile, &gpu, &annotations, &metrics);
            let (experiments, iteration) = (&experiments, iteration.as_ref());
            Facts {
                model,
                waits,
                experiments,
                iteration,
                profile,
                gpu,
                annotations,
                metrics,
                usage,
            }
            .findings()
        });
        let mut findings = findings.unwrap_or_default();
        if model.has_too_short_a_window() {
            findings.iter_mut().for_each(|finding| finding.tentative = true);
            undecided.push(
                "the window holds too few steps for a reliable answer, so take a longer one".into(),
            );
        }
        if let Some(waits) = &waits {
            findings.iter_mut().for_each(|finding| finding.doubt_saving(waits));
        }
        let rows =
            |waits: &Waits| waits.rows(Some(waits.predictions[experiments.ideal_network].run_ns));
        let rows = waits.as_ref().map(rows);
        let parallel = rows.as_ref().and_then(|rows| Some(rows.efficiency?.parallel));
        let (breakdown, rank_breakdowns) =
            waits.as_ref().map(|waits| TimeSpent::of(model, waits, usage)).unzip();
        let suspensions = model.suspensions.spans().iter();
        Self {
            schema: 1,
            world: model.world.number,
            worlds: model.world.worlds,
            window: model.world.window,
            findings,
            undecided,
            warnings,
            suspended_ns: model.suspensions.total_ns(),
            suspensions: suspensions
                .map(|span| SuspensionRow { start_ns: span.start, end_ns: span.end })
                .collect(),
            breakdown,
            iteration,
            waits: rows,
            causes: CauseRows::of(model, usage, parallel),
            profile,
            gpu,
            annotations,
            samples,
            metrics,
            traffic: &model.traffic,
            communicators: CommunicatorRows::of(model),
            clocks: &model.clocks.rows,
            model,
            wait_analysis: waits,
            rank_breakdowns: rank_breakdowns.unwrap_or_default(),
            scenarios: experiments.scenarios,
        }
    }
}
