//! The background thread that packs the ring onto the log.

use super::pace::{HEARTBEAT, Pace, ask_for_prompt_turns};
use super::ring_file::warm_up;
use super::segments::Segments;
use super::{Log, tripwire};
use crate::pauses::Pauses;
use crate::process::lock;
use crate::sampling::{self, Sampler};
use crate::{background, warn};
use rankscope_format::clock::{Anchor, Line, monotonic_ns};
use rankscope_format::event::{LaneId, Sink};
use rankscope_format::log::Packer;
use rankscope_format::process::Beat;
use rankscope_format::ring::{self, Cursor};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, thread};

/// Bounds a batch, and with it the time for which this thread takes the job's core.
const BATCH_WORDS: u64 = 256 << 10;

struct Writer {
    log: &'static Log,
    /// Never dropped: by the end its descriptor may be the job's.
    segments: ManuallyDrop<Segments>,
    cursors: Vec<Cursor<'static>>,
    packer: Box<Packer>,
    /// The ring holds nothing from before this.
    drained_at: Anchor,
    beats: u64,
    /// A packed batch that is not on the disk yet. The ring keeps its events until it is.
    unwritten: Vec<u8>,
}

pub fn spawn(
    log: &'static Log,
    segments: Segments,
    pauses: &'static Pauses,
) -> io::Result<thread::Thread> {
    let (cursors, packer, beats, unwritten) = Default::default();
    let (drained_at, segments) = (segments.identity.started, ManuallyDrop::new(segments));
    let mut writer = Writer { log, segments, cursors, packer, drained_at, beats, unwritten };
    let run = move || {
        let life = log.ring.header().life();
        tripwire::lay(life);
        if catch_unwind(AssertUnwindSafe(|| writer.run(pauses))).is_err() {
            life.disown();
            log.failing.store(true, Relaxed);
        }
        *lock(&log.closed.0) = true;
        log.closed.1.notify_all();
    };
    background::spawn("rankscope", run)
}

impl Writer {
    fn run(&mut self, pauses: &Pauses) {
        ask_for_prompt_turns();
        let mut sampler = Some(Sampler::start());
        let (mut pace, mut has_warned) = (Pace::default(), false);
        let mut next_beat = Instant::now();
        loop {
            let to_window = pauses.keep_window(self.log, monotonic_ns());
            thread::park_timeout(pace.time_to_next_turn().min(to_window));
            pauses.keep_window(self.log, monotonic_ns());
            let is_due = Instant::now() >= next_beat;
            let exit = self
                .log
                .exit_status
                .get()
                .copied()
                .or((is_due && background::are_last_threads()).then_some(0));
            if let Some(sampler) = sampler.take_if(|_| exit.is_some()) {
                sampler.finish();
            }
            let is_beat = exit.is_some() || is_due;
            if is_beat {
                next_beat = Instant::now() + HEARTBEAT / 2;
            } else if self.log.failing.load(Relaxed) {
                continue;
            }
            let fullness = |cursor: &Cursor| {
                (cursor.lane.head() - cursor.position) as f64 / cursor.lane.capacity() as f64
            };
            pace.adapt(self.cursors.iter().map(fullness).fold(0.0, f64::max));
            let written = self
                .catch_up(exit)
                .and_then(|()| if is_beat { self.segments.publish() } else { Ok(()) });
            self.log.failing.store(written.is_err(), Relaxed);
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
                return self.segments.allowance.wait_for_deletion();
            }
        }
    }

    /// Writes out everything up to now.
    fn catch_up(&mut self, exit: Option<i32>) -> io::Result<()> {
        self.write()?;
        let now = self.log.clock.anchor();
        let line = Line::between(self.drained_at, now);
        let new_lanes = self.log.ring.lanes_from(self.cursors.len());
        self.cursors.extend(new_lanes.into_iter().map(|lane| Cursor::new(lane, 0)));
        let is_in_use = |cursor: &&Cursor| exit.is_none() && cursor.lane.head() != cursor.position;
        self.cursors.iter().filter(is_in_use).for_each(|cursor| warm_up(&cursor.lane));
        loop {
            self.segments.rotate_if_full(self.packer.ledger())?;
            let is_last = self.pack(now, &line, None);
            self.write()?;
            if is_last {
                break;
            }
        }
        self.drained_at = now;
        // With the last one, the totals survive damage anywhere before it.
        if exit.is_some() || self.segments.checkpoints().is_due() {
            self.segments.checkpoints().append(self.packer.ledger(), &mut self.unwritten);
            self.pack(now, &line, exit);
        }
        self.write()
    }

    /// Packs one batch. Returns whether that was all there was.
    fn pack(&mut self, now: Anchor, line: &Line, exit: Option<i32>) -> bool {
        if self.beats == 0 {
            // No lane can carry these, since they are older than the ring.
            let born = self.segments.identity.started.ns;
            sampling::at_birth().for_each(|zero| self.packer.activity(LaneId(0), born, &zero));
        }
        let calls_before = self.packer.ledger().calls;
        let budget = BATCH_WORDS.min(self.segments.allowance.batch_words());
        let is_last = ring::drain(&mut self.cursors, now.ticks, line, budget, &mut *self.packer);

        let lanes = || (0..).map(LaneId).zip(&self.cursors);
        let moved = lanes().filter(|(_, cursor)| cursor.position != cursor.lane.tail());
        let pending =
            lanes().flat_map(|(lane, cursor)| cursor.pending(line).map(move |tally| (lane, tally)));
        let beat = Beat {
            number: self.beats,
            now,
            standing: self.log.ring.header().standing(),
            calls_before,
            checkpoint: self.segments.checkpoints().last(),
            drained: moved.map(|(lane, cursor)| (lane, cursor.position)).collect(),
            pending: pending.collect(),
            exit,
        };
        self.beats += 1;
        let start = self.unwritten.len();
        self.packer.finish(&beat, &mut self.unwritten);
        self.segments.checkpoints().count_batch(self.unwritten.len() - start, now.ns);
        is_last
    }

    fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.segments.append(&self.unwritten)?;
            self.unwritten.clear();
            self.cursors.iter().for_each(|cursor| cursor.lane.release(cursor.position));
        }
        Ok(())
    }
}
