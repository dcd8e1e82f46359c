//! Whether a communicator's members entered the same collective at the same point.

use super::CommName;
use super::job::{Communicator, Job};
use rankscope_format::event::known_size;
use rankscope_format::functions::{Flow, Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::rank::{CommRank, WorldRank};
use rankscope_ledger::{CollectiveSignature, Operation, Transfer};
use rankscope_model::Member;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// Bounds the work where members are far apart, each with a past of its own.
const MOST_COMPARED: usize = 64;

/// The orders in which collectives are counted. A graph's replays are only in the GPU's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Numbering {
    Calls,
    Gpu,
    /// The starts of the persistent collective that has this number among the calls.
    Starts(u64),
}

impl Numbering {
    pub fn number_of(self, operation: &Operation) -> Option<u64> {
        match self {
            Self::Calls => operation.origin.filter(|_| !operation.is_replay)?.collective,
            Self::Gpu => operation.sequence,
            Self::Starts(_) => None,
        }
    }

    /// The order that counts a collective on the host, and its number in that.
    pub fn of_transfer(transfer: &Transfer) -> Option<(Self, u64)> {
        let number = transfer.collective?;
        Some(match transfer.starts.checked_sub(1) {
            Some(start) => (Self::Starts(number), start),
            None => (Self::Calls, number),
        })
    }
}

/// One way in which a collective was entered.
#[derive(Clone, Debug)]
pub struct Variant {
    pub function: &'static Function,
    pub root: Option<CommRank>,
    /// Of each rank's block. None where they may differ.
    pub bytes: Option<u64>,
    pub ranks: Vec<WorldRank>,
}

pub struct Mismatch {
    pub comm: CommName,
    pub number: u64,
    /// Two or more, the most common first.
    pub variants: Vec<Variant>,
}

impl Mismatch {
    /// Those that differ from the majority, or all if there is none.
    pub(super) fn minority(&self) -> impl Iterator<Item = WorldRank> {
        let has_majority = self.variants[0].ranks.len() > self.variants[1].ranks.len();
        self.variants[usize::from(has_majority)..].iter().flat_map(|one| one.ranks.iter().copied())
    }
}

/// The first mismatch on the first communicator that has one.
pub fn any(job: &Job) -> Option<Mismatch> {
    let on = |shared| first(job, shared, Numbering::Calls, &BTreeSet::new(), u64::MAX);
    job.comms.values().filter_map(on).min_by_key(|mismatch| mismatch.comm.number)
}

/// The first collective on which members differ, of those `at` these numbers or `before` that one.
pub fn first(
    job: &Job,
    shared: &Communicator,
    numbering: Numbering,
    at: &BTreeSet<u64>,
    before: u64,
) -> Option<Mismatch> {
    if shared.has_lost_events || job.members(shared).len() < 2 {
        return None;
    }
    let of_member = |&it: &Member| Some((it.rank?, history(job, shared, it, numbering)?));
    let histories = Vec::from_iter(job.members(shared).iter().filter_map(of_member));
    // Members can only begin to differ where one of them changes.
    let changes = histories.iter().flat_map(|(_, runs)| runs).map(|(numbers, _)| numbers.start);
    let mut candidates = BTreeSet::from_iter(changes.filter(|&number| number < before));
    candidates.extend(at);
    let mut kinds = FxHashMap::<FunctionId, CollectiveKind>::default();
    let too_old = candidates.len().saturating_sub(MOST_COMPARED);
    candidates.into_iter().skip(too_old).find_map(|number| {
        let mut variants = FxHashMap::<_, Variant>::default();
        for (rank, runs) in &histories {
            let Some((_, entered)) = runs.iter().find(|run| run.0.contains(&number)) else {
                continue;
            };
            let kind = kinds
                .entry(entered.function)
                .or_insert_with(|| CollectiveKind::of(entered.function.function()));
            // Between two groups, roots and sizes differ by design.
            let (root, bytes) = match shared.comm.is_inter() {
                true => (None, None),
                false => (kind.root_of(entered), kind.size_of(entered)),
            };
            let blank = Variant { function: kind.function, root, bytes, ranks: Vec::new() };
            variants.entry((kind.name, root, bytes)).or_insert(blank).ranks.push(*rank);
        }
        let mut variants = Vec::from_iter(variants.into_values());
        variants.sort_by_key(|variant| (Reverse(variant.ranks.len()), variant.ranks[0]));
        (variants.len() > 1).then_some(Mismatch { comm: shared.name, number, variants })
    })
}

/// What is known of a member's collectives, with the sizes that their calls were given.
fn history(
    job: &Job,
    shared: &Communicator,
    member: Member,
    numbering: Numbering,
) -> Option<Vec<(Range<u64>, CollectiveSignature)>> {
    let (entries, process) = (shared.recorded.get(&member)?, job.process(member.rank)?);
    let as_called = |numbers, whole: CollectiveSignature| {
        use Pattern::*;
        let role = whole.function.function().role;
        let has_blocks = matches!(role, Role::Collective(AllGather | Gather | Scatter));
        let block = whole.sent / if has_blocks { shared.comm.size.into() } else { 1 };
        (numbers, CollectiveSignature { sent: block, received: block, ..whole })
    };
    let mut runs = match numbering {
        Numbering::Calls => Vec::from_iter(entries.called.last_begun.runs().cloned()),
        // All starts of a request are alike.
        Numbering::Starts(_) => return None,
        Numbering::Gpu => {
            let finished = entries.on_gpu.last_finished.runs().cloned();
            finished.map(|(numbers, whole)| as_called(numbers, whole)).collect()
        }
    };
    // The calls may be so far ahead that only the operation itself still tells how it was called.
    runs.extend(job.operations_on(process, shared, member).filter_map(|(_, operation)| {
        let number = numbering.number_of(operation)?;
        Some(as_called(number..number.saturating_add(1), operation.signature()))
    }));
    Some(runs)
}

/// What a function has in common with its other spellings, which it matches.
struct CollectiveKind {
    function: &'static Function,
    name: FunctionId,
    has_count_for_each: bool,
}

impl CollectiveKind {
    fn of(function: &'static Function) -> Self {
        let name = function.name.trim_end_matches("_c").trim_end_matches("Config");
        let name =
            name.replace("MPIX_", "MPI_").replace("ncclBcast", "ncclBroadcast").to_lowercase();
        let id = FunctionId::of(name.as_bytes());
        let stem = if function.mode == Mode::Persistent { name.replace("_init", "") } else { name };
        Self { function, name: id, has_count_for_each: stem.ends_with(['v', 'w']) }
    }

    fn root_of(&self, entered: &CollectiveSignature) -> Option<CommRank> {
        let has_root = self.function.flow().is_some_and(Flow::has_root);
        (has_root && entered.root != CommRank::NONE).then_some(entered.root)
    }

    fn size_of(&self, entered: &CollectiveSignature) -> Option<u64> {
        use Pattern::*;
        let Role::Collective(pattern) = self.function.role else { return None };
        let size = match pattern {
            Barrier | NeighborAllGather | NeighborAllToAll | Custom => return None,
            AllGather if self.has_count_for_each => entered.received,
            _ if self.has_count_for_each => return None,
            Broadcast => entered.sent.max(entered.received),
            Scatter => entered.received,
            _ => entered.sent,
        };
        known_size(size)
    }
}
