//! In words, what is known where the evidence names no culprit, and what is missing.

use rankscope_analysis::hang::{Awaited, Death, Uncertainty};
use rankscope_format::rank::WorldRank;
use rankscope_model::RankSet;

use super::Status;
use super::names::{self, described, operation};
use super::prose::capitalized;

impl Status {
    pub(super) fn unseen(&self, ranks: &RankSet, awaited: Option<&Awaited>) -> String {
        let place =
            awaited.map(|awaited| format!(" in {}", operation(awaited))).unwrap_or_default();
        let end = match ranks.is_empty() {
            true => "a member that has no recording, and whose rank is unknown".into(),
            false => format!("{}, whose recording is missing or lacks its end", ranks.describe()),
        };
        format!("{}, cause unknown: the waiting{place} leads to {end}.", self.opening())
    }

    pub(super) fn behind(&self, ranks: &[WorldRank], awaited: Option<&Awaited>) -> Vec<String> {
        let next = awaited.map_or("the next operation".into(), operation);
        let (has, it, stays) =
            if ranks.len() == 1 { ("has", "it", "stays") } else { ("have", "they", "stay") };
        vec![
            format!("{}: stalled. Without GPU times, the culprit cannot be told.", self.opening()),
            format!(
                "{} {has} not issued {next}, and other ranks have issued more. Either {it} {stays} \
                 away, or another rank's GPU holds up an earlier operation.",
                capitalized(&self.with_hosts(ranks))
            ),
        ]
    }

    pub(super) fn uncertain(&self, uncertainty: Uncertainty, waiters: &[WorldRank]) -> Vec<String> {
        let span =
            names::span(self.diagnosis.standstill.as_ref().and_then(|it| it.ns).unwrap_or(0));
        let reason = match uncertainty {
            Uncertainty::Polling => "Ranks that poll only now and then may be working in between.",
            Uncertainty::OtherThreads => {
                "Other threads are at work, and may yet do what is lacking."
            }
        };
        let waiters = described(waiters);
        vec![format!("UNKNOWN: {waiters} may be stuck, after {span} without an answer. {reason}")]
    }

    pub(super) fn no_progress(&self, gave_up: &[Death]) -> Vec<String> {
        let span = names::span(self.diagnosis.still_ns);
        let headline = match Vec::from_iter(gave_up.iter().map(|death| death.rank)) {
            first if !first.is_empty() => format!(
                "UNKNOWN: no rank had moved for {span} when {} failed. That may be the cause, or \
                 only a timeout in a wait for another rank.",
                described(&first)
            ),
            _ if self.diagnosis.is_live => format!("UNKNOWN: no rank has moved for {span}."),
            _ => format!("UNKNOWN: no rank had moved for {span} when the job ended."),
        };
        let blind_spot = match self.diagnosis.ranks.iter().any(|state| state.has_unseen_gpu_work) {
            true => "on GPUs whose work has no times, or in something that is not traced",
            false => "in something that is not traced, such as Gloo, a store or a file",
        };
        let reason = "The calls do not show who waits for whom. The ranks may compute, or wait";
        vec![headline, format!("{reason} {blind_spot}.")]
    }
}
