//! The background thread that packs the ring onto the log.

use super::pace::{HEARTBEAT, Pace, ask_for_prompt_turns};
use super::retention::largest_file;
use super::ring_file::warm_up;
use super::segments::Segments;
use super::{Log, robust_futex};
use crate::pauses::Pauses;
use crate::process::Process;
use crate::sampling::{self, Sampler};
use crate::{background, memory, warn};
use rankscope_format::clock::{self, Anchor, TickScale};
use rankscope_format::event::{LaneId, Sink};
use rankscope_format::layout;
use rankscope_format::process::Heartbeat;
use rankscope_format::ring::{self, Cursor};
use rankscope_ledger::log::Packer;
use std::io::{self, ErrorKind::FileTooLarge};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Bounds a batch, and with it the memory that packing takes.
const BATCH_WORDS: u64 = 256 << 10;

struct Writer {
    log: &'static Log,
    segments: Segments,
    found_deleted: Option<Instant>,
    cursors: Vec<Cursor<'static>>,
    packer: Box<Packer>,
    /// The ring holds nothing from before this.
    drained_at: Anchor,
    heartbeats: u64,
    /// A packed batch that is not on the disk yet. The ring keeps its events until it is.
    unwritten: Vec<u8>,
}

pub fn spawn(log: &'static Log, segments: Segments, pauses: &'static Pauses) -> io::Result<()> {
    let mut writer = Writer {
        log,
        drained_at: segments.identity.started,
        segments,
        found_deleted: None,
        cursors: Vec::new(),
        packer: Box::default(),
        heartbeats: 0,
        unwritten: Vec::new(),
    };
    background::spawn_bare(c"rankscope", Some(background::stack_size()), move || {
        let exit_words = log.ring.header.exit_words();
        robust_futex::register(exit_words);
        if catch_unwind(AssertUnwindSafe(|| writer.run(pauses))).is_err() {
            exit_words.disown();
        }
        log.do_without_writer();
        // The process is about to end, and must not wait while a large ledger is freed.
        std::mem::forget(writer);
    })
}

