//! Sorts more records than memory should hold, through a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use zerocopy::IntoBytes;

pub type Record = [u64; 5];

const SIZE: usize = size_of::<Record>();
const IN_RUN: usize = if cfg!(test) { 16 } else { 1 << 18 };
const AT_ONCE: usize = if cfg!(test) { 3 } else { 1 << 10 };

#[derive(Default)]
pub struct Sorter {
    held: Vec<Record>,
    file: Option<File>,
    /// Where each sorted run is in the file.
    runs: Vec<Range<u64>>,
    /// Records come from code that cannot fail.
    error: Option<io::Error>,
}

pub struct Sorted {
    file: Option<File>,
    /// What is left of each run: in the file, and in memory with the next record last.
    runs: Vec<(Range<u64>, Vec<Record>)>,
    heads: BinaryHeap<Reverse<(Record, usize)>>,
}

impl Sorter {
    #[inline]
    pub fn add(&mut self, record: Record) {
        self.held.push(record);
        if self.held.len() == IN_RUN {
            self.error = self.error.take().or_else(|| self.spill().err());
            self.held.clear();
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.held.sort_unstable();
        file.write_all(self.held.as_bytes())?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (SIZE * self.held.len()) as u64);
        Ok(())
    }

    pub fn finish(self) -> io::Result<Sorted> {
        let Self { mut held, file, runs, error } = self;
        error.map_or(Ok(()), |error| Err(explained(error)))?;
        held.sort_unstable_by(|a, b| b.cmp(a));
        let mut runs =
            Vec::from_iter(runs.into_iter().map(|run| (run, Vec::new())).chain([(0..0, held)]));
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            heads.extend(next_of(run, &file)?.map(|head| Reverse((head, number))));
        }
        Ok(Sorted { file, runs, heads })
    }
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
    file: &Option<File>,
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
    io::Error::other(format!("messages are sorted in TMPDIR, {}: {cause}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_in_order_from_memory_and_from_the_file() {
        for count in [0, 1, IN_RUN - 1, IN_RUN, 10 * IN_RUN + AT_ONCE + 1] {
            let scrambled = |index: usize| Record::default().map(|_| (index * 7919 % 101) as u64);
            let mut records = Vec::from_iter((0..count).map(scrambled));
            let mut sorter = Sorter::default();
            records.iter().for_each(|&record| sorter.add(record));
            let (mut sorted, mut found) = (sorter.finish().unwrap(), Vec::new());
            while let Some(&record) = sorted.peek() {
                found.push(record);
                sorted.skip().unwrap();
            }
            records.sort();
            assert_eq!(found, records);
        }
    }
}
