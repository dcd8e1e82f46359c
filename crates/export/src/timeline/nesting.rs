//! Puts a thread's slices in the order and shape that a [`Canvas`](super::Canvas) is promised.
//!
//! A ledger reports a call at its end, after the calls inside it. Viewers want it first, drop it
//! if it partly overlaps another, and guess at the nesting of slices that begin together.

use super::queue::Queue;
use super::{Slice, Value};

/// Runtime calls are timed by another reading of the clock than ours. One that crosses the edge of
/// a call by no more than this is trimmed to fit.
const MOST_TRIMMED_NS: u64 = 10_000;

#[derive(Default)]
pub struct Nesting<'a> {
    calls: Queue<'a>,
    runtime_calls: Queue<'a>,
    /// The last tallies, which were written together. They have the same times.
    tallies: Vec<Slice<'a>>,
    /// The ends of the slices around the last one released, and its own.
    ends: Vec<u64>,
    earliest_begin: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Nested,
    /// A runtime call that cannot share the thread's track.
    Apart,
}

impl<'a> Nesting<'a> {
    pub fn hold(&mut self, slice: Slice<'a>) {
        self.close_tallies();
        self.calls.add(slice);
    }

    pub fn hold_runtime_call(&mut self, slice: Slice<'a>) {
        self.runtime_calls.add(slice);
    }

    /// Calls that took turns are stacked, each over the time that they shared.
    pub fn hold_tally(&mut self, mut tally: Slice<'a>) {
        match self.tallies.last() {
            Some(last) if tally.begin <= last.end && last.begin <= tally.end => {
                (tally.begin, tally.end) = (tally.begin.min(last.begin), tally.end.max(last.end));
                for other in &mut self.tallies {
                    (other.begin, other.end) = (tally.begin, tally.end);
                }
            }
            _ => self.close_tallies(),
        }
        self.tallies.push(tally);
    }

    /// Draws what no slice that begins at `watermark` or later can affect. It moves the time of a
    /// call only where the clock gave two events the same one, and then by a nanosecond, or where
    /// a damaged log contradicts itself.
    pub fn release(&mut self, mut watermark: u64, mut draw: impl FnMut(&Slice, Fit)) {
        match self.tallies.last() {
            Some(last) if watermark <= last.end => watermark = watermark.min(last.begin),
            _ => self.close_tallies(),
        }
        loop {
            let next_call = self.calls.next_begin().unwrap_or(u64::MAX);
            if self.runtime_calls.next_begin().is_some_and(|begin| begin < next_call) {
                let Some(call) = self.runtime_calls.take_if(|call| call.end < watermark) else {
                    return;
                };
                self.fit_in(call, next_call, &mut draw);
            } else {
                let Some(mut call) = self.calls.take_if(|call| call.begin < watermark) else {
                    return;
                };
                self.nest(&mut call);
                draw(&call, Fit::Nested);
            }
        }
    }

    fn close_tallies(&mut self) {
        self.tallies.drain(..).for_each(|tally| self.calls.add(tally));
    }

    /// A runtime call yields to ours: of the two parts into which an edge cuts it, the larger stays.
    fn fit_in(&mut self, mut call: Slice<'a>, next_call: u64, draw: &mut impl FnMut(&Slice, Fit)) {
        let (begin, end_around) = self.room_from(call.begin);
        let edge = end_around.min(next_call.max(begin));
        let (before, after) = (edge - begin, call.end.saturating_sub(edge));
        if before.min(after) > MOST_TRIMMED_NS {
            return draw(&call, Fit::Apart);
        }
        if after > 0 && call.arguments.last().is_none_or(|(name, _)| *name != "untrimmed_ns") {
            call.arguments.push(("untrimmed_ns", Value::Unsigned(call.end - call.begin)));
        }
        if before < after {
            call.begin = edge;
            return self.runtime_calls.add(call);
        }
        call.end -= after;
        self.nest(&mut call);
        draw(&call, Fit::Nested);
    }

