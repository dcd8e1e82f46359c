//! What a first reading notes beside the ledger's totals.

use crate::clocks::{Sampler, Sightings};
use crate::gpu::unions::{Arrivals, Interval};
use rankscope_format::activity::{Activity, Metric, Throttle};
use rankscope_format::definition::Thread;
use rankscope_format::ledger::Observer;
use rankscope_trace::{History, World};
use rayon::prelude::*;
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

/// Every rank's history and survey, in the order of the world's ranks, on all cores.
pub fn read(world: &World) -> (Vec<History>, Vec<Survey>) {
    let has_one_clock = world.clocks() == 1;
    let each = world.ranks.par_iter().map(|rank| {
        let mut survey = Survey::default();
        if has_one_clock {
            return (rank.replay(&mut survey), survey);
        }
        let (history, sightings) = Sampler::read(world, rank, &mut survey);
        (history, Survey { sightings, ..survey })
    });
    each.unzip()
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
