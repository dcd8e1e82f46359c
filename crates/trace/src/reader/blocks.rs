//! Takes blocks into a ledger, and accounts for those that are missing.

use super::window_start::{HeldEvents, Holder};
use crate::cutoff::Cutoff;
use crate::ring::RingCopy;
use crate::{Gap, Heartbeats};
use rankscope_format::clock::TickScale;
use rankscope_format::event::{LaneId, Sink, Tally};
use rankscope_format::log::{Block, Decoder, Kind, Malformed};
use rankscope_format::process::{Heartbeat, Identity};
use rankscope_format::ring::{self, Cursor, Lane};
use rankscope_format::time::{LocalTime, Ticks};
use rankscope_ledger::{Ledger, Limits, Observer};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct BlockReader {
    pub ledger: Ledger,
    pub last_heartbeat: Option<Heartbeat>,
    pub next_heartbeat: Option<u64>,
    /// Tallies that were still growing when last seen.
    pub pending: Vec<(LaneId, Tally)>,
    /// How far the log has taken each lane of the ring.
    pub drained: FxHashMap<LaneId, u64>,
    pub trimmed: u64,
    /// Calls in segments that were deleted after we had begun, if any were.
    pub overtaken: Option<u64>,
    pub segment: Option<u32>,
    /// A segment has vanished since the last checkpoint.
    pub is_overtaken: bool,
    /// Calls in damaged or missing batches, if there was any damage.
    pub damaged: Option<u64>,
    /// How many of those a later checkpoint has put back in the totals.
    pub recovered: u64,
    /// The ledger lacks something, which the next checkpoint will make good.
    pub is_behind: bool,
    /// There are bad bytes since the last good batch.
    pub ends_badly: bool,
    pub cutoff: Cutoff,
    /// The start of a window, until the ledger has got there.
    pub skips_until: Option<LocalTime>,
    pub held: HeldEvents,
    pub heartbeats: Heartbeats,
}

impl BlockReader {
    pub fn read_events(
        &mut self,
        events: &mut Decoder,
        time: LocalTime,
        observer: &mut impl Observer,
    ) {
        if self.cutoff.is_set() {
            return self.read_cut_events(events, time, observer);
        }
        let mut sink = self.ledger.sink(observer);
        while !events.is_finished() && sink.latest() <= time {
            if events.read_one(&mut sink).is_err() {
                (*events, self.ends_badly) = (Decoder::default(), true);
            }
        }
    }

    fn read_cut_events(
        &mut self,
        events: &mut Decoder,
        time: LocalTime,
        observer: &mut impl Observer,
    ) {
        while !events.is_finished() && self.ledger.latest <= time && self.held.is_empty() {
            let sink = self.ledger.sink(observer);
            let read = match self.skips_until {
                Some(from) => events.read_one(&mut Holder { from, held: &mut self.held, sink }),
                None => events.read_one(&mut self.cutoff.apply(sink)),
            };
            if read.is_err() {
                (*events, self.ends_badly) = (Decoder::default(), true);
            }
        }
    }

    pub fn read_held(&mut self, observer: &mut impl Observer) {
        self.held.release(&mut self.cutoff.apply(self.ledger.sink(observer)));
    }

    /// The ledger has got to the window's start. What was missing before it does not matter.
    pub fn enter_window(&mut self) {
        let Some(from) = self.skips_until.take() else { return };
        self.ledger.restart_totals(from);
        (self.trimmed, self.overtaken, self.damaged, self.recovered) = (0, None, None, 0);
    }

    pub fn read_pending(&mut self, observer: &mut impl Observer) {
        let mut sink = self.cutoff.apply(self.ledger.sink(observer));
        self.pending.iter().for_each(|(lane, tally)| sink.tally(*lane, tally));
    }

    /// Returns a batch's events, for the caller to read.
    pub fn read(
        &mut self,
        block: &Block,
        observer: &mut impl Observer,
    ) -> Result<Option<Decoder>, Malformed> {
        match block.kind {
            _ if self.cutoff.is_reached => Ok(None),
            Kind::Identity => Ok(None),
            Kind::Checkpoint => {
                // A ledger that has seen everything is kept: it has merged less than the recorder's.
                let is_current =
                    !self.is_behind && block.calls_at_checkpoint()? == self.ledger.calls;
                if !is_current || self.is_overtaken {
                    self.reconcile(Ledger::from_checkpoint(block)?, observer);
                }
                Ok(None)
            }
            Kind::Batch => {
                let (mut beat, events) = block.batch()?;
                self.heartbeats.note(&beat, block);
                let expected = self.next_heartbeat.replace(beat.number.wrapping_add(1));
                if beat.calls_before != self.ledger.calls
                    || expected.is_some_and(|number| number != beat.number)
                {
                    self.declare_missing(beat.calls_before, observer);
                }
                if std::mem::take(&mut self.ends_badly) {
                    self.damaged.get_or_insert(0);
                }
                self.drained.extend(beat.drained.iter().copied());
                self.pending = std::mem::take(&mut beat.pending);
                self.last_heartbeat = Some(beat);
                self.ledger.compact(Limits::READER);
                Ok(Some(events))
            }
        }
    }

