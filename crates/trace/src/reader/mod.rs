//! Reads one process's log, and then its ring, into a ledger.

mod blocks;
mod snapshot;
mod window_start;

pub use snapshot::{Liveness, RankSnapshot};

use self::blocks::BlockReader;
use crate::cutoff::Cutoff;
use crate::process::{MOST_RETRIES, Process};
use crate::ring::RingCopy;
use crate::window::RankWindow;
use crate::{Gap, Heartbeats, RankLog};
use rankscope_format::log::{Decoder, Found, Malformed};
use rankscope_format::process::{Identity, LogPosition};
use rankscope_format::time::LocalTime;
use rankscope_ledger::{Ledger, Observer};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Heartbeats are tiny, and a larger block is read whole in any case.
const READ_AT_ONCE: usize = 4 << 10;
const READ_AT_ONCE_TO_THE_END: usize = 64 << 10;

static BYTES_READ: AtomicU64 = AtomicU64::new(0);

/// Of all logs, by all threads. It is for progress bars: see [`crate::RankLog::log_bytes`].
pub fn bytes_read() -> u64 {
    BYTES_READ.load(Relaxed)
}

/// All that is known of a rank once its events have been read.
pub struct LogSummary {
    pub ledger: Ledger,
    /// From the process's start, or its window's, to the last moment at which it is known to have lived.
    pub wall_ns: u64,
    pub gaps: Vec<Gap>,
    pub heartbeats: Heartbeats,
}

/// Reads a rank's events at its caller's pace. It holds one batch, and no open file, so all of a
/// world's ranks can be read side by side.
pub struct LogReader<'a> {
    process: &'a Process,
    identity: &'a Identity,
    /// What is left of each segment.
    unread: VecDeque<(u32, Range<u64>)>,
    events: Decoder,
    /// A live process's ring, from before the log was measured.
    ring: Option<RingCopy>,
    is_at_end: bool,
    retries: usize,
    gaps: Vec<Gap>,
    blocks: BlockReader,
}

impl RankLog {
    /// A reader that has little left to read, however long the log is. It starts from the beginning
    /// only if the last checkpoint is damaged.
    pub fn reader_at_last_checkpoint(&self) -> LogReader<'_> {
        let last = self.process.last_heartbeat.as_ref().map(|beat| beat.checkpoint);
        let mut reader = LogReader::new(self, last.unwrap_or_default());
        reader.read_checkpoint(&mut ());
        if reader.blocks.is_behind { self.whole_reader() } else { reader }
    }

    pub(crate) fn last_ledger(&self) -> Ledger {
        self.reader_at_last_checkpoint().finish(&mut ()).ledger
    }
}

impl<'a> LogReader<'a> {
    pub(crate) fn new(RankLog { process, identity, .. }: &'a RankLog, start: LogPosition) -> Self {
        let blocks = BlockReader {
            is_behind: true,
            heartbeats: Heartbeats::of(identity),
            ..BlockReader::default()
        };
        let mut reader = Self {
            process,
            identity,
            unread: VecDeque::new(),
            events: Decoder::default(),
            ring: None,
            is_at_end: false,
            retries: 0,
            gaps: Vec::new(),
            blocks,
        };
        reader.measure(start);
        reader
    }

    /// Its ledger stands at the window's start, as if that were the log's first checkpoint.
    pub(crate) fn within(log: &'a RankLog, RankWindow { start, from, to }: RankWindow) -> Self {
        let mut reader = Self::new(log, start);
        reader.read_checkpoint(&mut ());
        reader.blocks.cutoff = Cutoff { from, ..Cutoff::after(to.unwrap_or(LocalTime::MAX)) };
        reader.blocks.skips_until = Some(from);
        while reader.blocks.held.is_empty() {
            match (reader.events.is_finished(), reader.unread.is_empty()) {
                (false, _) => {
                    reader.blocks.read_events(&mut reader.events, LocalTime::MAX, &mut ())
                }
                (true, false) => reader.read_batch(false, &mut ()),
                (true, true) => break,
            }
        }
        reader.blocks.enter_window();
        reader.gaps.clear();
        reader
    }

