//! Takes a rank's slices as the log gives them, and draws each once none can come before it.

use super::canvas::Slice;
use super::horizon::Horizon;
use super::lanes::Lanes;
use super::nesting::{Fit, Nesting};
use super::queue::Queue;
use super::regions::RegionStack;
use super::shelf::{Names, OfThread, Shelf};
use super::{Canvas, Sheet};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub struct Shelves<'a, 'c, C> {
    pub sheet: &'a mut Sheet<'c, C>,
    process: u32,
    names: Names,
    all: BTreeMap<Shelf, Contents<'a>>,
}

/// A shelf uses one of the last three.
struct Contents<'a> {
    lanes: Lanes,
    horizon: Horizon,
    calls: Nesting<'a>,
    regions: RegionStack,
    others: Queue<'a>,
}

impl<'a, 'c, C: Canvas> Shelves<'a, 'c, C> {
    pub fn new(
        sheet: &'a mut Sheet<'c, C>,
        process: u32,
        horizons: FxHashMap<Shelf, Horizon>,
        names: Names,
    ) -> Self {
        let mut shelves = Self { sheet, process, names, all: BTreeMap::new() };
        for (shelf, horizon) in BTreeMap::from_iter(horizons) {
            shelves.open(shelf).0.horizon = horizon;
        }
        shelves
    }

    /// `hold` must hold one of the slices that the forecast has counted.
    pub fn add_to_calls(&mut self, thread: u32, hold: impl FnOnce(&mut Nesting<'a>)) {
        let (contents, sheet) = self.open(Shelf::of_calls(thread));
        hold(&mut contents.calls);
        contents.advance(sheet);
    }

    pub fn add(&mut self, shelf: Shelf, slice: Slice<'a>) {
        let (contents, sheet) = self.open(shelf);
        match shelf {
            Shelf::Thread(_, OfThread::Calls) => contents.calls.hold_runtime_call(slice),
            // Were they sorted, one around the whole program would hold back all others.
            Shelf::Ranges => return contents.lanes.draw(sheet, &slice),
            _ => contents.others.add(slice),
        }
        contents.advance(sheet);
    }

    pub fn add_nested(&mut self, shelf: Shelf, depth: u32, mut slice: Slice) {
        let (contents, sheet) = self.open(shelf);
        (slice.begin, slice.end) = contents.regions.place(depth as usize, slice.begin, slice.end);
        let track = contents.lanes.claim_first(sheet);
        sheet.draw(track, &slice);
    }

    pub fn finish(&mut self) {
        self.all.values_mut().for_each(|contents| contents.release(self.sheet, u64::MAX));
    }

    fn open(&mut self, shelf: Shelf) -> (&mut Contents<'a>, &mut Sheet<'c, C>) {
        let contents = self.all.entry(shelf).or_insert_with(|| {
            let lanes = Lanes::new(self.sheet, self.process, shelf.name(&self.names));
            let (horizon, calls, regions, others) = Default::default();
            Contents { lanes, horizon, calls, regions, others }
        });
        (contents, self.sheet)
    }
}

impl Contents<'_> {
    fn advance(&mut self, sheet: &mut Sheet<impl Canvas>) {
        if let Some(horizon) = self.horizon.pass() {
            self.release(sheet, horizon);
        }
    }

    fn release(&mut self, sheet: &mut Sheet<impl Canvas>, horizon: u64) {
        self.calls.release(horizon, |slice, fit| {
            let track = self.lanes.claim_first(sheet);
            match fit {
                Fit::Nested => sheet.draw(track, slice),
                Fit::Apart => self.lanes.draw(sheet, slice),
            }
        });
        while let Some(slice) = self.others.take_if(|slice| slice.begin < horizon) {
            self.lanes.draw(sheet, &slice);
        }
    }
}
