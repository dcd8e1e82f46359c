//! Reads the wait-for graph: is anybody stuck, and who is to blame?

use super::agreement::{self, Track};
use super::graph::Id;
use super::subject::On;
use super::web::{Need, Part, Web};
use super::{Finding, Sought, Standstill, Verdict};
use rankscope_format::functions::{Lineage, Role};
use rankscope_trace::Presence;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

pub struct Hang {
    pub verdict: Verdict,
    pub culprits: BTreeSet<u32>,
    pub finding: Finding,
    /// The ranks that have a wait which nothing will end.
    pub waiters: BTreeSet<u32>,
    /// How many of them wait for a culprit itself.
    pub direct: usize,
    /// Since the last of them got anywhere.
    pub quiet_ns: u64,
    /// The part of that which is beyond the threshold.
    pub overdue_ns: u64,
    /// Every wait that is overdue is for a message from anybody.
    pub is_only_listening: bool,
}

impl Hang {
    /// Whether it would not resolve, however long one waited.
    pub fn is_certain(&self) -> bool {
        matches!(self.verdict, Verdict::Deadlock | Verdict::Mismatch)
    }

    pub fn standstill(&self, is_dump: bool) -> Standstill {
        let behind = self.waiters.difference(&self.culprits).count() - self.direct;
        Standstill { ns: (!is_dump).then_some(self.quiet_ns), direct: self.direct, behind }
    }
}

/// Where the chains of waiting end.
#[derive(Default)]
struct Ends {
    idle: BTreeSet<u32>,
    gone: BTreeSet<u32>,
    held: BTreeSet<u32>,
    unseen: BTreeSet<Option<u32>>,
    holders: BTreeSet<u32>,
}

struct Reading<'a> {
    web: &'a Web<'a>,
    stuck: Vec<bool>,
}

pub fn find_hang(web: &Web) -> Option<Hang> {
    let roots = || web.overdue(web.is_lenient());
    let reading = Reading { web, stuck: web.graph.stuck(roots().map(|(id, ..)| id)) };
    let stuck_roots = || roots().filter(|&(id, ..)| reading.stuck[id]);
    let rank = |subject: usize| web.directory.subjects[subject].rank.rank;
    let waiters = BTreeSet::from_iter(reading.needs().map(|(subject, _)| rank(subject)));
    if waiters.is_empty() {
        return None;
    }
    let (verdict, culprits, finding) = mismatch(web, reading.needs().map(|(_, need)| need))
        .or_else(|| reading.deadlock())
        .unwrap_or_else(|| reading.follow_chains());
    let direct = reading.needs_of(&culprits).map(|(subject, _)| rank(subject));
    let direct = FxHashSet::from_iter(direct.filter(|rank| !culprits.contains(rank))).len();
    let quiet_ns = stuck_roots().map(|(_, subject, wait)| subject.ran_since(wait.since)).min()?;
    let is_only_listening = stuck_roots().all(|(.., wait)| wait.is_for_anybody());
    let overdue_ns = quiet_ns.saturating_sub(web.patience);
    Some(Hang {
        verdict,
        culprits,
        finding,
        waiters,
        direct,
        quiet_ns,
        overdue_ns,
        is_only_listening,
    })
}

pub type Ruling = (Verdict, BTreeSet<u32>, Finding);

pub fn mismatch<'a>(web: &Web, needs: impl Iterator<Item = &'a Need<'a>>) -> Option<Ruling> {
    let mut points = BTreeMap::<(u32, Track), (_, BTreeSet<u64>, u64)>::new();
    for need in needs {
        for &(view, track, number) in need.points.iter().flatten() {
            let (_, numbers, met_to) =
                points.entry((view.shared.number, track)).or_insert((view, BTreeSet::new(), 0));
            numbers.insert(number);
            // An earlier difference that all have left explains a collective that lacks nobody.
            *met_to = (*met_to).max(if need.lack.is_stalled { number } else { 0 });
        }
    }
    points.into_iter().find_map(|((_, track), (view, numbers, met_to))| {
        let found =
            agreement::first_difference(web.directory, view.shared, track, &numbers, met_to)?;
        Some((Verdict::Mismatch, found.dissenters().collect(), Finding::Mismatch(found)))
    })
}

