//! Slices that wait to be drawn, the earliest first.

use super::Slice;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Queue<'a> {
    slices: BTreeMap<(u64, bool, Reverse<u64>, u64), Box<Slice<'a>>>,
    added: u64,
}

impl<'a> Queue<'a> {
    /// Of two that begin together, an empty one comes first, and else the one around the other.
    /// With equal times, that is the one that ended later in the log.
    pub fn add(&mut self, slice: Box<Slice<'a>>) {
        self.added += 1;
        let has_length = slice.end > slice.begin;
        let turn = if has_length { !self.added } else { self.added };
        self.slices.insert((slice.begin, has_length, Reverse(slice.end), turn), slice);
    }

    pub fn next_begin(&self) -> Option<u64> {
        self.slices.first_key_value().map(|(key, _)| key.0)
    }

    pub fn take_if(&mut self, is_due: impl Fn(&Slice) -> bool) -> Option<Box<Slice<'a>>> {
        self.slices.first_entry().filter(|first| is_due(first.get())).map(|first| first.remove())
    }
}
