//! Slices that wait to be drawn, the earliest first.

use super::Slice;
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

type Key = (u64, bool, Reverse<u64>, u64);

#[derive(Default)]
pub struct Queue<'a> {
    /// Most come in order, and need no tree.
    in_order: VecDeque<(Key, Slice<'a>)>,
    others: BTreeMap<Key, Box<Slice<'a>>>,
    added: u64,
}

impl<'a> Queue<'a> {
    /// Of two that begin together, an empty one comes first, and else the one around the other.
    /// With equal times, that is the one that ended later in the log.
    #[inline]
    pub fn add(&mut self, slice: Slice<'a>) {
        self.added += 1;
        let has_length = slice.end > slice.begin;
        let turn = if has_length { !self.added } else { self.added };
        let key = (slice.begin, has_length, Reverse(slice.end), turn);
        match self.in_order.back() {
            Some((last, _)) if key < *last => _ = self.others.insert(key, Box::new(slice)),
            _ => self.in_order.push_back((key, slice)),
        }
    }

    pub fn next_begin(&self) -> Option<u64> {
        let front = self.in_order.front().map(|(key, _)| key);
        front.into_iter().chain(self.others.keys().next()).map(|key| key.0).min()
    }

    #[inline]
    pub fn take_if(&mut self, is_due: impl Fn(&Slice) -> bool) -> Option<Slice<'a>> {
        let front = self.in_order.front();
        let other = self.others.first_entry();
        match other.filter(|other| front.is_none_or(|(key, _)| other.key() < key)) {
            Some(other) => is_due(other.get()).then(|| *other.remove()),
            None => self.in_order.pop_front_if(|(_, slice)| is_due(slice)).map(|(_, slice)| slice),
        }
    }
}
