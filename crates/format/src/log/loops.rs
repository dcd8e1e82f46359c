//! How a batch holds a [`Loop`]: both directions.
//!
//! The shapes have its first iteration as the ring has it, and the bits of those words that ever change.
//! The values have the changes, one column after another, so that LZ4 finds columns that repeat
//! themselves or each other. The times have two for each call.

use super::Malformed;
use super::varint::{Reader, Writer, zigzag};
use crate::event::{Enter, Exit, LaneId, Sink, Status};
use crate::ring::{CallPlace, Loop, MOST_LOOP_WORDS};
use crate::time::LocalTime;
use std::sync::atomic::Ordering::Relaxed;

/// The part of a word that changes. A peer and a tag share a word, so each half is a column of its own.
#[derive(Clone, Copy)]
struct Column {
    word: usize,
    /// From the lowest bit that changes to the end of its half.
    mask: u64,
}

impl Column {
    fn all_in(word: usize, changing: u64) -> impl Iterator<Item = Self> {
        let halves = [u64::from(u32::MAX), u64::MAX << 32].into_iter();
        halves.filter(move |half| half & changing != 0).map(move |half| Self {
            word,
            mask: half & u64::MAX << (half & changing).trailing_zeros(),
        })
    }

    #[inline(always)]
    fn get(self, word: u64) -> u64 {
        (word & self.mask) >> self.mask.trailing_zeros()
    }

    #[inline(always)]
    fn set(self, word: &mut u64, value: u64) {
        *word = *word & !self.mask | value << self.mask.trailing_zeros() & self.mask;
    }
}

/// `time` is that of the last event, and is no later than the loop's start.
#[inline(never)]
pub fn encode(calls: &Loop, [shapes, values, times]: [&mut Writer; 3], time: &mut u64) {
    let period = calls.first.len();
    shapes.put(calls.iterations().len() as u64);
    shapes.put(period as u64);
    for (word, (&first, &changing)) in calls.first.iter().zip(calls.changing).enumerate() {
        shapes.put(first);
        shapes.put(changing);
        for column in Column::all_in(word, changing) {
            let (start, mut last) = (values.bytes().len(), column.get(first));
            values.put_all(calls.cells.chunks_exact(period).skip(1).map(|row| {
                let value = column.get(row[word].load(Relaxed));
                zigzag(value.wrapping_sub(std::mem::replace(&mut last, value)) as i64)
            }));
            shapes.put((values.bytes().len() - start) as u64);
        }
    }
    let mut latest = *time;
    let all = calls.times.as_flattened().iter();
    times.put_all(all.map(|it| it.0.wrapping_sub(std::mem::replace(&mut latest, it.0))));
    *time = latest;
}

/// A loop that is being decoded.
pub struct Unroller {
    /// Those of the current iteration.
    words: Vec<u64>,
    calls: Vec<CallPlace>,
    /// Each with the changes that are yet to come.
    columns: Vec<(Column, Reader)>,
    further_iterations: u64,
    call: usize,
    /// How many of that call's records have been read.
    records: usize,
}

impl Unroller {
    pub fn begin(shapes: &mut Reader, values: &mut Reader) -> Result<Self, Malformed> {
        let further_iterations = shapes.get()?.checked_sub(1).ok_or(Malformed)?;
        let period = Some(shapes.get()? as usize).filter(|&it| it <= MOST_LOOP_WORDS);
        let (mut words, mut columns) = (Vec::new(), Vec::new());
        for word in 0..period.ok_or(Malformed)? {
            words.push(shapes.get()?);
            for column in Column::all_in(word, shapes.get()?) {
                let changes =
                    values.rest().get(..shapes.get()? as usize).ok_or(Malformed)?.to_vec();
                values.skip(changes.len());
                columns.push((column, Reader::new(changes)));
            }
        }
        let calls = CallPlace::all_in(&words).ok_or(Malformed)?;
        Ok(Self { words, calls, columns, further_iterations, call: 0, records: 0 })
    }

    /// Reads one event, or the two of a whole call. Returns whether there are more.
    #[inline(always)]
    pub fn read_one(
        &mut self,
        times: &mut Reader,
        lane: LaneId,
        time: &mut u64,
        sink: &mut impl Sink,
    ) -> Result<bool, Malformed> {
        let (call, words) = (self.calls[self.call], &self.words);
        // The first status, or else the exit, brings the time of the call's end.
        if self.records < 2 {
            *time = time.wrapping_add(times.get()?);
        }
        self.records += 1;
        if self.records == 1 {
            let enter = Enter::in_words(&words[call.enter..], LocalTime(*time));
            if !call.is_whole() {
                sink.enter(lane, &enter, &words[call.arguments()]);
                return Ok(true);
            }
            *time = time.wrapping_add(times.get()?);
            sink.whole_call(lane, &enter, &Exit::in_words(&words[call.exit..], LocalTime(*time)));
        } else if let Some(status) = call.statuses().nth(self.records - 2) {
            sink.status(lane, &Status::in_words(&words[status.0..], LocalTime(*time)));
            return Ok(true);
        } else {
            sink.exit(lane, &Exit::in_words(&words[call.exit..], LocalTime(*time)));
        }
        (self.call, self.records) = (self.call + 1, 0);
        if self.call < self.calls.len() { Ok(true) } else { self.next_iteration() }
    }

    fn next_iteration(&mut self) -> Result<bool, Malformed> {
        let Some(further) = self.further_iterations.checked_sub(1) else { return Ok(false) };
        (self.further_iterations, self.call) = (further, 0);
        for (column, changes) in &mut self.columns {
            let mut value = column.get(self.words[column.word]);
            changes.get_change(&mut value)?;
            column.set(&mut self.words[column.word], value);
        }
        Ok(true)
    }
}
