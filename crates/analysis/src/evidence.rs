//! What the evidence lacks, in words. Every answer carries these.

use crate::survey::Survey;
use crate::traffic::Traffic;
use crate::{RankSet, gpu};
use rankscope_format::definition::CommKind;
use rankscope_format::functions::{self, Api, Function, Role, Selection};
use rankscope_trace::{Gap, Glimpse, History, Membership, World};
use std::collections::{BTreeMap, BTreeSet};

pub const NOTHING_RECORDED: &str = "nothing was recorded. Either the job made no MPI or NCCL/RCCL \
    call (and, if --gpu was given, gave no GPU any work that could be traced: see `rankscope doctor`), \
    or a process said above why it could not record, or else: MPI or NCCL is linked statically (check with `ldd`); the ranks run \
    in a container (put `rankscope run` inside it); or LD_PRELOAD and RANKSCOPE_OUTPUT are not forwarded \
    to the ranks (put `rankscope run -o DIR --` after the launcher, with DIR on a shared file system)";

pub fn warnings(
    world: &World,
    histories: &[History],
    surveys: &[Survey],
    membership: &Membership,
    traffic: &Traffic,
) -> Vec<String> {
    let mut warnings = Vec::from_iter(unrecorded(world));
    if let Some((missing, size)) = membership.most_unrecorded().filter(|_| warnings.is_empty()) {
        warnings.push(format!(
            "no recording of {missing} of the {size} members of an NCCL communicator"
        ));
    }
    warnings.extend(by_rank(world, histories.iter()));
    warnings.extend(partial_gpu_times(world, histories, surveys));
    warnings.extend(gpu::unmatched_communication(world, histories));
    warnings.extend(filters(world, histories.iter()));
    if traffic.unrouted > 0 {
        warnings.push(format!(
            "{} sends and receives have their other end outside this world, or unknown; they are in neither the traffic nor the unmatched messages",
            traffic.unrouted
        ));
    }
    if world.bystanders > 0 {
        warnings.push(format!(
            "processes that made calls or used a GPU without being ranks, such as forked children, are left out: {}",
            world.bystanders
        ));
    }
    warnings
}

/// For an answer that rests on the ranks' last states alone.
pub fn of_glimpses(world: &World, glimpses: &[Glimpse]) -> Vec<String> {
    let histories = || glimpses.iter().map(|glimpse| &glimpse.history);
    let of_ranks = unrecorded(world).into_iter().chain(by_rank(world, histories()));
    of_ranks.chain(filters(world, histories())).collect()
}

pub(crate) fn lacks_ranks(world: &World, membership: &Membership) -> bool {
    world.size.is_some_and(|size| size as usize > world.ranks.len())
        || membership.most_unrecorded().is_some()
}

/// Whether `--only` or `--skip` hid MPI calls in which a rank may have waited, or NCCL calls that
/// have no operations to stand for them.
pub(crate) fn filter_hides_waits(world: &World, histories: &[History]) -> bool {
    let each = world.ranks.iter().zip(histories);
    let mut filtered =
        each.filter(|(rank, _)| !(rank.identity.only.is_empty() && rank.identity.skip.is_empty()));
    filtered.any(|(rank, History { ledger, .. })| {
        let uses = |kind| ledger.definitions.comms.values().any(|entry| entry.comm.kind == kind);
        let uses_mpi = uses(CommKind::Mpi);
        let needs_ccl = uses(CommKind::Ccl) && ledger.activities.operations.totals.is_empty();
        let selection = Selection::new(&rank.identity.only, &rank.identity.skip);
        functions::all().iter().any(|function| {
            let may_wait = function.is_needed_for_matching()
                || matches!(function.role, Role::Collective(_) | Role::Complete(_));
            let is_needed = if function.api == Api::Mpi { uses_mpi } else { needs_ccl };
            may_wait && is_needed && !selection.includes(function)
        })
    })
}

fn unrecorded(world: &World) -> Option<String> {
    let recorded: RankSet = world.ranks.iter().map(|rank| rank.rank).collect();
    let missing = recorded.complement(world.size.unwrap_or(0));
    let advice = match world.import() {
        Some(_) => "no file of theirs was imported, so waiting for them is not seen",
        None => {
            "if the process got as far as a traced call, check that the folder is shared with its host, and that the launcher forwards the environment"
        }
    };
    (!missing.is_empty()).then(|| format!("no recording of {}: {advice}", missing.describe()))
}

