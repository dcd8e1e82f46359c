//! Where ranks' sequences of collectives parted.
//!
//! MPI pairs collectives by their order alone. After one extra all-reduce of the usual size, a rank's
//! every call is paired with the others' next, and the job hangs much later at an innocent line. The
//! call paths show it: from some point on, the rank's sequence is the others', shifted.
//!
//! Different paths alone mean nothing, since a root often has a call of its own. `sequence` tells the two
//! apart. This module chooses whose logs to compare.

mod sequence;

use super::CommName;
use super::history::{Class, History, RecordedMember, classes_by};
use super::job::{Communicator, Job};
use super::mismatch::Variant;
use super::stuck::Ranks;
use rankscope_format::definition::CodeLocation;
use rankscope_format::rank::WorldRank;
use rankscope_ledger::{CollectiveSums, Definitions};
use rankscope_trace::Symbols;
use rustc_hash::FxBuildHasher;
use sequence::{Parting, Sequence, locations_of};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::path::Path;

/// Of the classes of members: how many have their symbols looked up, and how many their logs read.
const MOST_CLASSES: usize = 32;
const MOST_READ: usize = 4;
/// Of collectives between two exchanges of messages.
const MOST_IN_A_STEP: u64 = 16;

pub struct Divergence {
    pub comm: CommName,
    pub point: DivergencePoint,
    /// The minority's call, and the majority's. One may be missing if the point is no longer in the logs.
    pub minority: Side,
    pub majority: Side,
    /// By how many collectives the minority has been behind in its program since. Below 0 if ahead.
    pub behind: Option<i64>,
    /// The ranks have been seen to be out of step since, or have made a call that the others never make.
    pub(super) is_decisive: bool,
    /// Every other reading of their sequences fails.
    pub(super) is_certain: bool,
    /// The side that made more calls has by now entered more collectives than some rank of the other.
    pub(super) shows_in_counts: bool,
    /// The ranks may make one collective from two lines on purpose, and be in a deadlock for another reason.
    pub may_be_by_design: bool,
}

pub struct Side {
    pub ranks: Vec<WorldRank>,
    pub call: Option<Variant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DivergencePoint {
    At(u64),
    /// The logs begin with this collective.
    Before(u64),
}

impl Divergence {
    /// Both sides on a tie.
    pub(super) fn culprits(&self) -> Ranks {
        let is_tie = self.minority.ranks.len() >= self.majority.ranks.len();
        let majority = self.majority.ranks.iter().filter(|_| is_tie);
        self.minority.ranks.iter().chain(majority).copied().collect()
    }

    /// No later than the point.
    pub(super) fn number(&self) -> u64 {
        match self.point {
            DivergencePoint::At(number) => number,
            DivergencePoint::Before(number) => number.saturating_sub(1),
        }
    }
}

/// `recording` may hold symbols.
pub fn find(job: &Job, shared: &Communicator, recording: &Path) -> Option<Divergence> {
    compare(job, shared, &classes(job, shared)?, recording)
}

/// After an extra call, members that do not depend on its rank go on to the next collective, and seem
/// to be in step with it. Only those that wait for its messages show the shift, and they do so at once.
pub fn find_in_deadlock(job: &Job, shared: &Communicator, recording: &Path) -> Option<Divergence> {
    let mut classes = classes(job, shared)?;
    let (furthest, _) = classes[0].representative;
    classes[0].choose_representative(|count| count);
    let (last, entries) = classes[0].representative;
    let is_held_up = last.rank != furthest.rank && !last.is_done_sending();
    (is_held_up && !classes.iter().any(Class::takes_turns)).then_some(())?;
    let found = compare(job, shared, &classes, recording)?;
    (entries.called.collectives.saturating_sub(found.number()) <= MOST_IN_A_STEP).then_some(found)
}

/// None unless there are several.
fn classes<'a>(job: &'a Job<'a>, shared: &'a Communicator<'a>) -> Option<Vec<Class<'a>>> {
    let mut classes = classes_by(job, shared, key_of_callers);
    if shared.has_lost_events || shared.comm.is_inter() || classes.len() < 2 {
        return None;
    }
    classes.truncate(MOST_CLASSES);
    // A member that is merely held up would seem to lack a call.
    classes.iter_mut().for_each(|class| class.choose_representative(Reverse));
    Some(classes)
}

/// Holds the representatives of the other classes against that of the first.
fn compare(
    job: &Job,
    shared: &Communicator,
    classes: &[Class],
    recording: &Path,
) -> Option<Divergence> {
    let (usual, others) = classes.split_first()?;
    let members = classes.iter().flat_map(|class| [Some(class.representative), witness_of(class)]);
    let symbols = Symbols::resolve(recording, &Vec::from_iter(members.flatten().map(excerpt)));

    let mut reference = Sequence::new(usual.representative, &symbols);
    let (mut suspects, mut in_step): (Vec<_>, Vec<_>) = others
        .iter()
        .map(|class| (class, Sequence::new(class.representative, &symbols)))
        .partition(|(class, it)| !it.unpaired(&class.sums, &reference, &usual.sums).is_empty());
    if suspects.is_empty() {
        return None;
    }
    suspects.truncate(MOST_READ);
    // Where ranks have roles, one with the suspect's own shows the point best.
    let distance = |it: &Sequence| suspects[0].1.distance_from(it);
    in_step.retain(|(_, it)| distance(it) < distance(&reference));
    let mut peer = in_step.into_iter().min_by_key(|(_, it)| distance(it));

    let [mut witness, mut peers_witness] = [Some(usual), peer.as_ref().map(|it| it.0)]
        .map(|class| Some(Sequence::new(witness_of(class?)?, &symbols)));
    let all = suspects.iter_mut().chain(&mut peer).map(|(_, it)| it);
    let all = all.chain(&mut witness).chain(&mut peers_witness);
    let all = Vec::from_iter(all.chain([&mut reference]));
    let histories = History::read_all(all.iter().map(|it| it.member));
    all.into_iter().zip(histories).for_each(|(sequence, history)| sequence.set_history(history));

    let partings = Vec::from_iter(suspects.iter().filter_map(|(class, it)| {
        let from_usual = it.parting_from(&reference, witness.as_ref());
        let is_nearer =
            |(_, peer): &&(_, Sequence)| it.distance_from(peer) < it.distance_from(&reference);
        let from_peer = peer.as_ref().filter(is_nearer).and_then(|(of, peer)| {
            let parting = it.parting_from(peer, peers_witness.as_ref())?;
            let is_backed = peers_witness.is_some() || from_usual.is_some() || parting.is_certain;
            is_backed.then_some((*of, parting))
        });
        let (compared, parting) = from_peer.or(from_usual.map(|it| (usual, it)))?;
        Some((*class, compared, parting))
    }));
    let (class, compared, first) =
        partings.iter().min_by_key(|(.., it)| (!it.is_decisive, it.order()))?;
    let alike =
        partings.iter().filter(|(.., it)| it.is_like(first)).flat_map(|(class, ..)| class.ranks());
    Some(describe(job, shared, [class, compared], alike.collect(), first))
}

/// A second member shows whether a sequence is really shared, or is each rank's own.
fn witness_of<'a>(class: &Class<'a>) -> Option<RecordedMember<'a>> {
    class.members.iter().rfind(|(process, _)| process.rank != class.representative.0.rank).copied()
}

