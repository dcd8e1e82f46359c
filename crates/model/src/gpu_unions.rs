//! How much time a device's work covers, from records that arrive in any order.
//!
//! Unions are easy in the order of starts. So a first pass notes the earliest start in each stretch
//! of records, and a second holds each record only until nothing earlier is still to come.
//!
//! A kernel that ran for minutes would make it hold everything that ran beside it. The first pass
//! therefore keeps the records that came latest, and the second begins with them in hand. They
//! arrive again, which does a union no harm.

use rankscope_format::activity::{Activity, CopyKind};
use rankscope_format::event::NameId;
use rankscope_format::time::LocalTime;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

const STRETCH: u64 = if cfg!(test) { 8 } else { 1024 };
const MOST_LATE_RECORDS: usize = if cfg!(test) { 4 } else { 256 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    start: u64,
    end: u64,
    work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Kernel(NameId),
    Memset,
    Copy,
}

/// What a kernel's time counts as, beside busy.
#[derive(Clone, Copy, PartialEq)]
pub enum KernelClass {
    Compute,
    Communication,
    /// A run of a graph, which may hold either.
    Graph,
}

/// The first pass.
#[derive(Default)]
pub struct GpuWorkIndex {
    pub records: u64,
    latest_start: u64,
    /// For each stretch, and without the late records.
    earliest_starts: Vec<u64>,
    /// Each with how late it came, and its stretch. The least late is on top.
    late_records: BinaryHeap<Reverse<(u64, usize, Interval)>>,
}

/// The second pass.
pub struct Sweep<'a, F> {
    class: F,
    /// Those that the sweep has not passed.
    untraced: &'a [Range<LocalTime>],
    added: u64,
    kernels: u64,
    /// A live log may have grown since the first pass.
    expected: u64,
    /// The earliest start in each stretch and all after it, last stretch first.
    watermarks: Vec<u64>,
    held: Vec<Interval>,
    /// None before the first work.
    idle: Option<u64>,
    busy: Union,
    compute: Union,
    communication: Union,
    either: Union,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unions {
    pub kernels: u64,
    /// From the first start to the last end, in each stretch that was traced.
    pub span: u64,
    pub busy: u64,
    pub compute: u64,
    pub communication: u64,
    pub exposed_communication: u64,
}

#[derive(Default)]
struct Union {
    length: u64,
    until: u64,
}

impl Interval {
    /// With its device.
    pub fn of(activity: &Activity) -> Option<(u32, Self)> {
        let (device, start, duration, work) = match activity {
            Activity::Kernel(it) => (it.device, it.start, it.duration, Work::Kernel(it.name)),
            Activity::MemoryCopy(it) => {
                let work = if it.kind == CopyKind::Memset { Work::Memset } else { Work::Copy };
                (it.device, it.start, it.duration, work)
            }
            _ => return None,
        };
        Some((device, Self { start: start.0, end: (start + duration).0, work }))
    }
}

impl GpuWorkIndex {
    pub fn note(&mut self, interval: Interval) {
        if self.records.is_multiple_of(STRETCH) {
            self.earliest_starts.push(u64::MAX);
        }
        self.records += 1;
        self.latest_start = self.latest_start.max(interval.start);

        let lateness = self.latest_start - interval.start;
        let mut ordinary = Reverse((lateness, self.earliest_starts.len() - 1, interval));
        if lateness > 0 && self.late_records.len() < MOST_LATE_RECORDS {
            return self.late_records.push(ordinary);
        }
        if let Some(mut least) = self.late_records.peek_mut().filter(|least| least.0.0 < lateness) {
            std::mem::swap(&mut *least, &mut ordinary);
        }
        let Reverse((_, stretch, Interval { start, .. })) = ordinary;
        self.earliest_starts[stretch] = self.earliest_starts[stretch].min(start);
    }

    pub fn sweep<'a, F>(&self, class: F, untraced: &'a [Range<LocalTime>]) -> Sweep<'a, F> {
        let watermarks = self.earliest_starts.iter().rev().scan(u64::MAX, |earliest, &start| {
            *earliest = start.min(*earliest);
            Some(*earliest)
        });
        Sweep {
            class,
            untraced,
            added: 0,
            kernels: 0,
            expected: self.records,
            watermarks: watermarks.collect(),
            held: self.late_records.iter().map(|Reverse((.., interval))| *interval).collect(),
            idle: None,
            busy: Union::default(),
            compute: Union::default(),
            communication: Union::default(),
            either: Union::default(),
        }
    }
}

