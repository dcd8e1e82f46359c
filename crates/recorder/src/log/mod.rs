//! Gets events from the job's threads to the disk.
//!
//! Each thread writes to its own [`ThreadLane`] in the mapped ring. One background thread packs the
//! lanes onto the log. The two sides share a [`Log`].

mod pace;
mod retention;
mod ring_file;
mod ring_quota;
mod robust_futex;
mod room;
mod segments;
mod thread_lane;
mod writer;

pub use pace::ask_for_prompt_turns;
pub use thread_lane::{EntryState, PendingExit, ThreadLane};

use crate::background::Notify;
use crate::clock::Clock;
use crate::pauses::Pauses;
use crate::process::lock;
use crate::{identity, slow_path};
use rankscope_format::activity::Activity;
use rankscope_format::definition::Definition;
use rankscope_format::event::SiteId;
use rankscope_format::functions::FunctionId;
use rankscope_format::layout;
use rankscope_format::process::RankInfo;
use rankscope_format::ring::{ACTIVITY_WORDS, Producer, definition_words};
use rankscope_format::time::Ticks;
use ring_file::RingFile;
use room::Room;
use segments::Segments;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

/// Lane sizes, in words. The first thread is usually the busy one, and a smaller lane would wake the
/// writer more often.
const FIRST_LANE: usize = 256 << 10;
const LATER_LANES: usize = 32 << 10;
const DEFINITIONS_LANE: usize = 8 << 10;
/// It holds the longest record. It is for when room is short, or a process has very many threads.
const LEAST_LANE: usize = 4 << 10;
const MANY_THREADS: usize = 128;

/// How long an exiting process waits for a stalled disk. After that, the ring has its last calls.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Log {
    pub dir: PathBuf,
    clock: Clock,
    ring: RingFile,
    /// Definitions have a lane of their own, which all threads share.
    definitions: Mutex<Producer<'static>>,
    /// The lanes of threads that have ended.
    idle_lanes: Mutex<Vec<Producer<'static>>>,
    has_thread_lane: AtomicBool,
    thread_lanes: AtomicUsize,
    /// There was no memory for a lane. It is not tried again before the next heartbeat.
    lacks_memory: AtomicBool,
    rank_info: Mutex<RankInfo>,
    writer: Notify,
    /// The words in a lane at which its thread does not wait for the writer's next turn.
    wake_at: AtomicU64,
    /// The writer cannot write, so it is no use waiting for room.
    failing: AtomicBool,
    room: Room,
    exit_status: OnceLock<i32>,
    closed: (Mutex<bool>, Condvar),
}

