//! What decided a hang, beyond who waits for whom.

use super::job::Job;
use super::pending_messages::{LastSends, PendingMessages, route};
use super::stuck::{Ranks, StuckNodes};
use super::{Awaited, Caller, CommName, Divergence, HeldLock, Mismatch};
use rankscope_format::event::ANY_TAG;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{Direction, MERGED_TAGS};
use rankscope_model::Route;
use rustc_hash::FxHashSet;
use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Each receive costs a pass over all messages that are left over.
const MOST_EXAMINED: usize = 16;
/// Of each kind.
const MOST_TOLD: usize = 2;
const MOST_CONNECTIONS: usize = 6;

pub enum Fact {
    NearMiss(NearMiss),
    /// This rank's send of so many bytes waits for its receive.
    Unbuffered(WorldRank, u64),
    /// This rank waits for the lock, on this window.
    Lock(WorldRank, Option<CommName>, HeldLock),
    /// One in which no rank is seen to wait. The job's results may be wrong.
    Mismatch(Mismatch),
    /// One that need not be the cause.
    Divergence(Divergence),
    Connection(StalledConnection),
}

/// NCCL's proxy has handed the network more pieces of data for a peer than have arrived there.
pub struct StalledConnection {
    pub from: WorldRank,
    pub to: WorldRank,
    pub sent: u64,
    pub arrived: u64,
}

/// A message that nobody has received, and that differs little from one that a rank waits for.
pub struct NearMiss {
    pub receiver: WorldRank,
    pub awaited: Awaited,
    pub from: WorldRank,
    pub to: WorldRank,
    pub comm: CommName,
    /// None where tags are no longer counted apart, or the API has none.
    pub tag: Option<i32>,
    pub send: Option<Caller>,
    /// No message like it has ever been received, so it is not merely early.
    pub(super) is_unheard_of: bool,
}

/// Of the waits by which the `culprits` are held up, or hold up others.
pub fn of_hang(stuck: &StuckNodes, culprits: &Ranks) -> Vec<Fact> {
    let (job, messages) = (stuck.graph.job, stuck.graph.messages);
    let own = || stuck.dependencies().filter(|(rank, _)| culprits.contains(rank));
    let nearby = || {
        let others = stuck.dependencies_on(culprits).filter(|(rank, _)| !culprits.contains(rank));
        own().chain(others).map(|(rank, it)| (rank, it.awaited))
    };
    let is_receive =
        |it: &Awaited| it.peer.is_some_and(|peer| peer.direction == Direction::Received);
    let receives = nearby().filter(|(_, awaited)| is_receive(awaited)).take(MOST_EXAMINED);
    let received = LazyCell::new(|| Received::of(job));
    let mut last_sends = LastSends::default();
    let near_misses = receives.filter_map(|(rank, awaited)| {
        near_miss(job, messages, rank, awaited, &received, &mut last_sends)
    });
    let mut near_misses = Vec::from_iter(near_misses);
    near_misses.sort_by_key(|it| !it.is_unheard_of);
    let mut facts = Vec::from_iter(near_misses.into_iter().take(MOST_TOLD).map(Fact::NearMiss));
    let unbuffered = nearby().filter_map(|(rank, it)| Some((it.unbuffered_bytes?, Reverse(rank))));
    facts.extend(unbuffered.max().map(|(bytes, Reverse(rank))| Fact::Unbuffered(rank, bytes)));
    let mut holders = Ranks::new();
    let locks = stuck
        .dependencies()
        .filter_map(|(rank, it)| Some((rank, it.awaited.comm, it.awaited.lock?)));
    let locks = locks.filter(|(.., lock)| holders.insert(lock.holder.rank)).take(MOST_TOLD);
    facts.extend(locks.map(|(rank, window, lock)| Fact::Lock(rank, window, lock)));
    facts
}

