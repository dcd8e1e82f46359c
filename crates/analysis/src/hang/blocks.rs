//! Whether the members of a `v` or `w` collective agree on how much each sends to each.

use super::Caller;
use super::job::{Communicator, Job};
use super::mismatch::{Difference, Mismatch};
use super::stuck::Ranks;
use rankscope_format::event::known_size;
use rankscope_format::functions::{Pattern, Role};
use rankscope_ledger::CollectiveSignature;
use std::collections::BTreeSet;

pub enum BlockMismatch {
    /// At least one, in order.
    Pairs(Vec<BlockPair>),
    /// All that is known where the members are too many to list. With the root's call, or else any.
    Totals { caller: Caller, has_root: bool, sent: u128, expected: u128 },
}

pub struct BlockPair {
    pub sender: Caller,
    pub receiver: Caller,
    pub sent: u64,
    pub expected: u64,
}

/// One member's part in a collective.
struct Participant<'a> {
    caller: Caller,
    entered: &'a CollectiveSignature,
    /// What it sends to each, and what it expects from each.
    lists: Option<(&'a [u64], &'a [u64])>,
}

impl BlockMismatch {
    /// A rank that is on one side of all that differs, or else all that differ.
    pub(super) fn culprits(&self) -> Ranks {
        let pairs = match self {
            Self::Pairs(pairs) => {
                Vec::from_iter(pairs.iter().map(|it| [it.sender.rank, it.receiver.rank]))
            }
            Self::Totals { caller, has_root, .. } => {
                return has_root.then_some(caller.rank).into_iter().collect();
            }
        };
        let in_all =
            pairs[0].into_iter().filter(|rank| pairs.iter().all(|pair| pair.contains(rank)));
        Some(Ranks::from_iter(in_all))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| pairs.into_iter().flatten().collect())
    }
}

/// Among those whose lists of sizes are still kept.
pub fn any(job: &Job, shared: &Communicator) -> Option<Mismatch> {
    let listed = shared.recorded.values().flat_map(|it| &it.called.last_blocks);
    BTreeSet::from_iter(listed.map(|(number, _)| *number))
        .into_iter()
        .find_map(|number| at(job, shared, number))
}

/// None unless all members have entered that collective, alike but for the sizes.
pub fn at(job: &Job, shared: &Communicator, number: u64) -> Option<Mismatch> {
    use Pattern::{AllGather, AllToAll, Gather, Scatter};
    let size = shared.comm.size as usize;
    let members = job.recorded(shared).map(|(process, entries)| {
        let (_, entered) = entries.called.last_begun.runs().find(|run| run.0.contains(&number))?;
        entered.function.function().has_count_for_each.then_some(())?;
        known_size(entered.sent.max(entered.received))?;
        let listed = entries
            .called
            .last_blocks
            .iter()
            .find(|(of, list)| *of == number && list.len() == 2 * size);
        let caller = Caller::of_collective(process.rank, &process.ledger.definitions, entered);
        Some(Participant { caller, entered, lists: listed.map(|(_, list)| list.split_at(size)) })
    });
    let members: Vec<_> = members.collect::<Option<_>>().filter(|_| !shared.comm.is_inter())?;
    let first = members.first().filter(|_| members.len() == size)?;
    let Role::Collective(pattern @ (AllGather | AllToAll | Gather | Scatter)) =
        first.caller.function.role
    else {
        return None;
    };
    let root = first.entered.root.position().map(|it| it as usize);
    let sizes = |from: usize, to: usize| {
        let (sender, receiver) = (&members[from], &members[to]);
        match pattern {
            Scatter => Some((
                sender.lists.filter(|_| Some(from) == root)?.0[to],
                receiver.entered.received,
            )),
            Gather => {
                Some((sender.entered.sent, receiver.lists.filter(|_| Some(to) == root)?.1[from]))
            }
            _ => Some((sender.lists?.0[to], receiver.lists?.1[from])),
        }
    };
    let senders = if members.iter().any(|it| it.lists.is_some()) { 0..size } else { 0..0 };
    let pairs = senders.flat_map(|from| (0..size).map(move |to| (from, to)));
    let pairs = Vec::from_iter(pairs.filter_map(|(from, to)| {
        let (sent, expected) = sizes(from, to).filter(|(sent, expected)| sent != expected)?;
        Some(BlockPair {
            sender: members[from].caller,
            receiver: members[to].caller,
            sent,
            expected,
        })
    }));
    let total = |bytes: fn(&CollectiveSignature) -> u64| {
        members.iter().map(|it| u128::from(bytes(it.entered))).sum()
    };
    let (sent, expected): (u128, u128) = (total(|it| it.sent), total(|it| it.received));
    let root = root.and_then(|root| members.get(root));
    let found = match pattern {
        _ if !pairs.is_empty() => BlockMismatch::Pairs(pairs),
        AllGather => return None,
        _ if sent == expected => return None,
        _ => BlockMismatch::Totals {
            caller: root.unwrap_or(first).caller,
            has_root: root.is_some(),
            sent,
            expected,
        },
    };
    Some(Mismatch { comm: shared.name, number, difference: Difference::Blocks(found) })
}