    /// Fixes the lengths now, or the blocks might chase a live log for ever.
    fn measure(&mut self, start: LogPosition) {
        let process = self.process;
        self.ring = (process.is_alive != Some(false)).then(|| copy_ring(process)).flatten();
        for number in process.current_segments().into_iter().filter(|&n| n >= start.segment) {
            let offset = if number == start.segment { start.offset } else { 0 };
            // If it cannot be measured, then opening it will say why.
            let length = process.segment_path(number).metadata().map_or(0, |file| file.len());
            self.unread.push_back((number, offset..length));
        }
    }

    /// The state after the events so far, with calls and requests still open.
    pub fn ledger(&self) -> &Ledger {
        &self.blocks.ledger
    }

    /// Reads the checkpoint with which the log begins, and no event.
    pub fn read_checkpoint(&mut self, observer: &mut impl Observer) {
        while self.blocks.last_heartbeat.is_none() && !self.unread.is_empty() {
            self.read_batch(false, observer);
        }
    }

    /// Reads events up to the first that is later than `time`. Returns false once there are no more.
    pub fn read_until(&mut self, time: LocalTime, observer: &mut impl Observer) -> bool {
        while !self.is_at_end && self.blocks.ledger.latest <= time {
            if !self.blocks.held.is_empty() {
                self.blocks.read_held(observer);
            } else if self.events.is_finished() {
                match self.unread.is_empty() || self.blocks.cutoff.is_reached {
                    false => self.read_batch(time == LocalTime::MAX, observer),
                    true => self.read_ring(observer),
                }
            } else {
                self.blocks.read_events(&mut self.events, time, observer);
            }
        }
        !self.is_at_end
    }

    /// The same, for as long as `wants_more` says so, given the time of the latest event.
    pub fn read_while<O: Observer>(
        &mut self,
        observer: &mut O,
        wants_more: impl Fn(&O, LocalTime) -> bool,
    ) -> bool {
        while !self.is_at_end && wants_more(observer, self.blocks.ledger.latest) {
            self.read_until(self.blocks.ledger.latest, observer);
        }
        !self.is_at_end
    }

    /// Reads up to the next batch that has events or, with `is_to_the_end`, reads a whole segment.
    fn read_batch(&mut self, is_to_the_end: bool, observer: &mut impl Observer) {
        let Self { unread, events, blocks, .. } = self;
        let Some((number, range)) = unread.front_mut() else { return };
        let number = *number;
        // Once its recording has ended for good, a process keeps only its newest segment.
        let follows_hole = blocks.segment.replace(number).is_some_and(|last| last + 1 < number);
        blocks.is_overtaken |= follows_hole && blocks.ledger.activities.pauses.is_final;
        let piece = if is_to_the_end { READ_AT_ONCE_TO_THE_END } else { READ_AT_ONCE };
        let rest = range.start..range.end.max(range.start);
        let walked = self.process.walk(number, rest, piece, |found| {
            let read = match found {
                Found::Block(block) => blocks.read(&block, observer),
                _ => Err(Malformed),
            };
            blocks.ends_badly |= read.is_err();
            match read {
                Ok(None) if blocks.cutoff.is_reached => return Break(()),
                Ok(Some(mut batch)) if is_to_the_end => {
                    blocks.read_events(&mut batch, LocalTime::MAX, observer)
                }
                Ok(Some(batch)) if !batch.is_finished() => {
                    *events = batch;
                    return Break(());
                }
                _ => {}
            }
            Continue(())
        });
        let reached = walked.as_ref().map_or(range.end, |&offset| offset);
        BYTES_READ.fetch_add(reached.saturating_sub(range.start), Relaxed);
        match walked {
            Ok(offset) if offset < range.end => range.start = offset,
            Ok(_) => drop(unread.pop_front()),
            Err(error) => self.skip_segment(number, &error),
        }
    }

