//! What the page shows, as `page/data.d.ts` describes it. Each part has a bound, so that the file
//! stays small for any job.

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_analysis::Report;
use rankscope_analysis::findings::Finding;
use rankscope_format::rank::WorldRank;
use serde_json::{Value, json};

use super::{charts, flames, timelines};
use crate::report::evidence::{Evidence, Section};
use crate::report::sentences;
use crate::status::{self, Status};
use crate::text;

const MOST_TABLE_ROWS: usize = 200;
const MOST_FINDINGS: usize = 50;
pub const LONGEST_NAME: usize = 160;
const LONGEST_TEXT: usize = 1000;

pub fn of(name: &str, report: &Report, trouble: Option<&Status>) -> Result<Value> {
    let (evidence, model) = (Evidence::new(report, MOST_TABLE_ROWS), report.model);
    let texts = |lines: &[String]| {
        Vec::from_iter(lines.iter().take(MOST_FINDINGS).map(|it| cut(it, LONGEST_TEXT)))
    };
    let findings =
        report.findings.iter().take(MOST_FINDINGS).map(|it| texts(&sentences::finding(it)));
    // A diagnosis names the failures itself.
    let failures =
        status::failures(model.ranks.iter().map(|rank| &rank.log).filter(|_| trouble.is_none()));
    let conclusion = sentences::conclusion(report, trouble);
    let remarks = [failures, conclusion.into_iter().collect(), evidence.circumstances()].concat();
    let blamed = match trouble.map(|it| &it.diagnosis.culprits).filter(|it| !it.is_empty()) {
        Some(culprits) => BTreeSet::from_iter(culprits.iter().copied()),
        None => report.findings.iter().flat_map(culprits).copied().collect(),
    };
    let (timelines, bandwidth) = timelines::of(report, trouble)?;
    Ok(json!({
        "name": text::plain(name),
        "headline": cut(&evidence.headline(), LONGEST_TEXT),
        "overview": texts(&evidence.time()),
        "details": texts(&evidence.details()),
        "findings": Vec::from_iter(findings),
        "remarks": texts(&remarks),
        "warnings": texts(&report.warnings),
        "not_shown": report.findings.len().saturating_sub(MOST_FINDINGS) + report.warnings.len().saturating_sub(MOST_FINDINGS),
        "stuck": trouble.map(Status::graph),
        "breakdown": report.breakdown.map(charts::parts),
        "time": charts::time(report, &blamed),
        "grid": charts::grid(report),
        "steps": charts::steps(evidence.listed_steps()),
        "matrix": charts::matrix(model),
        "flames": flames::of(model, blamed.first().copied()),
        "timelines": timelines,
        "bandwidth": bandwidth,
        "tables": Vec::from_iter(evidence.sections().iter().map(table)),
    }))
}

/// The ranks that it blames. Those that share a core or a link are its victims as much as its cause.
pub fn culprits(finding: &Finding) -> &[WorldRank] {
    if ["placement", "slow_link"].contains(&finding.kind) { &[] } else { &finding.ranks }
}

/// Safe to show, and of at most `most` bytes as JSON, give or take one character.
pub fn cut(name: &str, most: usize) -> String {
    let (mut name, mut size) = (text::plain(name), 0);
    let weight =
        |c: char| if c == '<' { 6 } else { c.len_utf8() + usize::from("\\\"".contains(c)) };
    let is_over = |&(_, c): &(usize, char)| {
        size += weight(c);
        size > most
    };
    if let Some((end, _)) = name.char_indices().find(is_over) {
        name.replace_range(end.., "…");
    }
    name
}

fn table(Section { title, note, headings, rows, left_out }: &Section) -> Value {
    let rows = Vec::from_iter(
        rows.iter().map(|row| Vec::from_iter(row.iter().map(|it| cut(it, LONGEST_NAME)))),
    );
    json!({ "title": title, "note": cut(note, LONGEST_TEXT), "headings": headings, "rows": rows, "left_out": left_out })
}