/// One line for each kind of gap and each note, however many ranks share it.
fn by_rank<'a>(world: &World, histories: impl Iterator<Item = &'a History>) -> Vec<String> {
    let mut gaps = BTreeMap::<Gap, (u64, Vec<u32>)>::new();
    let mut notes = BTreeMap::<&str, Vec<u32>>::new();
    for (rank, history) in world.ranks.iter().zip(histories) {
        for gap in &history.gaps {
            let mut kind = gap.clone();
            let amount = kind.amount().map_or(0, std::mem::take);
            let (sum, ranks) = gaps.entry(kind).or_default();
            *sum = sum.saturating_add(amount);
            ranks.push(rank.rank);
        }
        for note in &history.ledger.definitions.notes {
            notes.entry(note).or_default().push(rank.rank);
        }
    }
    let gaps = gaps.into_iter().map(|(mut gap, (sum, ranks))| {
        gap.amount().into_iter().for_each(|amount| *amount = sum);
        (gap.to_string(), ranks)
    });
    let lines = gaps.chain(notes.into_iter().map(|(note, ranks)| (note.to_owned(), ranks)));
    lines.map(|(text, ranks)| format!("{}: {text}", RankSet::from_iter(ranks).describe())).collect()
}

fn partial_gpu_times(world: &World, histories: &[History], surveys: &[Survey]) -> Option<String> {
    let each = world.ranks.iter().zip(histories).zip(surveys);
    let partial = each.filter(|((_, history), survey)| gpu::is_partial(history, survey));
    let ranks = RankSet::from_iter(partial.map(|((rank, _), _)| rank.rank));
    (!ranks.is_empty()).then(|| {
        format!(
            "{}: some GPU work was trimmed or damaged. It is in the totals of kernels and copies, but the timeline and the breakdown of GPU time cover only what is left",
            ranks.describe()
        )
    })
}

/// Each analysis, and the functions without which it is wrong.
type Needs = (&'static str, fn(&Function) -> bool);
const ANALYSES: [Needs; 4] = [
    ("message matching (traffic, unmatched messages and arrows)", Function::is_needed_for_matching),
    ("time spent waiting for requests", |function| matches!(function.role, Role::Complete(_))),
    ("the numbering of collectives across ranks", Function::is_collective),
    ("NCCL group nesting", |function| matches!(function.role, Role::GroupStart | Role::GroupEnd)),
];

fn filters<'a>(world: &World, histories: impl Iterator<Item = &'a History>) -> Vec<String> {
    // What an unused library would have lost is of no interest.
    let mut comms = histories.flat_map(|history| history.ledger.definitions.comms.values());
    let uses_ccl = comms.any(|entry| entry.comm.kind == CommKind::Ccl);
    let is_relevant = |function: &&Function| function.api == Api::Mpi || uses_ccl;

    let filters: BTreeSet<_> =
        world.ranks.iter().map(|rank| (&rank.identity.only, &rank.identity.skip)).collect();
    let describe = |(only, skip): (&String, &String)| {
        let flags =
            [("--only", only), ("--skip", skip)].into_iter().filter(|(_, globs)| !globs.is_empty());
        let flags = flags
            .map(|(flag, globs)| format!("{flag} {globs}"))
            .reduce(|a, b| format!("{a} {b}"))?;
        let selection = Selection::new(only, skip);
        let left_out: Vec<_> = functions::all()
            .iter()
            .filter(is_relevant)
            .filter(|f| !selection.includes(f))
            .collect();
        let disabled =
            ANALYSES.iter().filter(|(_, needs)| left_out.iter().any(|function| needs(function)));
        Some(match disabled.map(|(name, _)| *name).collect::<Vec<_>>().join("; ") {
            none if none.is_empty() => {
                format!("recorded with {flags}: the functions left out are missing from the totals")
            }
            disabled => format!("recorded with {flags}, which disables: {disabled}"),
        })
    };
    filters.into_iter().filter_map(describe).collect()
}
