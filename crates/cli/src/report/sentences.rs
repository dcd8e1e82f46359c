//! What the terminal and the page both say in words.

use std::cmp::Reverse;

use rankscope_analysis::Report;
use rankscope_analysis::findings::Finding;

use crate::status::Status;
use crate::text::{count, duration, whole_percent};

const EFFICIENT: f64 = 0.8;

/// What is to be said of the ranks that no finding names, unless a diagnosis has a culprit.
pub fn conclusion(report: &Report, trouble: Option<&Status>) -> Option<String> {
    if trouble.is_some_and(|it| !it.diagnosis.culprits.is_empty()) {
        return None;
    }
    let has_compared = report.waits.as_ref().is_some_and(|rows| rows.waits.len() > 1);
    let reasons = report.undecided.join("; ");
    match (reasons.is_empty(), report.findings.is_empty()) {
        (true, true) if has_compared => Some(without_a_culprit(report)),
        (true, _) => None,
        (false, true) => {
            Some(format!("Cannot tell whether a rank kept the others waiting: {reasons}."))
        }
        (false, false) => Some(format!("Other causes cannot be ruled out: {reasons}.")),
    }
}

/// A job that is inefficient all the same must not be told that all is well.
fn without_a_culprit(report: &Report) -> String {
    let efficiency = report.waits.as_ref().and_then(|rows| rows.efficiency);
    match efficiency.filter(|it| it.parallel < EFFICIENT) {
        Some(efficiency) => format!(
            "The ranks worked for only {} of the run, but none of the fixes that were replayed would \
             change that much.",
            whole_percent(efficiency.parallel)
        ),
        None => "No rank stands out as keeping the others waiting.".into(),
    }
}

/// Without any, the breakdown has nothing but time that was not seen.
pub fn has_exchanges(report: &Report) -> bool {
    report.breakdown.is_some_and(|it| it.waiting_ns > 0 || it.transfer_ns > 0)
}

/// `55% compute, 31% waiting, 6% transfer`.
pub fn time_spent(report: &Report) -> Option<String> {
    let parts = notable_shares(report)?;
    let each = parts.iter().map(|&(name, share)| format!("{} {name}", whole_percent(share)));
    Some(Vec::from_iter(each).join(", ")).filter(|text| !text.is_empty())
}

/// The parts of the breakdown that are worth a word, from the largest.
pub fn notable_shares(report: &Report) -> Option<Vec<(&'static str, f64)>> {
    let mut parts = report.breakdown?.parts();
    parts.sort_by_key(|&(_, time)| Reverse(time));
    let whole = parts.iter().map(|&(_, time)| time as f64).sum::<f64>().max(1.0);
    let shares = parts.iter().map(|&(name, time)| (name, time as f64 / whole));
    Some(shares.filter(|&(_, share)| share >= 0.005).collect())
}

/// First who or what it is and what a fix would save. Then a line for each further sentence, and
/// the next step.
pub fn finding(Finding { text, advice, .. }: &Finding) -> Vec<String> {
    let mut lines = Vec::from_iter(text.split_inclusive(". ").map(|it| it.trim_end().to_owned()));
    if lines.get(1).is_some_and(|second| second.contains("would save")) {
        lines[0] = format!("{} {}", lines.remove(0), lines[0]);
    }
    lines.extend((!advice.is_empty()).then(|| format!("Next: {}", lower_first(advice))));
    lines
}

fn lower_first(sentence: &str) -> String {
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

pub fn suspensions(report: &Report) -> Option<String> {
    let first = duration(report.suspensions.first()?.start_ns.0);
    let length = duration(report.suspended_ns);
    let when = match report.suspensions.len() as u64 {
        1 => format!("for about {length}, from {first} on"),
        times => format!("{} times, for about {length} in all", count(times)),
    };
    Some(format!(
        "The whole job was suspended {when}. That counts as neither waiting nor work, but is part of the \
         times of calls, regions and steps."
    ))
}
