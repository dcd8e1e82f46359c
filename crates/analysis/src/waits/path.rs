//! A chain of activities, whose beginning many groups may share. Chains that nobody holds are freed, and
//! the old end of one that lasts is folded into totals.

use rankscope_model::stream::{GroupIndex, SiteIndex};
use rankscope_model::{JobSuspensions, JobTime, RunningTime};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::rc::Rc;

/// A chain keeps between one and two times this many segments unfolded.
const FOLD_EVERY: u64 = 4096;

/// What a group was doing for a stretch of the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathActivity {
    pub group: GroupIndex,
    pub site: SiteIndex,
    /// Inside the call, and not in the work that leads up to it.
    pub is_transfer: bool,
}

impl PathActivity {
    /// The site of a stretch that was not recorded.
    pub(super) const PAUSED: SiteIndex = SiteIndex::MAX;

    pub(super) fn work(group: GroupIndex, site: SiteIndex) -> Self {
        Self { group, site, is_transfer: false }
    }

    pub(super) fn transfer(group: GroupIndex, site: SiteIndex) -> Self {
        Self { group, site, is_transfer: true }
    }

    pub(super) fn unless(self, is_paused: bool) -> Self {
        Self { site: if is_paused { Self::PAUSED } else { self.site }, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PathSegment<Time = RunningTime> {
    pub activity: PathActivity,
    pub start: Time,
    pub end: Time,
}

pub type Totals = FxHashMap<PathActivity, u64>;

#[derive(Clone)]
pub struct Path(Rc<Node>);

struct Node {
    segment: PathSegment,
    length: u64,
    before: Cell<Before>,
}

#[derive(Clone, Default)]
enum Before {
    #[default]
    Nothing,
    Node(Rc<Node>),
    Folded(Rc<Totals>),
}

impl Node {
    fn before(&self) -> Before {
        let before = self.before.take();
        self.before.set(before.clone());
        before
    }
}

impl Drop for Node {
    /// Without recursion, which a long chain would take too deep.
    fn drop(&mut self) {
        let mut before = self.before.take();
        while let Before::Node(node) = before {
            before = Rc::into_inner(node).map_or(Before::Nothing, |node| node.before.take());
        }
    }
}

impl Path {
    pub fn begin(group: GroupIndex, time: RunningTime) -> Self {
        let segment =
            PathSegment { activity: PathActivity::work(group, 0), start: time, end: time };
        Self(Rc::new(Node { segment, length: 1, before: Cell::default() }))
    }

    pub fn end(&self) -> RunningTime {
        self.0.segment.end
    }

    /// Segments from `keep_from` on stay apart, for the timeline.
    pub fn extend(&mut self, activity: PathActivity, end: RunningTime, keep_from: RunningTime) {
        if end <= self.end() {
            return;
        }
        let (segment, length) =
            (PathSegment { activity, start: self.end(), end }, self.0.length + 1);
        self.0 = Rc::new(Node { segment, length, before: Cell::new(Before::Node(self.0.clone())) });
        if length % FOLD_EVERY == 0
            && let Some(old) = self.nodes().nth(FOLD_EVERY as usize)
            && let Before::Node(older) = old.before()
            && old.segment.start <= keep_from
        {
            old.before.set(Before::Folded(Rc::new(Self(older).totals())));
        }
    }

    fn nodes(&self) -> impl Iterator<Item = Rc<Node>> + use<> {
        std::iter::successors(Some(self.0.clone()), |node| match node.before() {
            Before::Node(before) => Some(before),
            _ => None,
        })
    }

    /// Those that have not been folded, latest first.
    pub fn segments(&self) -> impl Iterator<Item = PathSegment> + use<> {
        self.nodes().map(|node| node.segment).filter(|segment| segment.start < segment.end)
    }

    /// Those that were recorded, in order.
    pub fn in_job_time(&self, suspensions: &JobSuspensions) -> Vec<PathSegment<JobTime>> {
        let recorded = self.segments().filter(|it| it.activity.site != PathActivity::PAUSED);
        let mut segments = Vec::from_iter(recorded.map(|it| {
            let (start, end) = (suspensions.job_time(it.start), suspensions.job_time(it.end));
            PathSegment { activity: it.activity, start, end }
        }));
        segments.reverse();
        segments
    }

    pub fn totals(&self) -> Totals {
        let mut totals = match self.nodes().last().map(|first| first.before()) {
            Some(Before::Folded(totals)) => Totals::clone(&totals),
            _ => Totals::default(),
        };
        self.segments().for_each(|segment| {
            *totals.entry(segment.activity).or_default() += segment.end.since(segment.start)
        });
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_the_totals_and_bounds_the_chain() {
        let activity = |group| PathActivity { group, site: 1, is_transfer: false };
        for (keep_from, most_segments) in [(u64::MAX, 2 * FOLD_EVERY as usize + 1), (0, 100_000)] {
            let mut chain = Path::begin(0, RunningTime::ZERO);
            (1..=100_000).for_each(|event| {
                chain.extend(
                    activity(event % 2),
                    RunningTime(u64::from(event) * 3),
                    RunningTime(keep_from),
                )
            });
            assert_eq!(
                chain.totals(),
                [(activity(0), 150_000), (activity(1), 150_000)].into_iter().collect()
            );
            assert!(
                chain.segments().count() <= most_segments
                    && chain.segments().count() >= FOLD_EVERY as usize
            );
        }
    }
}