impl Writer {
    fn run(&mut self, pauses: &Pauses) {
        ask_for_prompt_turns();
        self.log.room.register_writer();
        let mut sampler = Sampler::start();
        let (mut pace, mut has_warned) = (Pace::default(), false);
        let mut next_heartbeat = Instant::now();
        loop {
            let to_window = pauses.update_window(self.log, clock::now());
            self.log.writer.wait(pace.time_to_next_turn().min(to_window));
            pauses.update_window(self.log, clock::now());
            let is_due = Instant::now() >= next_heartbeat;
            let has_job_ended = is_due && background::are_last_threads();
            let exit = self.log.exit_status.get().copied().or(has_job_ended.then_some(0));
            if let Some(sampler) = sampler.take_if(|_| exit.is_some()) {
                sampler.finish();
            }
            let is_heartbeat = exit.is_some() || is_due;
            if is_heartbeat {
                next_heartbeat = Instant::now() + HEARTBEAT / 2;
                self.log.lacks_memory.store(false, Relaxed);
            } else if self.log.failing.load(Relaxed) {
                continue;
            }
            let backlog = |cursor: &Cursor| cursor.lane.head() - cursor.position;
            let fullness = |cursor: &Cursor| backlog(cursor) as f64 / cursor.lane.capacity() as f64;
            let words = self.cursors.iter().map(backlog).sum();
            pace.adapt(words, self.cursors.iter().map(fullness).fold(0.0, f64::max));
            let written = pace.measure(words, || self.take_turn(is_heartbeat, exit));
            // A quarter more, so that a steady job leaves the turns to the clock.
            self.log.wake_at.store(pace.turn_words / 4 * 5, Relaxed);
            self.log.set_failing(written.is_err());
            match written {
                Ok(()) if exit.is_some() => self.log.ring.remove(),
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    warn(&format!(
                        "cannot write the recording, so only totals are kept for now: {error}"
                    ));
                }
                _ => {}
            }
            if exit.is_some() {
                return self.segments.retention.wait_for_deletion();
            }
        }
    }

    fn take_turn(&mut self, is_heartbeat: bool, exit: Option<i32>) -> io::Result<()> {
        if !is_heartbeat {
            return self.catch_up(exit);
        }
        self.recreate_if_deleted(exit.is_some())?;
        self.catch_up(exit)?;
        self.segments.publish()
    }

    /// Begins a deleted log again, with the totals so far. It waits a heartbeat first: a file that
    /// appears while `rm -r` is at work makes that fail.
    fn recreate_if_deleted(&mut self, is_last_chance: bool) -> io::Result<()> {
        if !self.segments.is_deleted() {
            self.found_deleted = None;
            return Ok(());
        }
        let found = *self.found_deleted.get_or_insert_with(Instant::now);
        if is_last_chance || found.elapsed() >= HEARTBEAT / 2 {
            if !self.log.ring.exists() {
                self.segments.identity.ring_dir = Some(layout::NO_RING_DIR.into());
            }
            self.segments.replace_deleted(self.packer.ledger())?;
            self.release();
            Process::get().note("its log was deleted while it ran, and was begun again".into());
        }
        Ok(())
    }

    /// Writes out everything up to now.
    fn catch_up(&mut self, exit: Option<i32>) -> io::Result<()> {
        self.write()?;
        let now = self.log.clock.anchor();
        let scale = TickScale::between(self.drained_at, now);
        let room = &self.log.room;
        room.while_packing(|| self.look_at_lanes(exit.is_none()));
        loop {
            self.segments.rotate_if_full(self.packer.ledger())?;
            let pack = || memory::waiting_for_memory(|| self.pack(now, &scale, None));
            let is_last = room.while_packing(pack);
            self.write()?;
            if is_last {
                break;
            }
        }
        self.drained_at = now;
        // With the last one, the totals survive damage anywhere before it.
        if exit.is_some() || self.segments.checkpoints().is_due() {
            memory::waiting_for_memory(|| {
                self.segments.checkpoints().append(self.packer.ledger(), &mut self.unwritten);
                self.pack(now, &scale, exit)
            });
        }
        self.write()
    }

    fn look_at_lanes(&mut self, goes_on: bool) {
        let new_lanes = self.log.ring.lanes_from(self.cursors.len());
        self.cursors.extend(new_lanes.into_iter().map(|lane| Cursor::new(lane, 0)));
        let is_in_use = |cursor: &&Cursor| goes_on && cursor.lane.head() != cursor.position;
        for Cursor { lane, position, .. } in self.cursors.iter().filter(is_in_use) {
            warm_up(lane, (lane.head() - position) as usize);
        }
    }

    /// Packs one batch. Returns whether that was all there was.
    fn pack(&mut self, now: Anchor, scale: &TickScale, exit: Option<i32>) -> bool {
        if self.heartbeats == 0 {
            // No lane can carry these, since they are older than the ring.
            let started = self.segments.identity.started.time;
            sampling::initial_samples()
                .for_each(|zero| self.packer.activity(LaneId(0), started, &zero));
        }
        let calls_before = self.packer.ledger().calls;
        let budget = BATCH_WORDS.min(self.segments.retention.batch_words());
        let is_last = ring::drain(&mut self.cursors, now.ticks, scale, budget, &mut *self.packer);

        let lanes = || (0..).map(LaneId).zip(&self.cursors);
        let moved = lanes().filter(|(_, cursor)| cursor.position != cursor.lane.tail());
        let pending = lanes()
            .flat_map(|(lane, cursor)| cursor.pending(scale).map(move |tally| (lane, tally)));
        let heartbeat = Heartbeat {
            number: self.heartbeats,
            now,
            rank_info: self.log.ring.header.rank_info(),
            calls_before,
            checkpoint: self.segments.checkpoints().last(),
            drained: moved.map(|(lane, cursor)| (lane, cursor.position)).collect(),
            pending: pending.collect(),
            exit,
        };
        self.heartbeats += 1;
        let start = self.unwritten.len();
        self.packer.finish(&heartbeat, &mut self.unwritten);
        self.segments.checkpoints().count_batch(self.unwritten.len() - start, now.time);
        is_last
    }

    fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            match self.segments.append(&self.unwritten) {
                // No later try would do better. The next segment's checkpoint has the batch's totals.
                Err(error) if error.kind() == FileTooLarge && largest_file().is_some() => {
                    self.segments.rotate(self.packer.ledger())?
                }
                written => written?,
            }
            self.release();
        }
        Ok(())
    }

    /// Hands all that has been packed back to the job's threads.
    fn release(&mut self) {
        self.unwritten.clear();
        self.log.room.release(self.cursors.iter().map(|cursor| (cursor.lane, cursor.position)));
    }
}
