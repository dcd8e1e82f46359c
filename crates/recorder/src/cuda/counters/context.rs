//! What is kept for each CUDA context.

use super::gate::{Exclusive, Gate};
use super::pending::{Obstacle, PendingWork};
use super::session::CounterSession;
use crate::process::lock;
use rankscope_vendor::nvidia::counters::{Stream, Streams};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct ContextState {
    pub gate: Arc<Gate>,
    pub pending: Mutex<PendingWork>,
    /// Taken only while the gate is shut.
    pub session: Mutex<Option<CounterSession>>,
    /// How often another process had the counters.
    pub refusals: AtomicU32,
    is_retired: AtomicBool,
}

impl ContextState {
    /// Shuts the gate once the context is idle, for a kernel that is about to go into `stream`.
    pub fn when_idle(
        &self,
        streams: &Streams,
        stream: Stream,
        deadline: Instant,
    ) -> Result<Exclusive, Obstacle> {
        loop {
            let shut = self.gate.shut(deadline).ok_or(Obstacle::Work)?;
            let mut pending = lock(&self.pending);
            // Asked first, since communication that ends in between must not seem to outlast it.
            let is_queued = pending.captures == 0 && streams.is_busy(stream);
            let Some(obstacle) = pending.obstacle(streams) else { return Ok(shut) };
            // Communication is waited for only by a kernel that could not have started yet anyway.
            let may_wait = obstacle == Obstacle::Work || is_queued;
            if !may_wait || pending.has_timed_out() {
                return Err(obstacle);
            }
            if Instant::now() >= deadline {
                pending.give_up_waiting();
                return Err(obstacle);
            }
            // What is in flight may need a launch from another thread.
            drop((pending, shut));
            std::thread::sleep(POLL);
        }
    }

    /// Nothing more is measured here, so its work need not be followed either.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// Gives the counters back and retires, unless that would mean waiting for work in flight.
    pub fn give_back(&self, streams: &Streams, deadline: Instant) {
        let Some(_shut) = self.gate.shut(deadline) else { return };
        if let Some(session) = lock(&self.session).as_mut().filter(|session| session.has_meter()) {
            // Since its retirement, its work has not been marked.
            if self.is_retired() || lock(&self.pending).obstacle(streams).is_some() {
                return;
            }
            session.release();
        }
        self.retire();
    }

    /// Retires, and keeps the counters if work is still in flight at the deadline.
    pub fn close(&self, streams: &Streams, deadline: Instant) {
        self.give_back(streams, deadline);
        while !self.is_retired() && Instant::now() < deadline {
            std::thread::sleep(POLL);
            self.give_back(streams, deadline);
        }
        self.retire();
    }
}
