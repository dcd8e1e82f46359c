//! The requests and matched messages that a process holds.

use super::transfer::Transfer;
use crate::event::{CommId, Token};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

/// Requests share a handle only if they were complete from the start. A program may never wait
/// for those, so the oldest is taken as ended when there are more than this.
const SHARING_ONE_HANDLE: usize = 8192;
/// How far from either end of a queue a request is looked for. Programs wait in order or in
/// reverse, and a full search would make the rest quadratic.
const SEARCHED: usize = 32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub token: Token,
    pub transfer: Transfer,
    pub persistent: bool,
    /// False for a persistent request between its end and its next start.
    pub active: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Requests {
    /// For each handle, the oldest request that has it.
    oldest: FxHashMap<u64, Request>,
    younger: FxHashMap<u64, VecDeque<Request>>,
    /// What matched probes have taken, by the message's handle.
    pub matched: FxHashMap<u64, Transfer>,
}

impl Requests {
    /// Returns a request that had to make way.
    #[inline]
    pub fn add(&mut self, request: Request) -> Option<Request> {
        match self.oldest.entry(request.token.handle()) {
            Entry::Vacant(place) => {
                place.insert(request);
                None
            }
            Entry::Occupied(mut oldest) => {
                let queue = self.younger.entry(request.token.handle()).or_default();
                queue.push_back(request);
                (queue.len() > SHARING_ONE_HANDLE)
                    .then(|| Some(oldest.insert(queue.pop_front()?)))?
            }
        }
    }

    /// Removes the request that `token` means: the one from the same variable, else the oldest.
    #[inline]
    pub fn take(&mut self, token: Token) -> Option<Request> {
        let Entry::Occupied(mut oldest) = self.oldest.entry(token.handle()) else { return None };
        let Some(queue) = self.younger.get_mut(&token.handle()).filter(|queue| !queue.is_empty())
        else {
            return Some(oldest.remove());
        };
        if oldest.get().token != token {
            let mut ends =
                (0..queue.len()).take(SEARCHED).chain((0..queue.len()).rev().take(SEARCHED));
            if let Some(at) = ends.find(|&at| queue[at].token == token) {
                return queue.remove(at);
            }
        }
        Some(oldest.insert(queue.pop_front()?))
    }

    /// Removes the active requests, oldest first. Persistent ones stay behind, inactive.
    pub fn take_active(&mut self) -> Vec<Transfer> {
        let younger = self.younger.drain().flat_map(|(_, queue)| queue);
        let all = self.oldest.values().copied().chain(younger);
        let mut active: Vec<_> = all.filter(|r| r.active).map(|r| r.transfer).collect();
        active.extend(self.matched.drain().map(|(_, transfer)| transfer));
        active.sort_by_key(|transfer| transfer.order);
        self.oldest.retain(|_, request| {
            request.active = false;
            request.persistent
        });
        active
    }

    pub fn comms(&self) -> impl Iterator<Item = CommId> {
        let requests = self.oldest.values().chain(self.younger.values().flatten());
        requests.map(|request| &request.transfer).chain(self.matched.values()).map(|t| t.comm)
    }
}
