//! Keeps the waits of calls, or of operations, until their ranks are read again.

use crate::sorter::{Record, Sorted, SortedRuns, Sorter};
use rankscope_format::rank::WorldRank;
use rustc_hash::FxHashMap;
use std::io;
use std::ops::RangeInclusive;

/// Stands for None in a record.
const UNKNOWN: u64 = u64::MAX;

/// How a call or an operation spent its time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wait {
    pub waiting_ns: Option<u64>,
    pub transfer_ns: Option<u64>,
    pub waited_for: Option<WorldRank>,
}

#[derive(Default)]
pub struct Notebook(Sorter);

pub struct Notes(SortedRuns);

/// Gives the notes back, rank by rank.
pub struct Reader {
    sorted: Sorted,
    /// Those of this rank that come before the last one asked for, and have yet to end.
    open: FxHashMap<u64, Wait>,
    error: Option<io::Error>,
}

impl Notebook {
    /// Waits with one number are added up, and the longest says whom they waited for.
    pub fn add(&mut self, rank: WorldRank, number: u64, wait: Wait) {
        let words = [wait.waiting_ns, wait.transfer_ns, wait.waited_for.map(|rank| rank.0.into())];
        let [waiting, transfer, waited_for] = words.map(|word| word.unwrap_or(UNKNOWN));
        self.0.add([rank.0.into(), number, waiting, transfer, waited_for]);
    }

    pub fn finish(self) -> io::Result<Notes> {
        self.0.finish().map(Notes)
    }
}

impl Notes {
    pub fn read(&self, ranks: &RangeInclusive<WorldRank>) -> io::Result<Reader> {
        let sorted = self.0.read(ranks.start().0.into()..u64::from(ranks.end().0) + 1)?;
        Ok(Reader { sorted, open: FxHashMap::default(), error: None })
    }
}

impl Reader {
    #[inline]
    pub fn take(&mut self, rank: WorldRank, number: u64) -> Option<Wait> {
        let mut found = if self.open.is_empty() { None } else { self.open.remove(&number) };
        while let Some(&record @ [of_rank, of_number, ..]) = self.sorted.peek()
            && (of_rank, of_number) <= (rank.0.into(), number)
            && self.error.is_none()
        {
            if of_rank == u64::from(rank.0) {
                let sum = if of_number == number {
                    found.get_or_insert_default()
                } else {
                    self.open.entry(of_number).or_default()
                };
                *sum = sum.plus(Wait::of(record));
            }
            self.error = self.sorted.skip().err();
        }
        found
    }

    pub fn end_rank(&mut self) -> io::Result<()> {
        self.open.clear();
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Wait {
    fn of([_, _, waiting, transfer, waited_for]: Record) -> Self {
        let known = |word| (word != UNKNOWN).then_some(word);
        let waited_for = known(waited_for).map(|rank| WorldRank(rank as u32));
        Self { waiting_ns: known(waiting), transfer_ns: known(transfer), waited_for }
    }

    /// The partner of `longer` stands for both.
    pub fn plus(self, longer: Self) -> Self {
        let sum = |times: [Option<u64>; 2]| times.into_iter().flatten().reduce(u64::saturating_add);
        Self {
            waiting_ns: sum([self.waiting_ns, longer.waiting_ns]),
            transfer_ns: sum([self.transfer_ns, longer.transfer_ns]),
            waited_for: longer.waited_for.or(self.waited_for),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(waiting: u64, transfer_ns: Option<u64>, rank: u32) -> Wait {
        Wait { waiting_ns: Some(waiting), transfer_ns, waited_for: Some(WorldRank(rank)) }
    }

    #[test]
    fn calls_may_end_in_any_order_and_replays_add_up() {
        let (mut notebook, [first, second]) = (Notebook::default(), [1, 2].map(WorldRank));
        notebook.add(second, 4, wait(90, Some(1), 7));
        notebook.add(first, 4, wait(5, Some(5), 0));
        notebook.add(second, 6, wait(20, None, 3));
        notebook.add(second, 4, wait(10, Some(2), 8));
        let mut reader = notebook.finish().unwrap().read(&(first..=second)).unwrap();
        assert_eq!(reader.take(first, 3), None);
        reader.end_rank().unwrap();
        assert_eq!(reader.take(second, 6), Some(wait(20, None, 3)));
        assert_eq!(reader.take(second, 5), None);
        assert_eq!(reader.take(second, 4), Some(wait(100, Some(3), 7)));
    }
}
