//! Waiting by the path that led to the call, over all ranks.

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

pub fn rows(
    model: &Model,
    waited: FxHashMap<(GroupIndex, SiteIndex, FrameId), u64>,
) -> Vec<PathRow> {
    let (defs, mut rows) = (model.global_defs(), BTreeMap::new());
    // In order, so that the same rank's lines stand for the others' each time.
    for ((group, site, innermost), time) in BTreeMap::from_iter(waited) {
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
