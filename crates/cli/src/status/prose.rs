//! The verdict in words.

use rankscope_analysis::hang::{
    Awaited, CycleCause, CycleLink, Death, DeathCause, Explanation, Naming, RankActivity,
    RankState, Verdict, capitalized,
};
use rankscope_format::functions::Role;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Direction;
use rankscope_trace::{Gap, Liveness};

use super::names;
use super::{Status, exits};
use crate::text;

/// Of the ranks on a cycle, the ways into a collective, or the first to die.
pub const MOST_LISTED: usize = 6;
const SHORTEST_MENTIONED_NS: u64 = 1_000_000_000;

impl Status {
    pub fn prose(&self) -> Vec<String> {
        let culprits = self.with_hosts(&self.diagnosis.culprits);
        let unknown = |why: &str| vec![format!("UNKNOWN: {why}.")];
        let mut lines = match &self.diagnosis.explanation {
            Explanation::None => vec![self.plain_verdict()],
            Explanation::Absent(awaited) => self.absent(&culprits, *awaited),
            Explanation::Cycle(links, cause) => self.cycle(links, *cause),
            Explanation::Mismatch(mismatch) => {
                let differ = self.for_culprits("differs", "differ");
                let who =
                    if culprits.is_empty() { "The ranks".into() } else { capitalized(&culprits) };
                let line = format!(
                    "{}: mismatch. {who} {differ} {}.",
                    self.opening(),
                    self.point(mismatch)
                );
                [line].into_iter().chain(listed(&self.sides(mismatch), String::clone)).collect()
            }
            Explanation::Divergence(divergence) => {
                let mut lines = self.divergence(divergence);
                lines[0] = format!("{}: mismatch. {}", self.opening(), lines[0]);
                lines
            }
            Explanation::OddOnes(awaited, rest) => self.odd_ones(&culprits, awaited, rest),
            Explanation::Unanswered(awaited, master) => {
                self.unanswered(&culprits, awaited, *master)
            }
            Explanation::Livelock(ns, spinners) => self.livelock(*ns, spinners),
            Explanation::Idle(ranks) => vec![format!(
                "RUNNING: idle for {}, in a wait that is declared idle on {}.",
                names::span(self.diagnosis.still_ns),
                self.ranks(ranks)
            )],
            Explanation::Stalled(awaited) => self.stalled(&culprits, awaited),
            Explanation::Unseen(ranks, awaited) => vec![self.unseen(ranks, awaited.as_ref())],
            Explanation::FirstDeaths(deaths) => self.died(&culprits, deaths),
            Explanation::Behind(ranks, awaited) => self.behind(ranks, awaited.as_ref()),
            Explanation::Uncertain(uncertainty, waiters) => self.uncertain(*uncertainty, waiters),
            Explanation::NoProgress(gave_up) => self.no_progress(gave_up),
            Explanation::NoExitMonitor if self.snapshot.is_cut_off() => unknown(
                "the job's uploads have stopped. Either its hosts are gone, or it runs on and cannot reach the store",
            ),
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
        lines.extend(self.exceptions());
        lines.extend(self.facts());
        lines.extend(self.culprits_frames());
        lines.extend(self.world().wrong_launcher().map(|text| capitalized(&text) + "."));
        lines.extend(self.exits());
        lines.extend(self.stopped_ranks());
        lines.push(self.evidence());
        lines
    }

    /// The singular or the plural, to agree with the number of culprits.
    pub(super) fn for_culprits(&self, one: &'static str, several: &'static str) -> &'static str {
        if self.diagnosis.culprits.len() == 1 { one } else { several }
    }

