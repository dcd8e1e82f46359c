//! Plays one process's log, and then its ring, into a ledger.

use crate::process::Process;
use crate::ring::Snapshot;
use crate::{Gap, GpuClock, blocks};
use rankscope_format::clock::Line;
use rankscope_format::event::{LaneId, Sink, Tally};
use rankscope_format::ledger::{Ledger, Limits, Observer};
use rankscope_format::log::{Block, Found, Kind, Malformed};
use rankscope_format::process::{Beat, Identity};
use rankscope_format::ring::{self, Cursor, Lane};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow::Continue;

const READ_AT_ONCE: usize = 256 << 10;

/// All that is known of a rank once its events have been read.
pub struct History {
    pub ledger: Ledger,
    /// From the process's start to the last moment at which it is known to have lived.
    pub wall_ns: u64,
    pub gaps: Vec<Gap>,
}

impl History {
    /// Fits a GPU's timer to the process's clock. None if no operation on it was timed.
    pub fn gpu_clock(&self, device: u32) -> Option<GpuClock> {
        GpuClock::fit(self.ledger.activities.clocks.get(&device)?)
    }
}

struct Reader<'a, O> {
    observer: &'a mut O,
    ledger: Ledger,
    last_beat: Option<Beat>,
    next_beat: Option<u64>,
    /// Tallies that were still growing when last seen.
    pending: Vec<(LaneId, Tally)>,
    /// How far the log has taken each lane of the ring.
    drained: FxHashMap<LaneId, u64>,
    trimmed: u64,
    /// Calls in damaged or missing batches, if there was any damage.
    damaged: Option<u64>,
    /// How many of those a later checkpoint has put back in the totals.
    recovered: u64,
    /// The ledger lacks something, which the next checkpoint will make good.
    is_behind: bool,
    /// There are bad bytes since the last good batch.
    ends_badly: bool,
}

/// Reads only what follows the last checkpoint.
pub fn last_ledger(process: &Process, identity: &Identity) -> Ledger {
    let closing = process
        .last_beat
        .as_ref()
        .and_then(|beat| beat.exit)
        .and_then(|_| process.last_checkpoint());
    let from_last_segment =
        || replay_from(process, identity, process.segments.len().saturating_sub(1), &mut ()).ledger;
    closing.unwrap_or_else(from_last_segment)
}

pub fn replay(process: &Process, identity: &Identity, observer: &mut impl Observer) -> History {
    replay_from(process, identity, 0, observer)
}

fn replay_from(
    process: &Process,
    identity: &Identity,
    skipped_segments: usize,
    observer: &mut impl Observer,
) -> History {
    let snapshot = process.ring_path().and_then(|path| Snapshot::take(&path).ok());
    // Lengths are fixed now, or the reader might chase a live log for ever.
    let sized = |number| (number, process.segment_path(number).metadata().map(|file| file.len()));
    let segments: Vec<_> =
        process.current_segments().into_iter().skip(skipped_segments).map(sized).collect();

    let (ledger, last_beat, next_beat, pending, drained, trimmed, damaged) = Default::default();
    let mut reader = Reader {
        observer,
        ledger,
        last_beat,
        next_beat,
        pending,
        drained,
        trimmed,
        damaged,
        recovered: 0,
        is_behind: true,
        ends_badly: false,
    };
    let mut gaps = Vec::new();
    for (number, length) in segments {
        let walked = length.and_then(|length| {
            blocks::walk(&process.segment_path(number), 0..length, READ_AT_ONCE, |found| {
                reader.ends_badly |=
                    !matches!(found, Found::Block(block) if reader.read(&block).is_ok());
                Continue(())
            })
        });
        gaps.extend(walked.err().map(|error| Gap::Unreadable { error: error.to_string() }));
    }

    let has_exited = reader.last_beat.as_ref().is_some_and(|beat| beat.exit.is_some());
    match snapshot.filter(|_| !has_exited) {
        Some(snapshot) => gaps.extend(reader.read_ring(&snapshot, identity)),
        None if has_exited || process.is_alive == Some(true) => {}
        None if reader.ends_badly => gaps.push(Gap::CutOff),
        None => gaps.push(Gap::RingMissing),
    }

    let Reader { observer, mut ledger, last_beat, pending, trimmed, damaged, recovered, .. } =
        reader;
    pending.iter().for_each(|(lane, tally)| ledger.replay(observer).tally(*lane, tally));
    let last_seen = last_beat.map_or(identity.opened.ns, |beat| beat.now.ns).max(ledger.latest);
    ledger.replay(observer).finish(last_seen);

    let dropped = ledger.lost.saturating_sub(damaged.unwrap_or(0));
    gaps.extend((trimmed != 0).then_some(Gap::Trimmed { calls: trimmed }));
    gaps.extend((recovered != 0).then_some(Gap::Recovered { calls: recovered }));
    let unrecovered = damaged.filter(|&calls| calls > recovered || recovered == 0);
    gaps.extend(unrecovered.map(|calls| Gap::Damaged { calls: calls - recovered }));
    gaps.extend((dropped != 0).then_some(Gap::Dropped { events: dropped }));
    gaps.extend(Gap::among_activities(&ledger, has_exited, process.is_alive == Some(true)));
    History { ledger, wall_ns: last_seen.saturating_sub(identity.started.ns), gaps }
}

