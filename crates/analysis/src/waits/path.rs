//! The critical path, found going forward.
//!
//! Each party holds the longest chain of work that leads up to its present. A party that has waited
//! gives up its own chain for that of the one that it waited for. Chains that nobody holds are
//! freed, and the old end of one that lasts is folded into totals.

use super::step::{PartyId, SiteIndex};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::rc::Rc;

/// A chain keeps between one and two times this many links unfolded.
const FOLD_EVERY: u64 = 4096;

/// What a party was doing for a stretch of the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Doing {
    pub party: PartyId,
    pub site: SiteIndex,
    /// Inside the call, and not in the work that leads up to it.
    pub is_transfer: bool,
}

impl Doing {
    /// The site of a stretch that was not recorded.
    pub(super) const PAUSED: SiteIndex = SiteIndex::MAX;
}

#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub doing: Doing,
    pub start: u64,
    pub end: u64,
}

pub type Totals = FxHashMap<Doing, u64>;

#[derive(Clone)]
pub struct Chain(Rc<Link>);

struct Link {
    leg: Leg,
    length: u64,
    before: Cell<Before>,
}

#[derive(Clone, Default)]
enum Before {
    #[default]
    Nothing,
    Link(Rc<Link>),
    Folded(Rc<Totals>),
}

impl Link {
    fn before(&self) -> Before {
        let before = self.before.take();
        self.before.set(before.clone());
        before
    }
}

impl Drop for Link {
    /// Without recursion, which a long chain would take too deep.
    fn drop(&mut self) {
        let mut before = self.before.take();
        while let Before::Link(link) = before {
            before = Rc::into_inner(link).map_or(Before::Nothing, |link| link.before.take());
        }
    }
}

impl Chain {
    pub fn begin(party: PartyId, time: u64) -> Self {
        let leg =
            Leg { doing: Doing { party, site: 0, is_transfer: false }, start: time, end: time };
        Self(Rc::new(Link { leg, length: 1, before: Cell::default() }))
    }

    pub fn end(&self) -> u64 {
        self.0.leg.end
    }

    /// Legs from `keep_from` on stay apart, for the timeline.
    pub fn extend(&mut self, doing: Doing, end: u64, keep_from: u64) {
        if end <= self.end() {
            return;
        }
        let (leg, length) = (Leg { doing, start: self.end(), end }, self.0.length + 1);
        self.0 = Rc::new(Link { leg, length, before: Cell::new(Before::Link(self.0.clone())) });
        if length % FOLD_EVERY == 0
            && let Some(old) = self.links().nth(FOLD_EVERY as usize)
            && let Before::Link(older) = old.before()
            && old.leg.start <= keep_from
        {
            old.before.set(Before::Folded(Rc::new(Self(older).totals())));
        }
    }

    fn links(&self) -> impl Iterator<Item = Rc<Link>> + use<> {
        std::iter::successors(Some(self.0.clone()), |link| match link.before() {
            Before::Link(before) => Some(before),
            _ => None,
        })
    }

    /// Those that have not been folded, latest first.
    pub fn legs(&self) -> impl Iterator<Item = Leg> + use<> {
        self.links().map(|link| link.leg).filter(|leg| leg.start < leg.end)
    }

    pub fn totals(&self) -> Totals {
        let mut totals = match self.links().last().map(|first| first.before()) {
            Some(Before::Folded(totals)) => Totals::clone(&totals),
            _ => Totals::default(),
        };
        self.legs().for_each(|leg| *totals.entry(leg.doing).or_default() += leg.end - leg.start);
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_the_totals_and_bounds_the_chain() {
        let doing = |party| Doing { party, site: 1, is_transfer: false };
        for (keep_from, most_legs) in [(u64::MAX, 2 * FOLD_EVERY as usize + 1), (0, 100_000)] {
            let mut chain = Chain::begin(0, 0);
            (1..=100_000)
                .for_each(|step| chain.extend(doing(step % 2), u64::from(step) * 3, keep_from));
            assert_eq!(
                chain.totals(),
                [(doing(0), 150_000), (doing(1), 150_000)].into_iter().collect()
            );
            assert!(
                chain.legs().count() <= most_legs && chain.legs().count() >= FOLD_EVERY as usize
            );
        }
    }
}
