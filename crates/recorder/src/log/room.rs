//! How a thread whose lane is full waits for the writer.
//!
//! It sleeps and does not poll, since many polling threads would keep the writer off their core. A writer
//! that is only short of CPU time is waited for: threads that went on without room would take yet more
//! of it. One that stands still, as on a stalled disk, is not.

use crate::background::EventCount;
use crate::{memory, slow_path, thread};
use rankscope_format::ring::Lane;
use rankscope_format::stat::Stat;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// A waiting thread looks this often at what the writer is doing.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The writer may be kept off its core for good, as by a real-time thread that waits for the caller.
const MOST_CHECKS: u32 = 100;
/// Lanes are spread over these, so that room in one does not wake a thousand threads.
const QUEUES: usize = 509;

pub struct Room {
    queues: [EventCount; QUEUES],
    batches: AtomicU32,
    /// The kernel's id for the writer, or 0 before it runs.
    writer: AtomicU32,
    /// The writer is at work on the ring. If it sleeps there, that is for a lock which a runnable thread holds.
    is_packing: AtomicBool,
}

impl Default for Room {
    fn default() -> Self {
        let (batches, writer, is_packing) = Default::default();
        Self { queues: std::array::from_fn(|_| EventCount::default()), batches, writer, is_packing }
    }
}

impl Room {
    /// Returns what `answer` gives first, or false once it is no use to wait.
    pub fn wait(&self, lane: Lane, mut answer: impl FnMut() -> Option<bool>) -> bool {
        let mut was_blocked = false;
        for _ in 0..MOST_CHECKS {
            let batches = self.batches.load(Relaxed);
            if let Some(has_room) = self.queue_of(lane).wait_for(CHECK_INTERVAL, &mut answer) {
                return has_room;
            }
            let is_blocked = self.batches.load(Relaxed) == batches && self.is_writer_blocked();
            if is_blocked && was_blocked {
                break;
            }
            was_blocked = is_blocked;
        }
        false
    }

    fn is_writer_blocked(&self) -> bool {
        let state = |id| Stat::of(format!("self/task/{id}"))?.field(Stat::STATE);
        match self.writer.load(Relaxed) {
            _ if self.is_packing.load(Relaxed) => memory::is_exhausted(),
            0 => false,
            id => slow_path(|| state(id)).is_some_and(|state: char| state != 'R'),
        }
    }

    fn queue_of(&self, lane: Lane) -> &EventCount {
        &self.queues[lane.address() % QUEUES]
    }

    pub fn register_writer(&self) {
        self.writer.store(thread::id(), Relaxed);
    }

    pub fn while_packing<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_packing.store(true, Relaxed);
        let result = work();
        self.is_packing.store(false, Relaxed);
        result
    }

    /// Hands each lane's words before that position back to its thread.
    pub fn release<'a>(&self, lanes: impl Iterator<Item = (Lane<'a>, u64)>) {
        self.batches.fetch_add(1, Relaxed);
        for (lane, position) in lanes.filter(|(lane, position)| lane.tail() != *position) {
            lane.release(position);
            self.queue_of(lane).notify_all();
        }
    }

    pub fn wake_all(&self) {
        self.queues.iter().for_each(EventCount::notify_all);
    }
}
