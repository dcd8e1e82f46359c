//! A rank's communicators, as its log is read.
//!
//! A ledger retires freed communicators once it has many, so the global definitions lack those. They are
//! learnt here from their definitions, and kept for as long as they may be in use.

use super::comm_view::CommView;
use super::definitions::LocalIdMap;
use rankscope_format::definition::Comm;
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A request may outlive its communicator. One that outlives this many counts as unplaced.
const FREED_KEPT: usize = 256;

pub struct CommViews<'a> {
    ids: &'a LocalIdMap,
    retired: FxHashMap<CommId, CommView>,
    freed: VecDeque<CommId>,
}

impl<'a> CommViews<'a> {
    pub fn new(ids: &'a LocalIdMap) -> Self {
        Self { ids, retired: FxHashMap::default(), freed: VecDeque::new() }
    }

    #[inline]
    pub fn get(&self, id: CommId) -> Option<&CommView> {
        self.ids.comms.get(&id).or_else(|| self.retired.get(&id))
    }

    pub fn define(&mut self, id: CommId, comm: &Comm) {
        if comm.size > 0 && !self.ids.comms.contains_key(&id) {
            self.retired.insert(id, CommView::retired(comm, self.ids.groups.start));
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
