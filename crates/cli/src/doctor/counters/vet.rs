//! Refuses a job whose counters do not exist. CUDA and CUPTI are loaded by a child, since their
//! threads would take the signals that are meant for the job.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rankscope_vendor::Error;
use rankscope_vendor::filter::listed;
use rankscope_vendor::nvidia::counters::{Catalogue, Plan, Unreadable, explain};
use rankscope_vendor::nvidia::driver::Driver;
use serde::{Deserialize, Serialize};

use super::{LocalProfiler, PROBER, has_rocm};
use crate::{Failure, complain, text};

const NEAR_NAMES: usize = 3;
/// From 0 to 1. A name below this has nothing to do with the one that was given.
const NEAR: f64 = 0.4;

#[derive(clap::Args)]
pub struct Options {
    list: String,
    cupti: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
enum Decision {
    Go { warnings: Vec<String> },
    Refuse(String),
    Unchecked(String),
}

pub fn before_job(list: &str, cupti: Option<&Path>) -> Result<(), Failure> {
    let ask = || -> Result<Decision> {
        let mut command = Command::new(env::current_exe()?);
        let output = PROBER.output(command.args(["vet-counters", "--", list]).args(cupti))?;
        Ok(serde_json::from_str(output.lines().last().context("CUPTI ended the check")?)?)
    };
    match ask().unwrap_or_else(|error| Decision::Unchecked(error.to_string())) {
        Decision::Go { warnings } => warnings.iter().for_each(complain),
        Decision::Refuse(message) => return Err(Failure::usage(message)),
        Decision::Unchecked(cause) => {
            complain(format!("the counters' names are not checked before the job: {cause}"));
        }
    }
    Ok(())
}

/// The child's side.
pub fn execute(Options { list, cupti }: Options) -> Result<ExitCode> {
    let is_for_amd = cupti.is_none() && Driver::start().is_err() && has_rocm();
    let decision = match is_for_amd {
        true => Ok(Decision::Unchecked("only a running job can ask rocprofiler-sdk".into())),
        false => LocalProfiler::load(cupti.as_deref()).and_then(|local| judge(&local, &list)),
    };
    let decision = decision.unwrap_or_else(|error| Decision::Unchecked(explain(&error).0));
    println!("\n{}", serde_json::to_string(&decision)?);
    Ok(ExitCode::SUCCESS)
}

fn judge(local: &LocalProfiler, list: &str) -> Result<Decision, Error> {
    // Without a GPU here, the job's may be of any kind.
    let own = local.chips.clone().unwrap_or_default();
    let chips = if own.is_empty() { local.profiler.chips()? } else { own.clone() };
    // CUPTI lists some chips whose catalogues it cannot open.
    let opened = chips.iter().map(|chip| Catalogue::open(&local.profiler, chip));
    let catalogues = Vec::from_iter(opened.flatten());
    if catalogues.is_empty() {
        return Ok(Decision::Unchecked(format!("CUPTI does not know {}", chips.join(" or "))));
    }

    let is_unknown = |name: &&str| catalogues.iter().all(|it| it.find(name).is_none());
    if let Some(name) = listed(list).find(is_unknown) {
        let place = if own.is_empty() { "any GPU".into() } else { own.join(" or ") };
        let near = near_names(&catalogues, name)?.into_iter().map(|name| name + ", ");
        let problem = format!("there is no counter '{}' on {place}", text::plain(name));
        let advice = String::from_iter(near) + "rankscope doctor --counters";
        return Ok(Decision::Refuse(format!("{problem}\n  try: {advice}")));
    }
    let [catalogue] = &catalogues[..] else { return Ok(Decision::Go { warnings: Vec::new() }) };
    let plan = Plan::new(catalogue, listed(list))?;
    let left_out = Vec::from_iter(plan.left_out.iter().map(Unreadable::to_string));
    if plan.groups.is_empty() {
        let advice = "the counters that it is made of, or ncu on one process";
        return Ok(Decision::Refuse(format!("{}\n  try: {advice}", left_out.join("; "))));
    }
    Ok(Decision::Go { warnings: left_out.into_iter().chain(plan.turns()).collect() })
}

/// If only the suffix is wrong, the same counter with other suffixes. Else others with that suffix.
fn near_names(catalogues: &[Catalogue], name: &str) -> Result<Vec<String>, Error> {
    let (base, suffix) = name.split_at(name.find('.').unwrap_or(name.len()));
    let suffixes = catalogues.iter().find_map(|it| Some(it.suffixes(&it.find(base)?)));
    if let Some(suffixes) = suffixes {
        let near = nearest(suffixes, suffix, 0.0);
        return Ok(near.iter().map(|suffix| format!("{base}{suffix}")).collect());
    }
    let mut bases = BTreeSet::new();
    for catalogue in catalogues {
        bases.extend(catalogue.names()?);
    }
    let complete = |base: &String| {
        let find = |name: &str| catalogues.iter().find_map(|catalogue| catalogue.find(name));
        Some(find(&format!("{base}{suffix}")).or_else(|| find(base))?.name)
    };
    Ok(nearest(bases, &base.to_ascii_lowercase(), NEAR).iter().filter_map(complete).collect())
}

fn nearest(names: impl IntoIterator<Item = String>, given: &str, least: f64) -> Vec<String> {
    // Edits find slips of the finger, and shared pairs of letters find words in the wrong order.
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(given, name).max(strsim::sorensen_dice(given, name))
    };
    let mut scored = Vec::from_iter(names.into_iter().map(|name| (likeness(&name), name)));
    scored.retain(|&(likeness, _)| likeness >= least);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(NEAR_NAMES).map(|(_, name)| name).collect()
}
