//! The numbers behind the charts of ranks, steps and messages.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_analysis::annotations::Steps;
use rankscope_analysis::layout::Grid;
use rankscope_analysis::{Report, TimeSpent};
use rankscope_format::rank::WorldRank;
use rankscope_model::Model;
use serde_json::{Value, json};

use super::data::cut;
use crate::report::sentences::has_exchanges;

/// Beyond this many, neighbouring ranks share a row.
const MOST_RANK_ROWS: usize = 4096;
const MOST_MATRIX_CELLS: u32 = 128;
const MOST_STEP_BARS: usize = 400;
const LONGEST_HOST: usize = 32;

/// In the order of the page's `PARTS`.
pub fn parts(time: TimeSpent) -> [u64; 7] {
    let TimeSpent { compute_ns, waiting_ns, transfer_ns, io_ns, no_core_ns, startup_ns, unseen_ns } =
        time;
    [compute_ns, waiting_ns, transfer_ns, io_ns, no_core_ns, startup_ns, unseen_ns]
}

/// A row for each rank. Of several that share one, it shows a blamed one, or the one that waited most.
pub fn time(report: &Report, blamed: &BTreeSet<WorldRank>) -> Option<Value> {
    let (model, times) = (report.model, &report.rank_breakdowns);
    let over_time =
        report.wait_analysis.as_ref().filter(|_| has_exchanges(report))?.over_time(model);
    let indices = Vec::from_iter(0..model.ranks.len());
    let is_blamed = |index: usize| blamed.contains(&model.ranks[index].id);
    let row = |together: &[usize]| {
        let index = *together.iter().max_by_key(|&&it| (is_blamed(it), times[it].waiting_ns))?;
        let rank = &model.ranks[index];
        let heat = over_time
            .waited(index)
            .map(|time| (time.saturating_mul(100) / over_time.width_ns).min(100));
        Some(json!({
            "rank": rank.id,
            "host": cut(&rank.log.identity.host, LONGEST_HOST),
            "is_blamed": is_blamed(index),
            "ns": parts(times[index]),
            "heat": Vec::from_iter(heat),
        }))
    };
    let rows = Vec::from_iter(
        indices.chunks(indices.len().div_ceil(MOST_RANK_ROWS).max(1)).filter_map(row),
    );
    Some(json!({ "start_ns": over_time.start_ns, "width_ns": over_time.width_ns, "rows": rows }))
}

/// Each cell is a rank and its compute time.
pub fn grid(report: &Report) -> Option<Value> {
    let Grid { part, replicas } = Grid::of(report.model)?;
    let ranks = report.model.ranks.iter().map(|rank| rank.id);
    let compute =
        BTreeMap::from_iter(ranks.zip(report.rank_breakdowns.iter().map(|it| it.compute_ns)));
    let cells = |ranks: &Vec<WorldRank>| {
        Vec::from_iter(ranks.iter().map(|rank| (*rank, compute.get(rank).copied().unwrap_or(0))))
    };
    let mut rows = Vec::from_iter(replicas.iter().map(cells).zip(0..));
    let all = rows.len();
    rows.sort_by_key(|(cells, _)| std::cmp::Reverse(cells.iter().map(|&(_, time)| time).max()));
    rows.truncate(MOST_MATRIX_CELLS as usize);
    rows.sort_by_key(|&(_, number)| number);
    let rows = Vec::from_iter(
        rows.into_iter().map(|(cells, number)| json!({ "number": number, "cells": cells })),
    );
    Some(json!({ "part": part, "replicas": rows, "all": all }))
}

/// Each bar is the longest of a run of steps: its number, its time, and the rank that took it.
pub fn steps(Steps { steps, .. }: &Steps) -> Value {
    let runs = steps.chunks(steps.len().div_ceil(MOST_STEP_BARS).max(1));
    let longest = runs.filter_map(|run| run.iter().max_by_key(|it| it.time_per_rank.max_ns));
    let bars = Vec::from_iter(
        longest.map(|it| (it.step, it.time_per_rank.max_ns, it.time_per_rank.max_rank)),
    );
    json!({ "is_sampled": bars.len() < steps.len(), "bars": bars })
}

/// Each cell is its row, its column, messages and bytes.
pub fn matrix(model: &Model) -> Value {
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
