//! The steps by which a proxy thread moves an operation's data to or from the network.

use super::abi::{ProxyOp, state};
use super::handle::Handle;
use crate::log::ThreadLane;
use crate::process::lock;
use rankscope_format::activity::{ProxyCount, ProxyStep};
use rankscope_format::clock::now;
use rankscope_format::event::CommId;
use rankscope_format::rank::CommRank;
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use std::ffi::c_int;
use std::sync::Mutex;

#[derive(Default)]
pub struct Steps(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_id: u64,
    /// A transfer is one channel's traffic with one peer. It is kept as a step that has no start.
    open: FxHashMap<u64, Open>,
    /// By communicator, peer and direction. With whether it has changed since it was recorded.
    counts: FxHashMap<(CommId, CommRank, bool), (u64, bool)>,
}

#[derive(Clone, Copy)]
struct Open {
    step: ProxyStep,
    /// When its second and its third wait began.
    marks: [Option<LocalTime>; 2],
}

impl Table {
    fn add(&mut self, step: ProxyStep) -> Handle {
        self.last_id += 1;
        self.open.insert(self.last_id, Open { step, marks: [None; 2] });
        Handle::Proxy(self.last_id)
    }
}

impl Steps {
    pub fn start_transfer(&self, comm: CommId, operation: u64, event: &ProxyOp) -> Handle {
        let (channel, peer, is_send) =
            (event.channel.into(), CommRank(event.peer), event.is_send != 0);
        let transfer =
            ProxyStep { operation, channel, comm, peer, is_send, ..ProxyStep::default() };
        lock(&self.0).add(transfer)
    }

    pub fn start_step(&self, transfer: u64, step: u32) -> Option<Handle> {
        let mut table = lock(&self.0);
        let transfer = table.open.get(&transfer)?.step;
        Some(table.add(ProxyStep { step, start: now(), ..transfer }))
    }

    pub fn advance(&self, id: u64, state: c_int, bytes: u64) {
        let mark = match state {
            state::SEND_PEER_WAIT | state::RECV_FLUSH_WAIT => 0,
            state::SEND_WAIT | state::RECV_GPU_WAIT => 1,
            _ => return,
        };
        let Table { open, counts, .. } = &mut *lock(&self.0);
        let Some(Open { step, marks }) = open.get_mut(&id) else { return };
        // NCCL repeats a state for as long as it waits in it.
        if marks[mark].is_none() && [state::SEND_WAIT, state::RECV_FLUSH_WAIT].contains(&state) {
            let count = counts.entry((step.comm, step.peer, step.is_send)).or_default();
            *count = (count.0 + 1, true);
        }
        marks[mark].get_or_insert_with(now);
        step.bytes = bytes;
    }

    /// A step is recorded when it ends, so only these tell of one that never does.
    pub fn record_counts(&self, lane: &mut ThreadLane) {
        let mut changed = Vec::new();
        for (&(comm, peer, is_send), (steps, is_new)) in &mut lock(&self.0).counts {
            changed.extend(std::mem::take(is_new).then_some(ProxyCount {
                steps: *steps,
                comm,
                peer,
                is_send,
            }));
        }
        changed.into_iter().for_each(|count| lane.activity(count));
    }

    pub fn stop(&self, lane: &mut ThreadLane, id: u64) {
        let open = lock(&self.0).open.remove(&id);
        if let Some(Open { step, marks }) = open.filter(|open| open.step.start != LocalTime::ZERO) {
            let end = now();
            let third = marks[1].unwrap_or(end);
            let second = marks[0].unwrap_or(third).min(third);
            let (first_wait, second_wait) = (second.since(step.start), third.since(second));
            let third_wait = end.since(third);
            lane.activity(ProxyStep { first_wait, second_wait, third_wait, ..step });
        }
    }
}
