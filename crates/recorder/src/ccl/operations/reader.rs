//! Reads the GPUs' stamps, on a thread of its own and whenever the job's threads need them.

use super::Operations;
use super::table::{Record, SeenStamp};
use crate::background::{self, Notify};
use crate::log::ThreadLane;
use crate::process::{Process, lock};
use crate::thread;
use rankscope_format::activity::{ClockReading, GpuTime};
use rankscope_format::clock::now;
use rankscope_format::event::CommId;
use rankscope_format::time::LocalTime;
use rankscope_vendor::stamps::{Next, Ring, RingReader};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, io};

const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// To be woken costs the launching thread a system call, so this waits for a real pause.
const EMPTY_POLLS_BEFORE_IDLE: u32 = 25;
/// Nothing wakes it for a graph's replay.
const IDLE_INTERVAL: Duration = Duration::from_millis(25);
const NS_BETWEEN_POLLS_AT_LAUNCHES: u64 = 20_000_000;
/// Beyond this they are the replays of a capture whose end a nonblocking communicator was never asked for.
const MOST_EARLY: usize = 1 << 12;
/// From a GPU's reading of its timer until the host can see the stamp.
const LONGEST_WRITE_NS: u64 = 5_000;
/// With one of these, a call returns only when its kernel has ended.
const BLOCKING_LAUNCHES: [&str; 3] =
    ["CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL"];

#[derive(Default)]
pub struct Reader {
    /// Held until a poll's records are written, which keeps them in order.
    state: Mutex<State>,
    is_running: AtomicBool,
    launched: Notify,
    next_poll_at_a_launch: AtomicU64,
}

#[derive(Default)]
struct State {
    gpus: Vec<Gpu>,
    /// Stamps that have come before their launch's call has ended.
    early: Vec<SeenStamp>,
    calls_wait: bool,
}

struct Gpu {
    device: u32,
    ring: RingReader,
    tick_ns: u64,
    /// The next stamp had not come by then.
    last_looked: LocalTime,
}

impl Reader {
    pub fn add(&'static self, device: u32, ring: Ring, tick_ns: u64) -> io::Result<()> {
        let mut state = lock(&self.state);
        if !self.is_running() {
            background::spawn("rankscope-nccl", || self.run())?;
            self.is_running.store(true, Relaxed);
        }
        state.calls_wait =
            BLOCKING_LAUNCHES.iter().any(|it| env::var(it).is_ok_and(|it| it != "0"));
        state.gpus.push(Gpu { device, ring: ring.reader(), tick_ns, last_looked: now() });
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    pub fn wake(&self) {
        self.launched.notify();
    }

    fn run(&self) {
        let mut empty_polls = 0;
        loop {
            if empty_polls < EMPTY_POLLS_BEFORE_IDLE {
                std::thread::sleep(POLL_INTERVAL);
            } else if background::are_last_threads() {
                return;
            } else if self.launched.wait(IDLE_INTERVAL) {
                empty_polls = 0;
            }
            let found = thread::record(|process, lane| {
                if empty_polls >= EMPTY_POLLS_BEFORE_IDLE {
                    process.ccl.plugin.proxy.record_counts(lane);
                }
                self.poll(&process.ccl.operations, lane)
            });
            empty_polls = if found == Some(true) { 0 } else { empty_polls.saturating_add(1) };
        }
    }

    /// Returns whether there were any stamps.
    pub fn poll(&self, operations: &Operations, lane: &mut ThreadLane) -> bool {
        lock(&self.state).poll(operations, lane)
    }

    pub fn poll_if_due(&self, operations: &Operations, lane: &mut ThreadLane) {
        let (now, due) = (now().0, &self.next_poll_at_a_launch);
        if now >= due.load(Relaxed)
            && let Ok(mut state) = self.state.try_lock()
        {
            due.store(now + NS_BETWEEN_POLLS_AT_LAUNCHES, Relaxed);
            state.poll(operations, lane);
        }
    }
}

impl State {
    fn poll(&mut self, operations: &Operations, lane: &mut ThreadLane) -> bool {
        let (mut stamps, mut records) = (std::mem::take(&mut self.early), Vec::new());
        let (early, mut has_lost) = (stamps.len(), false);
        for gpu in &mut self.gpus {
            has_lost |= !gpu.read(&mut stamps, &mut records);
        }
        if stamps.is_empty() {
            return false;
        }
        let found = stamps.len() > early;
        let mut table = lock(&operations.table);
        if has_lost {
            table.give_up(&mut records);
        }
        stamps.retain(|&stamp| !table.take(stamp, self.calls_wait, &mut records));
        drop(table);
        stamps.drain(..stamps.len().saturating_sub(MOST_EARLY));
        self.early = stamps;
        if has_lost {
            lane.declare_loss();
            let note =
                "its GPU ran NCCL operations faster than rankscope was given time to read them";
            Process::get().note(note.into());
        }
        for record in records {
            if let Record::Finished(finished, ticket) = record {
                operations.channels.finished(lane, ticket, finished);
            }
            record.write(lane);
        }
        found
    }
}

impl Gpu {
    /// Returns false if stamps have been lost.
    fn read(&mut self, stamps: &mut Vec<SeenStamp>, records: &mut Vec<Record>) -> bool {
        let (first, looked, mut is_whole) = (stamps.len(), now(), true);
        for next in &mut self.ring {
            match next {
                Next::Stamp(stamp) => {
                    let time = GpuTime(stamp.ticks.wrapping_mul(self.tick_ns));
                    stamps.push(SeenStamp { tag: stamp.tag, time, seen: looked });
                }
                Next::Overrun => is_whole = false,
            }
        }
        let new = &mut stamps[first..];
        if let [oldest, ..] = *new {
            let not_after = now();
            new.iter_mut().for_each(|stamp| stamp.seen = not_after);
            let (not_before, comm) = (self.last_looked - LONGEST_WRITE_NS, CommId::NONE);
            let reading =
                ClockReading { gpu: oldest.time, not_before, not_after, comm, device: self.device };
            records.push(Record::Activity(reading.into()));
        }
        self.last_looked = looked;
        is_whole
    }
}
