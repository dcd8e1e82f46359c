//! What a first reading notes beside the ledger's totals.

use crate::clocks::{Sampler, Sightings};
use crate::gpu::unions::{Arrivals, Interval};
use rankscope_format::activity::{Activity, Metric, Throttle};
use rankscope_format::definition::Thread;
use rankscope_format::event::CommId;
use rankscope_format::ledger::{CommEntry, Ledger, Observer};
use rankscope_trace::{History, Rank, World};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// By device. Unlike totals, it covers only the records that are still in the log.
#[derive(Default)]
pub struct Survey {
    pub(crate) arrivals: BTreeMap<u32, Arrivals>,
    pub(crate) throttling: BTreeMap<u32, Throttling>,
    /// Empty if the world has one clock.
    pub(crate) sightings: Sightings,
}

#[derive(Default)]
pub(crate) struct Throttling {
    pub samples: u64,
    pub by_reason: BTreeMap<&'static str, u64>,
}

/// All that it takes to number a rank's communicators, and to align its clock.
#[derive(Serialize, Deserialize)]
pub struct Digest {
    wall_ns: u64,
    comms: FxHashMap<CommId, CommEntry>,
    sightings: Sightings,
}

/// Every rank's history and survey, in the order of the world's ranks, on all cores.
pub fn read(world: &World) -> (Vec<History>, Vec<Survey>) {
    read_some(world, &world.ranks)
}

pub fn read_some(world: &World, ranks: &[Rank]) -> (Vec<History>, Vec<Survey>) {
    let has_one_clock = world.clocks() == 1;
    let each = ranks.par_iter().map(|rank| {
        let mut survey = Survey::default();
        if has_one_clock {
            return (rank.replay(&mut survey), survey);
        }
        let (history, sightings) = Sampler::read(world, rank, &mut survey);
        (history, Survey { sightings, ..survey })
    });
    each.unzip()
}

impl Digest {
    pub fn of(history: &History, survey: &Survey) -> Self {
        let (comms, sightings) =
            (history.ledger.definitions.comms.clone(), survey.sightings.clone());
        Self { wall_ns: history.wall_ns, comms, sightings }
    }

    /// They stand in for the rank's own where its events are not wanted.
    pub fn unpack(self) -> (History, Survey) {
        let mut ledger = Ledger::default();
        ledger.definitions.comms = self.comms;
        let survey = Survey { sightings: self.sightings, ..Survey::default() };
        (History::new(ledger, self.wall_ns, Vec::new()), survey)
    }
}

impl Observer for Survey {
    const HEARS_CALLS: bool = false;

    fn activity(&mut self, _: &Thread, _: u64, activity: &Activity) {
        if let Some((device, interval)) = Interval::of(activity) {
            self.arrivals.entry(device).or_default().note(interval);
        } else if let Activity::Sample(sample) = activity
            && sample.metric == Metric::GpuThrottle
        {
            let throttling = self.throttling.entry(sample.device).or_default();
            throttling.samples += 1;
            for reason in Throttle::names(sample.value) {
                *throttling.by_reason.entry(reason).or_default() += 1;
            }
        }
    }
}
