//! Narrows the blame, where the wait-for graph alone would give it to ranks that did nothing wrong.

use super::job::Job;
use super::pending_messages::route;
use super::process::Process;
use super::stuck::{Conclusion, Ranks, StuckNodes};
use super::{Awaited, CycleCause, CycleLink, Explanation, Fact, Verdict};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{Direction, MERGED_TAGS};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Each costs a pass over all waits.
const MOST_MASTERS: usize = 4;

/// None if `found` cannot be bettered.
pub fn narrow(stuck: &StuckNodes, found: &Conclusion, facts: &[Fact]) -> Option<Conclusion> {
    match &found.explanation {
        Explanation::Cycle(links, _) => {
            let core = with_exceptions(stuck.graph.job, links);
            let core = core.or_else(|| unanswered(stuck, found)).or_else(|| core_of_cycle(links));
            let size = core.as_ref().unwrap_or(found).culprits.len();
            misaddressed(found, links, facts).filter(|it| it.culprits.len() < size).or(core)
        }
        Explanation::Absent(Some((awaited, _))) => {
            odd_ones(stuck.graph.job, found, awaited).or_else(|| unanswered(stuck, found))
        }
        _ => None,
    }
}

fn deadlock(culprits: Ranks, links: Vec<CycleLink>, cause: CycleCause) -> Conclusion {
    let cause = (culprits.len() < links.len()).then_some(cause);
    Conclusion::new(Verdict::Deadlock, culprits, Explanation::Cycle(links, cause))
}

/// An exception has taken a few ranks off the program's path, as into the barrier of a `finally`.
fn with_exceptions(job: &Job, links: &[CycleLink]) -> Option<Conclusion> {
    let has_raised =
        |&rank: &WorldRank| job.process(Some(rank)).and_then(Process::raised).is_some();
    let few = Ranks::from_iter(links.iter().map(|link| link.rank).filter(has_raised));
    (1..links.len())
        .contains(&few.len())
        .then(|| deadlock(few, links.to_vec(), CycleCause::Exception))
}

/// A cycle that begins with a message and a receive that were meant for each other.
fn misaddressed(found: &Conclusion, links: &[CycleLink], facts: &[Fact]) -> Option<Conclusion> {
    let pair = facts.iter().find_map(|fact| match fact {
        Fact::NearMiss(miss) if miss.is_unheard_of => Some(Ranks::from([miss.from, miss.receiver])),
        _ => None,
    });
    let mut links = links.to_vec();
    let pair = pair.filter(|pair| pair.is_subset(&found.culprits))?;
    links.sort_by_key(|link| !pair.contains(&link.rank));
    Some(deadlock(pair, links, CycleCause::Message))
}

/// A lock's holder could have let go. And a collective waits for all, so that a cycle through one takes
/// in every rank that is held up behind the first.
fn core_of_cycle(links: &[CycleLink]) -> Option<Conclusion> {
    let on_cycle = FxHashMap::from_iter(links.iter().map(|link| (link.rank, link)));
    let for_lock = links.iter().filter(|link| link.awaited.lock.is_some());
    let holders = for_lock.flat_map(|link| link.waits_for.iter().copied());
    let holders = Ranks::from_iter(holders.filter(|rank| on_cycle.contains_key(rank)));
    if !holders.is_empty() {
        return Some(deadlock(holders, links.to_vec(), CycleCause::Lock));
    }
    let pairs = links.iter().filter_map(|link| {
        let other = on_cycle.get(&link.awaited.peer?.rank?)?;
        let waits_back =
            other.awaited.peer.is_none() && other.waits_for.binary_search(&link.rank).is_ok();
        waits_back.then_some([link.rank, other.rank])
    });
    let core = Ranks::from_iter(pairs.flatten());
    let within = Vec::from_iter(links.iter().filter(|link| core.contains(&link.rank)).cloned());
    (1..links.len()).contains(&core.len()).then(|| deadlock(core, within, CycleCause::Message))
}

/// A few have entered a collective, and all other members have come to their end without it.
fn odd_ones(job: &Job, found: &Conclusion, awaited: &Awaited) -> Option<Conclusion> {
    let (shared, number) = (job.comms.get(&awaited.comm?.key)?, awaited.number?);
    let (entered, rest): (Vec<_>, Vec<_>) =
        job.recorded(shared).partition(|(_, entries)| entries.called.collectives > number);
    let ranks = |members: &[(&Process, _)]| Ranks::from_iter(members.iter().map(|(it, _)| it.rank));
    let is_odd = (1..rest.len()).contains(&entered.len())
        && awaited.start.is_none()
        && rest.iter().all(|(process, _)| process.is_done_sending())
        && found.culprits == ranks(&rest);
    let explanation = Explanation::OddOnes(*awaited, ranks(&rest).into_iter().collect());
    is_odd.then(|| Conclusion::new(Verdict::Mismatch, ranks(&entered), explanation))
}

