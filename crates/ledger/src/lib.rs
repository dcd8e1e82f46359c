//! The ledger: the sum of a process's events so far.
//!
//! It pairs entries with exits, follows requests to their end, and keeps exact totals. The
//! recorder keeps one, and a checkpoint is its image. A reader keeps one too, and follows it as
//! an [`Observer`]. So what an event means is decided in one place.

#![forbid(unsafe_code)]

mod activities;
mod calls;
mod checkpoint;
mod clock_bounds;
mod collectives;
mod definitions;
mod locks;
pub mod log;
mod loops;
mod minor_calls;
mod observer;
mod open;
mod operations;
mod pauses;
mod regions;
mod requests;
mod restart;
mod sink;
mod starts;
mod steps;
mod tag_sums;
mod thread_times;
mod totals;
mod traffic;
mod transfer;

pub use activities::{
    Activities, CounterTotals, Durations, GaugeTotals, MetricTotals, ProbeTotals,
};
pub use calls::Call;
pub use clock_bounds::ClockBounds;
pub use collectives::{
    CallerTotals, CollectiveRun, CollectiveSignature, CollectiveSums, RecentCollectives, Terms,
};
pub use definitions::{CommEntry, Definitions, MadeBy};
pub use locks::{Lock, Locks};
pub use minor_calls::{MinorCalls, MinorKind};
pub use observer::{CallEnd, CallPoint, Direction, Message, Observer};
pub use open::OpenThread;
pub use operations::{
    GpuObservation, IssuingCall, Operation, OperationKind, OperationTotals, Operations,
};
pub use pauses::Pauses;
pub use regions::{Region, RegionNode, RegionTotals, Regions};
pub use sink::LedgerSink;
pub use starts::Starts;
pub use steps::Steps;
pub use tag_sums::TagSums;
pub use thread_times::{KnownStack, StretchKey, ThreadTimes};
pub use totals::{SiteTotals, size_class, size_class_bounds, size_class_floor};
pub use traffic::{Channel, MERGED_TAGS, Volume};
pub use transfer::{Peer, Transfer};

use calls::LaneState;
use rankscope_format::event::{LaneId, NameId};
use rankscope_format::time::LocalTime;
use requests::Requests;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use totals::Totals;
use traffic::Traffic;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub definitions: Definitions,
    /// Every call so far, tallied and lost ones too. A call's number is this count before it.
    pub calls: u64,
    /// Events that happened, and are not in the log one by one.
    pub lost: u64,
    /// The time of the last event.
    pub latest: LocalTime,
    pub activities: Activities,
    pub(crate) totals: Totals,
    pub(crate) traffic: Traffic,
    pub(crate) requests: Requests,
    /// The lane of the last event is kept apart: the next is nearly always the same one's.
    pub(crate) lane: LaneState,
    pub(crate) other_lanes: FxHashMap<LaneId, LaneState>,
    /// Counts postings, which give messages their order.
    pub(crate) postings: u64,
}

impl Ledger {
    /// Takes events into this ledger, and tells `observer` what they mean.
    pub fn sink<'a, O: Observer>(&'a mut self, observer: &'a mut O) -> LedgerSink<'a, O> {
        LedgerSink { ledger: self, observer }
    }

    pub fn sites(&self) -> impl Iterator<Item = &SiteTotals> {
        self.all_sites().filter(|totals| !totals.is_paused)
    }

    /// With rows of their own for the calls that were made in a pause.
    pub fn all_sites(&self) -> impl Iterator<Item = &SiteTotals> {
        self.totals.rows.entries().iter().map(|(_, totals)| totals)
    }

    /// The innermost region that is open on a thread.
    pub fn region_on(&self, thread: u32) -> Option<NameId> {
        let mut lanes = self.other_lanes.values().chain([&self.lane]);
        let region = lanes.find(|lane| lane.thread.id == thread)?.regions.innermost();
        (region != NameId::default()).then_some(region)
    }

    /// All that are open on a thread.
    pub fn regions_on(&self, thread: u32) -> impl Iterator<Item = NameId> {
        let lanes = self.other_lanes.values().chain([&self.lane]);
        let own = lanes.filter(move |lane| lane.thread.id == thread);
        own.flat_map(|lane| &lane.regions.open).map(|open| open.region.name)
    }

    pub fn channels(&self) -> impl Iterator<Item = (&Channel, &Volume)> {
        self.traffic.channels.entries().iter().map(|(channel, totals)| (channel, &totals.volume))
    }

    /// Each channel, with the site that posted its last message if that is known.
    pub fn channel_sites(&self) -> impl Iterator<Item = (&Channel, Option<&SiteTotals>)> {
        let channels = self.traffic.channels.entries().iter();
        channels.map(|(channel, totals)| (channel, totals.row.and_then(|row| self.totals.at(row))))
    }

    /// Those of a channel's messages. None where tags were merged without them.
    pub fn tag_sums(&self, channel: &Channel, volume: &Volume) -> Option<TagSums> {
        self.traffic.tag_sums(channel, volume)
    }

    /// The one that posted a transfer.
    pub fn site_of(&self, transfer: &Transfer) -> Option<&SiteTotals> {
        self.totals.at(transfer.row)
    }

    /// Bounds the memory of a long run that uses up tags or communicators, by merging their
    /// message counts. Totals for each pair of ranks stay exact.
    pub fn compact(&mut self, limits: Limits) {
        if self.definitions.freed.len() > limits.freed_comms {
            let in_use = self.requests.comms().chain(self.open_comms()).collect();
            let retired = self.definitions.retire_freed(&in_use);
            self.traffic.retire(&retired);
            self.activities.operations.regroup_replayed(|channel| channel.after_retiring(&retired));
        }
        self.traffic.merge_tags_beyond(limits.channels);
        for bounds in self.activities.clocks.values_mut() {
            bounds.widen_beyond(limits.clock_windows);
        }
    }
}

/// How much detail a ledger keeps.
#[derive(Clone, Copy)]
pub struct Limits {
    channels: usize,
    freed_comms: usize,
    clock_windows: usize,
}

impl Limits {
    pub const RECORDER: Self = Self { channels: 4096, freed_comms: 256, clock_windows: 128 };
    pub const READER: Self = Self { channels: 16_384, freed_comms: 16_384, clock_windows: 2048 };
}

#[cfg(test)]
mod tests;
