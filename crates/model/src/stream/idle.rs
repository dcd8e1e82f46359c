//! Which of a rank's calls wait by design. Such a wait is nobody's fault, and no replay shortens it.

use crate::IdleAt;
use rankscope_format::activity::{Activity, RegionBegun, RegionEnded};
use rankscope_format::event::{FrameId, NameId, SiteId};
use rankscope_ledger::{Call, Ledger};
use rankscope_trace::Symbols;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct IdleCalls<'a> {
    idle_at: IdleAt<'a>,
    symbols: &'a Symbols,
    ledger: &'a Ledger,
    sites: FxHashSet<SiteId>,
    regions: FxHashSet<NameId>,
    paths: FxHashMap<FrameId, bool>,
    /// For each thread's open regions: whether it, or one around it, is idle.
    open: FxHashMap<u32, Vec<bool>>,
}

impl<'a> IdleCalls<'a> {
    /// None if the rank declares nothing idle.
    pub fn of(ledger: &'a Ledger, symbols: &'a Symbols) -> Option<Box<Self>> {
        let idle_at = IdleAt::of(&ledger.definitions);
        let names = ledger.definitions.names.iter();
        let regions = FxHashSet::from_iter(
            names.filter(|(_, name)| idle_at.has_region(name)).map(|(&id, _)| id),
        );
        if regions.is_empty() && !idle_at.has_globs() {
            return None;
        }
        let sites = ledger.all_sites().filter(|it| idle_at.has_call(symbols, it.function, it.site));
        let sites = sites.map(|it| it.site).collect();
        let (paths, open) = (FxHashMap::default(), FxHashMap::default());
        Some(Box::new(Self { idle_at, symbols, ledger, sites, regions, paths, open }))
    }

    /// The sites at which most of the time leads to, or is in, an idle call.
    pub fn usual_sites(&self) -> FxHashSet<SiteId> {
        let mut idle_beyond_busy = FxHashMap::<SiteId, i128>::default();
        for (key, time) in &self.ledger.activities.threads.stretches {
            let sign = if self.idle_at.has_path(self.symbols, key.path) { 1 } else { -1 };
            *idle_beyond_busy.entry(key.site).or_default() += sign * i128::from(time.duration);
        }
        let by_path = idle_beyond_busy.into_iter().filter(|&(_, time)| time > 0).map(|it| it.0);
        let by_region = self.ledger.all_sites().filter(|it| self.regions.contains(&it.region));
        by_path.chain(by_region.map(|it| it.site)).chain(self.sites.iter().copied()).collect()
    }

    pub fn note(&mut self, thread: u32, activity: &Activity) {
        match *activity {
            Activity::RegionBegun(RegionBegun { range: 0, name }) => {
                let open = self.open.entry(thread).or_default();
                open.push(open.last() == Some(&true) || self.regions.contains(&name));
            }
            Activity::RegionEnded(RegionEnded { range: 0 }) => {
                self.open.entry(thread).or_default().pop();
            }
            _ => {}
        }
    }

    /// `path` is the default where it is not known.
    pub fn has(&mut self, thread: u32, call: &Call, mut path: FrameId) -> bool {
        if call.function.is_collective() {
            path = self.ledger.definitions.context(call.enter.context()).path;
        }
        self.sites.contains(&call.enter.site)
            || self.open.get(&thread).is_some_and(|open| open.last() == Some(&true))
            || *self.paths.entry(path).or_insert_with(|| self.idle_at.has_path(self.symbols, path))
    }
}