/// `parted` has the ranks of `odd`, and those of the classes that have parted alike.
fn describe(
    job: &Job,
    shared: &Communicator,
    [odd, usual]: [&Class; 2],
    parted: Ranks,
    parting: &Parting,
) -> Divergence {
    let counts = |is_parted| {
        let members = job.recorded(shared).filter(|(it, _)| parted.contains(&it.rank) == is_parted);
        Vec::from_iter(members.map(|(_, entries)| entries.called.collectives))
    };
    let parted_made_more = parting.shift.map_or(parting.own.is_some(), |shift| shift > 0);
    let shows_in_counts =
        counts(parted_made_more).iter().max() > counts(!parted_made_more).iter().min();
    let rest =
        job.recorded(shared).map(|(process, _)| process.rank).filter(|it| !parted.contains(it));
    let side = |ranks, class: &Class, entered: Option<_>| {
        let call = entered.map(|it| Variant {
            ranks: class.ranks(),
            ..Variant::new(vec![class.representative.0.rank], class.definitions(), &it, false)
        });
        Side { ranks, call }
    };
    let rest = side(rest.collect(), usual, parting.theirs);
    let parted = side(parted.into_iter().collect(), odd, parting.own);
    let (minority, majority, sign) =
        if parted.ranks.len() <= rest.ranks.len() { (parted, rest, 1) } else { (rest, parted, -1) };
    let Parting { point, shift, is_decisive, is_certain, .. } = *parting;
    let behind = shift.map(|shift| sign * shift);
    Divergence {
        comm: shared.name,
        point,
        minority,
        majority,
        behind,
        is_decisive,
        is_certain,
        shows_in_counts,
        may_be_by_design: false,
    }
}

/// Equal for members that have made as many collectives from each path, by its addresses.
fn key_of_callers(definitions: &Definitions, sums: &CollectiveSums) -> u64 {
    let of_caller = sums.callers.values().map(|totals| {
        let addresses = locations_of(definitions, &totals.first.1).map(|location| match location {
            CodeLocation::Native { address, .. } => *address,
            other => FxBuildHasher.hash_one(other),
        });
        let path = addresses.fold(0, |path, address| FxBuildHasher.hash_one((path, address)));
        path.wrapping_mul(totals.count)
    });
    of_caller.fold(0, u64::wrapping_add)
}

/// The sites and paths of all of a member's collectives.
fn excerpt((process, entries): RecordedMember) -> Definitions {
    let definitions = &process.ledger.definitions;
    let callers = definitions.collective_sums(entries.called, u64::MAX).unwrap_or_default().callers;
    let paths = callers.keys().map(|&(_, context)| definitions.context(context).path);
    definitions.excerpt(callers.keys().map(|&(site, _)| site), paths)
}