impl<'a> Reading<'a> {
    fn needs(&self) -> impl Iterator<Item = (usize, &'a Need<'a>)> {
        let waits = self.web.waits().filter(|&(id, ..)| self.stuck[id]);
        let needs =
            waits.flat_map(|(_, subject, needs)| needs.iter().map(move |need| (subject, need)));
        needs.filter(|(_, need)| self.stuck[need.lack.node])
    }

    /// The needs that lack one of `ranks`.
    fn needs_of(&self, ranks: &BTreeSet<u32>) -> impl Iterator<Item = (usize, &'a Need<'a>)> {
        let mut known = FxHashMap::<Id, bool>::default();
        self.needs().filter(move |(_, Need { lack, .. })| {
            let look = || lack.ranks.iter().any(|rank| ranks.contains(rank));
            if lack.ranks.len() > 1 { *known.entry(lack.node).or_insert_with(look) } else { look() }
        })
    }

    /// What is most worth naming of all that `ranks` are wanted for.
    fn sought_of(&self, ranks: &BTreeSet<u32>) -> Option<(Sought, u32)> {
        let is_farewell =
            |need: &Need| matches!(need.sought.function.role, Role::Finalize | Role::Free);
        let (subject, need) = self
            .needs_of(ranks)
            .min_by_key(|(_, need)| (is_farewell(need), need.sought.number.is_none()))?;
        Some((need.sought, self.web.directory.subjects[subject].rank.rank))
    }

    fn deadlock(&self) -> Option<Ruling> {
        let (graph, subjects) = (&self.web.graph, self.web.directory.subjects);
        let knots = graph.knots(self.stuck.clone());
        let on_cycle = self.web.waits().filter(|&(id, ..)| knots[id]);
        let mut links = BTreeMap::new();
        for (_, subject, needs) in on_cycle {
            let need = needs.iter().find(|need| knots[need.lack.node]).unwrap_or(&needs[0]);
            let link = links.entry(subjects[subject].rank.rank).or_insert(need);
            // What waits behind the rank's own operation says less than that operation.
            if link.lack.ranks.is_empty() {
                *link = need;
            }
        }
        let culprits = BTreeSet::from_iter(links.keys().copied());
        let links =
            links.into_iter().map(|(rank, need)| (rank, need.sought, need.lack.ranks.clone()));
        (!culprits.is_empty())
            .then(|| (Verdict::Deadlock, culprits, Finding::Cycle(links.collect())))
    }

