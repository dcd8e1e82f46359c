//! Whether a communicator's members entered the same collective at the same point.

use super::blocks::{self, BlockMismatch};
use super::history::{History, classes_by};
use super::job::{Communicator, Job};
use super::stuck::Ranks;
use super::{Caller, CommName};
use rankscope_format::definition::Context;
use rankscope_format::functions::{Pattern, Reduction, Role};
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{
    CollectiveRun, CollectiveSignature, CollectiveSums, Definitions, Operation, Terms, Transfer,
};
use rankscope_model::Member;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Bounds the work where members are far apart, each with a past of its own.
const MOST_COMPARED: usize = 64;
const MOST_LOGS_READ: usize = 6;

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
    /// That of the first of `ranks`.
    pub caller: Caller,
    pub terms: Terms,
    pub reduction: Option<Reduction>,
    /// 0 if it is not known.
    pub element_size: u32,
    pub ranks: Vec<WorldRank>,
}

pub struct Mismatch {
    pub comm: CommName,
    pub number: u64,
    pub difference: Difference,
}

pub enum Difference {
    /// Two or more, the most common first.
    Calls(Vec<Variant>),
    Blocks(BlockMismatch),
    /// These differ from the rest somewhere before this collective, which is the first that the logs have.
    Trimmed(Vec<WorldRank>),
}

/// What members are compared in. Operators and types can spoil a result, but keep no call from ending.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Terms,
    TermsAndTypes,
}

/// Members that have entered the same collectives.
struct Alike<'a> {
    ranks: Vec<WorldRank>,
    /// Those of the first.
    definitions: &'a Definitions,
    runs: Vec<CollectiveRun>,
}

impl Mismatch {
    /// Those that differ from the majority, or all if there is none.
    pub(super) fn culprits(&self) -> Ranks {
        match &self.difference {
            Difference::Calls(variants) => minority(variants),
            Difference::Blocks(blocks) => blocks.culprits(),
            Difference::Trimmed(ranks) => ranks.iter().copied().collect(),
        }
    }
}

/// Takes two or more, the most common first.
fn minority(variants: &[Variant]) -> Ranks {
    let has_majority = variants[0].ranks.len() > variants[1].ranks.len();
    variants[usize::from(has_majority)..].iter().flat_map(|one| one.ranks.iter().copied()).collect()
}

impl Variant {
    pub(super) fn new(
        ranks: Vec<WorldRank>,
        definitions: &Definitions,
        entered: &CollectiveSignature,
        is_inter: bool,
    ) -> Self {
        let Context { reduction, element_size, .. } = definitions.context(entered.context);
        let caller = Caller::of_collective(ranks[0], definitions, entered);
        Self { caller, terms: entered.terms(is_inter), reduction, element_size, ranks }
    }
}

/// The first mismatch of the whole run, on the first communicator that has one.
pub fn any(job: &Job) -> Option<Mismatch> {
    let mut comms = Vec::from_iter(
        job.comms.values().filter(|it| !it.has_lost_events && it.recorded.len() > 1),
    );
    comms.sort_by_key(|shared| shared.name.number);
    comms.into_iter().find_map(|shared| {
        let recent = || first(job, shared, Numbering::Calls, &BTreeSet::new(), u64::MAX);
        in_whole_run(job, shared).or_else(recent).or_else(|| blocks::any(job, shared))
    })
}