    pub(super) fn opening(&self) -> String {
        let standstill = self.diagnosis.standstill.as_ref();
        match (standstill.map(|it| it.ns.map(names::span)), self.diagnosis.is_live) {
            (Some(Some(span)), true) => format!("STUCK for {span}"),
            (Some(Some(span)), false) if self.snapshot.is_cut_off() => {
                format!("STUCK for {span} at its last upload")
            }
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
                "RUNNING: no rank is stuck. The longest wait is {}'s, {} so far.",
                self.rank(longest.rank),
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
                let operation = self.operation(&awaited);
                format!("never started {operation}: other work on the GPU is ahead of it")
            }
            Some((Awaited { lock: Some(_), .. }, waiter)) => {
                format!("never released the lock that {} waits for", self.rank(waiter))
            }
            Some((awaited @ Awaited { peer: Some(peer), .. }, waiter)) => {
                let is_send = peer.direction == Direction::Sent;
                let done = if is_send { "received from" } else { "sent to" };
                format!("never {done} {}{}", self.rank(waiter), self.envelope(&awaited))
            }
            Some((awaited, waiter)) if awaited.function.role == Role::AwaitKey => {
                let key = self.diagnosis.rank(waiter).and_then(|state| state.key.as_ref());
                let key = key.map_or("the keys".into(), |key| format!("key \"{key}\""));
                format!("never set {key} that {} waits for in the store", self.rank(waiter))
            }
            Some((awaited, waiter)) if awaited.function.role == Role::AwaitFlag => {
                let is_lock = awaited.function.name.ends_with("_lock");
                let what = if is_lock { "released the lock" } else { "wrote to the variable" };
                format!("never {what} that {} waits for", self.rank(waiter))
            }
            Some((awaited, _)) => format!("never entered {}", self.operation(&awaited)),
            None => "made no progress".into(),
        };
        let headline = match self.diagnosis.verdict {
            Verdict::Died => format!("DIED: {culprits} ended normally, but {omission}."),
            _ => format!("{}: {culprits} {omission}.", self.opening()),
        };
        let details = Vec::from_iter(self.last_seen().into_iter().chain(self.waiters())).join(" ");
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

    fn odd_ones(&self, culprits: &str, awaited: &Awaited, rest: &[WorldRank]) -> Vec<String> {
        let (opening, is) =
            (self.opening(), self.for_culprits("is the odd one", "are the odd ones"));
        let (it, operation) = (self.for_culprits("It", "They"), self.operation(awaited));
        let first = self.diagnosis.culprits.first().and_then(|&rank| self.diagnosis.rank(rank));
        let location =
            first.and_then(RankState::caller).map(|it| self.location(&it)).unwrap_or_default();
        vec![
            format!("{opening}: mismatch. {} {is}.", capitalized(culprits)),
            format!(
                "{it} alone entered {operation}{location}, while {} went on to finish.",
                self.ranks(rest)
            ),
        ]
    }

    fn unanswered(&self, culprits: &str, awaited: &Awaited, master: WorldRank) -> Vec<String> {
        let (master, operation) = (self.rank(master), self.operation(awaited));
        let its = self.for_culprits("its", "their");
        let opening =
            if self.diagnosis.verdict == Verdict::Died { "DIED".into() } else { self.opening() };
        let headline =
            format!("{opening}: {culprits} never answered {its} last message from {master}.");
        let cause = format!("{} waits for that answer in {operation}.", capitalized(&master));
        let first = self.diagnosis.culprits.first().and_then(|&rank| self.diagnosis.rank(rank));
        let before = first.filter(|state| state.call.is_some()).and_then(|state| {
            Some(format!("Its call before that was {}.", self.call_at(state, state.left?)))
        });
        let seen = Vec::from_iter(self.last_seen().into_iter().chain(before)).join(" ");
        vec![headline, cause, seen]
    }

