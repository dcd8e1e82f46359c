//! Puts a thread's slices in the order and shape that a [`Canvas`](super::Canvas) is promised.
//!
//! A ledger reports a call at its end, after the calls inside it. Viewers want it first, drop it
//! if it partly overlaps another, and guess at the nesting of slices that begin together.

use super::Slice;
use std::cmp::Reverse;

#[derive(Default)]
pub struct Nesting<'a> {
    /// Slices that may be inside a call that has not ended yet.
    held: Vec<Slice<'a>>,
    /// How many of the last of those are tallies that were written together.
    tallies: usize,
    /// The ends of the slices around the last one released, and its own.
    ends: Vec<u64>,
    earliest_begin: u64,
}

impl<'a> Nesting<'a> {
    pub fn holding(held: Vec<Slice<'a>>) -> Self {
        Self { held, ..Self::default() }
    }

    pub fn hold(&mut self, slice: Slice<'a>) {
        self.held.push(slice);
        self.tallies = 0;
    }

    /// Calls that took turns are stacked, each over the time that they shared.
    pub fn hold_tally(&mut self, mut tally: Slice<'a>) {
        let first = self.held.len() - self.tallies;
        let together = &mut self.held[first..];
        match together.last() {
            Some(last) if tally.begin <= last.end && last.begin <= tally.end => {
                (tally.begin, tally.end) = (tally.begin.min(last.begin), tally.end.max(last.end));
                together
                    .iter_mut()
                    .for_each(|other| (other.begin, other.end) = (tally.begin, tally.end));
                self.tallies += 1;
            }
            _ => self.tallies = 1,
        }
        self.held.push(tally);
    }

    /// Call this when no call is open. It moves a time only where the clock gave two events the
    /// same one, and then by a nanosecond, or where a damaged log contradicts itself.
    pub fn release(&mut self, mut draw: impl FnMut(&Slice)) {
        self.tallies = 0;
        // Of two with the same times, the one that ended later in the log is the outer one.
        self.held.reverse();
        self.held.sort_by_key(|slice| (slice.begin, slice.end > slice.begin, Reverse(slice.end)));
        for mut slice in self.held.drain(..) {
            slice.begin = slice.begin.max(self.earliest_begin);
            while self.ends.pop_if(|end| *end <= slice.begin).is_some() {}
            self.earliest_begin = slice.begin + 1;
            slice.end =
                slice.end.clamp(slice.begin + 1, self.ends.last().copied().unwrap_or(u64::MAX));
            self.ends.push(slice.end);
            draw(&slice);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    enum Step {
        Inner,
        Outermost,
        Tally,
    }
    use Step::*;

    fn nest(steps: impl IntoIterator<Item = (Step, u64, u64)>) -> Vec<(u64, u64)> {
        let (mut nesting, mut drawn) = (Nesting::default(), Vec::new());
        let mut draw = |slice: &Slice| drawn.push((slice.begin, slice.end));
        for (step, begin, end) in steps {
            let slice = Slice { begin, end, ..Slice::default() };
            match step {
                Tally => nesting.hold_tally(slice),
                Inner => nesting.hold(slice),
                Outermost => {
                    nesting.hold(slice);
                    nesting.release(&mut draw);
                }
            }
        }
        nesting.release(draw);
        drawn
    }

    #[test]
    fn a_call_comes_before_those_inside_it() {
        let drawn =
            nest([(Inner, 10, 20), (Inner, 30, 50), (Outermost, 10, 50), (Outermost, 50, 60)]);
        assert_eq!(drawn, [(10, 50), (11, 20), (30, 50), (50, 60)]);
    }

    #[test]
    fn tallies_that_overlap_are_stacked() {
        let drawn = nest([(Tally, 10, 30), (Tally, 20, 40), (Tally, 50, 60), (Outermost, 60, 70)]);
        assert_eq!(drawn, [(10, 40), (11, 40), (50, 60), (60, 70)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_times_at_all_come_out_nested(steps in prop::collection::vec((0..3u8, 0..40u64, 0..40u64), 0..30)) {
            let step = |kind| match kind { 0 => Inner, 1 => Outermost, _ => Tally };
            let drawn = nest(steps.iter().map(|&(kind, begin, end)| (step(kind), begin, end)));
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
