//! How quickly messages pass between each pair of groups, once both ends are ready.

use rankscope_model::stream::{Event, GroupIndex, SiteIndex, SizeClass};
use rankscope_model::{Model, median};
use rustc_hash::FxHashMap;

/// Sizes within a class differ by up to 2, and distances on a fabric or a board by a little more.
const SLOWER: u64 = 4;
const FEWEST_LINKS: usize = 3;

/// The sender, the receiver and the size.
pub type Route = (GroupIndex, GroupIndex, SizeClass);

#[derive(Debug, Default)]
pub struct Links {
    pub all: FxHashMap<Route, Link>,
    /// Those that seem slow so far.
    slow: FxHashMap<Route, (u64, u64)>,
    messages: u64,
    next_look: u64,
}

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
        let link = self.all.entry((from, end.group, size)).or_insert(first);
        (link.messages, link.quickest) = (link.messages + 1, link.quickest.min(time));
        link.is_ambiguous &= !alone;
        self.messages += 1;
    }

    /// It does so ever more seldom.
    #[inline]
    pub fn look_for_slow_ones(&mut self, model: &Model) {
        if self.messages >= self.next_look {
            self.slow = self.slow_ones(model, 1);
            self.next_look = self.messages + self.messages / 2 + 1;
        }
    }

    #[inline]
    pub fn slow(&self, from: GroupIndex, to: GroupIndex, size: SizeClass) -> Option<(u64, u64)> {
        if self.slow.is_empty() { None } else { self.slow.get(&(from, to, size)).copied() }
    }

    /// Among those with the `fewest` messages or more: each slow one's quickest time, and the usual one.
    pub fn slow_ones(&self, model: &Model, fewest: u64) -> FxHashMap<Route, (u64, u64)> {
        let rank = |group| &model.ranks[model.global_defs().groups[group as usize].rank_index];
        let like = |&(from, to, size): &Route| {
            (size, rank(from).log.identity.host == rank(to).log.identity.host)
        };
        let measured = || self.all.iter().filter(|(_, link)| link.messages >= fewest);
        let mut alike = FxHashMap::<_, Vec<u64>>::default();
        measured().for_each(|(route, it)| alike.entry(like(route)).or_default().push(it.quickest));
        alike.retain(|_, times| times.len() >= FEWEST_LINKS);
        let usual = FxHashMap::from_iter(alike.into_iter().map(|(like, it)| (like, median(it))));

        let slow = measured().filter_map(|(route @ &(from, to, size), link)| {
            let usual = (*usual.get(&like(route))?)?;
            let least = usual.max(1).saturating_mul(SLOWER);
            (link.quickest >= least).then_some(())?;
            // A wait for several transfers ends with the slowest, and the clocks may be off. Neither
            // makes a link seem slow both ways.
            let back = self.all.get(&(to, from, size));
            let both_ways = back.map_or(0, |back| back.quickest.min(link.quickest));
            let error = model.clocks.error_ns(rank(from), rank(to)).filter(|_| !link.is_ambiguous);
            let quickest = error.map_or(0, |it| link.quickest.saturating_sub(it)).max(both_ways);
            (quickest >= least).then_some((*route, (quickest, usual)))
        });
        slow.collect()
    }
}