    /// A live process deletes its oldest segments, and may outrun us altogether.
    fn skip_segment(&mut self, segment: u32, error: &io::Error) {
        self.unread.pop_front();
        if error.kind() != ErrorKind::NotFound {
            return self.gaps.push(Gap::Unreadable { error: error.to_string() });
        }
        self.blocks.is_overtaken = true;
        if self.unread.is_empty() {
            self.retries += 1;
            let newest = self.process.current_segments().pop().unwrap_or(segment);
            if newest > segment && self.retries <= MOST_RETRIES {
                self.measure(LogPosition { segment: newest, offset: 0 });
            }
        }
    }

    fn has_exited(&self) -> bool {
        self.blocks.last_heartbeat.as_ref().is_some_and(|beat| beat.exit.is_some())
    }

    fn read_ring(&mut self, observer: &mut impl Observer) {
        let (has_exited, is_alive) = (self.has_exited(), self.process.is_alive);
        if self.blocks.is_overtaken {
            // What we have is true of an earlier moment, which the ring does not continue.
            self.ring = None;
            if is_alive == Some(false) || self.blocks.last_heartbeat.is_none() {
                self.gaps.push(Gap::Unreadable { error: "it was deleted meanwhile".into() });
            }
        }
        let of_the_dead =
            || (is_alive == Some(false) && !has_exited).then(|| copy_ring(self.process))?;
        match self.ring.take().or_else(of_the_dead).filter(|_| !has_exited) {
            _ if self.blocks.cutoff.is_reached => {}
            Some(ring) => {
                self.gaps.extend(self.blocks.read_ring(&ring, self.identity, observer));
                let is_lost = ring.is_partial && is_alive != Some(true);
                self.gaps.extend(is_lost.then_some(Gap::RingPartial));
            }
            None if has_exited || is_alive == Some(true) => {}
            None if self.blocks.ends_badly => self.gaps.push(Gap::CutOff),
            None if self.identity.import.is_some() => {}
            None => self.gaps.push(Gap::RingMissing),
        }
        self.blocks.read_pending(observer);
        self.is_at_end = true;
    }

    /// The last moment so far at which the process is known to have lived.
    pub fn last_seen(&self) -> LocalTime {
        let beat = self.blocks.last_heartbeat.as_ref();
        let beat = beat.map_or(self.identity.opened.time, |beat| beat.now.time);
        beat.min(self.blocks.cutoff.time).max(self.blocks.ledger.latest)
    }

    /// Reads the rest, and ends whatever is still open.
    pub fn finish(mut self, observer: &mut impl Observer) -> LogSummary {
        self.read_until(LocalTime::MAX, observer);
        let last_seen = self.last_seen();
        self.blocks.ledger.sink(observer).finish(last_seen);
        self.into_summary()
    }

    fn into_summary(self) -> LogSummary {
        let (last_seen, has_exited) = (self.last_seen(), self.has_exited());
        let Self { process, identity, mut gaps, blocks, .. } = self;
        let wall_ns = last_seen.since(identity.started.time.max(blocks.cutoff.from));
        let has_exited = has_exited || blocks.cutoff.is_reached;
        let BlockReader { ledger, trimmed, overtaken, damaged, recovered, heartbeats, .. } = blocks;
        let dropped = ledger.lost.saturating_sub(damaged.unwrap_or(0));
        gaps.extend((trimmed != 0).then_some(Gap::Trimmed { calls: trimmed }));
        let overtaken = overtaken.filter(|&calls| calls != 0 && !ledger.activities.pauses.is_final);
        gaps.extend(overtaken.map(|calls| Gap::Overtaken { calls }));
        gaps.extend((recovered != 0).then_some(Gap::Recovered { calls: recovered }));
        let unrecovered = damaged.filter(|&calls| calls > recovered || recovered == 0);
        gaps.extend(unrecovered.map(|calls| Gap::Damaged { calls: calls - recovered }));
        gaps.extend((dropped != 0).then_some(Gap::Dropped { events: dropped }));
        gaps.extend(Gap::among_activities(&ledger, has_exited, process.is_alive == Some(true)));
        LogSummary { ledger, wall_ns, gaps, heartbeats }
    }
}

fn copy_ring(process: &Process) -> Option<RingCopy> {
    let file = process.open_ring()?;
    RingCopy::take(&file).and_then(|ring| ring.checked_against_seal(&file)).ok()
}