/// Reads a log for each of the few ways in which members have entered their collectives.
fn in_whole_run(job: &Job, shared: &Communicator) -> Option<Mismatch> {
    let mut classes =
        classes_by(job, shared, |_, sums| (sums.count, sums.digest, sums.type_digests));
    let differ = |a: &CollectiveSums, b: &CollectiveSums| {
        let ([typed, types], [their_typed, their_types]) = (a.type_digests, b.type_digests);
        a.count == b.count && (a.digest != b.digest || typed == their_typed && types != their_types)
    };
    let usual = classes.first()?.sums.clone();
    if !classes.iter().any(|class| differ(&class.sums, &usual)) {
        return None;
    }
    classes[1..].sort_by_key(|class| !differ(&class.sums, &usual));
    classes.truncate(MOST_LOGS_READ);
    let histories = History::read_all(classes.iter().map(|class| class.representative));
    let start = histories.iter().map(History::start).max()?;
    let alike = Vec::from_iter(classes.iter().zip(histories).map(|(class, history)| Alike {
        ranks: class.ranks(),
        definitions: class.definitions(),
        runs: history.runs,
    }));
    let changes =
        BTreeSet::from_iter(alike.iter().flat_map(|it| &it.runs).map(|(numbers, _)| numbers.start));
    let mut numbers = changes.into_iter();
    numbers.find_map(|number| differences(shared, &alike, number, Scope::TermsAndTypes)).or_else(
        || {
            let ranks = classes
                .iter()
                .filter(|it| differ(&it.sums, &usual))
                .flat_map(|class| class.ranks());
            (start > 0).then(|| Mismatch {
                comm: shared.name,
                number: start,
                difference: Difference::Trimmed(ranks.collect()),
            })
        },
    )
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
    let of_member = |&member: &Member| {
        let (process, mut runs) =
            (job.process(member.rank)?, recent(job, shared, member, numbering)?);
        runs.sort_by_key(|(numbers, _)| numbers.start);
        Some(Alike { ranks: vec![process.rank], definitions: &process.ledger.definitions, runs })
    };
    let members = Vec::from_iter(job.members(shared).iter().filter_map(of_member));
    // Members can only begin to differ where one of them changes.
    let changes = members.iter().flat_map(|it| &it.runs).map(|(numbers, _)| numbers.start);
    let mut candidates = BTreeSet::from_iter(changes.filter(|&number| number < before));
    candidates.extend(at);
    let too_old = candidates.len().saturating_sub(MOST_COMPARED);
    candidates.into_iter().skip(too_old).find_map(|number| {
        let in_blocks = || {
            (numbering == Numbering::Calls && at.contains(&number))
                .then(|| blocks::at(job, shared, number))?
        };
        differences(shared, &members, number, Scope::Terms).or_else(in_blocks)
    })
}

fn differences(
    shared: &Communicator,
    members: &[Alike],
    number: u64,
    scope: Scope,
) -> Option<Mismatch> {
    let is_inter = shared.comm.is_inter();
    let entries = Vec::from_iter(members.iter().filter_map(|alike| {
        let (numbers, entered) =
            alike.runs.get(alike.runs.partition_point(|run| run.0.end <= number))?;
        numbers
            .contains(&number)
            .then(|| (alike, entered, alike.definitions.context(entered.context)))
    }));
    // Derived types, and bytes, may stand for any other.
    let has_plain_types = entries.iter().all(|(.., context)| context.element_size > 1);
    let has_contexts = entries.iter().all(|(_, entered, _)| entered.context != Default::default());
    let key = |entered: &CollectiveSignature, context: &Context| {
        let compares_types = scope == Scope::TermsAndTypes
            && has_contexts
            && !is_inter
            && (context.reduction.is_some() || has_plain_types);
        (
            entered.terms(is_inter),
            compares_types.then_some((context.reduction, context.element_size)),
        )
    };
    let usual = entries.first().map(|(_, entered, context)| key(entered, context))?;
    if entries.iter().all(|(_, entered, context)| key(entered, context) == usual) {
        return None;
    }
    let mut variants = FxHashMap::<_, Variant>::default();
    for (Alike { ranks, definitions, .. }, entered, context) in &entries {
        let known = variants.entry(key(entered, context)).and_modify(|it| it.ranks.extend(ranks));
        known.or_insert_with(|| Variant::new(ranks.clone(), definitions, entered, is_inter));
    }
    let mut variants = Vec::from_iter(variants.into_values());
    variants.sort_by_key(|variant| (Reverse(variant.ranks.len()), variant.ranks[0]));
    Some(Mismatch { comm: shared.name, number, difference: Difference::Calls(variants) })
}

/// What its ledger has of a member's collectives, with the sizes that their calls were given.
fn recent(
    job: &Job,
    shared: &Communicator,
    member: Member,
    numbering: Numbering,
) -> Option<Vec<CollectiveRun>> {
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
    let of_operations = job.operations_on(process, shared, member).filter_map(|(_, operation)| {
        let number = numbering.number_of(operation)?;
        let is_known = runs.iter().any(|(numbers, _)| numbers.contains(&number));
        (!is_known).then(|| as_called(number..number.saturating_add(1), operation.signature()))
    });
    runs.extend(Vec::from_iter(of_operations));
    Some(runs)
}
