//! How far groups had got when they were last in step, which is what their next wait is held against.

use super::lateness::Progress;
use rankscope_model::RunningTime;
use rankscope_model::matching::drop_older_half;
use rustc_hash::FxHashMap;
use std::hash::Hash;

const MOST: usize = if cfg!(test) { 8 } else { 1 << 20 };

/// A forgotten entry starts again from the beginning of the run, when all were in step too.
pub struct Comparisons<K> {
    /// With the time of its last use.
    entries: FxHashMap<K, (RunningTime, [Progress; 2])>,
    pub dropped: u64,
}

impl<K: Eq + Hash> Comparisons<K> {
    pub fn new() -> Self {
        Self { entries: FxHashMap::default(), dropped: 0 }
    }

    /// 0 if it has had none.
    pub fn last_use(&self, key: &K) -> RunningTime {
        self.entries.get(key).map_or(RunningTime::ZERO, |&(used, _)| used)
    }

    pub fn at(&mut self, key: K, time: RunningTime) -> &mut [Progress; 2] {
        if self.entries.len() > MOST {
            self.dropped += drop_older_half(&mut self.entries, |&(used, _)| used);
        }
        let (used, progress) = self.entries.entry(key).or_default();
        *used = time;
        progress
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_that_is_in_use_outlasts_the_others() {
        let mut comparisons = Comparisons::new();
        for time in 1..=100 {
            comparisons.at(0, RunningTime(time))[0].work += 1;
            comparisons.at(time, RunningTime(time));
        }
        assert_eq!(comparisons.at(0, RunningTime(101))[0].work, 100);
        assert_eq!(comparisons.dropped + comparisons.entries.len() as u64, 101);
        assert!(comparisons.entries.len() <= MOST + 1);
    }
}
