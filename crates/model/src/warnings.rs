//! What the evidence lacks, in words. Every answer carries these.

use crate::{Model, Rank, RankSet};
use rankscope_format::capture;
use rankscope_format::definition::CommKind;
use rankscope_format::functions::{self, Api, Function, Role, Selection};
use rankscope_format::kernels::{collective_library, is_ccl_kernel, is_communication_kernel};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::Ledger;
use rankscope_trace::{Gap, RankLog, RankSnapshot, World, WorldInfo};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};

const NOTHING_RECORDED: &str = "nothing was recorded. Either the job made no MPI or NCCL/RCCL \
    call (and, if --gpu was given, gave no GPU any work that could be traced: see `rankscope doctor`), \
    or a process said above why it could not record, or else: MPI or NCCL is linked statically (check with `ldd`); the ranks run \
    in a container (put `rankscope run` inside it); or LD_PRELOAD and RANKSCOPE_OUTPUT are not forwarded \
    to the ranks (put `rankscope run -o DIR --` after the launcher, with DIR on a shared file system)";

/// What a model and a snapshot both know of a rank.
type Evidence<'a> = (&'a RankLog, &'a Ledger, &'a [Gap]);

pub fn of_model(model: &Model) -> Vec<String> {
    let Model { world, ranks, communicators, traffic, symbols, .. } = model;
    let evidence =
        Vec::from_iter(ranks.iter().map(|rank| (&rank.log, &rank.ledger, &rank.gaps[..])));
    let mut warnings = of_recording(world);
    warnings.extend(unrecorded(world, &evidence).or_else(|| {
        let (missing, size) = communicators.most_unrecorded()?;
        Some(format!("no recording of {missing} of the {size} members of an NCCL communicator"))
    }));
    warnings.extend(gaps_and_notes(&evidence));
    warnings.extend(ranks_that(ranks, lacks_gpu_work).map(|ranks| format!(
        "{ranks}: some GPU work was trimmed or damaged. It is in the totals of kernels and copies, \
         but the timeline and the breakdown of GPU time cover only what is left"
    )));
    warnings.extend(ranks_that(ranks, is_partly_captured).map(|ranks| format!(
        "{ranks}: kernels were traced only during a capture, and their totals are of that time alone. \
         To have them in the findings, give --from and --to as `rankscope capture` printed them"
    )));
    let unmatched = ranks_that(ranks, has_unmatched_kernels).filter(|_| ranks.len() > 1);
    warnings.extend(unmatched.map(|ranks| {
        format!(
            "{ranks}: some communication is in kernels other than NCCL's and RCCL's that could not be \
         matched across ranks, so a rank that is late for them is not found"
        )
    }));
    warnings.extend(filters(&evidence));
    warnings.extend(uneven_window(model));
    if traffic.unrouted > 0 {
        warnings.push(format!(
            "{} sends and receives have their other end outside this launch, or unknown; they are \
             in neither the traffic nor the unmatched messages",
            traffic.unrouted
        ));
    }
    if world.bystanders > 0 {
        warnings.push(format!(
            "processes that made calls or used a GPU without being ranks, such as forked children, \
             are left out: {}",
            world.bystanders
        ));
    }
    warnings.extend(symbols.warnings.iter().cloned());
    warnings
}

pub fn of_snapshot(World { info: world, ranks }: &World, states: &[RankSnapshot]) -> Vec<String> {
    let summaries = ranks.iter().zip(states).map(|(log, state)| (log, &state.summary));
    let evidence = Vec::from_iter(summaries.map(|(log, it)| (log, &it.ledger, &it.gaps[..])));
    let mut warnings = of_recording(world);
    warnings.extend(unrecorded(world, &evidence));
    warnings.extend(gaps_and_notes(&evidence));
    warnings.extend(filters(&evidence));
    warnings
}

/// The logs were cut by their hosts' real-time clocks, before the messages could correct those.
fn uneven_window(Model { world, ranks, .. }: &Model) -> Option<String> {
    let window = world.window?;
    let cut = ranks.iter().filter(|rank| rank.started() > rank.log.identity.started.time);
    let starts = cut.map(|rank| rank.job_time(rank.started()).0);
    let spread = starts.clone().max()? - starts.min()?;
    (spread > (window.to_ns - window.from_ns) / 20).then(|| {
        format!(
            "the hosts' clocks differ by {:.3} s, and so do their windows. Waiting is found only \
             where those overlap, so take a longer window",
            spread as f64 / 1e9
        )
    })
}

fn of_recording(world: &WorldInfo) -> Vec<String> {
    let is_unexplained = world.worlds == 0 && world.warnings.is_empty();
    let nothing = is_unexplained.then(|| NOTHING_RECORDED.into());
    nothing
        .into_iter()
        .chain(world.wrong_launcher())
        .chain(world.warnings.iter().cloned())
        .collect()
}

