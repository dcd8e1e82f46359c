//! A rank's communicators, as its log is read.
//!
//! A ledger retires freed communicators once it has many, so the roster lacks those. They are
//! learnt here from their definitions, and kept for as long as they may be in use.

use super::roster::{Glossary, Seat};
use rankscope_format::definition::Comm;
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A request may outlive its communicator. One that outlives this many counts as unplaced.
const FREED_KEPT: usize = 256;

pub struct Seats<'a> {
    glossary: &'a Glossary,
    retired: FxHashMap<CommId, Seat>,
    freed: VecDeque<CommId>,
}

impl<'a> Seats<'a> {
    pub fn new(glossary: &'a Glossary) -> Self {
        Self { glossary, retired: FxHashMap::default(), freed: VecDeque::new() }
    }

    #[inline]
    pub fn get(&self, id: CommId) -> Option<&Seat> {
        self.glossary.seats.get(&id).or_else(|| self.retired.get(&id))
    }

    pub fn define(&mut self, id: CommId, comm: &Comm) {
        if comm.size > 0 && !self.glossary.seats.contains_key(&id) {
            self.retired.insert(id, Seat::retired(comm, self.glossary.host));
        }
    }

    pub fn free(&mut self, id: CommId) {
        self.freed.extend(self.retired.contains_key(&id).then_some(id));
        if self.freed.len() > FREED_KEPT
            && let Some(oldest) = self.freed.pop_front()
        {
            self.retired.remove(&oldest);
        }
    }
}
