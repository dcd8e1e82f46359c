//! What the terminal and the page both say in words.

use rankscope_analysis::Report;

use crate::text::{count, duration};

/// What is to be said of the ranks that no finding names.
pub fn conclusion(report: &Report) -> Option<String> {
    let has_compared = report.waits.as_ref().is_some_and(|rows| rows.waits.len() > 1);
    let reasons = report.undecided.join("; ");
    match (reasons.is_empty(), report.findings.is_empty()) {
        (true, true) if has_compared => {
            Some("No rank stands out as keeping the others waiting.".into())
        }
        (true, _) => None,
        (false, true) => {
            Some(format!("Cannot tell whether a rank kept the others waiting: {reasons}."))
        }
        (false, false) => Some(format!("Other causes cannot be ruled out: {reasons}.")),
    }
}

pub fn suspensions(report: &Report) -> Option<String> {
    let first = duration(report.suspensions.first()?.start_ns.0);
    let length = duration(report.suspended_ns);
    let when = match report.suspensions.len() as u64 {
        1 => format!("for about {length}, from {first} on"),
        times => format!("{} times, for about {length} in all", count(times)),
    };
    Some(format!(
        "The whole job was suspended {when}. That is nobody's wait or work, but it is in the \
         times of calls, regions and steps."
    ))
}
