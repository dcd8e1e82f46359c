//! Plays one process's log, and then its ring, into a ledger.

mod glimpse;
mod reader;

pub use glimpse::{BusyThreads, Glimpse, Presence};

use self::reader::Reader;
use crate::process::{CHASES, Process};
use crate::ring::Snapshot;
use crate::{Gap, GpuClock, blocks};
use rankscope_format::ledger::{Ledger, Observer};
use rankscope_format::log::{Decoder, Found, Malformed};
use rankscope_format::process::{Bookmark, Identity};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Heartbeats are tiny, and a larger block is read whole in any case.
const READ_AT_ONCE: usize = 4 << 10;
const READ_AT_ONCE_TO_THE_END: usize = 64 << 10;

static BYTES_PLAYED: AtomicU64 = AtomicU64::new(0);

/// Of all logs, by all threads. It is for progress bars: see [`crate::Rank::log_bytes`].
pub fn bytes_played() -> u64 {
    BYTES_PLAYED.load(Relaxed)
}

/// All that is known of a rank once its events have been read.
pub struct History {
    pub ledger: Ledger,
    /// From the process's start to the last moment at which it is known to have lived.
    pub wall_ns: u64,
    pub gaps: Vec<Gap>,
    gpu_clocks: OnceLock<BTreeMap<u32, GpuClock>>,
}

impl History {
    pub fn new(ledger: Ledger, wall_ns: u64, gaps: Vec<Gap>) -> Self {
        Self { ledger, wall_ns, gaps, gpu_clocks: OnceLock::new() }
    }

    /// Each GPU's timer, fitted to the process's clock, if anything on it was timed.
    pub fn gpu_clocks(&self) -> &BTreeMap<u32, GpuClock> {
        self.gpu_clocks.get_or_init(|| {
            let bounds = self.ledger.activities.clocks.iter();
            bounds.filter_map(|(&device, bounds)| Some((device, GpuClock::fit(bounds)?))).collect()
        })
    }
}

/// Reads a rank's events at its caller's pace. It holds one batch, and no open file, so all of a
/// world's ranks can be read side by side.
pub struct Player<'a> {
    process: &'a Process,
    identity: &'a Identity,
    /// What is left of each segment.
    unread: VecDeque<(u32, Range<u64>)>,
    events: Decoder,
    /// A live process's ring, from before the log was measured.
    snapshot: Option<Snapshot>,
    is_at_end: bool,
    chases: usize,
    gaps: Vec<Gap>,
    reader: Reader,
}

/// Reads only what follows the last checkpoint.
pub fn last_ledger(process: &Process, identity: &Identity) -> Ledger {
    Player::at_last_checkpoint(process, identity).finish(&mut ()).ledger
}

impl<'a> Player<'a> {
    pub(crate) fn new(process: &'a Process, identity: &'a Identity, start: Bookmark) -> Self {
        let (unread, events, snapshot, is_at_end, chases, gaps) = Default::default();
        let reader = Reader { is_behind: true, ..Reader::default() };
        let mut player =
            Self { process, identity, unread, events, snapshot, is_at_end, chases, gaps, reader };
        player.measure(start);
        player
    }

    /// Starts from the beginning only if that checkpoint is damaged.
    pub(crate) fn at_last_checkpoint(process: &'a Process, identity: &'a Identity) -> Self {
        let last = process.last_beat.as_ref().map(|beat| beat.checkpoint);
        let mut player = Self::new(process, identity, last.unwrap_or_default());
        player.cue(&mut ());
        if player.reader.is_behind {
            Self::new(process, identity, Bookmark::default())
        } else {
            player
        }
    }

    /// Fixes the lengths now, or the reader might chase a live log for ever.
    fn measure(&mut self, start: Bookmark) {
        let process = self.process;
        self.snapshot = (process.is_alive != Some(false)).then(|| take_snapshot(process)).flatten();
        for number in process.current_segments().into_iter().filter(|&n| n >= start.segment) {
            let offset = if number == start.segment { start.offset } else { 0 };
            // If it cannot be measured, then opening it will say why.
            let length = process.segment_path(number).metadata().map_or(0, |file| file.len());
            self.unread.push_back((number, offset..length));
        }
    }

    /// The state after the events so far, with calls and requests still open.
    pub fn ledger(&self) -> &Ledger {
        &self.reader.ledger
    }

    /// Reads the checkpoint with which the log begins, and no event.
    pub fn cue(&mut self, observer: &mut impl Observer) {
        while self.reader.last_beat.is_none() && !self.unread.is_empty() {
            self.read_batch(false, observer);
        }
    }

    /// Plays events up to the first that is later than `time`. Returns false once there are no more.
    pub fn play_until(&mut self, time: u64, observer: &mut impl Observer) -> bool {
        while !self.is_at_end && self.reader.ledger.latest <= time {
            if self.events.is_finished() {
                match self.unread.is_empty() {
                    false => self.read_batch(time == u64::MAX, observer),
                    true => self.read_ring(observer),
                }
            } else {
                self.reader.play(&mut self.events, time, observer);
            }
        }
        !self.is_at_end
    }

    /// The same, for as long as `wants_more` says so, given the time of the latest event.
    pub fn play_while<O: Observer>(
        &mut self,
        observer: &mut O,
        wants_more: impl Fn(&O, u64) -> bool,
    ) -> bool {
        while !self.is_at_end && wants_more(observer, self.reader.ledger.latest) {
            self.play_until(self.reader.ledger.latest, observer);
        }
        !self.is_at_end
    }