impl Log {
    pub fn open(dir: &Path, pauses: &'static Pauses) -> io::Result<&'static Self> {
        let clock = Clock::choose();
        let mut identity = identity::gather(clock);
        // Process ids repeat, across containers and over time.
        let nonce = RandomState::new().hash_one(identity.unix_ns) as u32;
        let stem = layout::stem(&identity.host, identity.pid, nonce);
        let ring_dir = layout::ring_dir(dir);
        identity.ring_dir = (ring_dir != dir).then(|| ring_dir.to_string_lossy().into_owned());

        let ring = RingFile::create(&ring_dir.join(layout::ring_name(&stem)), dir);
        let ringless = ring.as_ref().err().map(|error| {
            identity.ring_dir = Some(layout::NO_RING_DIR.into());
            format!(
                "a kill would lose the last second, since no buffer could be made in {}: {error}",
                ring_dir.display()
            )
        });
        let ring = ring.or_else(|_| RingFile::in_memory())?;
        let opened = (ring.add_lane(DEFINITIONS_LANE, LEAST_LANE))
            .ok_or(io::Error::from(io::ErrorKind::OutOfMemory))
            .and_then(|definitions| Ok((definitions, Segments::create(dir, stem, identity)?)));
        let (definitions, segments) = opened.inspect_err(|_| ring.remove())?;
        let log = Box::leak(Box::new(Self {
            dir: dir.into(),
            clock,
            ring,
            definitions: Mutex::new(Producer::new(definitions)),
            idle_lanes: Mutex::default(),
            has_thread_lane: false.into(),
            thread_lanes: 0.into(),
            lacks_memory: false.into(),
            rank_info: Mutex::default(),
            writer: Notify::default(),
            wake_at: pace::CAUTIOUS_TURN_WORDS.into(),
            failing: false.into(),
            room: Room::default(),
            exit_status: OnceLock::new(),
            closed: (Mutex::new(false), Condvar::new()),
        }));
        pauses.set_window(log, segments.identity.started.ticks);
        pauses.update_window(log, clock.anchor().time);
        ringless.into_iter().for_each(|note| log.define(&Definition::Note(note)));
        crate::sampling::read_environment();
        if let Err(error) = writer::spawn(log, segments, pauses) {
            log.define(&Definition::Note(format!("the log has no thread to write it: {error}")));
            log.do_without_writer();
        }
        Ok(log)
    }

    pub fn define(&self, definition: &Definition) {
        let bytes = definition.to_bytes();
        self.write_shared(definition_words(&bytes), |lane| lane.define(self.clock.ticks(), &bytes));
    }

    /// For an activity of the whole process that must not be lost. Without `ticks`, it is now.
    pub fn announce(&self, ticks: Option<Ticks>, activity: Activity) {
        self.write_shared(ACTIVITY_WORDS, |lane| {
            lane.activity(ticks.unwrap_or_else(|| self.clock.ticks()), activity)
        });
    }

    /// It never waits: when the lane is full, it moves to a larger one.
    fn write_shared(&self, words: usize, write: impl FnOnce(&mut Producer)) {
        let mut lane = lock(&self.definitions);
        if !lane.find_room(words) {
            let capacity = (2 * words.max(lane.capacity())).next_power_of_two();
            // A writer that is failing for good would let it grow without end.
            let add_lane = || self.ring.add_lane(capacity, capacity);
            let larger = (!self.failing.load(Relaxed)).then(|| slow_path(add_lane));
            let Some(Some(larger)) = larger else {
                let tally =
                    lane.tally(SiteId::default(), FunctionId::default(), self.clock.ticks());
                return lane.count_loss(tally, 0, 0);
            };
            *lane = Producer::new(larger);
        }
        write(&mut lane);
        lane.commit();
        self.wake_writer_if_due(&lane);
    }

    /// Declares a call of a thread that has no lane to record it in.
    pub fn count_unlogged(&self, site: SiteId, function: FunctionId) {
        let mut lane = lock(&self.definitions);
        let tally = lane.tally(site, function, self.clock.ticks());
        lane.count_call(tally);
        lane.count_loss(tally, 0, 0);
    }

    pub fn rank_info(&self) -> RankInfo {
        *lock(&self.rank_info)
    }

    pub fn update_rank_info(&self, update: impl FnOnce(&mut RankInfo)) {
        let mut rank_info = lock(&self.rank_info);
        update(&mut rank_info);
        self.ring.header.set_rank_info(*rank_info);
    }

    fn take_lane(&self, may_be_busy: bool) -> Option<Producer<'static>> {
        let idle = lock(&self.idle_lanes).pop();
        if idle.is_some() || self.lacks_memory.load(Relaxed) {
            return idle;
        }
        let capacity = match self.thread_lanes.fetch_add(1, Relaxed) {
            _ if may_be_busy && !self.has_thread_lane.swap(true, Relaxed) => FIRST_LANE,
            ..MANY_THREADS => LATER_LANES,
            _ => LEAST_LANE,
        };
        let lane = self.ring.add_lane(capacity, LEAST_LANE);
        self.lacks_memory.store(lane.is_none(), Relaxed);
        lane.map(Producer::new)
    }

    fn wake_writer_if_due(&self, lane: &Producer) {
        if lane.backlog() >= self.wake_at.load(Relaxed).min(lane.capacity() as u64 / 4 * 3) {
            self.writer.notify();
        }
    }

    fn wait_for_room(&self, lane: &mut Producer, words: usize) -> bool {
        // A small lane can lack room for a long record well before it is three quarters full.
        self.writer.notify();
        self.room.wait(lane.lane(), || {
            let has_room = lane.find_room(words);
            (has_room || self.failing.load(Relaxed)).then_some(has_room)
        })
    }

    fn set_failing(&self, is_failing: bool) {
        if self.failing.swap(is_failing, Relaxed) != is_failing {
            self.room.wake_all();
        }
    }

    /// From here on nothing waits for it, and the ring keeps the totals.
    fn do_without_writer(&self) {
        self.set_failing(true);
        *lock(&self.closed.0) = true;
        self.closed.1.notify_all();
    }

    pub fn close(&self, status: i32) {
        self.exit_status.get_or_init(|| status);
        self.writer.notify();
        let (closed, changed) = &self.closed;
        drop(changed.wait_timeout_while(lock(closed), EXIT_TIMEOUT, |closed| !*closed));
    }
}
