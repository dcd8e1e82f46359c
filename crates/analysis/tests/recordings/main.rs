//! The report and the hang verdict of generated and simulated recordings, whose answers are known.

mod alerts;
mod blind_spots;
mod gpus;
mod hangs;
mod inferred_steps;
mod layout;
mod metrics;
mod planted;
mod steps;
mod suspensions;
mod threads;
mod windows;
mod worlds;

use std::path::Path;

use rankscope_analysis::Report;
use rankscope_analysis::hang::Diagnosis;
use rankscope_model::{Model, Snapshot};
use serde_json::{Value, json};

/// What `report --json` prints.
fn report_of(dir: &Path) -> Value {
    serde_json::to_value(Report::of(&Model::open(dir).unwrap())).unwrap()
}

/// The verdict and the culprits, as `status --json` prints them.
fn verdict_of(dir: &Path) -> Value {
    let snapshot = Snapshot::open(dir, None).unwrap();
    let diagnosis = Diagnosis::of(&snapshot);
    json!([diagnosis.verdict, diagnosis.culprits])
}
