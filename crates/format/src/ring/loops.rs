//! A program's loop, as it lies in a lane: the same calls again and again, with any arguments.
//!
//! Its iterations are the rows of a table of words. What is the same in all rows is looked at once,
//! which is what makes packing cheap for the programs that call the most.

use super::AtomicU64;
use super::record::{self, ENTER_WORDS, EXIT_WORDS, STATUS_WORDS};
use crate::event::{Enter, Exit, LaneId, Sink, Status};
use crate::time::LocalTime;
use std::array;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Of one iteration.
pub(crate) const MOST_LOOP_WORDS: usize = 4096;

/// All its calls are outermost, and have nothing inside them but statuses, at the time of their exits.
#[derive(Clone, Copy)]
pub struct Loop<'a> {
    pub(crate) cells: &'a [AtomicU64],
    /// The words of the first iteration, with 0 for each time.
    pub(crate) first: &'a [u64],
    /// For each of those, the bits that differ in any other iteration.
    pub(crate) changing: &'a [u64],
    pub calls: &'a [CallPlace],
    /// Each call's start and end, one iteration after another. They never go back.
    pub times: &'a [[LocalTime; 2]],
}

#[derive(Clone, Copy)]
pub struct Iteration<'a> {
    cells: &'a [AtomicU64],
    calls: &'a [CallPlace],
    times: &'a [[LocalTime; 2]],
}

/// Where a call's records begin within each iteration.
#[derive(Clone, Copy)]
pub struct CallPlace {
    pub(crate) enter: usize,
    statuses: usize,
    pub(crate) exit: usize,
}

#[derive(Clone, Copy)]
pub struct StatusPlace(pub(crate) usize);

impl<'a> Loop<'a> {
    #[inline]
    pub fn iterations(&self) -> impl ExactSizeIterator<Item = Iteration<'a>> + use<'a> {
        let calls = self.calls;
        let rows =
            self.cells.chunks_exact(self.first.len()).zip(self.times.chunks_exact(calls.len()));
        rows.map(move |(cells, times)| Iteration { cells, calls, times })
    }

    pub fn split_last(&self) -> (Self, Self) {
        let (cells, last_cells) = self.cells.split_at(self.cells.len() - self.first.len());
        let (times, last_times) = self.times.split_at(self.times.len() - self.calls.len());
        (Self { cells, times, ..*self }, Self { cells: last_cells, times: last_times, ..*self })
    }
}

/// The records that it gives have no times.
impl Iteration<'_> {
    #[inline(always)]
    pub fn enter(&self, call: CallPlace) -> Enter {
        Enter::from_words(self.read(call.enter), LocalTime::ZERO)
    }

    #[inline(always)]
    pub fn status(&self, place: StatusPlace) -> Status {
        Status::from_words(self.read(place.0), LocalTime::ZERO)
    }

    #[inline(always)]
    pub fn exit(&self, call: CallPlace) -> Exit {
        Exit::from_words(self.read(call.exit), LocalTime::ZERO)
    }

    #[inline(always)]
    pub fn arguments<'s>(&self, call: CallPlace, scratch: &'s mut Vec<u64>) -> &'s [u64] {
        scratch.clear();
        scratch.extend(self.cells[call.arguments()].iter().map(|cell| cell.load(Relaxed)));
        scratch
    }

    #[inline(always)]
    fn read<const N: usize>(&self, at: usize) -> [u64; N] {
        let cells = &self.cells[at..at + N];
        array::from_fn(|word| cells[word].load(Relaxed))
    }

    #[inline(always)]
    pub fn play(&self, lane: LaneId, sink: &mut (impl Sink + ?Sized), scratch: &mut Vec<u64>) {
        for (&call, &[start, time]) in self.calls.iter().zip(self.times) {
            let (enter, exit) =
                (Enter { time: start, ..self.enter(call) }, Exit { time, ..self.exit(call) });
            if call.is_whole() {
                sink.whole_call(lane, &enter, &exit);
            } else {
                sink.enter(lane, &enter, self.arguments(call, scratch));
                call.statuses()
                    .for_each(|at| sink.status(lane, &Status { time, ..self.status(at) }));
                sink.exit(lane, &exit);
            }
        }
    }
}

impl CallPlace {
    /// None unless `words` are nothing but such calls as a loop has.
    pub(crate) fn all_in(words: &[u64]) -> Option<Vec<Self>> {
        let (mut calls, mut enter) = (Vec::new(), 0);
        let is =
            |at: usize, kind, length| words.get(at).is_some_and(|&it| record::is(it, kind, length));
        while let Some(&header) = words.get(enter) {
            let statuses = enter + (record::length(header) as usize).max(ENTER_WORDS);
            let mut exit = statuses;
            while is(exit, record::STATUS, STATUS_WORDS) {
                exit += STATUS_WORDS;
            }
            let is_call = is(enter, record::ENTER, statuses - enter)
                && is(exit, record::EXIT, EXIT_WORDS)
                && (record::depth(header), record::depth(words[exit])) == (0, 0);
            calls.push(is_call.then_some(Self { enter, statuses, exit })?);
            enter = exit + EXIT_WORDS;
        }
        (enter == words.len() && enter > 0).then_some(calls)
    }

    /// See [`Sink::whole_call`].
    #[inline(always)]
    pub fn is_whole(self) -> bool {
        self.exit == self.enter + ENTER_WORDS
    }

    #[inline(always)]
    pub fn has_arguments(self) -> bool {
        !self.arguments().is_empty()
    }

    #[inline(always)]
    pub(crate) fn arguments(self) -> Range<usize> {
        self.enter + ENTER_WORDS..self.statuses
    }

    #[inline(always)]
    pub fn statuses(self) -> impl Iterator<Item = StatusPlace> {
        (self.statuses..self.exit).step_by(STATUS_WORDS).map(StatusPlace)
    }

    /// Where each of its records begins.
    pub(crate) fn records(self) -> impl Iterator<Item = usize> {
        [self.enter, self.exit].into_iter().chain(self.statuses().map(|it| it.0))
    }
}
