//! The verdict in words.

use rankscope_analysis::hang::{
    Awaited, CycleLink, Death, DeathCause, Explanation, RankActivity, RankState, Variant, Verdict,
};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Direction;
use rankscope_trace::{Gap, Liveness};

use super::names::{self, described, operation};
use super::{Status, exits};
use crate::text;

/// Of the ranks on a cycle, the ways into a collective, or the first to die.
pub const MOST_LISTED: usize = 6;
const SHORTEST_MENTIONED_NS: u64 = 1_000_000_000;

impl Status {
    pub(super) fn prose(&self) -> Vec<String> {
        let culprits = self.with_hosts(&self.diagnosis.culprits);
        let unknown = |why: &str| vec![format!("UNKNOWN: {why}.")];
        let mut lines = match &self.diagnosis.explanation {
            Explanation::None => vec![self.plain_verdict()],
            Explanation::Absent(awaited) => self.absent(&culprits, *awaited),
            Explanation::Cycle(links) => self.cycle(&culprits, links),
            Explanation::Mismatch(mismatch) => {
                let differ = self.for_culprits("differs", "differ");
                let (culprits, place) = (capitalized(&culprits), names::collective(mismatch));
                let line = format!("{}: mismatch. {culprits} {differ} at {place}.", self.opening());
                [line].into_iter().chain(listed(&mismatch.variants, variant)).collect()
            }
            Explanation::Stalled(awaited) => self.stalled(&culprits, awaited),
            Explanation::Unseen(ranks, awaited) => vec![self.unseen(ranks, awaited.as_ref())],
            Explanation::FirstDeaths(deaths) => self.died(&culprits, deaths),
            Explanation::Behind(ranks, awaited) => self.behind(ranks, awaited.as_ref()),
            Explanation::Uncertain(uncertainty, waiters) => self.uncertain(*uncertainty, waiters),
            Explanation::NoProgress(gave_up) => self.no_progress(gave_up),
            Explanation::NoExitMonitor => vec![format!(
                "UNKNOWN: the job ended without finishing, {}. Its ranks were last seen within a \
                 heartbeat of each other, and nothing recorded how they ended, so either one died \
                 first or all were killed.",
                self.state_at_end()
            )],
            Explanation::NoExitStatus => unknown(
                "every recorded rank closed its communicators, but some may have failed afterwards",
            ),
            Explanation::AllStopped => unknown(
                "every rank that is left is stopped, by a signal or a debugger. Continue the job, \
                 and ask again",
            ),
            Explanation::Imported if self.snapshot.world.is_dump() => {
                unknown("no rank had an operation open when it was dumped")
            }
            Explanation::Imported => {
                let text = "a profiler's trace holds only what had finished. To find a hang, use \
                    PyTorch's flight-recorder dumps, or `rankscope run`";
                return unknown(text);
            }
            Explanation::NothingRecorded => return unknown("nothing has been recorded"),
        };
        if let Some(mismatch) = &self.diagnosis.survived_mismatch {
            let place = names::collective(mismatch);
            lines.push(format!("Its results may be wrong, since ranks differed at {place}."));
            lines.extend(listed(&mismatch.variants, variant));
        }
        lines.extend(self.exits());
        lines.extend(self.stopped_ranks());
        lines.push(self.evidence());
        lines
    }