fn unrecorded(world: &WorldInfo, ranks: &[Evidence]) -> Option<String> {
    let recorded: RankSet = ranks.iter().map(|(log, ..)| log.rank).collect();
    let missing = recorded.complement(world.size.unwrap_or(0));
    let advice = match world.import {
        Some(_) => "no file of theirs was imported, so waiting for them is not seen",
        None => {
            "if the process got as far as a traced call, check that the folder is shared with its \
             host, and that the launcher forwards the environment"
        }
    };
    (!missing.is_empty()).then(|| format!("no recording of {}: {advice}", missing.describe()))
}

/// One line for each kind of gap and each note, however many ranks share it.
fn gaps_and_notes(ranks: &[Evidence]) -> Vec<String> {
    let mut gaps = BTreeMap::<Gap, (u64, Vec<WorldRank>)>::new();
    let mut notes = BTreeMap::<&str, Vec<WorldRank>>::new();
    for &(log, ledger, own_gaps) in ranks {
        for gap in own_gaps {
            let mut kind = gap.clone();
            let amount = kind.amount().map_or(0, std::mem::take);
            let (sum, ranks) = gaps.entry(kind).or_default();
            *sum = sum.saturating_add(amount);
            ranks.push(log.rank);
        }
        for note in &ledger.definitions.notes {
            notes.entry(note).or_default().push(log.rank);
        }
    }
    let gaps = gaps.into_iter().map(|(mut gap, (sum, ranks))| {
        gap.amount().into_iter().for_each(|amount| *amount = sum);
        (gap.to_string(), ranks)
    });
    let lines = gaps.chain(notes.into_iter().map(|(note, ranks)| (note.to_owned(), ranks)));
    lines.map(|(text, ranks)| format!("{}: {text}", RankSet::from_iter(ranks).describe())).collect()
}

/// In words. None if there are none.
fn ranks_that(ranks: &[Rank], holds: fn(&Rank) -> bool) -> Option<String> {
    let ranks: Vec<_> = ranks.par_iter().filter(|rank| holds(rank)).map(|rank| rank.id).collect();
    (!ranks.is_empty()).then(|| RankSet::from_iter(ranks).describe())
}

/// Whether the totals know of kernels or copies that are no longer in the log.
fn lacks_gpu_work(rank: &Rank) -> bool {
    let activities = &rank.ledger.activities;
    let all = activities.kernels.values().chain(activities.copies.values().map(|(it, _)| it));
    let left = rank.notes.gpus.work.values().map(|index| u128::from(index.records));
    left.sum::<u128>() < all.map(|durations| u128::from(durations.count)).sum()
}

/// Whether a capture of its GPU began or ended in the part that was read.
fn is_partly_captured(rank: &Rank) -> bool {
    let mut captures = rank.definitions().captures_of(capture::Kind::Gpu);
    captures.any(|it| it.until.unwrap_or(it.from) > rank.started())
}

/// Whether it communicates in kernels that cannot be matched with its peers'.
fn has_unmatched_kernels(Rank { ledger, .. }: &Rank) -> bool {
    let groups =
        || ledger.definitions.comms.values().filter(|it| it.comm.kind == CommKind::Kernels);
    let is_matched =
        |library| groups().any(|it| it.name.as_deref() == Some(library) && it.comm.size > 0);
    let mut names =
        ledger.activities.kernels.keys().map(|&(_, name)| ledger.definitions.name(name));
    names.any(|name| {
        is_communication_kernel(name)
            && !is_ccl_kernel(name)
            && !collective_library(name).is_some_and(is_matched)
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

fn filters(ranks: &[Evidence]) -> Vec<String> {
    let is_used = |api: &Api| {
        let mut entries = ranks.iter().flat_map(|(_, ledger, _)| ledger.definitions.comms.values());
        entries.any(|entry| entry.comm.kind.api() == *api)
    };
    let describe = |(only, skip): (&String, &String)| {
        let flags = [("--only", only), ("--skip", skip)].into_iter();
        let flags = flags.filter(|(_, globs)| !globs.is_empty());
        let flags = Vec::from_iter(flags.map(|(flag, globs)| format!("{flag} {globs}"))).join(" ");
        // What an unused library would have lost is of no interest.
        let used = Vec::from_iter(Api::ALL.into_iter().filter(is_used));
        let selection = Selection::new(only, skip);
        let is_left_out = |it: &&Function| used.contains(&it.api) && !selection.includes(it);
        let left_out = Vec::from_iter(functions::all().iter().filter(is_left_out));
        let disabled = ANALYSES.iter().filter(|(_, needs)| left_out.iter().any(|it| needs(it)));
        match Vec::from_iter(disabled.map(|(name, _)| *name)).join("; ") {
            none if none.is_empty() => {
                format!("recorded with {flags}: the functions left out are missing from the totals")
            }
            disabled => format!("recorded with {flags}, which disables: {disabled}"),
        }
    };
    let filters = ranks.iter().map(|(log, ..)| (&log.identity.only, &log.identity.skip));
    let filters = filters.filter(|(only, skip)| !only.is_empty() || !skip.is_empty());
    BTreeSet::from_iter(filters).into_iter().map(describe).collect()
}
