//! Works out what each receive has taken, from the sends that went to its rank.
//!
//! The export has only the room that a nonblocking receive offered, and its wildcards. Of
//! `MPI_Sendrecv` it has only the send.

use crate::mpi::{Call, NO_PEER};
use crate::process::Process;
use rankscope_format::event::{ANY_TAG, CommId};
use rankscope_format::functions::Role;
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::Peer;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// A wildcard is tried on this many of its rank's channels.
const MOST_TRIED: usize = 1024;
const INFERRED: &str = "the export does not say what MPI_Sendrecv or a nonblocking wildcard has received, \
    so that is inferred from the order of the sends";

/// What has been sent to one rank on one communicator.
#[derive(Default)]
struct Inbox {
    /// By source and tag: each message's start and size, in order.
    channels: FxHashMap<(CommRank, i32), VecDeque<(u64, u64)>>,
    /// Of the sends by `MPI_Sendrecv`: by how many such calls the sender had made before.
    exchanges: FxHashMap<u64, Peer>,
}

pub fn infer(ranks: &mut [Process]) {
    let mut inboxes = FxHashMap::<(u64, WorldRank), Inbox>::default();
    for Process { mpi, .. } in &*ranks {
        let mut exchanges = Exchanges::default();
        for call @ Call { transfer, during, .. } in &mpi.calls {
            let (number, Peer { rank: peer, tag }) = (exchanges.count(call), transfer.to);
            let Some(comm) = mpi.comm(transfer.comm) else { continue };
            let Some(receiver) = peer.position().and_then(|it| comm.members.get(it)) else {
                continue;
            };
            let inbox = inboxes.entry((comm.key, receiver)).or_default();
            inbox
                .channels
                .entry((comm.rank, tag))
                .or_default()
                .push_back((during.start, transfer.sent));
            inbox.exchanges.extend(number.map(|number| (number, Peer { rank: comm.rank, tag })));
        }
    }
    for process in ranks {
        if process.mpi.calls.iter().any(is_open) {
            process.note(INFERRED);
        }
        let mut by_comm = BTreeMap::<CommId, Vec<&mut Call>>::new();
        for call in
            process.mpi.calls.iter_mut().filter(|it| it.transfer.from.rank != CommRank::NONE)
        {
            by_comm.entry(call.transfer.comm).or_default().push(call);
        }
        for (comm, mut receives) in by_comm {
            let key = process.mpi.comms[comm.0 as usize - 1].key;
            let inbox = process.rank.and_then(|rank| inboxes.remove(&(key, rank)));
            inbox.unwrap_or_default().deliver(&mut receives);
        }
    }
}

fn is_open(call: &Call) -> bool {
    let Peer { rank, tag } = call.transfer.from;
    rank == CommRank::ANY || tag == ANY_TAG
}

/// Numbers a rank's calls of `MPI_Sendrecv` on each communicator.
#[derive(Default)]
struct Exchanges(FxHashMap<CommId, u64>);

impl Exchanges {
    fn count(&mut self, call: &Call) -> Option<u64> {
        (call.function.role == Role::SendRecv)
            .then(|| *self.0.entry(call.transfer.comm).and_modify(|it| *it += 1).or_default())
    }
}

impl Inbox {
    /// `receives` are in the order of their posting.
    fn deliver(mut self, receives: &mut [&mut Call]) {
        let mut spare =
            BTreeMap::from_iter(self.channels.iter().map(|(&key, sends)| (key, sends.len())));
        let mut claim = |source| take_one(&mut spare, source);
        receives.iter().filter(|it| !is_open(it)).for_each(|named| _ = claim(named.transfer.from));
        // Ranks that shift data along make the same calls, so the nth takes the nth of its source.
        let mut exchanges = Exchanges::default();
        for call in receives.iter_mut() {
            let source = exchanges.count(call).and_then(|number| self.exchanges.get(&number));
            let source = source.filter(|&&source| is_open(call) && claim(source));
            call.transfer.from = source.copied().unwrap_or(call.transfer.from);
        }
        for call in receives {
            if is_open(call) {
                call.transfer.from = self.take_earliest(call, &mut spare);
            }
            let Peer { rank, tag } = call.transfer.from;
            let sent = self.channels.get_mut(&(rank, tag)).and_then(VecDeque::pop_front);
            let otherwise = if rank == CommRank::NONE { 0 } else { call.transfer.received };
            call.transfer.received = sent.map_or(otherwise, |(_, bytes)| bytes);
        }
    }

    /// Of the messages that fit, and that no other receive has asked for by name.
    fn take_earliest(&self, call: &Call, spare: &mut BTreeMap<(CommRank, i32), usize>) -> Peer {
        let asked = call.transfer.from;
        let deadline =
            if call.function.role == Role::SendRecv { call.during.end } else { u64::MAX };
        let fits = |&&(rank, tag): &&_| {
            [CommRank::ANY, rank].contains(&asked.rank) && [ANY_TAG, tag].contains(&asked.tag)
        };
        let with_start = |channel| Some((self.channels.get(channel)?.front()?.0, *channel));
        let candidates = spare.keys().take(MOST_TRIED).filter(fits).filter_map(with_start);
        let Some((_, (rank, tag))) = candidates.filter(|&(start, _)| start <= deadline).min()
        else {
            return NO_PEER;
        };
        take_one(spare, Peer { rank, tag });
        Peer { rank, tag }
    }
}

/// Returns false if the channel has none left.
fn take_one(spare: &mut BTreeMap<(CommRank, i32), usize>, Peer { rank, tag }: Peer) -> bool {
    let Some(left) = spare.remove(&(rank, tag)) else { return false };
    spare.extend((left > 1).then(|| ((rank, tag), left - 1)));
    true
}