impl<F: Fn(NameId) -> KernelClass> Sweep<'_, F> {
    pub fn add(&mut self, interval: Interval) {
        if self.added == self.expected {
            return;
        }
        if self.added.is_multiple_of(STRETCH)
            && let Some(watermark) = self.watermarks.pop()
        {
            self.advance_to(watermark);
        }
        self.added += 1;
        if let Work::Kernel(name) = interval.work {
            self.kernels += u64::from((self.class)(name) != KernelClass::Graph);
        }
        self.held.push(interval);
    }

    /// None if there was no work.
    pub fn finish(mut self) -> Option<Unions> {
        self.advance_to(u64::MAX);
        (self.added > 0).then(|| Unions {
            kernels: self.kernels,
            span: self.busy.length + self.idle.unwrap_or(0),
            busy: self.busy.length,
            compute: self.compute.length,
            communication: self.communication.length,
            exposed_communication: self.either.length.saturating_sub(self.compute.length),
        })
    }

    fn advance_to(&mut self, watermark: u64) {
        // The stable sort is quick on what is mostly in order already.
        self.held.sort_by_key(|interval| interval.start);
        let ready = self.held.partition_point(|interval| interval.start <= watermark);
        for interval in self.held.drain(..ready) {
            let before = self.busy.until..interval.start;
            while self.untraced.first().is_some_and(|next| next.end.0 < before.start) {
                self.untraced = &self.untraced[1..];
            }
            let is_traced = self.untraced.first().is_none_or(|next| next.start.0 > before.end);
            let idle = if is_traced { before.end.saturating_sub(before.start) } else { 0 };
            self.idle = Some(self.idle.map_or(0, |so_far| so_far + idle));
            self.busy.add(interval);
            let class = match interval.work {
                Work::Copy => continue,
                Work::Memset => KernelClass::Compute,
                Work::Kernel(name) => (self.class)(name),
            };
            match class {
                KernelClass::Graph => continue,
                KernelClass::Compute => self.compute.add(interval),
                KernelClass::Communication => self.communication.add(interval),
            }
            self.either.add(interval);
        }
    }
}

impl Union {
    fn add(&mut self, Interval { start, end, .. }: Interval) {
        self.length += end.saturating_sub(start.max(self.until));
        self.until = self.until.max(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const COMPUTE: Work = Work::Kernel(NameId(1));
    const COMMUNICATION: Work = Work::Kernel(NameId(2));

    /// With the most records that were held at once.
    fn swept(intervals: &[Interval]) -> (Option<Unions>, usize) {
        let mut index = GpuWorkIndex::default();
        intervals.iter().for_each(|&interval| index.note(interval));
        let class = |name| match Work::Kernel(name) {
            COMMUNICATION => KernelClass::Communication,
            _ => KernelClass::Compute,
        };
        let mut sweep = index.sweep(class, &[]);
        let mut most_held = 0;
        for &interval in intervals {
            sweep.add(interval);
            most_held = most_held.max(sweep.held.len());
        }
        (sweep.finish(), most_held)
    }

    fn counted_one_by_one(intervals: &[Interval]) -> Option<Unions> {
        let first = intervals.iter().map(|interval| interval.start).min()?;
        let last = intervals.iter().map(|interval| interval.end).max()?;
        let runs = |time: u64, works: &[Work]| {
            intervals
                .iter()
                .any(|it| (it.start..it.end).contains(&time) && works.contains(&it.work))
        };
        let computes = |time| runs(time, &[COMPUTE, Work::Memset]);
        let communicates = |time| runs(time, &[COMMUNICATION]);
        let length =
            |holds: &dyn Fn(u64) -> bool| (first..last).filter(|&t| holds(t)).count() as u64;
        Some(Unions {
            kernels: intervals.iter().filter(|it| matches!(it.work, Work::Kernel(_))).count()
                as u64,
            span: last - first,
            busy: length(&|time| computes(time) || communicates(time) || runs(time, &[Work::Copy])),
            compute: length(&computes),
            communication: length(&communicates),
            exposed_communication: length(&|time| communicates(time) && !computes(time)),
        })
    }

    /// Each with the time at which it arrives.
    fn any_interval() -> impl Strategy<Value = (u64, Interval)> {
        let work = prop::sample::select(&[COMPUTE, COMMUNICATION, Work::Memset, Work::Copy]);
        let duration = prop_oneof![30 => 0..12u64, 1 => 0..600u64];
        let delay = prop_oneof![10 => 0..40u64, 1 => 0..2000u64];
        (0..1000u64, duration, delay, work).prop_map(|(start, duration, delay, work)| {
            (start + duration + delay, Interval { start, end: start + duration, work })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn unions_are_exact_in_any_order(mut timed in prop::collection::vec(any_interval(), 0..200)) {
            timed.sort();
            let intervals = Vec::from_iter(timed.into_iter().map(|(_, interval)| interval));
            prop_assert_eq!(swept(&intervals).0, counted_one_by_one(&intervals));
        }
    }

    #[test]
    fn a_kernel_that_outlasts_all_others_holds_none_of_them_back() {
        // Two streams, whose buffers take turns.
        let starts = (0..10_000u64).map(|index| 10 * (index ^ 4));
        let short = starts.map(|start| Interval { start, end: start + 4, work: COMPUTE });
        let long = Interval { start: 0, end: 100_000, work: COMMUNICATION };
        let (unions, most_held) = swept(&Vec::from_iter(short.chain([long])));
        assert_eq!(unions.unwrap().exposed_communication, 60_000);
        assert!(most_held <= 2 * STRETCH as usize + MOST_LATE_RECORDS, "{most_held}");
    }
}
