//! Plants each of ten causes in real jobs, at random ranks and sizes, and counts the right answers.

use anyhow::{Context, Result};
use rankscope_rig::causes::{Fault, Plant, Planter};
use xshell::Shell;

use super::table::Table;
use crate::{project, setup};

const RUNS_OF_EACH: usize = 20;
const HEALTHY_RUNS: usize = 100;

pub fn run(sh: &Shell, seed: u64) -> Result<Table> {
    setup::for_tests(sh)?;
    let rankscope = project::build_release(sh)?;
    let planter = Planter::new(&rankscope.to_string_lossy()).context("a tool is missing")?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut table = Table::new([
        "Planted",
        "Runs",
        "Right rank and cause",
        "Function named",
        "Too many ranks, first",
    ]);
    for fault in Fault::ALL.into_iter().chain([Fault::None]) {
        let runs = if fault == Fault::None { HEALTHY_RUNS } else { RUNS_OF_EACH };
        let (mut named, mut located, mut crowded) = (0, None, 0);
        for _ in 0..runs {
            let plant = Plant::random(fault, &mut random);
            let report = planter.run(plant);
            named += usize::from(plant.is_named(&report));
            crowded += usize::from(plant.is_oversubscription(&report["findings"][0]));
            located = plant.is_located(&report).map(|is| usize::from(is) + located.unwrap_or(0));
            if !plant.is_named(&report) {
                eprintln!("{plant:?} gave {}", report["findings"]);
            }
        }
        let located = located.map_or(String::new(), |count| count.to_string());
        table.row([
            format!("{fault:?}"),
            runs.to_string(),
            named.to_string(),
            located,
            crowded.to_string(),
        ]);
    }
    Ok(table)
}
