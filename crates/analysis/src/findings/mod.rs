//! What is worth telling the user first: each thing that cost the job time, and how much.
//!
//! A kind of finding is a function from the `Facts`, which finds it and puts it in words.

mod extra_time;
mod links;
mod slowdown;
mod stragglers;
mod totals;
mod wording;

use crate::annotations::Annotations;
use crate::gpu::GpuWork;
use crate::metrics::MetricRow;
use crate::profile::Profile;
use crate::samples::Samples;
use crate::waits::Waits;
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::CallSite;
use rankscope_model::{Model, Rank};
use serde::Serialize;
use std::cmp::Reverse;

pub use extra_time::ExtraFunction;

/// Nothing below this share of all ranks' time is a finding.
const NOTABLE: f64 = 0.02;

#[derive(Debug, Default, Serialize)]
pub struct Finding {
    /// Such as `late_rank`. The manual lists them.
    pub kind: &'static str,
    /// The rank at fault, or where all are, the one that it costs the most.
    pub rank: WorldRank,
    pub device: Option<u32>,
    pub host: String,
    /// Summed over the ranks that it held up.
    pub cost_ns: u64,
    #[serde(rename = "where")]
    pub place: String,
    /// These two say where a straggler spent its extra time.
    pub region: Option<String>,
    pub functions: Vec<ExtraFunction>,
    /// It rests on an estimate, or on time that was not seen.
    pub tentative: bool,
    pub text: String,
}

/// The results that findings are drawn from.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub model: &'a Model,
    pub waits: &'a Waits,
    pub profile: &'a Profile,
    pub gpu: &'a GpuWork,
    pub annotations: &'a Annotations,
    pub metrics: &'a [MetricRow],
    pub samples: &'a Samples,
}

impl<'a> Facts<'a> {
    /// Costliest first.
    pub fn findings(self) -> Vec<Finding> {
        let mut findings = stragglers::find(self);
        // Waiting takes other forms too. What a rank has been blamed for is not counted again.
        let blamed = findings.iter().fold(0, |sum, finding| finding.cost_ns.saturating_add(sum));
        // The totals of calls and kernels have the suspensions in them.
        let suspended = self.model.suspensions.total_ns();
        let explained =
            blamed.saturating_add(suspended.saturating_mul(self.model.ranks.len() as u64));
        let further = [
            slowdown::find(self, blamed),
            totals::exposed_communication(self, explained),
            totals::polling(self, explained),
            totals::tiny_messages(self),
        ];
        findings
            .extend(further.into_iter().flatten().filter(|it| self.share(it.cost_ns) >= NOTABLE));
        findings.extend(links::find(self));
        findings.extend(totals::throttled_gpus(self));
        findings.sort_by_key(|finding| (Reverse(finding.cost_ns), finding.rank));
        findings
    }

    /// Of all ranks' time.
    fn share(self, time: u64) -> f64 {
        let alive = || self.profile.ranks.iter().map(|rank| rank.recorded_ns()).sum();
        let whole = Some(self.waits.whole).filter(|&whole| whole > 0).unwrap_or_else(alive);
        // The whole leaves out start-up, which a rank's own totals do not.
        (time as f64 / whole.max(1) as f64).min(1.0)
    }

    fn rank_of(self, group: usize) -> &'a Rank {
        &self.model.ranks[self.waits.groups[group].rank_index]
    }

    fn host(self, rank: WorldRank) -> &'a str {
        self.model.rank(rank).map_or("", |rank| &rank.log.identity.host)
    }

    fn finding(
        self,
        kind: &'static str,
        rank: WorldRank,
        cost_ns: u64,
        site: Option<&CallSite>,
        text: String,
    ) -> Finding {
        let host = self.host(rank).into();
        let place = site.map_or(String::new(), |site| site.place.clone());
        Finding { kind, rank, host, cost_ns, place, text, ..Finding::default() }
    }
}
