//! Collects records, and hands them to a tool in batches on a thread of its own.

use super::Local;
use crate::background;
use crate::process::lock;
use crate::thread;
use rankscope_sdk::abi::{self, Record};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, ptr};

/// How often an idle thread looks whether it is all that keeps the process alive.
const IDLE_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Buffer {
    capacity: usize,
    watermark: usize,
    is_lossless: bool,
    state: Mutex<State>,
    /// For the buffer's thread, and for those that wait for it.
    is_due: Condvar,
    has_moved: Condvar,
}

#[derive(Default)]
struct State {
    records: Vec<Record>,
    dropped: u64,
    /// Flushes, by their number from 1.
    asked: u64,
    done: u64,
    is_closing: bool,
    is_closed: bool,
}

impl Buffer {
    /// None if the options make no sense, or there can be no further thread.
    pub fn start(options: &abi::BufferOptions) -> Option<&'static Self> {
        let &abi::BufferOptions { capacity, watermark, policy, deliver, data, .. } = options;
        let is_sound =
            capacity >= watermark.max(1) && matches!(policy, abi::LOSSLESS | abi::DISCARD);
        let (deliver, data) = (deliver.filter(|_| is_sound)?, data as usize);

        let buffer = &*Box::leak(Box::new(Self {
            capacity,
            watermark: watermark.max(1),
            is_lossless: policy == abi::LOSSLESS,
            ..Self::default()
        }));
        let run = move || {
            Local::with(|local| local.is_delivering.set(true));
            thread::with_state(|_| buffer.serve(deliver, data as abi::Data));
            lock(&buffer.state).is_closed = true;
            buffer.has_moved.notify_all();
        };
        background::spawn("rankscope-tool", run).ok().map(|_| buffer)
    }

    pub fn add(&self, record: Record) {
        let mut state = lock(&self.state);
        if self.is_lossless {
            state = self.wait_while(state, |state| state.records.len() >= self.capacity);
        }
        if state.records.len() >= self.capacity {
            return state.dropped += 1;
        }
        state.records.push(record);
        if state.records.len() == self.watermark {
            self.is_due.notify_one();
        }
    }

    pub fn flush(&self) {
        let mut state = lock(&self.state);
        state.asked += 1;
        let own = state.asked;
        self.is_due.notify_one();
        drop(self.wait_while(state, |state| state.done < own));
    }

    /// Delivers the rest.
    pub fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closing = true;
        self.is_due.notify_one();
        // A delivery may be what has called `exit`.
        let can_wait = !Local::with(|local| local.is_delivering.get());
        drop(self.wait_while(state, |_| can_wait));
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        holds: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited = self.has_moved.wait_while(state, |state| holds(state) && !state.is_closed);
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, deliver: abi::Deliver, data: abi::Data) {
        let (mut batch, mut pointers, mut is_last) = (Vec::new(), Vec::new(), false);
        while !is_last {
            let is_idle = |state: &mut State| {
                state.records.len() < self.watermark
                    && state.done == state.asked
                    && !state.is_closing
            };
            let waited = self.is_due.wait_timeout_while(lock(&self.state), IDLE_CHECK, is_idle);
            let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            is_last = state.is_closing || wait.timed_out() && background::are_last_threads();
            if wait.timed_out() && !is_last {
                continue;
            }
            mem::swap(&mut state.records, &mut batch);
            let (dropped, asked) = (mem::take(&mut state.dropped), state.asked);
            drop(state);
            self.has_moved.notify_all();

            pointers.extend(batch.iter().map(ptr::from_ref));
            if !batch.is_empty() || dropped != 0 {
                // SAFETY: the tool gave this function with this data, and the records outlast it.
                unsafe { deliver(pointers.as_ptr(), pointers.len(), dropped, data) };
            }
            batch.clear();
            pointers.clear();
            if mem::replace(&mut lock(&self.state).done, asked) != asked {
                self.has_moved.notify_all();
            }
        }
    }
}
