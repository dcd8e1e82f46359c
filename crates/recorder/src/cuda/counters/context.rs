//! What is kept for each CUDA context.

use super::bench::Bench;
use super::flight::{Flight, Obstacle};
use super::gate::{Gate, Shut};
use crate::process::lock;
use rankscope_vendor::nvidia::counters::{Stream, Streams};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Watched {
    pub gate: Arc<Gate>,
    pub flight: Mutex<Flight>,
    /// Taken only while the gate is shut.
    pub bench: Mutex<Option<Bench>>,
    /// How often another process had the counters.
    pub refusals: AtomicU32,
    is_retired: AtomicBool,
}

impl Watched {
    /// Shuts the gate once the context is idle, for a kernel that is about to go into `stream`.
    pub fn when_idle(
        &self,
        streams: &Streams,
        stream: Stream,
        deadline: Instant,
    ) -> Result<Shut, Obstacle> {
        loop {
            let shut = self.gate.shut(deadline).ok_or(Obstacle::Work)?;
            let mut flight = lock(&self.flight);
            // Asked first, since communication that ends in between must not seem to outlast it.
            let is_queued = flight.captures == 0 && streams.is_busy(stream);
            let Some(obstacle) = flight.obstacle(streams) else { return Ok(shut) };
            // Communication is outwaited only by a kernel that could not have started yet anyway.
            let may_wait = obstacle == Obstacle::Work || is_queued;
            if !may_wait || flight.is_outwaited() {
                return Err(obstacle);
            }
            if Instant::now() >= deadline {
                flight.give_up_waiting();
                return Err(obstacle);
            }
            // What is in flight may need a launch from another thread.
            drop((flight, shut));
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
        if let Some(bench) = lock(&self.bench).as_mut().filter(|bench| bench.has_meter()) {
            // Since its retirement, its work has not been marked.
            if self.is_retired() || lock(&self.flight).obstacle(streams).is_some() {
                return;
            }
            bench.release();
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
