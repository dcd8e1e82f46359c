//! The lanes of one excerpt, each with a bounded number of slices.

use rankscope_format::rank::WorldRank;
use rankscope_model::{JobTime, Model};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// A lane with more keeps its longest.
const MOST_SLICES: usize = 300;
const MOST_THREADS: usize = 3;

pub struct Lane {
    pub rank: WorldRank,
    pub kind: LaneKind,
    /// By their beginnings, and the outer of two first.
    pub slices: Vec<Slice>,
    /// Its shorter slices are left out.
    pub is_thinned: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaneKind {
    Regions,
    /// Of this thread.
    Calls(u32),
    Kernels,
    Operations,
}

#[derive(Clone)]
pub struct Slice {
    pub kind: SliceKind,
    pub during: Range<JobTime>,
    pub name: String,
    pub site: String,
    /// An exchange waits first, and then transfers.
    pub waiting_ns: u64,
    pub waited_for: Option<WorldRank>,
    pub peer: Option<WorldRank>,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SliceKind {
    /// The time between calls, or between operations.
    Work,
    Exchange,
    /// One that waits for no partner, such as a launch.
    OtherCall,
    EmptyPolls,
    Unended,
    Region,
    Kernel,
}

pub(super) struct Lanes<'a> {
    ranks: &'a [WorldRank],
    window: Range<JobTime>,
    /// By the rank's place in `ranks`.
    lanes: BTreeMap<(usize, LaneKind), Lane>,
}

impl Slice {
    pub(super) fn new(kind: SliceKind, name: &str, during: Range<JobTime>) -> Self {
        let (name, site) = (name.into(), String::new());
        Self { kind, during, name, site, waiting_ns: 0, waited_for: None, peer: None, bytes: 0 }
    }
}

impl<'a> Lanes<'a> {
    pub fn new(ranks: &'a [WorldRank], window: Range<JobTime>) -> Self {
        Self { ranks, window, lanes: BTreeMap::new() }
    }

    pub fn offer(
        &mut self,
        rank: WorldRank,
        kind: LaneKind,
        during: &Range<JobTime>,
        slice: impl FnOnce() -> Slice,
    ) {
        if during.end < self.window.start || during.start > self.window.end {
            return;
        }
        let Some(place) = self.ranks.iter().position(|&it| it == rank) else { return };
        let threads = self.lanes.range((place, LaneKind::Calls(0))..(place, LaneKind::Kernels));
        let is_full = matches!(kind, LaneKind::Calls(_)) && threads.count() == MOST_THREADS;
        if is_full && !self.lanes.contains_key(&(place, kind)) {
            return;
        }
        let empty = Lane { rank, kind, slices: Vec::new(), is_thinned: false };
        let lane = self.lanes.entry((place, kind)).or_insert(empty);
        lane.slices.push(slice());
        if lane.slices.len() > 2 * MOST_SLICES {
            lane.thin();
        }
    }

    pub fn finish(mut self, model: &Model) -> Vec<Lane> {
        // A rank that made no call in the window was at work all the while.
        for (place, &rank) in self.ranks.iter().enumerate() {
            if self
                .lanes
                .range((place, LaneKind::Calls(0))..=(place, LaneKind::Operations))
                .next()
                .is_none()
            {
                let kind = LaneKind::Calls(0);
                self.lanes.insert(
                    (place, kind),
                    Lane { rank, kind, slices: Vec::new(), is_thinned: false },
                );
            }
        }
        let on_gpus = self.lanes.values().filter(|lane| lane.kind == LaneKind::Operations);
        let with_gpus = Vec::from_iter(on_gpus.map(|lane| lane.rank));
        let finish = |mut lane: Lane| {
            lane.thin();
            lane.slices.sort_by_key(|it| (it.during.start, Reverse(it.during.end)));
            // The poll that ends a loop stands for all of it.
            lane.slices.dedup_by(|next, it| {
                next.kind == SliceKind::EmptyPolls && next.during.end <= it.during.end
            });
            // Between its calls, the host of a GPU may only be waiting for that.
            let is_on_host =
                matches!(lane.kind, LaneKind::Calls(_)) && !with_gpus.contains(&lane.rank);
            let has_work = is_on_host || lane.kind == LaneKind::Operations;
            let Some(rank) = model.rank(lane.rank).filter(|_| has_work) else { return lane };
            let [start, end] = [rank.started(), rank.last_seen()].map(|time| rank.job_time(time));
            let mut slices =
                with_work(lane.slices, start.max(self.window.start)..end.min(self.window.end));
            slices.retain(|Slice { kind, during, .. }| {
                let mut gaps = rank.notes.untraced.iter();
                *kind != SliceKind::Work
                    || gaps.all(|gap| {
                        rank.job_time(gap.end) <= during.start
                            || during.end <= rank.job_time(gap.start)
                    })
            });
            Lane { slices, ..lane }
        };
        self.lanes.into_values().map(finish).filter(|lane| !lane.slices.is_empty()).collect()
    }
}

impl Lane {
    fn thin(&mut self) {
        self.is_thinned |= self.slices.len() > MOST_SLICES;
        self.slices.sort_by_key(|it| Reverse(it.during.end.since(it.during.start)));
        self.slices.truncate(MOST_SLICES);
    }
}

/// Fills each gap that `slices` leave in `whole`. The work is named after the slice that it leads to.
pub(super) fn with_work(slices: Vec<Slice>, whole: Range<JobTime>) -> Vec<Slice> {
    let (mut filled, mut now) = (Vec::new(), whole.start);
    for slice in slices {
        if now < slice.during.start {
            let work = Slice::new(SliceKind::Work, &slice.name, now..slice.during.start);
            filled.push(Slice { site: slice.site.clone(), ..work });
        }
        now = now.max(slice.during.end);
        filled.push(slice);
    }
    filled.extend((now < whole.end).then(|| Slice::new(SliceKind::Work, "", now..whole.end)));
    filled
}