/// What a master has exchanged with one worker.
#[derive(Default)]
struct Dealings {
    /// Messages to it, less those from it.
    balance: i128,
    /// How many it has been sent with each tag.
    tags: BTreeMap<i32, u64>,
}

/// A master waits for any worker's result, and the one that owes it has left its loop.
fn unanswered(stuck: &StuckNodes, found: &Conclusion) -> Option<Conclusion> {
    let job = stuck.graph.job;
    let mut masters = stuck
        .dependencies()
        .filter(|(_, it)| it.awaited.peer.is_some_and(|peer| peer.is_any))
        .take(MOST_MASTERS);
    masters.find_map(|(master, dependency)| {
        let awaited = dependency.awaited;
        let dealings = dealings_of(job, job.process(Some(master))?, awaited.comm?.key);
        let for_messages =
            stuck.dependencies().filter_map(|(rank, it)| Some((rank, it.awaited.peer?)));
        let (listening, exchanging): (Vec<_>, Vec<_>) = for_messages.partition(|(_, peer)| {
            peer.direction == Direction::Received && (peer.is_any || peer.rank == Some(master))
        });
        let [listening, exchanging] =
            [listening, exchanging].map(|all| Ranks::from_iter(all.iter().map(|it| it.0)));

        // Whether workers ask for tasks or are just sent them, those that wait for one owe nothing.
        let settled = dealings
            .iter()
            .filter(|(rank, _)| listening.contains(rank))
            .map(|(_, it)| it.balance)
            .max();
        let stop_tag = stop_tag(&dealings, &listening);
        let owes = |(rank, own): &(&WorldRank, &Dealings)| {
            !listening.contains(rank)
                && !exchanging.contains(rank)
                && settled.map_or(stop_tag.is_some(), |settled| own.balance > settled)
                && stop_tag.is_none_or(|tag| !own.tags.contains_key(&tag))
        };
        let owing = Ranks::from_iter(dealings.iter().filter(owes).map(|(rank, _)| *rank));
        // A worker that waits in a collective can be the victim of some other rank.
        let is_at_an_end = |rank: &WorldRank| {
            found.culprits.contains(rank)
                || job.process(Some(*rank)).is_some_and(Process::is_done_sending)
        };
        let is_gone = |rank: &WorldRank| job.process(Some(*rank)).is_some_and(|it| it.is_finished);
        let verdict = if owing.iter().all(is_gone) { Verdict::Died } else { Verdict::Absent };
        (!owing.is_empty() && owing.iter().all(is_at_an_end))
            .then(|| Conclusion::new(verdict, owing, Explanation::Unanswered(awaited, master)))
    })
}

fn dealings_of(job: &Job, master: &Process, comm: u64) -> BTreeMap<WorldRank, Dealings> {
    let mut all = BTreeMap::<_, Dealings>::new();
    for (channel, volume) in master.ledger.channels().filter(|(it, _)| it.completed) {
        let found = route(job, master, channel.comm, channel.peer, Direction::Sent);
        let whole =
            found.filter(|(view, _)| view.shared.key == comm && !view.shared.has_lost_events);
        let Some(worker) = whole.and_then(|(_, route)| route.to.rank) else { continue };
        let own = all.entry(worker).or_default();
        if channel.direction == Direction::Sent {
            own.balance += i128::from(volume.messages);
            *own.tags.entry(channel.tag).or_default() += volume.messages;
        } else {
            own.balance -= i128::from(volume.messages);
        }
    }
    all
}

/// A worker that was told to stop leaves without an answer too. Where tasks share a tag, a stop's is one
/// that no worker has been sent twice, and that none has been sent which still waits.
fn stop_tag(dealings: &BTreeMap<WorldRank, Dealings>, listening: &Ranks) -> Option<i32> {
    let mut by_tag = BTreeMap::<i32, (usize, bool)>::new();
    for (rank, own) in dealings {
        for (&tag, &count) in &own.tags {
            let (workers, may_stop) = by_tag.entry(tag).or_insert((0, tag != MERGED_TAGS));
            (*workers, *may_stop) =
                (*workers + 1, *may_stop && count == 1 && !listening.contains(rank));
        }
    }
    let has_task_tag =
        by_tag.values().any(|&(workers, may_stop)| !may_stop || workers == dealings.len());
    let mut stops =
        by_tag.into_iter().filter(|&(_, (workers, may_stop))| may_stop && workers < dealings.len());
    stops.next().filter(|_| has_task_tag && stops.next().is_none()).map(|(tag, _)| tag)
}