    fn follow_chains(&self) -> Ruling {
        let Ends { mut idle, mut gone, held, unseen, holders } = self.ends();
        // A launcher that is told to end the job may let a rank out of `MPI_Finalize` as it goes.
        let was_let_out = self.web.directory.subjects.iter().filter(|subject| {
            subject.is_finished && subject.rank.departure().is_some_and(|end| end.from_outside)
        });
        idle.extend(was_let_out.filter_map(|subject| gone.take(&subject.rank.rank)));
        // The first traced call starts a recording, so those without one have not made that call.
        let is_first_call = |need: &Need| {
            matches!(need.sought.function.role, Role::Init | Role::Create(Lineage::Orphan))
        };
        let unseen_ranks = BTreeSet::from_iter(unseen.iter().flatten().copied());
        if self.needs_of(&unseen_ranks).any(|(_, need)| is_first_call(need)) {
            idle.extend(
                unseen_ranks.iter().filter(|&&rank| self.web.directory.find(Some(rank)).is_none()),
            );
        }
        let stalled = self.needs().filter(|(_, need)| need.lack.is_stalled);
        let is_holder =
            |subject: usize| holders.contains(&self.web.directory.subjects[subject].rank.rank);
        let stalled = stalled
            .min_by_key(|(subject, need)| (need.sought.peer.is_some(), !is_holder(*subject)));
        let stalled = stalled.map(|(_, need)| need.sought);
        let wanted = |verdict, ranks: BTreeSet<u32>| {
            let finding = Finding::Wanted(self.sought_of(&ranks));
            (verdict, ranks, finding)
        };
        let behind = self.behind_on_unseen_gpus(&idle);
        idle.retain(|rank| !behind.contains(rank));
        match stalled {
            _ if !gone.is_empty() => wanted(Verdict::Died, gone),
            _ if !idle.is_empty() => wanted(Verdict::Absent, idle),
            _ if !behind.is_empty() => {
                let sought = self.sought_of(&behind).map(|(sought, _)| sought);
                (Verdict::Stalled, BTreeSet::new(), Finding::Behind(Vec::from_iter(behind), sought))
            }
            _ if !unseen.is_empty() => {
                let sought = self.sought_of(&unseen_ranks).map(|(sought, _)| sought);
                let sought = sought.or_else(|| self.needs().next().map(|(_, need)| need.sought));
                (
                    Verdict::Unknown,
                    BTreeSet::new(),
                    Finding::Unseen(unseen_ranks.into_iter().collect(), sought),
                )
            }
            Some(sought) if sought.peer.is_none() || held.is_empty() => {
                (Verdict::Stalled, holders, Finding::Stalled(sought))
            }
            _ => wanted(Verdict::Absent, held),
        }
    }

    /// Those of the `idle` that may as well be victims. A host can be waiting for an earlier operation,
    /// which another rank's GPU holds up, while hosts that do not wait for their GPUs issue more.
    fn behind_on_unseen_gpus(&self, idle: &BTreeSet<u32>) -> BTreeSet<u32> {
        let (web, mut lacks) = (self.web, FxHashMap::default());
        for (_, need) in self.needs().filter(|(subject, _)| web.ahead_of_gpu.contains(subject)) {
            lacks.insert(need.lack.node, &need.lack.ranks);
        }
        let may_wait_for_gpu = |&rank: &u32| {
            web.directory.subject(Some(rank)).is_some_and(|subject| {
                subject.has_unseen_gpu_work
                    && subject.glimpse.presence != Presence::Stopped
                    && subject.waits.iter().all(|wait| matches!(wait.on, On::Untimed(_)))
            })
        };
        let lacked = lacks.into_values().flat_map(|ranks| ranks.iter().copied());
        lacked.filter(|rank| idle.contains(rank) && may_wait_for_gpu(rank)).collect()
    }

    fn stuck_parts(&self) -> impl Iterator<Item = (&'a Part, bool)> {
        let nodes = self.web.graph.0.iter().zip(&self.stuck).filter(|(_, is_stuck)| **is_stuck);
        nodes.map(|(node, _)| (&node.label, node.children.is_empty()))
    }

    fn ends(&self) -> Ends {
        let (mut ends, subjects) = (Ends::default(), self.web.directory.subjects);
        for (part, _) in self.stuck_parts().filter(|(_, is_end)| *is_end) {
            let (ranks, subject) = match *part {
                Part::Host(subject) if subjects[subject].is_finished => (&mut ends.gone, subject),
                Part::Host(subject) | Part::Wait(subject) => (&mut ends.idle, subject),
                Part::Held(subject) => (&mut ends.held, subject),
                Part::Unseen(rank) => {
                    ends.unseen.insert(rank);
                    continue;
                }
                Part::Stalled(ref holders) => {
                    ends.holders.extend(holders.iter());
                    continue;
                }
                Part::Joint => continue,
            };
            ranks.insert(subjects[subject].rank.rank);
        }
        ends
    }
}
