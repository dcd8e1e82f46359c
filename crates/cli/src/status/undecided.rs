//! In words, what is known where the evidence names no culprit, and what is missing.

use std::collections::BTreeMap;

use rankscope_analysis::hang::{Awaited, Death, Naming, Spinner, Uncertainty, capitalized};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::MinorKind;
use rankscope_model::RankSet;

use super::Status;
use super::names;
use super::prose::listed;

impl Status {
    pub(super) fn unseen(&self, ranks: &RankSet, awaited: Option<&Awaited>) -> String {
        let place =
            awaited.map(|awaited| format!(" in {}", self.operation(awaited))).unwrap_or_default();
        let end = match ranks.is_empty() {
            true => "a member that has no recording, and whose rank is unknown".into(),
            false => format!(
                "{}, whose recording is missing or lacks its end",
                self.ranks(&Vec::from_iter(ranks.iter()))
            ),
        };
        format!("{}, cause unknown: the waiting{place} leads to {end}.", self.opening())
    }

    pub(super) fn behind(&self, ranks: &[WorldRank], awaited: Option<&Awaited>) -> Vec<String> {
        let next = awaited.map_or("the next operation".into(), |it| self.operation(it));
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
                "Other threads are at work or in a timed sleep, and may yet do what is lacking."
            }
        };
        let waiters = self.ranks(waiters);
        vec![format!("UNKNOWN: {waiters} may be stuck, after {span} without an answer. {reason}")]
    }

    pub(super) fn livelock(&self, ns: u64, spinners: &[Spinner]) -> Vec<String> {
        let mut alike = BTreeMap::<_, Vec<WorldRank>>::new();
        for Spinner { kind, caller, comm, target } in spinners {
            let owner = match target {
                Some(target) if *target != caller.rank => format!("{}'s", self.rank(*target)),
                _ => "its own".into(),
            };
            let comm = comm.map_or("a communicator".into(), |comm| self.comm(comm));
            let doing = match kind {
                MinorKind::FlagReads => {
                    format!("reading the same few words of {owner} part of {comm}")
                }
                MinorKind::SmallCollectives => {
                    format!("a background thread makes only small collectives on {comm}")
                }
            };
            alike
                .entry(format!("{doing}, with {}", self.call(caller)))
                .or_default()
                .push(caller.rank);
        }
        let headline = format!(
            "UNKNOWN: this may be a livelock. For {}, no rank has done anything but calls that look like waiting.",
            names::span(ns)
        );
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(_, ranks)| ranks[0]);
        let lines = listed(&alike, |(doing, ranks)| {
            format!("{}: {doing}.", capitalized(&self.ranks(ranks)))
        });
        [headline].into_iter().chain(lines).collect()
    }

    pub(super) fn no_progress(&self, gave_up: &[Death]) -> Vec<String> {
        let span = names::span(self.diagnosis.still_ns);
        let headline = match Vec::from_iter(gave_up.iter().map(|death| death.rank)) {
            first if !first.is_empty() => format!(
                "UNKNOWN: no rank had moved for {span} when {} failed. That may be the cause, or \
                 only a timeout in a wait for another rank.",
                self.ranks(&first)
            ),
            _ if self.diagnosis.is_live => format!("UNKNOWN: no rank has moved for {span}."),
            _ => format!("UNKNOWN: no rank had moved for {span} when the job ended."),
        };
        let blind_spot = match self.diagnosis.ranks.iter().any(|state| state.has_unseen_gpu_work) {
            true => "on GPUs whose work has no times, or in something that is not traced",
            false => "in something that is not traced, such as a socket or a file",
        };
        let reason = "The calls do not show who waits for whom. The ranks may compute, or wait";
        vec![headline, format!("{reason} {blind_spot}.")]
    }
}
