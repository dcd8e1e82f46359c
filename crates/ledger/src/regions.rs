//! Pairs the beginnings of regions with their ends, and sums them in a tree.

use crate::pauses::UnpausedTime;
use crate::{Durations, Ledger, Observer};
use rankscope_format::event::{LaneId, NameId, Sink};
use rankscope_format::table::{Key, Table};
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A program that never ends its regions must not use up the recorder's memory. Beyond this many
/// open ones, further ones are counted as unbalanced.
const MOST_OPEN: usize = 1 << 16;
/// Deeper regions are summed as if they were at this depth.
const DEEPEST_NODE: usize = 64;
/// Beyond this many, new ones are summed as if no region were around them.
const MOST_NODES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub name: NameId,
    /// The thread on which it began.
    pub thread: u32,
    /// How many regions of that thread are open around it. None if it need not nest.
    pub depth: Option<u32>,
    pub start: LocalTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RegionNode {
    /// Its place in [`Regions::tree`], which is before this one's.
    pub parent: Option<u32>,
    pub name: NameId,
}

impl Key for RegionNode {
    #[inline(always)]
    fn hint(&self) -> u8 {
        (self.parent.unwrap_or(u32::MAX) as u8).wrapping_mul(37) ^ self.name.0 as u8
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RegionTotals {
    pub durations: Durations,
    /// Outside the regions within it.
    pub own: u64,
    /// In its thread's traced calls, also those of the regions within it.
    pub calling: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Regions {
    pub(crate) tree: Table<RegionNode, RegionTotals>,
    pub marks: FxHashMap<NameId, u64>,
    /// Ends that had no beginning, and beginnings for which there was no room.
    pub unbalanced: u64,
    pub(crate) ranges: FxHashMap<u64, OpenRegion>,
}

/// One thread's regions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RegionStack {
    pub(crate) open: Vec<OpenRegion>,
    pub(crate) too_deep: u64,
    /// All of the thread's time in calls so far.
    pub calling: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct OpenRegion {
    pub(crate) region: Region,
    pub(crate) node: u32,
    pub(crate) begun: UnpausedTime,
    pub(crate) calling_before: u64,
    pub(crate) inner: u64,
}

/// When something happened: on the process's clock, and on the one that pauses stop.
#[derive(Clone, Copy)]
pub(crate) struct Now(pub LocalTime, pub UnpausedTime);

impl OpenRegion {
    pub(crate) fn restart(&mut self, now: LocalTime, unpaused: UnpausedTime) {
        (self.region.start, self.begun, self.calling_before, self.inner) = (now, unpaused, 0, 0);
    }
}

impl RegionStack {
    #[inline(always)]
    pub fn innermost(&self) -> NameId {
        self.open.last().map_or(NameId::default(), |open| open.region.name)
    }

    #[inline(always)]
    pub fn add_calling(&mut self, time: u64) {
        self.calling = self.calling.wrapping_add(time);
    }
}

impl Ledger {
    /// The same as its beginning and its end, but it never goes on the thread's stack.
    #[inline(always)]
    pub(crate) fn add_whole_region(&mut self, lane: LaneId, name: NameId, times: [LocalTime; 2]) {
        self.select_lane(lane);
        if self.lane.regions.open.len() >= MOST_OPEN || self.activities.pauses.is_on() {
            return self.sink(&mut ()).whole_region(lane, name, times);
        }
        self.advance_to(times[1]);
        let (open, time) = (&mut self.lane.regions.open, times[1].since(times[0]));
        let totals = self.activities.regions.node_within(open, name).1;
        totals.durations.add(time);
        totals.own = totals.own.wrapping_add(time);
        if let Some(around) = open.last_mut() {
            around.inner = around.inner.wrapping_add(time);
        }
    }
}

impl Regions {
    pub fn tree(&self) -> &[(RegionNode, RegionTotals)] {
        self.tree.entries()
    }

    pub(crate) fn restart(&mut self) {
        self.tree.values_mut().for_each(|totals| *totals = RegionTotals::default());
        (self.marks, self.unbalanced) = Default::default();
    }

    #[inline(always)]
    fn node_within(&mut self, open: &[OpenRegion], name: NameId) -> (u32, &mut RegionTotals) {
        let around = open[..open.len().min(DEEPEST_NODE)].last();
        let mut node = RegionNode { parent: around.map(|open| open.node), name };
        if self.tree().len() >= MOST_NODES && self.tree.get(node).is_none() {
            node.parent = None;
        }
        self.tree.find(node, RegionTotals::default)
    }

    #[inline(always)]
    pub(crate) fn begin(
        &mut self,
        stack: &mut RegionStack,
        thread: u32,
        now: Now,
        range: u64,
        name: NameId,
    ) {
        let (is_nested, depth) = (range == 0, stack.open.len());
        if is_nested && depth >= MOST_OPEN {
            return stack.too_deep += 1;
        }
        let around = if is_nested { &stack.open[..] } else { &[] };
        let region =
            Region { name, thread, depth: is_nested.then_some(depth as u32), start: now.0 };
        let node = self.node_within(around, name).0;
        let open =
            OpenRegion { region, node, begun: now.1, calling_before: stack.calling, inner: 0 };
        if is_nested {
            stack.open.push(open);
        } else if self.ranges.len() < MOST_OPEN {
            self.ranges.insert(range, open);
        }
    }

    #[inline(always)]
    pub(crate) fn end(
        &mut self,
        stack: &mut RegionStack,
        now: Now,
        range: u64,
        observer: &mut impl Observer,
    ) {
        if range != 0 {
            match self.ranges.remove(&range) {
                Some(open) => _ = self.close(&open, 0, now, observer),
                None => self.unbalanced += 1,
            }
        } else if stack.too_deep > 0 || !self.pop(stack, now, observer) {
            stack.too_deep = stack.too_deep.saturating_sub(1);
            self.unbalanced += 1;
        }
    }

    /// Ends what a thread has left open.
    pub(crate) fn end_stack(
        &mut self,
        stack: &mut RegionStack,
        now: Now,
        observer: &mut impl Observer,
    ) {
        while self.pop(stack, now, observer) {}
        stack.too_deep = 0;
    }

    pub(crate) fn end_ranges(&mut self, now: Now, observer: &mut impl Observer) {
        let mut open = Vec::from_iter(self.ranges.drain().map(|(_, open)| open));
        open.sort_by_key(|OpenRegion { region, .. }| (region.start, region.thread, region.name));
        open.iter().rev().for_each(|open| _ = self.close(open, 0, now, observer));
    }

    #[inline(always)]
    fn pop(&mut self, stack: &mut RegionStack, now: Now, observer: &mut impl Observer) -> bool {
        let Some(open) = stack.open.pop() else { return false };
        let time =
            self.close(&open, stack.calling.wrapping_sub(open.calling_before), now, observer);
        if let Some(around) = stack.open.last_mut() {
            around.inner = around.inner.wrapping_add(time);
        }
        true
    }

    /// Returns its time.
    #[inline(always)]
    fn close(
        &mut self,
        open: &OpenRegion,
        calling: u64,
        now: Now,
        observer: &mut impl Observer,
    ) -> u64 {
        let Some((time, totals)) = now.1.since(open.begun).zip(self.tree.row(open.node)) else {
            return 0;
        };
        totals.durations.add(time);
        totals.own = totals.own.wrapping_add(time.saturating_sub(open.inner));
        totals.calling = totals.calling.wrapping_add(calling.min(time));
        observer.region(&open.region, now.0);
        time
    }
}
