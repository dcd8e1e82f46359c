//! The commands that compare runs, and how they read a run and name its phases.

pub mod diff;
mod explanation;
pub mod scaling;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rankscope_analysis::summary::{Phase, PhaseKind, RunSummary};
use rankscope_analysis::waits::Efficiency;
use rankscope_export::Cut;
use rankscope_trace::short_kernel_name;
use serde::Serialize;

use crate::progress::Progress;
use crate::recording::{Choice, mention_other_worlds, read_model};
use crate::text;

const LONGEST_NAME: usize = 60;

#[derive(Serialize)]
struct Run {
    name: String,
    world: usize,
    worlds: usize,
    ranks: u64,
    run_ns: u64,
    suspended_ns: u64,
    efficiencies: Option<Efficiency>,
}

fn read(
    path: PathBuf,
    world: Option<usize>,
    warnings: &mut Vec<String>,
) -> Result<(Run, RunSummary)> {
    let (name, choice) = (path.display().to_string(), Choice::new(vec![path], world));
    let world = choice.pick_with_calls()?;
    ensure!(!world.info.is_dump(), "{name} is a dump, which has no times\n  try: rankscope status");
    mention_other_worlds(&world.info);
    let model = read_model(world);
    let summary = Progress::of("comparing", &model, &Cut::ALL, 1).during(|| RunSummary::of(&model));
    let own = model.warnings.iter().chain(&summary.warnings);
    warnings.extend(own.map(|warning| format!("{name}: {warning}")));
    if model.ranks.iter().any(|rank| !rank.gaps.is_empty()) {
        warnings.push(format!("{name}: the tables compare only the events that are in its logs"));
    }
    let breakdown = &summary.breakdown;
    if breakdown.suspended_ns > 0 {
        let time = text::duration(breakdown.suspended_ns);
        warnings.push(format!("{name}: the job was suspended for about {time}, which is left out"));
    }
    let run = Run {
        name,
        world: model.world.number,
        worlds: model.world.worlds,
        ranks: breakdown.ranks,
        run_ns: breakdown.run_ns,
        suspended_ns: breakdown.suspended_ns,
        efficiencies: summary.efficiency,
    };
    Ok((run, summary))
}

/// A noun phrase, such as `region solve`.
fn describe(Phase { kind, name }: &Phase) -> String {
    text::plain(&match kind {
        PhaseKind::Region => format!("region {name}"),
        PhaseKind::Work => format!("the work {name}"),
        PhaseKind::GpuWork => format!("the GPU's work {name}"),
        PhaseKind::Kernel => format!("kernel {}", short_kernel_name(name, LONGEST_NAME)),
        PhaseKind::Sampled => format!("function {name}"),
        PhaseKind::Other => name.clone(),
        PhaseKind::Waiting => format!("waiting at {name}"),
        PhaseKind::Transfer => format!("transfer at {name}"),
    })
}

fn signed(ns: i128) -> String {
    format!("{}{}", if ns < 0 { '-' } else { '+' }, text::duration(ns.unsigned_abs()))
}

fn warning_lines(warnings: &[String]) -> String {
    warnings.iter().map(|it| format!("Warning: {}.\n", text::plain(it))).collect()
}