impl<O: Observer> Reader<'_, O> {
    fn read(&mut self, block: &Block) -> Result<(), Malformed> {
        match block.kind {
            Kind::Identity => Ok(()),
            Kind::Checkpoint => block.checkpoint().map(|checkpoint| self.reconcile(checkpoint)),
            Kind::Batch => {
                let (mut beat, mut events) = block.batch()?;
                let expected = self.next_beat.replace(beat.number.wrapping_add(1));
                if beat.calls_before != self.ledger.calls
                    || expected.is_some_and(|number| number != beat.number)
                {
                    self.declare_missing(beat.calls_before);
                }
                if std::mem::take(&mut self.ends_badly) {
                    self.damaged.get_or_insert(0);
                }
                self.drained.extend(beat.drained.iter().copied());
                self.pending = std::mem::take(&mut beat.pending);
                self.last_beat = Some(beat);
                self.ledger.compact(Limits::READER);
                events.read_all(&mut self.ledger.replay(self.observer))
            }
        }
    }

    /// Declares the calls from here up to the one numbered `next` lost.
    fn declare_missing(&mut self, next: u64) {
        let calls = next.saturating_sub(self.ledger.calls);
        self.ledger.replay(self.observer).gap(calls);
        self.damaged = Some(self.damaged.unwrap_or(0).saturating_add(calls));
        self.is_behind = true;
    }

    /// A ledger that has seen everything is kept: it has merged less than the recorder's.
    fn reconcile(&mut self, checkpoint: Ledger) {
        if self.last_beat.is_none() && !self.ends_badly {
            self.trimmed = checkpoint.calls;
        } else if checkpoint.calls != self.ledger.calls {
            self.declare_missing(checkpoint.calls);
        }
        if std::mem::take(&mut self.is_behind) {
            let earlier = std::mem::replace(&mut self.ledger, checkpoint);
            self.ledger.definitions.recall(earlier.definitions);
            self.ledger.lost = self.ledger.lost.saturating_add(self.damaged.unwrap_or(0));
            self.recovered = self.damaged.unwrap_or(0);
            self.pending.clear();
            self.next_beat = None;
        }
    }

    /// Reads what the ring has beyond the log, and replaces the tallies that it knows better.
    fn read_ring(&mut self, snapshot: &Snapshot, identity: &Identity) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let lanes = || (0..).map(LaneId).zip(snapshot.lanes());
        let logged = |id| self.drained.get(&id).copied();
        let log_is_complete = self.trimmed == 0 && self.damaged.is_none();
        let is_ahead_of_log = |(id, lane): (LaneId, Lane)| {
            logged(id).or(log_is_complete.then_some(0)).is_some_and(|logged| logged < lane.tail())
        };
        let mut cursors: Vec<_> = lanes()
            .map(|(id, lane)| Cursor::new(lane, lane.tail().max(logged(id).unwrap_or(0))))
            .collect();
        if lanes().any(is_ahead_of_log) {
            gaps.push(Gap::CutOff);
            self.ledger.replay(self.observer).gap(0);
        }

        let line = Line::between(
            identity.started,
            self.last_beat.as_ref().map_or(identity.opened, |beat| beat.now),
        );
        ring::drain(
            &mut cursors,
            u64::MAX,
            &line,
            u64::MAX,
            &mut self.ledger.replay(self.observer),
        );
        let is_current = |id: LaneId| {
            cursors.get(id.0 as usize).is_some_and(|cursor| cursor.position == cursor.lane.head())
        };
        self.pending.retain(|&(id, _)| !is_current(id));
        for (id, cursor) in (0..).map(LaneId).zip(&cursors) {
            self.pending.extend(cursor.pending(&line).map(|tally| (id, tally)));
        }
        gaps.extend(
            (!snapshot.is_whole || cursors.iter().any(|cursor| cursor.damaged))
                .then_some(Gap::RingDamaged),
        );
        gaps
    }
}