    /// Reads up to the next batch that has events or, with `play_all`, plays a whole segment.
    fn read_batch(&mut self, play_all: bool, observer: &mut impl Observer) {
        let Self { unread, events, reader, .. } = self;
        let Some((number, range)) = unread.front_mut() else { return };
        let (number, path) = (*number, self.process.segment_path(*number));
        // Once its recording has ended for good, a process keeps only its newest segment.
        let follows_hole = reader.segment.replace(number).is_some_and(|last| last + 1 < number);
        reader.is_overtaken |= follows_hole && reader.ledger.activities.pauses.is_final;
        let piece = if play_all { READ_AT_ONCE_TO_THE_END } else { READ_AT_ONCE };
        let walked = blocks::walk(&path, range.start..range.end.max(range.start), piece, |found| {
            let read = match found {
                Found::Block(block) => reader.read(&block, observer),
                _ => Err(Malformed),
            };
            reader.ends_badly |= read.is_err();
            match read {
                Ok(Some(mut batch)) if play_all => reader.play(&mut batch, u64::MAX, observer),
                Ok(Some(batch)) if !batch.is_finished() => {
                    *events = batch;
                    return Break(());
                }
                _ => {}
            }
            Continue(())
        });
        let reached = walked.as_ref().map_or(range.end, |&offset| offset);
        BYTES_PLAYED.fetch_add(reached.saturating_sub(range.start), Relaxed);
        match walked {
            Ok(offset) if offset < range.end => range.start = offset,
            Ok(_) => drop(unread.pop_front()),
            Err(error) => self.do_without(number, &error),
        }
    }

    /// A live process deletes its oldest segments, and may outrun us altogether.
    fn do_without(&mut self, segment: u32, error: &io::Error) {
        self.unread.pop_front();
        if error.kind() != ErrorKind::NotFound {
            return self.gaps.push(Gap::Unreadable { error: error.to_string() });
        }
        self.reader.is_overtaken = true;
        if self.unread.is_empty() {
            self.chases += 1;
            let newest = self.process.current_segments().pop();
            if let Some(newest) = newest.filter(|&newest| newest > segment && self.chases <= CHASES)
            {
                self.measure(Bookmark { segment: newest, offset: 0 });
            }
        }
    }

    fn has_exited(&self) -> bool {
        self.reader.last_beat.as_ref().is_some_and(|beat| beat.exit.is_some())
    }

    fn read_ring(&mut self, observer: &mut impl Observer) {
        let (has_exited, is_alive) = (self.has_exited(), self.process.is_alive);
        if self.reader.is_overtaken {
            // What we have is true of an earlier moment, which the ring does not continue.
            self.snapshot = None;
            if is_alive == Some(false) || self.reader.last_beat.is_none() {
                self.gaps.push(Gap::Unreadable { error: "it was deleted meanwhile".into() });
            }
        }
        let of_the_dead =
            || (is_alive == Some(false) && !has_exited).then(|| take_snapshot(self.process))?;
        match self.snapshot.take().or_else(of_the_dead).filter(|_| !has_exited) {
            _ if self.reader.cutoff.is_reached => {}
            Some(snapshot) => {
                self.gaps.extend(self.reader.read_ring(&snapshot, self.identity, observer));
                let is_lost = snapshot.is_partial && is_alive != Some(true);
                self.gaps.extend(is_lost.then_some(Gap::RingPartial));
            }
            None if has_exited || is_alive == Some(true) => {}
            None if self.reader.ends_badly => self.gaps.push(Gap::CutOff),
            None if self.identity.import.is_some() => {}
            None => self.gaps.push(Gap::RingMissing),
        }
        self.reader.play_pending(observer);
        self.is_at_end = true;
    }

    /// The last moment so far at which the process is known to have lived.
    pub fn last_seen(&self) -> u64 {
        let beat = self.reader.last_beat.as_ref();
        beat.map_or(self.identity.opened.ns, |beat| beat.now.ns).max(self.reader.ledger.latest)
    }

    /// Plays the rest, and ends whatever is still open.
    pub fn finish(mut self, observer: &mut impl Observer) -> History {
        self.play_until(u64::MAX, observer);
        let last_seen = self.last_seen();
        self.reader.ledger.replay(observer).finish(last_seen);
        self.into_history()
    }

    fn into_history(self) -> History {
        let (last_seen, has_exited) = (self.last_seen(), self.has_exited());
        let Self { process, identity, mut gaps, reader, .. } = self;
        let Reader { ledger, trimmed, overtaken, damaged, recovered, .. } = reader;
        let dropped = ledger.lost.saturating_sub(damaged.unwrap_or(0));
        gaps.extend((trimmed != 0).then_some(Gap::Trimmed { calls: trimmed }));
        let overtaken = overtaken.filter(|&calls| calls != 0 && !ledger.activities.pauses.is_final);
        gaps.extend(overtaken.map(|calls| Gap::Overtaken { calls }));
        gaps.extend((recovered != 0).then_some(Gap::Recovered { calls: recovered }));
        let unrecovered = damaged.filter(|&calls| calls > recovered || recovered == 0);
        gaps.extend(unrecovered.map(|calls| Gap::Damaged { calls: calls - recovered }));
        gaps.extend((dropped != 0).then_some(Gap::Dropped { events: dropped }));
        gaps.extend(Gap::among_activities(&ledger, has_exited, process.is_alive == Some(true)));
        History::new(ledger, last_seen.saturating_sub(identity.started.ns), gaps)
    }
}

fn take_snapshot(process: &Process) -> Option<Snapshot> {
    let path = process.ring_path()?;
    Snapshot::take(&path).and_then(|snapshot| snapshot.held_to_seal(&path)).ok()
}
