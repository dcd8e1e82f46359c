//! Which of a program's steps were the longest, in memory that does not follow their number.

use rankscope_format::time::LocalTime;
use rankscope_ledger::Observer;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Mutex;

pub const MOST_STEPS: usize = 100_000;
/// A rank locks the ranking once for this many steps.
const BATCH: usize = 4096;

/// At most [`MOST_STEPS`] of those that are still in the logs. A step is as long as on its slowest
/// rank, and the earlier one wins a tie.
#[derive(Default)]
pub struct LongestSteps {
    /// In order.
    pub numbers: Vec<u64>,
    pub left_out: u64,
}

/// A step that is dropped can come back only with a longer time, which is then its longest.
#[derive(Default)]
pub struct StepRanking {
    longest: FxHashMap<u64, u64>,
    /// No time below this can be among the longest.
    least: u64,
    /// The numbers of each rank's steps.
    numbers: Vec<Range<u64>>,
}

/// One rank's steps, on their way to the ranking.
pub struct StepTimes<'a> {
    ranking: &'a Mutex<StepRanking>,
    batch: Vec<(u64, u64)>,
    numbers: Vec<Range<u64>>,
}

impl StepRanking {
    fn add(&mut self, number: u64, time: u64) {
        if time >= self.least {
            let longest = self.longest.entry(number).or_default();
            *longest = time.max(*longest);
        }
        if self.longest.len() > 2 * MOST_STEPS {
            self.keep_longest();
        }
    }

    fn keep_longest(&mut self) {
        if self.longest.len() > MOST_STEPS {
            let mut order =
                Vec::from_iter(self.longest.iter().map(|(&n, &time)| (Reverse(time), n)));
            let last_kept = *order.select_nth_unstable(MOST_STEPS - 1).1;
            self.longest.retain(|&number, &mut time| (Reverse(time), number) <= last_kept);
            (Reverse(self.least), _) = last_kept;
        }
    }

    pub fn finish(mut self) -> LongestSteps {
        self.keep_longest();
        let mut numbers = Vec::from_iter(self.longest.into_keys());
        numbers.sort_unstable();
        self.numbers.sort_unstable_by_key(|range| range.start);
        let (mut distinct, mut counted_to) = (0u64, 0);
        for range in self.numbers {
            distinct += range.end.saturating_sub(range.start.max(counted_to));
            counted_to = counted_to.max(range.end);
        }
        LongestSteps { left_out: distinct.saturating_sub(numbers.len() as u64), numbers }
    }
}

impl<'a> StepTimes<'a> {
    pub fn new(ranking: &'a Mutex<StepRanking>) -> Self {
        Self { ranking, batch: Vec::new(), numbers: Vec::new() }
    }

    pub fn finish(mut self) {
        self.flush();
        self.ranking.lock().expect("no reader has panicked").numbers.append(&mut self.numbers);
    }

    fn flush(&mut self) {
        let mut ranking = self.ranking.lock().expect("no reader has panicked");
        self.batch.drain(..).for_each(|(number, time)| ranking.add(number, time));
    }
}

impl Observer for StepTimes<'_> {
    fn wants_calls(&self) -> bool {
        false
    }

    fn step(&mut self, number: u64, start: LocalTime, end: LocalTime) {
        let next = number.saturating_add(1);
        match self.numbers.last_mut() {
            Some(range) if range.end == number => range.end = next,
            _ => self.numbers.push(number..next),
        }
        self.batch.push((number, end.since(start)));
        if self.batch.len() >= BATCH {
            self.flush();
        }
    }
}
