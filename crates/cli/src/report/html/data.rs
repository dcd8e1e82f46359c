//! What the page shows. Each part has a bound, so that the file stays small for any job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rankscope_analysis::profile::SummaryRow;
use rankscope_analysis::waits::{OverTime, WaitRows};
use rankscope_analysis::{Report, Spread, Times};
use rankscope_model::Model;
use rankscope_trace::short_kernel_name;
use serde_json::{Value, json};

use super::excerpts;
use crate::report::sentences;
use crate::status::Graph;
use crate::text;

/// Beyond this many, neighbouring ranks share a row.
const MOST_RANK_ROWS: usize = 4096;
const MOST_MATRIX_CELLS: u32 = 128;
const MOST_TABLE_ROWS: usize = 300;
const MOST_FINDINGS: usize = 50;
const MOST_SERIES: usize = 6;
const LONGEST_NAME: usize = 200;
const LONGEST_TEXT: usize = 1000;

pub fn of(name: &str, model: &Model, report: &Report, graph: Option<Graph>) -> Value {
    let Report { findings, profile, gpu, annotations, wait_analysis: analysis, waits, .. } = report;
    let findings = findings.iter().take(MOST_FINDINGS);
    let findings =
        findings.map(|it| json!({ "ranks": it.ranks.iter().take(MOST_RANK_ROWS).collect::<Vec<_>>(), "text": cut(&sentences::finding(it), LONGEST_TEXT) }));
    let hosts = BTreeSet::from_iter(profile.ranks.iter().map(|rank| &rank.host));
    let regions =
        annotations.region_summaries.iter().map(|it| timed(&it.name, it.times, it.time_per_rank));
    let kernels =
        gpu.kernels.summaries.iter().map(|it| {
            timed(&short_kernel_name(&it.name.0, LONGEST_NAME), it.times, it.time_per_rank)
        });
    json!({
        "name": text::plain(name),
        "program": profile.ranks.first().map(|rank| cut(&rank.program, LONGEST_NAME)),
        "ranks": profile.ranks.len(),
        "hosts": hosts.len(),
        "wall_ns": profile.ranks.iter().map(|rank| rank.wall_ns).max().filter(|_| !model.world.is_dump()),
        "world": [report.world, report.worlds],
        "efficiency": waits.as_ref().map(|waits| waits.efficiency),
        "findings": Vec::from_iter(findings),
        "suspended": sentences::suspensions(report),
        "conclusion": sentences::conclusion(report).map(|it| cut(&it, LONGEST_TEXT)),
        "warnings": Vec::from_iter(report.warnings.iter().take(MOST_FINDINGS).map(|it| cut(it, LONGEST_TEXT))),
        "not_shown": report.findings.len().saturating_sub(MOST_FINDINGS) + report.warnings.len().saturating_sub(MOST_FINDINGS),
        "work_is_unknown": analysis.as_ref().is_some_and(|waits| waits.blind_spots.work_is_unknown),
        "stuck": graph,
        "time": analysis.as_ref().zip(waits.as_ref()).map(|(all, rows)| time(model, rows, &all.over_time())),
        "matrix": matrix(model),
        "bandwidth": bandwidth(report),
        "calls": table(profile.functions.iter().map(call)),
        "sites": table(profile.site_summaries.iter().map(call)),
        "regions": table(regions),
        "kernels": table(kernels),
        "excerpts": analysis.as_ref().map(|waits| excerpts::around_findings(model, &report.findings, waits)),
    })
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

/// A row for each rank, or each of its GPUs. One that stands for several has their mean, and in the
/// heat map their most.
fn time(model: &Model, WaitRows { waits, .. }: &WaitRows, over_time: &OverTime) -> Value {
    let together = waits.len().div_ceil(MOST_RANK_ROWS).max(1);
    let rows = waits.chunks(together).zip(over_time.waited.chunks(together)).map(|(rows, waited)| {
        let (first, last) = (rows[0].group, rows[rows.len() - 1].group);
        let label = match first.device {
            _ if first.rank != last.rank => format!("{}-{}", first.rank, last.rank),
            Some(device) if together == 1 => format!("{} GPU {device}", first.rank),
            _ => first.rank.to_string(),
        };
        let parts = rows.iter().map(|it| [it.useful_ns, it.waiting_ns, it.split.transfer_ns, it.caused_ns]);
        let mean = [0, 1, 2, 3].map(|part| parts.clone().map(|it| it[part] / rows.len() as u64).sum::<u64>());
        let percent = |bin: usize| waited.iter().map(|it| it[bin].saturating_mul(100) / over_time.width_ns).max().unwrap_or(0).min(100);
        let host = cut(&model.ranks[first.rank_index].log.identity.host, 32);
        json!({ "label": label, "host": host, "ns": mean, "heat": Vec::from_iter((0..waited[0].len()).map(percent)) })
    });
    json!({ "start_ns": over_time.start_ns, "width_ns": over_time.width_ns, "rows": Vec::from_iter(rows) })
}

/// Each cell is its row, its column, messages and bytes.
fn matrix(model: &Model) -> Value {
    let pairs = &model.traffic.pairs;
    let last = model.ranks.last().map(|rank| rank.id);
    let highest = pairs.iter().map(|pair| pair.from.max(pair.to)).chain(last).max();
    let ranks = highest.unwrap_or_default().0.saturating_add(1);
    let (together, mut cells) = (ranks.div_ceil(MOST_MATRIX_CELLS), BTreeMap::<_, [f64; 2]>::new());
    for pair in pairs {
        let [messages, bytes] =
            cells.entry((pair.from.0 / together, pair.to.0 / together)).or_default();
        (*messages, *bytes) = (*messages + pair.messages as f64, *bytes + pair.bytes as f64);
    }
    let cells =
        cells.into_iter().map(|((from, to), [messages, bytes])| json!([from, to, messages, bytes]));
    json!({ "ranks": ranks, "together": together, "cells": Vec::from_iter(cells) })
}

/// For the functions that took the most time. Each point is bytes, bytes a second, and a count.
fn bandwidth(report: &Report) -> Value {
    let mut all = BTreeMap::<&str, (u128, Vec<_>)>::new();
    for (subject, series) in &report.sizes {
        let (bytes, count, time) = (series.bytes as f64, series.count() as f64, series.time());
        if series.bytes > 0 && time > 0 {
            let (total, points) = all.entry(&subject.name).or_default();
            *total += time;
            points.push([bytes / count, bytes / time as f64 * 1e9, count]);
        }
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, (time, _))| Reverse(*time));
    all.truncate(MOST_SERIES);
    all.into_iter().map(|(name, (_, points))| json!({ "name": name, "points": points })).collect()
}

fn table(rows: impl ExactSizeIterator<Item = Value>) -> Value {
    json!({ "all": rows.len(), "rows": Vec::from_iter(rows.take(MOST_TABLE_ROWS)) })
}

fn call(SummaryRow { subject, totals, time_per_rank }: &SummaryRow) -> Value {
    let times = Times { count: totals.count, time_ns: totals.time_ns, ..Times::default() };
    let mut row = timed(subject.name, times, *time_per_rank);
    row["where"] = json!(subject.site.as_ref().map(|site| cut(&site.text, LONGEST_NAME)));
    row["bytes"] = json!(totals.bytes_sent.max(totals.bytes_received) as f64);
    row
}

fn timed(name: &str, Times { count, time_ns, .. }: Times, spread: Spread) -> Value {
    let Spread { min_ns, mean_ns, max_ns, max_rank, .. } = spread;
    let (name, each) = (cut(name, LONGEST_NAME), time_ns as f64 / count.max(1) as f64);
    json!({ "name": name, "count": count as f64, "each": each.round(), "least": min_ns, "mean": mean_ns, "most": max_ns, "on": max_rank })
}
