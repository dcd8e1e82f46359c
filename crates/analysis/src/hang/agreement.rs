//! Whether a communicator's members entered the same collective at the same point.

use super::CommName;
use super::directory::{Communicator, Directory, Member};
use super::subject::On;
use rankscope_format::event::{NO_PEER, known_size};
use rankscope_format::functions::{Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::ledger::{Entered, Operation};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// Bounds the work where members are far apart, each with a past of its own.
const MOST_SUSPECTS: usize = 64;

/// The two orders in which collectives are counted. A graph's replays are only in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    Calls,
    Gpu,
}

impl Track {
    pub fn number_of(self, operation: &Operation) -> Option<u64> {
        match self {
            Self::Calls => operation.origin.filter(|_| !operation.is_replay)?.collective,
            Self::Gpu => operation.sequence,
        }
    }
}

/// One way in which a collective was entered.
#[derive(Clone, Debug)]
pub struct Variant {
    pub function: &'static Function,
    /// As a rank in the communicator.
    pub root: Option<u32>,
    /// Of each rank's block. None where they may differ.
    pub bytes: Option<u64>,
    pub ranks: Vec<u32>,
}

pub struct Mismatch {
    pub comm: CommName,
    pub number: u64,
    /// Two or more, the most common first.
    pub variants: Vec<Variant>,
}

impl Mismatch {
    /// Those that differ from the majority, or all if there is none.
    pub(super) fn dissenters(&self) -> impl Iterator<Item = u32> {
        let has_majority = self.variants[0].ranks.len() > self.variants[1].ranks.len();
        self.variants[usize::from(has_majority)..].iter().flat_map(|one| one.ranks.iter().copied())
    }
}

pub fn any_difference(directory: &Directory) -> Option<Mismatch> {
    let on = |shared| first_difference(directory, shared, Track::Calls, &BTreeSet::new(), u64::MAX);
    directory.communicators().filter_map(on).min_by_key(|mismatch| mismatch.comm.number)
}

/// The first collective on which members differ, of those `at` these numbers or `before` that one.
pub fn first_difference(
    directory: &Directory,
    shared: &Communicator,
    track: Track,
    at: &BTreeSet<u64>,
    before: u64,
) -> Option<Mismatch> {
    if shared.is_lossy || directory.members(shared).len() < 2 {
        return None;
    }
    let histories = directory
        .members(shared)
        .iter()
        .filter_map(|&member| Some((member.rank?, history(directory, shared, member, track)?)));
    let histories = Vec::from_iter(histories);
    // Members can only begin to differ where one of them changes.
    let changes = histories.iter().flat_map(|(_, runs)| runs).map(|(numbers, _)| numbers.start);
    let mut suspects = BTreeSet::from_iter(changes.filter(|&number| number < before));
    suspects.extend(at);
    let mut forms = FxHashMap::<FunctionId, Form>::default();
    let too_old = suspects.len().saturating_sub(MOST_SUSPECTS);
    suspects.into_iter().skip(too_old).find_map(|number| {
        let mut variants = FxHashMap::<_, Variant>::default();
        for (rank, runs) in &histories {
            let Some((_, entered)) = runs.iter().find(|run| run.0.contains(&number)) else {
                continue;
            };
            let form = forms
                .entry(entered.function)
                .or_insert_with(|| Form::of(entered.function.function()));
            // Between two groups, roots and sizes differ by design.
            let (root, bytes) = match shared.comm.remote.is_empty() {
                true => (form.root_of(entered), form.size_of(entered)),
                false => (None, None),
            };
            let blank = Variant { function: form.function, root, bytes, ranks: Vec::new() };
            variants.entry((form.name, root, bytes)).or_insert(blank).ranks.push(*rank);
        }
        let mut variants = Vec::from_iter(variants.into_values());
        variants.sort_by_key(|variant| (Reverse(variant.ranks.len()), variant.ranks[0]));
        (variants.len() > 1).then(|| Mismatch { comm: shared.name(), number, variants })
    })
}

/// What is known of a member's collectives, with the sizes that their calls were given.
fn history(
    directory: &Directory,
    shared: &Communicator,
    member: Member,
    track: Track,
) -> Option<Vec<(Range<u64>, Entered)>> {
    let (seat, subject) = (shared.seats.get(&member)?, directory.subject(member.rank)?);
    let as_called = |numbers, whole: Entered| {
        use Pattern::*;
        let role = whole.function.function().role;
        let has_blocks = matches!(role, Role::Collective(AllGather | Gather | Scatter));
        let block = whole.sent / if has_blocks { shared.comm.size.into() } else { 1 };
        (numbers, Entered { sent: block, received: block, ..whole })
    };
    let mut runs = match track {
        Track::Calls => Vec::from_iter(seat.called.last_begun.runs().cloned()),
        Track::Gpu => {
            let finished = seat.on_gpu.last_finished.runs().cloned();
            finished.map(|(numbers, whole)| as_called(numbers, whole)).collect()
        }
    };
    // The host may be so far ahead that only the operation is left to speak for its call.
    runs.extend(subject.waits.iter().filter_map(|wait| {
        let On::Operation(operation, _) = wait.on else { return None };
        let view = directory.view(subject, operation.what.comm)?;
        let number = track.number_of(operation)?;
        let is_here = (view.shared.key, view.me) == (shared.key, member);
        is_here.then(|| as_called(number..number.saturating_add(1), operation.entered()))
    }));
    Some(runs)
}

/// What a function has in common with those that it can meet.
struct Form {
    function: &'static Function,
    name: FunctionId,
    has_count_for_each: bool,
}

impl Form {
    fn of(function: &'static Function) -> Self {
        let name = function.name.trim_end_matches("_c").trim_end_matches("Config");
        let name =
            name.replace("MPIX_", "MPI_").replace("ncclBcast", "ncclBroadcast").to_lowercase();
        let stem = if function.mode == Mode::Persistent {
            name.replace("_init", "")
        } else {
            name.clone()
        };
        Self {
            function,
            name: FunctionId::of(name.as_bytes()),
            has_count_for_each: stem.ends_with(['v', 'w']),
        }
    }

    fn root_of(&self, entered: &Entered) -> Option<u32> {
        use Pattern::*;
        let role = self.function.role;
        let is_rooted = matches!(role, Role::Collective(Broadcast | Scatter | Gather | Reduce));
        (is_rooted && entered.root != NO_PEER).then_some(entered.root as u32)
    }

    fn size_of(&self, entered: &Entered) -> Option<u64> {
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