    /// The singular or the plural, to agree with the number of culprits.
    fn for_culprits(&self, one: &'static str, several: &'static str) -> &'static str {
        if self.diagnosis.culprits.len() == 1 { one } else { several }
    }

    pub(super) fn opening(&self) -> String {
        let standstill = self.diagnosis.standstill.as_ref();
        match (standstill.map(|it| it.ns.map(names::span)), self.diagnosis.is_live) {
            (Some(Some(span)), true) => format!("STUCK for {span}"),
            (Some(Some(span)), false) => format!("STUCK for {span} when it ended"),
            (Some(None), _) => "STUCK when it was dumped".into(),
            (None, _) => "DIED".into(),
        }
    }

    fn plain_verdict(&self) -> String {
        let ranks = &self.diagnosis.ranks;
        let waiting = ranks.iter().filter(|state| state.awaited.is_some());
        let (verdict, still_ns) = (self.diagnosis.verdict, self.diagnosis.still_ns);
        let mut recorded = ranks.iter().filter(|state| state.liveness.is_some());
        match (verdict, waiting.max_by_key(|state| state.quiet_ns)) {
            (Verdict::Finished, _) if recorded.any(|state| state.cause.is_none()) => {
                "FINISHED: every recorded rank closed its communicators, and has ended.".into()
            }
            (Verdict::Finished, _) => "FINISHED: every recorded rank ended normally.".into(),
            (Verdict::Killed, _) => {
                format!("KILLED: the job was ended from outside, {}.", self.state_at_end())
            }
            (_, Some(longest)) if longest.quiet_ns >= SHORTEST_MENTIONED_NS => format!(
                "RUNNING: no rank is stuck. The longest wait is rank {}'s, {} so far.",
                longest.rank,
                names::span(longest.quiet_ns)
            ),
            _ if still_ns >= SHORTEST_MENTIONED_NS => {
                format!("RUNNING: the last progress was {} ago.", names::span(still_ns))
            }
            _ => "RUNNING: no rank is stuck.".into(),
        }
    }

    fn state_at_end(&self) -> String {
        match self.diagnosis.still_ns {
            ..SHORTEST_MENTIONED_NS => "while it made progress".into(),
            ns => format!("{} after its last progress", names::span(ns)),
        }
    }

    fn absent(&self, culprits: &str, awaited: Option<(Awaited, WorldRank)>) -> Vec<String> {
        let first = self.diagnosis.culprits.first().and_then(|&rank| self.diagnosis.rank(rank));
        let is_enqueued = first.is_some_and(|state| state.activity == RankActivity::Enqueued);
        let omission = match awaited {
            Some((awaited, _)) if is_enqueued => {
                let operation = operation(&awaited);
                format!("never started {operation}: other work on the GPU is ahead of it")
            }
            Some((awaited @ Awaited { peer: Some(peer), .. }, waiter)) => {
                let is_send = peer.direction == Direction::Sent;
                let done = if is_send { "received from" } else { "sent to" };
                format!("never {done} rank {waiter}{}", names::envelope(&awaited))
            }
            Some((awaited, _)) => format!("never entered {}", operation(&awaited)),
            None => "made no progress".into(),
        };
        let headline = match self.diagnosis.verdict {
            Verdict::Died => format!("DIED: {culprits} ended normally, but {omission}."),
            _ => format!("{}: {culprits} {omission}.", self.opening()),
        };
        let last_seen = first.map(|state| {
            let rank = state.rank;
            let seen = match (state.activity, state.call, state.left) {
                (RankActivity::Unrecorded, ..) => {
                    return format!(
                        "Rank {rank} has no recording, so it made no traced call, or is not \
                         being recorded."
                    );
                }
                (RankActivity::Calling | RankActivity::Polling, Some(call), _) => {
                    format!("in {}", self.call(state, call))
                }
                (_, _, Some(left)) => format!("leaving {}", self.call(state, left)),
                _ if self.snapshot.world.is_dump() => {
                    return format!("Rank {rank} had nothing open.");
                }
                _ => "before its first call".into(),
            };
            let seen = seen + &self.region(state);
            match self.diagnosis.culprits.len() {
                1 => format!("Last seen {seen}."),
                _ => format!("Rank {rank} was last seen {seen}."),
            }
        });
        let details = Vec::from_iter(last_seen.into_iter().chain(self.waiters())).join(" ");
        let is_unseen = |state: &RankState| {
            state.has_unseen_gpu_work
                && state.activity == RankActivity::Outside
                && state.liveness != Some(Liveness::Stopped)
        };
        let caveat = first.is_some_and(is_unseen).then(|| {
            let it = self.for_culprits("it", "they");
            format!("GPU times are missing, so {it} may be waiting for an earlier operation.")
        });
        [headline, details].into_iter().chain(caveat).collect()
    }

    fn waiters(&self) -> Option<String> {
        let standstill = self.diagnosis.standstill.as_ref()?;
        let wait = |count: usize| if count == 1 { "waits" } else { "wait" };
        let (direct, indirect) = (standstill.direct, standstill.indirect);
        let ranks =
            |count: usize| format!("{} {}", text::counted(count as u64, "rank"), wait(count));
        let them = self.for_culprits("it", "them");
        let those = if direct == 1 { "that one" } else { "those" };
        match (direct, indirect) {
            (0, 0) => None,
            (0, only) | (only, 0) => Some(format!("{} for {them}.", ranks(only))),
            _ => {
                let more = format!("{} more {}", text::count(indirect as u64), wait(indirect));
                Some(format!("{} for {them}, and {more} for {those}.", ranks(direct)))
            }
        }
    }

    fn cycle(&self, culprits: &str, links: &[CycleLink]) -> Vec<String> {
        let wait = self.for_culprits("waits for itself", "wait for each other");
        let link = |CycleLink { rank, awaited, waits_for }: &CycleLink| {
            let others = Vec::from_iter(waits_for.iter().copied().filter(|other| other != rank));
            let operation = operation(awaited);
            match others.is_empty() || awaited.peer.is_some() {
                true => format!("Rank {rank} waits in {operation}."),
                false => format!("Rank {rank} waits in {operation}, for {}.", described(&others)),
            }
        };
        let headline = format!("{}: deadlock. {} {wait}.", self.opening(), capitalized(culprits));
        [headline].into_iter().chain(listed(links, link)).chain(self.waiters()).collect()
    }

    fn stalled(&self, culprits: &str, awaited: &Awaited) -> Vec<String> {
        let (opening, operation) = (self.opening(), operation(awaited));
        let state = match awaited.peer {
            Some(_) => format!("{operation} has its partner, and does not finish"),
            None => format!("Every member entered {operation}, and it does not finish"),
        };
        let mut lines = vec![format!("{opening}: stalled. {state}.")];
        if !self.diagnosis.culprits.is_empty() {
            let hold = self.for_culprits("still holds what its", "still hold what their");
            lines.push(format!("{} {hold} peers have completed.", capitalized(culprits)));
        }
        lines
    }

    fn died(&self, culprits: &str, deaths: &[Death]) -> Vec<String> {
        let death = |death: &Death| {
            let how = match death.cause {
                DeathCause::Aborted => "aborted the job".into(),
                DeathCause::Known(cause) => exits::ended(cause, 1),
                DeathCause::Unknown => "ended".into(),
            };
            let state = self.diagnosis.rank(death.rank);
            let doing = state.map(|state| match (state.call, state.left) {
                (Some(call), _) => format!(" in {}", self.call(state, call)),
                (_, Some(left)) => format!(" after {}", self.call(state, left)),
                _ => String::new(),
            });
            format!("Rank {} {how}{}.", death.rank, doing.unwrap_or_default())
        };
        let order =
            self.for_culprits("was the first to go", "went first, in an order that is not known");
        [format!("DIED: {culprits} {order}.")].into_iter().chain(listed(deaths, death)).collect()
    }

    fn stopped_ranks(&self) -> Vec<String> {
        let kinds = [
            (Liveness::Stopped, "Stopped by a signal or a debugger, or frozen"),
            (Liveness::Silent, "No heartbeat, so stopped, dead or cut off from this folder"),
        ];
        let line = |(liveness, words)| {
            let states =
                self.diagnosis.ranks.iter().filter(|state| state.liveness == Some(liveness));
            let ranks = Vec::from_iter(states.map(|state| state.rank));
            (!ranks.is_empty()).then(|| format!("{words}: {}.", self.with_hosts(&ranks)))
        };
        kinds.into_iter().filter_map(line).collect()
    }

    fn evidence(&self) -> String {
        let summaries = || self.snapshot.ranks.iter().map(|rank| &rank.state.summary);
        let lost = summaries().fold(0u64, |sum, summary| sum.saturating_add(summary.ledger.lost));
        let is_incomplete = |gap: &Gap| !matches!(gap, Gap::Dropped { .. });
        let incomplete =
            summaries().filter(|summary| summary.gaps.iter().any(is_incomplete)).count();
        let mut identities = self.snapshot.ranks.iter().map(|rank| &rank.log.identity);
        let is_filtered = identities.any(|one| !one.only.is_empty() || !one.skip.is_empty());
        let flaws = [
            (lost > 0).then(|| format!("{} lost", text::counted(lost, "event"))),
            (incomplete > 0)
                .then(|| format!("{} incomplete", text::counted(incomplete as u64, "log"))),
            self.diagnosis.ranks.iter().any(|state| state.has_unseen_gpu_work).then(|| {
                "some NCCL operations have no GPU times, so only their counts are known".into()
            }),
            is_filtered.then(|| "filtered, so a rank may be in a call that is not shown".into()),
        ];
        let flaws = flaws.into_iter().flatten().reduce(|a, b| format!("{a}, {b}"));
        let recorded = text::count(self.snapshot.ranks.len() as u64);
        let all = text::counted(self.diagnosis.ranks.len() as u64, "rank");
        format!("Evidence: {recorded} of {all}, {}.", flaws.as_deref().unwrap_or("nothing lost"))
    }
}

fn variant(Variant { function, root, bytes, ranks }: &Variant) -> String {
    let root = root.map(|root| format!(" with root {}", root.0));
    let bytes = bytes.map(|bytes| format!(" of {}", text::counted(bytes, "byte")));
    let details = String::from_iter(bytes.into_iter().chain(root));
    format!("{} entered {}{details}.", capitalized(&described(ranks)), function.name)
}

fn listed<T>(items: &[T], line: impl Fn(&T) -> String) -> Vec<String> {
    let (shown, rest) = items.split_at(items.len().min(MOST_LISTED));
    let more = (!rest.is_empty()).then(|| format!("And {} more.", text::count(rest.len() as u64)));
    shown.iter().map(line).chain(more).map(|line| format!("  {line}")).collect()
}

pub fn capitalized(ranks: &str) -> String {
    ranks.replacen("rank", "Rank", 1)
}
