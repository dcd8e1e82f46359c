//! `--nccl-detail`: each channel's share of an operation, as NCCL tells the plugin.
//!
//! NCCL finds a channel's times by counting its work, once on the GPU and once on the host. After a
//! send to self and in some graphs the counts differ, and it gives an earlier operation's times. So a
//! span is recorded only if it lies between the stamps of its own call's operation.

use crate::log::ThreadLane;
use crate::process::lock;
use rankscope_format::activity::{ChannelSpan, Finished, GpuTime};
use rankscope_format::event::CommId;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How many spans wait for their operations' ends, and the other way round.
const MOST_WAITING: usize = 1 << 12;

#[derive(Default)]
pub struct Channels {
    is_wanted: AtomicBool,
    table: Mutex<Table>,
}

/// Each entry has its call's ticket.
#[derive(Default)]
struct Table {
    last_id: u64,
    open: FxHashMap<u64, (u64, ChannelSpan)>,
    spans: VecDeque<(u64, ChannelSpan)>,
    finished: VecDeque<(u64, Finished)>,
}

impl Channels {
    pub fn turn_on(&self) {
        self.is_wanted.store(true, Relaxed);
    }

    /// Returns the id for [`Self::stop`].
    pub fn start(&self, ticket: u64, comm: CommId, channel: u8, start: GpuTime) -> u64 {
        let span = ChannelSpan { start, channel: channel.into(), comm, ..ChannelSpan::default() };
        let table = &mut *lock(&self.table);
        table.last_id += 1;
        table.open.insert(table.last_id, (ticket, span));
        table.last_id
    }

    pub fn stop(&self, lane: &mut ThreadLane, id: u64, end: GpuTime) -> Option<()> {
        let mut table = lock(&self.table);
        let (ticket, span) = table.open.remove(&id)?;
        let span = (ticket, ChannelSpan { duration: end.0.checked_sub(span.start.0)?, ..span });
        let Some(span) = table.finished.iter().rev().find_map(|&it| within(span, it)) else {
            push(&mut table.spans, span);
            return None;
        };
        drop(table);
        lane.activity(span);
        Some(())
    }

    pub(super) fn finished(&self, lane: &mut ThreadLane, ticket: u64, finished: Finished) {
        if !self.is_wanted.load(Relaxed) {
            return;
        }
        let (mut table, mut own) = (lock(&self.table), Vec::new());
        table
            .spans
            .retain(|&span| within(span, (ticket, finished)).map(|it| own.push(it)).is_none());
        push(&mut table.finished, (ticket, finished));
        drop(table);
        own.into_iter().for_each(|span| lane.activity(span));
    }
}

fn within((ticket, span): (u64, ChannelSpan), (of, whole): (u64, Finished)) -> Option<ChannelSpan> {
    let offset = span.start.0.checked_sub(whole.start.0).filter(|_| ticket == of)?;
    (offset.saturating_add(span.duration) <= whole.duration)
        .then_some(ChannelSpan { operation: whole.operation, ..span })
}

fn push<T>(waiting: &mut VecDeque<T>, item: T) {
    if waiting.len() == MOST_WAITING {
        waiting.pop_front();
    }
    waiting.push_back(item);
}