    /// Declares the calls from here up to the one numbered `next` lost.
    fn declare_missing(&mut self, next: u64, observer: &mut impl Observer) {
        let calls = next.saturating_sub(self.ledger.calls);
        self.ledger.sink(observer).gap(calls);
        self.damaged = Some(self.damaged.unwrap_or(0).saturating_add(calls));
        self.is_behind = true;
    }

    /// Makes good what the ledger lacks.
    fn reconcile(&mut self, checkpoint: Ledger, observer: &mut impl Observer) {
        let was_overtaken = std::mem::take(&mut self.is_overtaken);
        if self.cutoff.from != LocalTime::ZERO && self.skips_until.is_none() {
            return self.reconcile_in_window(checkpoint, observer);
        }
        if self.last_heartbeat.is_none() && !self.ends_badly {
            self.trimmed = checkpoint.calls;
        } else if was_overtaken {
            let calls = checkpoint.calls.saturating_sub(self.ledger.calls);
            self.ledger.sink(observer).gap(calls);
            self.overtaken = Some(self.overtaken.unwrap_or(0).saturating_add(calls));
            self.drained.clear();
        } else if checkpoint.calls != self.ledger.calls {
            self.declare_missing(checkpoint.calls, observer);
        }
        let earlier = std::mem::replace(&mut self.ledger, checkpoint);
        self.ledger.definitions.recall(earlier.definitions);
        self.ledger.lost = self.ledger.lost.saturating_add(self.damaged.unwrap_or(0));
        self.recovered = self.damaged.unwrap_or(0);
        self.pending.clear();
        (self.next_heartbeat, self.is_behind) = (None, false);
    }

    /// The checkpoint's totals are of the whole run, and so of no use.
    fn reconcile_in_window(&mut self, checkpoint: Ledger, observer: &mut impl Observer) {
        if checkpoint.calls != self.ledger.calls {
            self.declare_missing(checkpoint.calls, observer);
        }
        let earlier = std::mem::replace(&mut self.ledger.definitions, checkpoint.definitions);
        self.ledger.definitions.recall(earlier);
        self.pending.clear();
        (self.next_heartbeat, self.is_behind) = (None, false);
    }

    /// Reads what the ring has beyond the log, and replaces the tallies that it knows better.
    pub fn read_ring(
        &mut self,
        copy: &RingCopy,
        identity: &Identity,
        observer: &mut impl Observer,
    ) -> Vec<Gap> {
        let mut gaps = Vec::new();
        let lanes = || (0..).map(LaneId).zip(copy.lanes());
        let logged = |id| self.drained.get(&id).copied();
        let log_is_complete =
            self.trimmed == 0 && self.overtaken.is_none() && self.damaged.is_none();
        let is_ahead_of_log = |(id, lane): (LaneId, Lane)| {
            logged(id).or(log_is_complete.then_some(0)).is_some_and(|logged| logged < lane.tail())
        };
        let mut cursors: Vec<_> = lanes()
            .map(|(id, lane)| Cursor::new(lane, lane.tail().max(logged(id).unwrap_or(0))))
            .collect();
        if lanes().any(is_ahead_of_log) {
            gaps.push(Gap::CutOff);
            self.ledger.sink(observer).gap(0);
        }

        let latest = self.last_heartbeat.as_ref().map_or(identity.opened, |beat| beat.now);
        let scale = TickScale::between(identity.started, latest);
        let mut sink = self.cutoff.apply(self.ledger.sink(observer));
        ring::drain(&mut cursors, Ticks::MAX, &scale, u64::MAX, &mut sink);
        let is_current = |id: LaneId| {
            cursors.get(id.0 as usize).is_some_and(|cursor| cursor.position == cursor.lane.head())
        };
        self.pending.retain(|&(id, _)| !is_current(id));
        for (id, cursor) in (0..).map(LaneId).zip(&cursors) {
            self.pending.extend(cursor.pending(&scale).map(|tally| (id, tally)));
        }
        if !copy.is_whole || cursors.iter().any(|cursor| cursor.damaged) {
            gaps.push(Gap::RingDamaged);
        }
        gaps
    }
}