    /// Of the first culprit.
    fn last_seen(&self) -> Option<String> {
        let state = self.diagnosis.rank(*self.diagnosis.culprits.first()?)?;
        let (rank, age) = (capitalized(&self.rank(state.rank)), names::span(state.quiet_ns));
        let has_times = !self.snapshot.world.is_dump();
        let (seen, when) = match (state.activity, state.call, state.left) {
            (RankActivity::Unrecorded, ..) => {
                return Some(format!(
                    "{rank} has no recording, so it made no traced call, or is not being recorded."
                ));
            }
            (RankActivity::Calling | RankActivity::Polling, Some(call), _) => {
                (format!("in {}", self.call_at(state, call)), format!(", for {age}"))
            }
            (_, _, Some(left)) => {
                let calls =
                    Some(state.calls_from_there).filter(|&calls| calls > 1 && state.step.is_none());
                let calls =
                    calls.map(|calls| format!(", after {} calls there", text::count(calls)));
                let has_ended = state.liveness == Some(Liveness::Ended) || !self.diagnosis.is_live;
                let ago = match state.liveness {
                    Some(Liveness::Silent) if !has_ended || self.snapshot.is_cut_off() => {
                        "before it fell silent"
                    }
                    _ if has_ended => "before its end",
                    _ => "ago",
                };
                (
                    format!("leaving {}", self.call_at(state, left)),
                    format!(", {age} {ago}{}", calls.unwrap_or_default()),
                )
            }
            _ if !has_times => return Some(format!("{rank} had nothing open.")),
            _ => ("before its first call".into(), String::new()),
        };
        let step = state.step.map(|step| format!(", in step {step}")).unwrap_or_default();
        let seen =
            format!("{seen}{}{}{step}", self.region(state), if has_times { &when } else { "" });
        Some(match self.diagnosis.culprits.len() {
            1 => format!("Last seen {seen}."),
            _ => format!("{rank} was last seen {seen}."),
        })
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

    fn cycle(&self, links: &[CycleLink], cause: Option<CycleCause>) -> Vec<String> {
        let members = self.with_hosts(&Vec::from_iter(links.iter().map(|link| link.rank)));
        let wait = if links.len() == 1 { "waits for itself" } else { "wait for each other" };
        let link = |CycleLink { rank, awaited, waits_for }: &CycleLink| {
            let others = Vec::from_iter(waits_for.iter().copied().filter(|other| other != rank));
            let caller = self.diagnosis.rank(*rank).and_then(RankState::caller);
            let location = caller.map(|it| self.location(&it)).unwrap_or_default();
            let waits = format!(
                "{} waits in {}{location}",
                capitalized(&self.rank(*rank)),
                self.operation(awaited)
            );
            match others.is_empty() || awaited.peer.is_some() {
                true => format!("{waits}."),
                false => format!("{waits}, for {}.", self.ranks(&others)),
            }
        };
        let culprits = self.ranks(&self.diagnosis.culprits);
        let because = cause.map(|cause| match cause {
            CycleCause::Exception => format!(", because {culprits} raised an exception"),
            CycleCause::Lock => {
                format!(", because {culprits} {}", self.for_culprits("holds a lock", "hold locks"))
            }
            CycleCause::Message => format!(", because of a message between {culprits}"),
        });
        let (members, because) = (capitalized(&members), because.unwrap_or_default());
        let headline = format!("{}: deadlock. {members} {wait}{because}.", self.opening());
        [headline].into_iter().chain(listed(links, link)).chain(self.waiters()).collect()
    }

    fn stalled(&self, culprits: &str, awaited: &Awaited) -> Vec<String> {
        let (opening, operation) = (self.opening(), self.operation(awaited));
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
                (Some(call), _) => format!(" in {}", self.call_at(state, call)),
                (_, Some(left)) => format!(" after {}", self.call_at(state, left)),
                _ => String::new(),
            });
            format!("{} {how}{}.", capitalized(&self.rank(death.rank)), doing.unwrap_or_default())
        };
        let order =
            self.for_culprits("was the first to go", "went first, in an order that is not known");
        let doubts = Option::<Vec<_>>::from_iter(deaths.iter().map(|it| it.others_killed_after_ns));
        let doubt = doubts.and_then(|all| all.into_iter().min()).map(|ns| {
            format!(
                "The other ranks there were killed {} later. Either the launcher reacted to that \
                 death, or all ranks were killed one by one.",
                text::duration(ns)
            )
        });
        let headline = format!("DIED: {culprits} {order}.");
        [headline].into_iter().chain(listed(deaths, death)).chain(doubt).collect()
    }

    fn stopped_ranks(&self) -> Vec<String> {
        let kinds = [
            (Liveness::Stopped, "Stopped by a signal or a debugger, or frozen"),
            (Liveness::Silent, "No heartbeat, so stopped, dead or cut off from the recording"),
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

pub fn listed<T>(items: &[T], line: impl Fn(&T) -> String) -> Vec<String> {
    let (shown, rest) = items.split_at(items.len().min(MOST_LISTED));
    let more = (!rest.is_empty()).then(|| format!("And {} more.", text::count(rest.len() as u64)));
    shown.iter().map(line).chain(more).map(|line| format!("  {line}")).collect()
}
