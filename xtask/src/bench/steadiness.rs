//! Whether the recorder's cost is even over time, and in proportion to the work.

use anyhow::Result;
use serde_json::Value;
use xshell::cmd;

use super::MB;
use super::rig::{Rig, TRACE, Tool};
use super::table::Table;

const TOOLS: [Tool; 3] = [Tool::Bare, Tool::EzTrace, Tool::Rankscope];

pub fn pauses(rig: &Rig) -> Result<Table> {
    let mut table = Table::new([
        "On pinned ranks",
        "Pauses over 1 ms, a second",
        "Longest, ms",
        "Background turns over 1 ms",
        "Longest, ms",
    ]);
    for (workload, ranks, steps) in [("null", 1, "10000000"), ("halo", 2, "500000")] {
        let program = ["./calls", workload, steps, "pauses"];
        let runs = rig.interleave(&TOOLS, ranks, &program, rig.rounds)?;
        for tool in TOOLS {
            let [pauses, longest, turns, most] = ["pauses", "longest_ms", "turns", "most_taken_ms"]
                .map(|name| runs.median(tool, |run| run.printed(name)).map(|it| it.to_string()));
            table.row([format!("{workload}, {tool}"), pauses?, longest?, turns?, most?]);
        }
    }
    Ok(table)
}

pub fn growth(rig: &Rig) -> Result<Table> {
    let mut table = Table::new([
        "Recorded",
        "Added ns a call",
        "Added MB of memory",
        "MB on disk",
        "Lost events",
    ]);
    let sizes =
        [(1, 1_000_000), (1, 10_000_000), (10, 1_000_000), (100, 1_000_000), (1000, 100_000)];
    for (threads, steps) in sizes {
        let program = ["./threads", &threads.to_string(), &steps.to_string()];
        let runs =
            rig.interleave(&[Tool::Bare, Tool::Rankscope], 1, &program, rig.rounds.min(3))?;
        let figure = |tool, name| runs.median(tool, |run| run.printed(name));
        let added = |name| anyhow::Ok(figure(Tool::Rankscope, name)? - figure(Tool::Bare, name)?);
        table.row([
            format!("{threads} x {steps} calls"),
            format!("{:.1}", added("ns")?),
            format!("{:.1}", added("peak_resident_bytes")? / MB),
            format!("{:.1}", runs.median(Tool::Rankscope, |run| Ok(run.trace_bytes / MB))?),
            lost_in_last_run(rig)?,
        ]);
    }
    Ok(table)
}

fn lost_in_last_run(rig: &Rig) -> Result<String> {
    let (sh, rankscope) = (rig.sh, &rig.rankscope);
    let report: Value = cmd!(sh, "{rankscope} report {TRACE} --json").read()?.parse()?;
    Ok(report["ranks"][0]["lost_events"].to_string())
}
