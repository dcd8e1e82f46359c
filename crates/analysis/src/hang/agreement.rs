//! Whether a communicator's members entered the same collective at the same point.

use super::directory::{Communicator, Directory, Member};
use super::subject::On;
use rankscope_format::event::{NO_PEER, UNKNOWN_SIZE};
use rankscope_format::functions::{Function, FunctionId, Mode, Pattern, Role};
use rankscope_format::ledger::Entered;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The two orders in which collectives are counted. A graph's replays are only in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    Calls,
    Gpu,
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

/// The first of `numbers` on which members differ, with its variants, the most common first.
pub fn first_difference(
    directory: &Directory,
    shared: &Communicator,
    track: Track,
    numbers: impl Fn(u64) -> bool,
) -> Option<(u64, Vec<Variant>)> {
    if shared.is_lossy || directory.members(shared).len() < 2 {
        return None;
    }
    let mut forms = FxHashMap::<FunctionId, Form>::default();
    let mut seen = BTreeMap::<u64, BTreeMap<_, Variant>>::new();
    for &member in directory.members(shared) {
        for entered in history(directory, shared, member, track).filter(|one| numbers(one.number)) {
            let function = entered.function.function();
            let form = forms.entry(function.id).or_insert_with(|| Form::of(function));
            // Between two groups, roots and sizes differ by design.
            let (root, bytes) = match shared.comm.remote.is_empty() {
                true => (root_of(function, &entered), form.size_of(function, &entered)),
                false => (None, None),
            };
            let variants = seen.entry(entered.number).or_default();
            let blank = Variant { function, root, bytes, ranks: Vec::new() };
            variants.entry((form.name, root, bytes)).or_insert(blank).ranks.extend(member.rank);
        }
    }
    let (number, variants) = seen.into_iter().find(|(_, variants)| variants.len() > 1)?;
    let mut variants = Vec::from_iter(variants.into_values());
    variants.sort_by_key(|variant| (std::cmp::Reverse(variant.ranks.len()), variant.ranks[0]));
    Some((number, variants))
}

/// Those that differ from the majority, or all if there is none.
pub fn dissenters(variants: &[Variant]) -> impl Iterator<Item = u32> {
    let has_majority = variants[0].ranks.len() > variants[1].ranks.len();
    variants[usize::from(has_majority)..].iter().flat_map(|variant| variant.ranks.iter().copied())
}

fn history(
    directory: &Directory,
    shared: &Communicator,
    member: Member,
    track: Track,
) -> impl Iterator<Item = Entered> {
    let mut all = Vec::new();
    if let Some((seat, subject)) = shared.seats.get(&member).zip(directory.subject(member.rank)) {
        let recent = match track {
            Track::Calls => &seat.called.last_begun,
            Track::Gpu => &seat.on_gpu.last_finished,
        };
        all.extend(recent.iter());
        let is_here = |comm| {
            directory
                .view(subject, comm)
                .is_some_and(|v| (v.shared.key, v.me) == (shared.key, member))
        };
        all.extend(subject.waits.iter().filter_map(|wait| match wait.on {
            On::Operation(operation, _) if track == Track::Gpu && is_here(operation.what.comm) => {
                operation.entered()
            }
            _ => None,
        }));
    }
    all.into_iter()
}

/// What a function has in common with those that it can meet.
struct Form {
    name: FunctionId,
    has_count_for_each: bool,
}

impl Form {
    fn of(function: &Function) -> Self {
        let name = function.name.trim_end_matches("_c").trim_end_matches("Config");
        let name =
            name.replace("MPIX_", "MPI_").replace("ncclBcast", "ncclBroadcast").to_lowercase();
        let stem = if function.mode == Mode::Persistent {
            name.replace("_init", "")
        } else {
            name.clone()
        };
        Self {
            name: FunctionId::of(name.as_bytes()),
            has_count_for_each: stem.ends_with(['v', 'w']),
        }
    }

    fn size_of(&self, function: &Function, entered: &Entered) -> Option<u64> {
        use Pattern::*;
        let Role::Collective(pattern) = function.role else { return None };
        let size = match pattern {
            Barrier | NeighborAllGather | NeighborAllToAll | Custom => return None,
            AllGather if self.has_count_for_each => entered.received,
            _ if self.has_count_for_each => return None,
            Broadcast => entered.sent.max(entered.received),
            Scatter => entered.received,
            _ => entered.sent,
        };
        (size != UNKNOWN_SIZE).then_some(size)
    }
}

fn root_of(function: &Function, entered: &Entered) -> Option<u32> {
    use Pattern::*;
    let is_rooted =
        matches!(function.role, Role::Collective(Broadcast | Scatter | Gather | Reduce));
    (is_rooted && entered.root != NO_PEER).then_some(entered.root as u32)
}
