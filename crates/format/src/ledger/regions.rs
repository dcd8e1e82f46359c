//! Pairs the beginnings of regions with their ends.

use super::{Durations, Observer};
use crate::event::NameId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A program that never ends its regions must not use up the recorder's memory. Beyond this many
/// open ones, further ones are counted as unbalanced.
const MOST_OPEN: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub name: NameId,
    /// The thread on which it began.
    pub thread: u32,
    /// How many regions of that thread are open around it. None if it need not nest.
    pub depth: Option<u32>,
    pub start: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Regions {
    pub totals: FxHashMap<NameId, Durations>,
    pub marks: FxHashMap<NameId, u64>,
    /// Ends that had no beginning, and beginnings for which there was no room.
    pub unbalanced: u64,
    stacks: FxHashMap<u32, Stack>,
    ranges: FxHashMap<u64, Region>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Stack {
    open: Vec<Region>,
    too_deep: u64,
}

impl Regions {
    /// The regions that are open on a thread, outermost first.
    pub fn open_on(&self, thread: u32) -> &[Region] {
        self.stacks.get(&thread).map_or(&[], |stack| &stack.open)
    }

    pub(super) fn begin(&mut self, thread: u32, start: u64, range: u64, name: NameId) {
        let region = Region { name, thread, depth: None, start };
        if range != 0 {
            if self.ranges.len() < MOST_OPEN {
                self.ranges.insert(range, region);
            }
            return;
        }
        let stack = self.stacks.entry(thread).or_default();
        if stack.open.len() < MOST_OPEN {
            stack.open.push(Region { depth: Some(stack.open.len() as u32), ..region });
        } else {
            stack.too_deep += 1;
        }
    }

    pub(super) fn end(&mut self, thread: u32, end: u64, range: u64, observer: &mut impl Observer) {
        let region = match self.stacks.get_mut(&thread) {
            _ if range != 0 => self.ranges.remove(&range),
            Some(Stack { too_deep: too_deep @ 1.., .. }) => {
                *too_deep -= 1;
                None
            }
            stack => stack.and_then(|stack| stack.open.pop()),
        };
        match region {
            Some(region) => self.close(&region, end, observer),
            None => self.unbalanced += 1,
        }
    }

    /// Ends what a thread that is gone has left open.
    pub(super) fn end_thread(&mut self, thread: u32, end: u64, observer: &mut impl Observer) {
        let open = self.stacks.remove(&thread).unwrap_or_default().open;
        open.iter().rev().for_each(|region| self.close(region, end, observer));
    }

    pub(super) fn end_all(&mut self, end: u64, observer: &mut impl Observer) {
        let nested = self.stacks.drain().flat_map(|(_, stack)| stack.open);
        let mut open = Vec::from_iter(nested.chain(self.ranges.drain().map(|(_, range)| range)));
        open.sort_by_key(|region| (region.start, region.depth, region.thread, region.name));
        open.iter().rev().for_each(|region| self.close(region, end, observer));
    }

    fn close(&mut self, region: &Region, end: u64, observer: &mut impl Observer) {
        self.totals.entry(region.name).or_default().add(end.saturating_sub(region.start));
        observer.region(region, end);
    }
}
