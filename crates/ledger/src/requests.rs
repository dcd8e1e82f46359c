//! The requests and matched messages that a process holds.

use crate::transfer::Transfer;
use rankscope_format::event::{CommId, Token};
use rankscope_format::table::{Key, Table};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// Requests share a handle only if they were complete from the start. A program may never wait
/// for those, so the oldest is taken as ended when there are more than this.
const SHARING_ONE_HANDLE: usize = 8192;
/// How far from either end of a queue a request is looked for. Programs wait in order or in
/// reverse, and a full search would make the rest quadratic.
const SEARCHED: usize = 32;
const EMPTY_QUEUES_KEPT: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub token: Token,
    pub transfer: Transfer,
    pub persistent: bool,
    /// False for a persistent request between its end and its next start.
    pub active: bool,
}

/// The requests that have one handle.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub(crate) oldest: Option<Request>,
    pub(crate) younger: VecDeque<Request>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub value: u64,
}

impl Key for Handle {
    #[inline(always)]
    fn hint(&self) -> u8 {
        (self.value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Requests {
    /// MPI reuses its handles, so an empty queue is kept for the next request.
    pub(crate) queues: Table<Handle, Queue>,
    /// How many queues the last sweep found in use.
    pub(crate) swept_to: usize,
    /// What matched probes have taken, by the message's handle.
    pub matched: FxHashMap<u64, Transfer>,
}

impl Requests {
    /// Returns a request that had to make way.
    #[inline(always)]
    pub fn add(&mut self, request: Request) -> Option<Request> {
        if self.queues.entries().len() > self.swept_to.saturating_mul(2).max(EMPTY_QUEUES_KEPT) {
            self.sweep();
        }
        let (_, queue) = self.queues.find(Handle { value: request.token.handle() }, Queue::default);
        // An inactive request whose handle is given out again was freed unnoticed, as after an error.
        if queue.oldest.as_ref().is_none_or(|oldest| !oldest.active) {
            queue.oldest = Some(request);
            return None;
        }
        queue.younger.push_back(request);
        if queue.younger.len() > SHARING_ONE_HANDLE { queue.pop_oldest() } else { None }
    }

    /// Removes the request that `token` means: the one from the same variable, else the oldest.
    #[inline(always)]
    pub fn take(&mut self, token: Token) -> Option<Request> {
        let queue = self.queues.get(Handle { value: token.handle() })?;
        if queue.younger.is_empty() { queue.oldest.take() } else { queue.take_among_several(token) }
    }

    #[cold]
    fn sweep(&mut self) {
        let in_use = self.queues.take().into_iter().filter(|(_, queue)| queue.oldest.is_some());
        for (handle, queue) in in_use {
            self.queues.find(handle, || queue);
        }
        self.swept_to = self.queues.entries().len();
    }

    /// Removes the active requests, oldest first. Persistent ones stay behind, inactive.
    pub fn take_active(&mut self) -> Vec<Transfer> {
        let mut active = Vec::from_iter(self.matched.drain().map(|(_, transfer)| transfer));
        for request in self.queues.take().iter().flat_map(|(_, queue)| queue.iter()) {
            active.extend(request.active.then_some(request.transfer));
            if request.persistent {
                self.add(Request { active: false, ..*request });
            }
        }
        active.sort_by_key(|transfer| transfer.order);
        active
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.queues.entries().iter().flat_map(|(_, queue)| queue.iter())
    }

    pub fn change_transfers(&mut self, change: impl Fn(&mut Transfer)) {
        for (handle, mut queue) in self.queues.take() {
            let requests = queue.oldest.iter_mut().chain(&mut queue.younger);
            requests.for_each(|request| change(&mut request.transfer));
            self.queues.find(handle, || queue);
        }
    }

    pub fn comms(&self) -> impl Iterator<Item = CommId> {
        self.iter().map(|request| &request.transfer).chain(self.matched.values()).map(|t| t.comm)
    }
}

impl Queue {
    fn iter(&self) -> impl Iterator<Item = &Request> {
        self.oldest.iter().chain(&self.younger)
    }

    fn pop_oldest(&mut self) -> Option<Request> {
        std::mem::replace(&mut self.oldest, self.younger.pop_front())
    }

    fn take_among_several(&mut self, token: Token) -> Option<Request> {
        if self.oldest.as_ref().is_some_and(|oldest| oldest.token == token) {
            return self.pop_oldest();
        }
        let places = 0..self.younger.len();
        let mut ends = places.clone().take(SEARCHED).chain(places.rev().take(SEARCHED));
        match ends.find(|&at| self.younger[at].token == token) {
            Some(at) => self.younger.remove(at),
            None => self.pop_oldest(),
        }
    }
}