    fn nest(&mut self, slice: &mut Slice) {
        let (begin, end_around) = self.room_from(slice.begin);
        (slice.begin, slice.end) = (begin, slice.end.clamp(begin + 1, end_around));
        self.earliest_begin = begin + 1;
        self.ends.push(slice.end);
    }

    /// When a slice that asks for `begin` can begin, and by when it must then end.
    fn room_from(&mut self, begin: u64) -> (u64, u64) {
        self.earliest_begin = self.earliest_begin.max(begin);
        while self.ends.pop_if(|end| *end <= self.earliest_begin).is_some() {}
        (self.earliest_begin, self.ends.last().copied().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[derive(Clone, Copy, Debug)]
    enum Kind {
        Call,
        Tally,
        Runtime,
    }
    use Kind::*;

    /// Releases after each slice, as far as those to come allow.
    fn fit(slices: &[(Kind, u64, u64)]) -> Vec<(u64, u64, Fit)> {
        let (mut nesting, mut drawn) = (Nesting::default(), Vec::new());
        for (at, &(kind, begin, end)) in slices.iter().enumerate() {
            let slice = Slice { begin, end, ..Slice::default() };
            match kind {
                Call => nesting.hold(slice),
                Tally => nesting.hold_tally(slice),
                Runtime => nesting.hold_runtime_call(slice),
            }
            let watermark = slices[at + 1..].iter().map(|later| later.1).min().unwrap_or(u64::MAX);
            nesting.release(watermark, |slice, fit| drawn.push((slice.begin, slice.end, fit)));
        }
        drawn
    }

    fn nest(slices: &[(Kind, u64, u64)]) -> Vec<(u64, u64)> {
        fit(slices).into_iter().map(|(begin, end, _)| (begin, end)).collect()
    }

    #[test]
    fn a_call_comes_before_those_inside_it() {
        let drawn = nest(&[(Call, 10, 20), (Call, 30, 50), (Call, 10, 50), (Call, 50, 60)]);
        assert_eq!(drawn, [(10, 50), (11, 20), (30, 50), (50, 60)]);
    }

    #[test]
    fn tallies_that_overlap_are_stacked() {
        let drawn = nest(&[(Tally, 10, 30), (Tally, 20, 40), (Tally, 50, 60), (Call, 60, 70)]);
        assert_eq!(drawn, [(10, 40), (11, 40), (50, 60), (60, 70)]);
    }

    #[test]
    fn runtime_calls_yield_to_ours() {
        let runtime =
            [(Runtime, 95, 130), (Runtime, 180, 205), (Runtime, 295, 350), (Runtime, 360, 402)];
        let calls = [(Call, 100, 200), (Call, 250, 300), (Call, 400, 500)];
        let fitted =
            [(100, 200), (101, 130), (180, 200), (250, 300), (300, 350), (360, 400), (400, 500)];
        assert_eq!(nest(&[&runtime[..], &calls].concat()), fitted);
        assert_eq!(nest(&[&calls[..], &runtime].concat()), fitted);
    }

    #[test]
    fn a_runtime_call_that_is_far_out_keeps_its_times() {
        let drawn = fit(&[(Call, 50_000, 150_000), (Runtime, 0, 100_000)]);
        assert_eq!(drawn, [(0, 100_000, Fit::Apart), (50_000, 150_000, Fit::Nested)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_times_at_all_come_out_nested(steps in prop::collection::vec((0..3usize, 0..40u64, 0..40u64), 0..30)) {
            let slices = steps.iter().map(|&(kind, begin, end)| ([Call, Tally, Runtime][kind], begin, end));
            let drawn = nest(&Vec::from_iter(slices));
            prop_assert_eq!(drawn.len(), steps.len());
            for (at, &(begin, end)) in drawn.iter().enumerate() {
                prop_assert!(begin < end);
                for later in &drawn[at + 1..] {
                    prop_assert!(begin < later.0 && (later.1 <= end || end <= later.0), "{drawn:?}");
                }
            }
        }
    }
}
