//! How quickly messages pass between each pair of groups, once both ends are ready.

use rankscope_model::stream::{Event, GroupIndex, SiteIndex, SizeClass};
use rustc_hash::FxHashMap;

/// By sender, receiver and size.
#[derive(Debug, Default)]
pub struct Links(pub FxHashMap<(GroupIndex, GroupIndex, SizeClass), Link>);

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub messages: u64,
    /// Noise only ever adds to a message's time, so the quickest shows the link itself.
    pub quickest: u64,
    /// Each time, the call was also ending other transfers, and any of them may have held it.
    pub is_ambiguous: bool,
    pub site: SiteIndex,
}

impl Links {
    pub fn add(&mut self, from: GroupIndex, end: &Event, size: SizeClass, time: u64, alone: bool) {
        let first = Link { messages: 0, quickest: time, is_ambiguous: true, site: end.site };
        let link = self.0.entry((from, end.group, size)).or_insert(first);
        (link.messages, link.quickest) = (link.messages + 1, link.quickest.min(time));
        link.is_ambiguous &= !alone;
    }
}
