//! What is worth telling the user first: each thing whose fix would make the job shorter, and by how much.
//!
//! `experiments` chooses the replays. A kind of finding is then a function from the `Facts`, which
//! reads its replay's result and puts it in words.

mod experiments;
mod explanation;
mod extra_time;
mod file_io;
mod input;
mod links;
mod network;
mod placement;
mod serialised;
mod slowdown;
mod stalls;
mod stragglers;
mod threads;
mod throttling;
mod unreplayed;
mod variation;
mod wording;

use crate::annotations::Annotations;
use crate::causes::{Cause, Usage};
use crate::gpu::GpuWork;
use crate::iteration::Iteration;
use crate::metrics::MetricRow;
use crate::profile::Profile;
use crate::waits::Waits;
use experiments::ScenarioIndex;
use rankscope_format::activity::ThreadTime;
use rankscope_format::rank::WorldRank;
use rankscope_model::stream::CallSite;
use rankscope_model::{Model, Rank, RunningTime};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeSet;

pub(crate) use experiments::Experiments;
pub use explanation::ExtraFunction;
pub(crate) use wording::at as call_at;

/// Nothing that saves less than this share of the run is a finding.
const NOTABLE: f64 = 0.02;
/// The same for what every job has some of, such as transfers and jitter, or what happened only once.
pub(crate) const COSTLY: f64 = 0.1;
/// A job that loses less than this in all is not slow, however short it is.
const SHORTEST_SAVING_NS: u64 = 10_000_000;

#[derive(Debug, Default, Serialize)]
pub struct Finding {
    /// Such as `late_rank`. The manual lists them.
    pub kind: &'static str,
    /// The rank at fault, or where all are, the one that it costs the most.
    pub rank: WorldRank,
    /// All that it is about, in order. None if it is about the whole job.
    pub ranks: Vec<WorldRank>,
    pub device: Option<u32>,
    pub host: String,
    /// Summed over the ranks that it held up.
    pub cost_ns: u64,
    /// How much shorter the run would be without it. None where that cannot be told.
    pub saving_ns: Option<u64>,
    /// None where the evidence names no one cause.
    pub cause: Option<Cause>,
    #[serde(rename = "where")]
    pub place: String,
    /// The functions in which the time went, outermost first.
    pub path: Vec<String>,
    /// These two say where a straggler spent its extra time.
    pub region: Option<String>,
    pub functions: Vec<ExtraFunction>,
    /// It rests on an estimate, or on time that was not seen.
    pub tentative: bool,
    /// It is tentative for its saving alone. Who kept the others waiting is certain.
    #[serde(skip)]
    pub(crate) is_rank_certain: bool,
    pub text: String,
    /// The next step.
    pub advice: String,
    /// The place in [`Report::scenarios`](crate::Report::scenarios) of the replay that gave its saving.
    #[serde(skip)]
    pub scenario: Option<ScenarioIndex>,
    /// When it can be seen, if that is only now and then.
    #[serde(skip)]
    pub(crate) moment: Option<RunningTime>,
}

impl Finding {
    /// Says so if its saving rests on hidden transfers. Any other doubt must have been marked before.
    pub(crate) fn doubt_saving(&mut self, waits: &Waits) {
        let replayed = self.scenario.map(|scenario| &waits.predictions[scenario]);
        if replayed.is_some_and(|it| it.rests_on_hidden_transfers(waits.measured_ns)) {
            (self.is_rank_certain, self.tentative) = (!self.tentative, true);
            self.text += " The saving may be far less: large messages were under way during \
                          these waits, and the recording does not show how long they take.";
        }
    }
}

/// The results that findings are drawn from.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub model: &'a Model,
    pub waits: &'a Waits,
    pub experiments: &'a Experiments,
    pub iteration: Option<&'a Iteration>,
    pub profile: &'a Profile,
    pub gpu: &'a GpuWork,
    pub annotations: &'a Annotations,
    pub metrics: &'a [MetricRow],
    pub usage: &'a Usage,
}

impl<'a> Facts<'a> {
    /// First those whose fix would save the most.
    pub fn findings(self) -> Vec<Finding> {
        let spots = &self.waits.blind_spots;
        let is_replayed = !spots.work_is_unknown && !spots.has_wrong_clocks;
        let mut findings =
            if is_replayed { stragglers::find(self) } else { unreplayed::find(self) };
        if is_replayed {
            findings.extend(variation::find(self, !findings.is_empty()));
        }
        let slowdown = slowdown::find(self, &findings);
        if is_replayed {
            let uneven = findings.iter().filter_map(|finding| finding.saving_ns).max();
            findings.extend(serialised::find(self, uneven.unwrap_or(0)));
            findings.extend(network::find(self));
            findings.extend(links::find(self));
        }
        if is_replayed {
            placement::add(self, &mut findings);
            threads::add(self, &mut findings);
            findings.extend(input::find(self, &findings));
            findings.extend(file_io::find(self, &findings));
        }
        findings.extend(placement::shared_gpus(self));
        findings.extend(slowdown);
        findings.extend(throttling::find(self));
        findings.sort_by_key(|it| (Reverse((it.saving_ns, it.cost_ns)), it.rank));
        findings
    }

    fn saving(self, scenario: ScenarioIndex) -> u64 {
        self.waits.measured_ns.saturating_sub(self.waits.predictions[scenario].run_ns)
    }

    /// Of the run's length.
    fn share_of_run(self, time: u64) -> f64 {
        time as f64 / self.waits.measured_ns.max(1) as f64
    }

    fn is_notable(self, saving: u64) -> bool {
        saving >= SHORTEST_SAVING_NS && self.share_of_run(saving) >= NOTABLE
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

    /// Of the rank with this index, on the GPU or the host that waited longest.
    fn waiting_of(self, rank: usize) -> u64 {
        let groups = self.model.global_defs().local_ids(rank).groups.clone();
        let totals = groups.filter_map(|group| self.waits.totals[group as usize].as_ref());
        totals.map(|it| it.split.waiting()).max().unwrap_or(0)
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
        mut text: String,
    ) -> Finding {
        let host = self.host(rank).into();
        let place = site.map_or(String::new(), |site| site.place.clone());
        let callers = self.waits.paths.iter().find(|row| Some(&row.site) == site);
        if let Some(row) = callers.filter(|row| row.says_more) {
            text += &format!(" That call is made mostly from {}.", row.callers);
        }
        let path = callers.map(|row| row.path.clone()).unwrap_or_default();
        Finding { kind, rank, host, cost_ns, place, path, text, ..Finding::default() }
    }

    /// The ids of the ranks with these indices, in order. None stands for all of them.
    fn unless_all(self, ranks: &[usize]) -> Vec<WorldRank> {
        let some = ranks.iter().filter(|_| ranks.len() < self.model.ranks.len());
        BTreeSet::from_iter(some.map(|&rank| self.model.ranks[rank].id)).into_iter().collect()
    }

    /// The time of the ranks with these indices together, outside their calls.
    fn work_of(self, ranks: impl IntoIterator<Item = usize>) -> ThreadTime {
        ranks.into_iter().map(|rank| self.usage.0[rank].work).sum()
    }
}
