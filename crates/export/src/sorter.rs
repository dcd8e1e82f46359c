//! Sorts more records than memory should hold, through a temporary file.

use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use zerocopy::IntoBytes;

pub type Record = [u64; 5];

const SIZE: usize = size_of::<Record>();
const IN_RUN: usize = if cfg!(test) { 16 } else { 1 << 18 };
const AT_ONCE: usize = if cfg!(test) { 3 } else { 1 << 10 };

/// Records with one first word come nearly in order, so each is put in its place among the last so many.
const NEAR: usize = 16;

#[derive(Default)]
pub struct Sorter {
    /// By their first word.
    held: FxHashMap<u64, Vec<Record>>,
    count: usize,
    file: Option<File>,
    /// Where each sorted run is in the file.
    runs: Vec<Range<u64>>,
    /// Records come from code that cannot fail.
    error: Option<io::Error>,
}

/// All the records, which several threads may read at once.
pub struct SortedRuns {
    file: Option<Arc<File>>,
    in_file: Vec<Range<u64>>,
    in_memory: Vec<Record>,
}

pub struct Sorted {
    file: Option<Arc<File>>,
    /// What is left of each run: in the file, and in memory with the next record last.
    runs: Vec<(Range<u64>, Vec<Record>)>,
    heads: BinaryHeap<Reverse<(Record, usize)>>,
}

impl Sorter {
    #[inline]
    pub fn add(&mut self, record: Record) {
        let alike = self.held.entry(record[0]).or_default();
        let is_later = |other: &&Record| (other[1], other[2]) > (record[1], record[2]);
        alike.insert(
            alike.len() - alike.iter().rev().take(NEAR).take_while(is_later).count(),
            record,
        );
        self.count += 1;
        if self.count == IN_RUN {
            let run = self.take_sorted();
            self.error = self.error.take().or_else(|| self.spill(&run).err());
        }
    }

    fn take_sorted(&mut self) -> Vec<Vec<Record>> {
        let mut all = Vec::from_iter(self.held.drain().map(|(_, alike)| alike));
        all.sort_unstable_by_key(|alike| alike[0][0]);
        all.iter_mut().for_each(|alike| alike.sort_unstable());
        self.count = 0;
        all
    }

    fn spill(&mut self, run: &[Vec<Record>]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let mut file = BufWriter::new(file);
        run.iter().try_for_each(|alike| file.write_all(alike.as_bytes()))?;
        file.flush()?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (SIZE * IN_RUN) as u64);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<SortedRuns> {
        let in_memory = self.take_sorted().concat();
        let Self { file, runs, error, .. } = self;
        error.map_or(Ok(()), |error| Err(explained(error)))?;
        Ok(SortedRuns { file: file.map(Arc::new), in_file: runs, in_memory })
    }
}

impl SortedRuns {
    pub fn read_all(&self) -> io::Result<Sorted> {
        self.read(0..u64::MAX)
    }

    /// The records whose first word is in `keys`.
    pub fn read(&self, keys: Range<u64>) -> io::Result<Sorted> {
        let mut runs = Vec::new();
        if let Some(file) = &self.file {
            for run in &self.in_file {
                let find = |key| first_from(key, run.clone(), file).map_err(explained);
                runs.push((find(keys.start)?..find(keys.end)?, Vec::new()));
            }
        }
        let find = |key| self.in_memory.partition_point(|record| record[0] < key);
        let in_memory = &self.in_memory[find(keys.start)..find(keys.end)];
        runs.push((0..0, in_memory.iter().rev().copied().collect()));

        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            heads.extend(next_of(run, &self.file)?.map(|head| Reverse((head, number))));
        }
        Ok(Sorted { file: self.file.clone(), runs, heads })
    }
}

/// Where in the file a run has its first record that begins with `key` or more.
fn first_from(key: u64, mut run: Range<u64>, file: &File) -> io::Result<u64> {
    let (size, mut word) = (SIZE as u64, 0u64);
    while !run.is_empty() {
        let middle = run.start + (run.end - run.start) / size / 2 * size;
        file.read_exact_at(word.as_mut_bytes(), middle)?;
        run = if word < key { middle + size..run.end } else { run.start..middle };
    }
    Ok(run.start)
}

impl Sorted {
    #[inline]
    pub fn peek(&self) -> Option<&Record> {
        self.heads.peek().map(|Reverse((record, _))| record)
    }

    #[inline]
    pub fn skip(&mut self) -> io::Result<()> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(()) };
        match next_of(&mut self.runs[head.0.1], &self.file)? {
            Some(next) => head.0.0 = next,
            None => _ = PeekMut::pop(head),
        }
        Ok(())
    }
}

#[inline]
fn next_of(
    (unread, read): &mut (Range<u64>, Vec<Record>),
    file: &Option<Arc<File>>,
) -> io::Result<Option<Record>> {
    if let Some(file) = file.as_ref().filter(|_| read.is_empty() && !unread.is_empty()) {
        read.resize(AT_ONCE.min((unread.end - unread.start) as usize / SIZE), Record::default());
        file.read_exact_at(read.as_mut_bytes(), unread.start).map_err(explained)?;
        unread.start += (SIZE * read.len()) as u64;
        read.reverse();
    }
    Ok(read.pop())
}

fn explained(error: io::Error) -> io::Error {
    let (folder, cause) = (std::env::temp_dir(), error.kind());
    io::Error::other(format!(
        "waits and messages are sorted in TMPDIR, {}: {cause}",
        folder.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_of_keys_comes_back_in_order() {
        let mut all = Vec::from_iter((0..103).map(|it| [it * 7 % 11, it * 5 % 13, it, 0, 0]));
        let mut sorter = Sorter::default();
        all.iter().for_each(|&record| sorter.add(record));
        let runs = sorter.finish().unwrap();
        all.sort();
        for keys in (0..13).flat_map(|start| (start..13).map(move |end| start..end)) {
            let mut sorted = runs.read(keys.clone()).unwrap();
            for record in all.iter().filter(|record| keys.contains(&record[0])) {
                assert_eq!(sorted.peek(), Some(record));
                sorted.skip().unwrap();
            }
            assert_eq!(sorted.peek(), None);
        }
    }
}
