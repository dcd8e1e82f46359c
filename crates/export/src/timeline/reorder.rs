//! Takes a rank's slices as the log gives them, and draws each once none can come before it.

use super::canvas::Slice;
use super::lanes::Lanes;
use super::nesting::{Fit, Nesting};
use super::queue::Queue;
use super::regions::RegionStack;
use super::track_group::{OfThread, ThreadNames, TrackGroup};
use super::watermark::Watermark;
use super::{Canvas, Drawing};
use rankscope_ledger::Definitions;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub struct ReorderBuffer<'a, C> {
    pub drawing: &'a mut Drawing<C>,
    definitions: &'a Definitions,
    threads: ThreadNames,
    all: BTreeMap<TrackGroup, Contents<'a>>,
}

/// A group uses one of the last three.
struct Contents<'a> {
    lanes: Lanes,
    watermark: Watermark,
    calls: Nesting<'a>,
    regions: RegionStack,
    others: Queue<'a>,
}

impl<'a, C: Canvas> ReorderBuffer<'a, C> {
    pub fn new(
        drawing: &'a mut Drawing<C>,
        definitions: &'a Definitions,
        watermarks: FxHashMap<TrackGroup, Watermark>,
        threads: ThreadNames,
    ) -> Self {
        let mut reorder = Self { drawing, definitions, threads, all: BTreeMap::new() };
        for (group, watermark) in BTreeMap::from_iter(watermarks) {
            reorder.open(group).0.watermark = watermark;
        }
        reorder
    }

    /// `hold` must hold one of the slices that the prepass has counted.
    pub fn add_to_calls(&mut self, thread: u32, hold: impl FnOnce(&mut Nesting<'a>)) {
        let (contents, drawing) = self.open(TrackGroup::of_calls(thread));
        hold(&mut contents.calls);
        contents.advance(drawing);
    }

    pub fn add(&mut self, group: TrackGroup, slice: Slice<'a>) {
        let (contents, drawing) = self.open(group);
        match group {
            TrackGroup::Thread(_, OfThread::Calls) => contents.calls.hold_runtime_call(slice),
            // Were they sorted, one around the whole program would hold back all others.
            TrackGroup::Ranges => return contents.lanes.draw(drawing, &slice),
            _ => contents.others.add(slice),
        }
        contents.advance(drawing);
    }

    pub fn add_nested(&mut self, group: TrackGroup, depth: u32, mut slice: Slice) {
        let (contents, drawing) = self.open(group);
        (slice.begin, slice.end) = contents.regions.place(depth as usize, slice.begin, slice.end);
        let track = contents.lanes.claim_first(drawing);
        drawing.draw(track, &slice);
    }

    pub fn finish(&mut self) {
        self.all.values_mut().for_each(|contents| contents.release(self.drawing, u64::MAX));
    }

    fn open(&mut self, group: TrackGroup) -> (&mut Contents<'a>, &mut Drawing<C>) {
        let contents = self.all.entry(group).or_insert_with(|| Contents {
            lanes: Lanes::new(self.drawing, group.name(&self.threads, self.definitions)),
            watermark: Watermark::default(),
            calls: Nesting::default(),
            regions: RegionStack::default(),
            others: Queue::default(),
        });
        (contents, self.drawing)
    }
}

impl Contents<'_> {
    fn advance(&mut self, drawing: &mut Drawing<impl Canvas>) {
        if let Some(watermark) = self.watermark.pass() {
            self.release(drawing, watermark);
        }
    }

    fn release(&mut self, drawing: &mut Drawing<impl Canvas>, watermark: u64) {
        self.calls.release(watermark, |slice, fit| {
            let track = self.lanes.claim_first(drawing);
            match fit {
                Fit::Nested => drawing.draw(track, slice),
                Fit::Apart => self.lanes.draw(drawing, slice),
            }
        });
        while let Some(slice) = self.others.take_if(|slice| slice.begin < watermark) {
            self.lanes.draw(drawing, &slice);
        }
    }
}
