//! Waiting by the path that led to the call, over all ranks.

use rankscope_format::activity::StretchKind;
use rankscope_format::event::FrameId;
use rankscope_model::Model;
use rankscope_model::stream::{CallSite, GroupIndex, SiteIndex};
use rankscope_trace::PathFrame;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize)]
pub struct PathRow {
    #[serde(flatten)]
    pub site: CallSite,
    /// Outermost first.
    pub path: Vec<String>,
    pub waiting_ns: u64,
    /// The end of the path, in words.
    #[serde(skip)]
    pub callers: String,
    /// The site alone does not tell them: it lies in a library, or has other callers too.
    #[serde(skip)]
    pub says_more: bool,
}

type PathKey = (GroupIndex, SiteIndex, FrameId);

pub fn rows(model: &Model, waited: FxHashMap<PathKey, u64>) -> Vec<PathRow> {
    let (defs, mut rows) = (model.global_defs(), BTreeMap::new());
    // In order, so that the same rank's lines stand for the others' each time.
    for ((group, site, innermost), time) in with_short_waits(model, waited) {
        let definitions = model.ranks[defs.groups[group as usize].rank_index].definitions();
        let frames = model.symbols.path(definitions, innermost).frames;
        if frames.is_empty() {
            continue;
        }
        let row =
            rows.entry((site, PathFrame::names(&frames))).or_insert_with_key(|(_, path)| PathRow {
                site: defs.sites[site as usize].clone(),
                path: path.clone(),
                waiting_ns: 0,
                callers: PathFrame::describe(&frames),
                says_more: !PathFrame::own(&frames)
                    .last()
                    .is_some_and(|it| defs.sites[site as usize].place.starts_with(it.name)),
            });
        row.waiting_ns = row.waiting_ns.saturating_add(time);
    }
    let mut rows = Vec::from_iter(rows.into_values());
    for of_site in rows.chunk_by_mut(|one, next| one.site == next.site).filter(|it| it.len() > 1) {
        of_site.iter_mut().for_each(|row| row.says_more = true);
    }
    rows.sort_by_key(|row| Reverse(row.waiting_ns));
    rows
}

/// A short call has no path. Its waiting is shared among its site's paths, by the time that the samples
/// of short stretches have found in each.
fn with_short_waits(model: &Model, waited: FxHashMap<PathKey, u64>) -> BTreeMap<PathKey, u64> {
    let (short, mut known): (BTreeMap<_, _>, BTreeMap<_, _>) =
        waited.into_iter().partition(|&((.., path), _)| path == FrameId::default());
    let short = Vec::from_iter(short);
    for of_group in short.chunk_by(|a, b| a.0.0 == b.0.0) {
        let (group, defs) = (of_group[0].0.0, model.global_defs());
        let index = defs.groups[group as usize].rank_index;
        let mut sites = FxHashMap::<SiteIndex, BTreeMap<FrameId, u64>>::default();
        for (key, time) in &model.ranks[index].ledger.activities.threads.stretches {
            if key.kind != StretchKind::Work && !key.function.function().api.runs_on_gpu() {
                let site = sites.entry(defs.local_ids(index).site(key.site, key.function));
                let all = site.or_default().entry(key.path).or_default();
                *all = all.saturating_add(time.duration);
            }
        }
        for &((_, site, _), waiting) in of_group {
            let mut paths = sites.remove(&site).unwrap_or_default();
            for (&path, time) in &mut paths {
                *time = time.saturating_sub(known.get(&(group, site, path)).copied().unwrap_or(0));
            }
            let all: f64 = paths.values().map(|&time| time as f64).sum();
            for (path, time) in paths.into_iter().filter(|&(_, time)| time > 0) {
                let own = known.entry((group, site, path)).or_default();
                *own = own.saturating_add((waiting as f64 * time as f64 / all) as u64);
            }
        }
    }
    known
}