/// Only `--nccl-detail` records the counts.
pub fn stalled_connections(job: &Job, comm: CommName) -> Vec<Fact> {
    let mut counts = BTreeMap::<(WorldRank, WorldRank), [u64; 2]>::new();
    for process in job.processes {
        for (&(id, peer, is_send), &steps) in &process.ledger.activities.proxy_counts {
            let view = job.view(process, id).filter(|view| view.shared.key == comm.key);
            let Some(peer) = view.and_then(|view| job.peer(&view, peer).rank) else { continue };
            let ends = if is_send { (process.rank, peer) } else { (peer, process.rank) };
            let count = &mut counts.entry(ends).or_default()[usize::from(is_send)];
            *count = count.saturating_add(steps);
        }
    }
    let has_counts = |rank| {
        job.process(Some(rank)).is_some_and(|it| !it.ledger.activities.proxy_counts.is_empty())
    };
    let stalled =
        counts.into_iter().filter(|&((_, to), [arrived, sent])| sent > arrived && has_counts(to));
    let stalled =
        stalled.map(|((from, to), [arrived, sent])| StalledConnection { from, to, sent, arrived });
    stalled.take(MOST_CONNECTIONS).map(Fact::Connection).collect()
}

fn near_miss(
    job: &Job,
    messages: &PendingMessages,
    receiver: WorldRank,
    awaited: Awaited,
    received: &Received,
    last_sends: &mut LastSends,
) -> Option<NearMiss> {
    let (comm, source) = (awaited.comm?, awaited.peer?);
    let left_over = messages.counts.all().filter(|(_, balance)| balance.surplus > 0);
    let candidates = left_over.filter_map(|(route, balance)| {
        let (from, to, on) =
            (balance.from.rank?, route.to.rank?, job.comms.get(&route.comm?)?.name);
        let tag = balance.known_tag().filter(|_| awaited.tag.is_some());
        let other_ranks =
            usize::from(to != receiver) + usize::from(!source.is_any && source.rank != Some(from));
        let other_tag = awaited.tag.is_some_and(|asked| asked != ANY_TAG && tag != Some(asked));
        let differences = other_ranks + usize::from(other_tag) + usize::from(on.key != comm.key);
        // Ranks that are held up leave many messages from their usual partners unreceived.
        let is_near = match other_ranks {
            0 => differences > 0 && on.kind == comm.kind,
            _ => differences == 1 && !received.has(job, route, balance.tag),
        };
        let is_usual = other_tag && tag.is_some_and(|tag| received.tags.contains(&tag));
        let order = (is_usual, other_ranks, differences, from, to, on.number, tag);
        is_near.then_some((order, route, balance, on))
    });
    let ((is_usual, .., from, to, _, tag), route, balance, comm) =
        candidates.min_by_key(|(order, ..)| *order)?;
    let send = last_sends.of(job, route, balance);
    Some(NearMiss {
        receiver,
        awaited,
        from,
        to,
        comm,
        tag,
        send,
        is_unheard_of: !is_usual && !received.has(job, route, balance.tag),
    })
}

/// What the ranks have ever received.
#[derive(Default)]
struct Received {
    /// Also those for which a rank is waiting.
    tags: FxHashSet<i32>,
    channels: FxHashSet<(Route, i32)>,
}

impl Received {
    fn of(job: &Job) -> Self {
        let mut all = Self::default();
        for process in job.processes {
            let ledger = process.ledger;
            for (it, _) in ledger.channels().filter(|(it, _)| it.direction == Direction::Received) {
                all.tags.insert(it.tag);
                let found = route(job, process, it.comm, it.peer, Direction::Received);
                all.channels.extend(found.map(|(_, route)| (route, it.tag)));
            }
            let open = ledger.open_transfers().filter(|it| it.from.rank != CommRank::NONE);
            all.tags.extend(open.map(|it| it.from.tag));
        }
        all
    }

    /// True also where that cannot be told.
    fn has(&self, job: &Job, route: Route, tag: i32) -> bool {
        job.process(route.to.rank).is_none()
            || [tag, MERGED_TAGS].into_iter().any(|tag| self.channels.contains(&(route, tag)))
    }
}
