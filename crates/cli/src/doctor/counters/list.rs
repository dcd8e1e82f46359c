//! `doctor --counters`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use rankscope_vendor::filter::listed;
use rankscope_vendor::nvidia::counters::{Catalogue, Counter, explain};
use serde::Serialize;
use serde_json::json;
use wildmatch::WildMatch;

use super::{LocalProfiler, named_cupti};
use crate::{Failure, text};

/// The one that is listed on a machine with no GPU.
const USUAL_CHIP: &str = "GH100";
/// Working out a counter's passes takes milliseconds, and a chip has thousands.
const MOST_WITH_PASSES: usize = 200;

#[derive(Serialize)]
struct Row {
    name: String,
    integer: bool,
    unit: String,
    description: String,
    passes: Option<usize>,
    suffixes: Vec<String>,
}

pub fn execute(globs: &str, chip: Option<&str>, json: bool) -> Result<ExitCode> {
    let catalogue = open(chip)?;
    let chip = catalogue.chip();
    let counters = matching(&catalogue, globs)?;
    if counters.is_empty() {
        let problem = format!("no counter of {chip} matches '{globs}'");
        return Err(Failure::usage(problem + "\n  try: a wider glob, such as 'dram__*'").into());
    }
    let has_passes = counters.len() <= MOST_WITH_PASSES;
    let rows = Vec::from_iter(counters.into_iter().map(|counter| Row {
        integer: counter.is_integer(),
        passes: has_passes.then(|| catalogue.passes(&counter).ok()).flatten(),
        suffixes: catalogue.suffixes(&counter),
        name: counter.name,
        unit: counter.unit,
        description: counter.description,
    }));
    let text = if json {
        format!("{:#}\n", json!({ "schema": 1, "chip": chip, "counters": rows }))
    } else {
        describe(chip, &rows)
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn open(chip: Option<&str>) -> Result<Catalogue> {
    let local = LocalProfiler::load(named_cupti().as_deref()).map_err(|error| {
        let fix = "RANKSCOPE_CUPTI=/path/to/libcupti.so, from CUDA 12.6 or later";
        anyhow!("the counters cannot be listed: {}\n  try: {fix}", explain(&error).0)
    })?;
    let known = local.profiler.chips().map_err(|error| {
        anyhow!("the counters cannot be listed: {error}\n  try: a machine with a GPU")
    })?;
    let own = local.chips.as_ref().ok().and_then(|chips| chips.first());
    let chip = chip.or(own.map(String::as_str)).unwrap_or(USUAL_CHIP).to_ascii_uppercase();
    Catalogue::open(&local.profiler, &chip).map_err(|_| {
        let known = known.join(" ");
        Failure::usage(format!("CUPTI knows no chip {chip}\n  try: --chip with one of {known}"))
            .into()
    })
}

/// A glob may match a counter's name without a suffix, or with its usual one.
fn matching(catalogue: &Catalogue, globs: &str) -> Result<Vec<Counter>> {
    let patterns = Vec::from_iter(listed(globs).map(WildMatch::new_case_insensitive));
    let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    let wanted =
        |base: &String| catalogue.find(base).filter(|it| matches(base) || matches(&it.name));
    let mut counters = Vec::from_iter(catalogue.names()?.iter().filter_map(wanted));
    for counter in listed(globs).filter_map(|name| catalogue.find(name)) {
        if !counters.contains(&counter) {
            counters.push(counter);
        }
    }
    Ok(counters)
}

fn describe(chip: &str, rows: &[Row]) -> String {
    let mut text = format!("{} on {chip}\n", text::counted(rows.len() as u64, "counter"));
    for row in rows {
        let unit = if row.unit.is_empty() { String::new() } else { format!("  ({})", row.unit) };
        text += &format!("\n{}{unit}\n    {}\n", row.name, text::plain(&row.description));
        if let Some(passes @ 2..) = row.passes {
            text += &format!("    not readable: it needs {passes} passes\n");
        }
    }
    match rows {
        [row] => text + &format!("\nSuffixes:\n    {}\n", row.suffixes.join("\n    ")),
        _ => text + "\nName one counter to see its other suffixes, and whether it is readable.\n",
    }
}
