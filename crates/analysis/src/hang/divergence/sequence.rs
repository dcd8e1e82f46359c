//! Compares two members' sequences of collectives.
//!
//! Two calls *correspond* if they have the same terms, and either the same path or paths that each only
//! its own side ever takes. Where they do not, the members have parted if the sequences go on
//! corresponding once one is shifted.

use super::DivergencePoint;
use crate::hang::history::{History, RecordedMember};
use rankscope_format::definition::{CodeLocation, Frame};
use rankscope_format::event::{ContextId, FrameId, SiteId};
use rankscope_format::rank::CommRank;
use rankscope_ledger::{
    CallerTotals, CollectiveRun, CollectiveSignature, CollectiveSums, Definitions, Terms,
};
use rankscope_trace::Symbols;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// Shifts are tried up to where the other side's call next comes, within this many runs.
const RUNS_AHEAD: usize = 64;
/// Two readings that both fail are compared over this many calls.
const CALLS_AHEAD: u64 = 256;
/// One side may use so many paths where the other uses one. A rarer path is a call of its own.
const MOST_OWN_PATHS: u64 = 16;
const SMALL_SHIFTS: [i64; 8] = [1, -1, 2, -2, 3, -3, 4, -4];
/// Bounds the work for programs whose ranks keep differing by design.
const MOST_TRIED: usize = 4096;

/// The lines of the program that lead to a call. They mean the same on all ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Lines {
    site: u64,
    /// None if only the site is known.
    path: Option<u64>,
}

pub struct Sequence<'a> {
    pub member: RecordedMember<'a>,
    /// Of all its collectives, also those that are no longer in its log.
    sums: CollectiveSums,
    lines: FxHashMap<(SiteId, ContextId), Lines>,
    /// How often each is.
    taken: FxHashMap<Lines, u64>,
    /// For collectives with a root, as far as the log shows.
    taken_with_root: FxHashSet<(Lines, CommRank)>,
    runs: Vec<CollectiveRun>,
}

/// Where one sequence has left another.
pub struct Parting {
    pub point: DivergencePoint,
    pub own: Option<CollectiveSignature>,
    pub theirs: Option<CollectiveSignature>,
    /// Its collective `n + shift` is the other's `n` from there on.
    pub shift: Option<i64>,
    pub is_decisive: bool,
    pub is_certain: bool,
}

/// How far two sequences correspond from some pair of numbers on.
#[derive(Clone, Copy)]
struct Agreement {
    /// It lasts until one of them has no more.
    is_to_the_end: bool,
    length: u64,
    /// Both have no more.
    is_exact: bool,
}

/// A path that one side has taken more often than the other.
pub struct Unpaired {
    lines: Lines,
    /// Above 0 if that is this side.
    surplus: i128,
}

impl Parting {
    pub fn order(&self) -> (u64, bool) {
        match self.point {
            DivergencePoint::At(number) => (number, false),
            DivergencePoint::Before(_) => (0, true),
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.point, self.shift) == (other.point, other.shift)
    }
}

/// What a shift adds to one's own numbers, and to the other's.
fn offsets(shift: i64) -> (u64, u64) {
    (shift.max(0) as u64, shift.min(0).unsigned_abs())
}

/// Those of its path, innermost first, or else that of its site.
pub fn locations_of<'a>(
    definitions: &'a Definitions,
    entered: &CollectiveSignature,
) -> impl Iterator<Item = &'a CodeLocation> + use<'a> {
    let path = known_path(definitions, entered);
    let frames = path.into_iter().flat_map(|path| definitions.stack(path));
    let of_path = frames.filter_map(|(_, frame)| frame.location());
    of_path.chain(definitions.sites.get(&entered.site).filter(|_| path.is_none()))
}

fn known_path(definitions: &Definitions, entered: &CollectiveSignature) -> Option<FrameId> {
    let path = definitions.context(entered.context).path;
    matches!(definitions.frames.get(&path), Some(Frame::Code { .. })).then_some(path)
}

impl Lines {
    /// Without a site that the path makes needless: inside a wrapper, sites may differ for one path.
    fn as_key(self) -> Self {
        Self { site: if self.path.is_some() { 0 } else { self.site }, ..self }
    }

    fn is(self, other: Self) -> bool {
        self.path.zip(other.path).map_or(self.site == other.site, |(own, theirs)| own == theirs)
    }
}

impl<'a> Sequence<'a> {
    /// It has no runs yet.
    pub fn new(member @ (process, entries): RecordedMember<'a>, symbols: &Symbols) -> Self {
        let definitions = &process.ledger.definitions;
        let sums = definitions.collective_sums(entries.called, u64::MAX).unwrap_or_default();
        let lines = FxHashMap::from_iter(sums.callers.iter().map(
            |(&caller, CallerTotals { first: (_, entered), .. })| {
                let site =
                    symbols.path_key(definitions, definitions.sites.get(&entered.site).into_iter());
                let of_path = |_| symbols.path_key(definitions, locations_of(definitions, entered));
                (caller, Lines { site, path: known_path(definitions, entered).map(of_path) })
            },
        ));
        let mut taken = FxHashMap::<_, u64>::default();
        for (caller, totals) in &sums.callers {
            let count = taken.entry(lines[caller].as_key()).or_default();
            *count = count.saturating_add(totals.count);
        }
        Self { member, sums, lines, taken, taken_with_root: FxHashSet::default(), runs: Vec::new() }
    }

    pub fn set_history(&mut self, history: History) {
        let rooted = history.runs.iter().filter(|(_, entered)| entered.root != CommRank::NONE);
        self.taken_with_root =
            rooted.map(|(_, it)| (self.lines_of(it).as_key(), it.root)).collect();
        self.runs = history.runs;
    }

    fn lines_of(&self, entered: &CollectiveSignature) -> Lines {
        let unknown = Lines { site: 0, path: None };
        self.lines.get(&(entered.site, entered.context)).copied().unwrap_or(unknown)
    }

    fn ever_takes(&self, lines: Lines, root: CommRank) -> bool {
        match root {
            CommRank::NONE => self.taken.contains_key(&lines.as_key()),
            root => self.taken_with_root.contains(&(lines.as_key(), root)),
        }
    }

    /// The differences between two sums that are not just one side's own path in place of the other's.
    pub fn unpaired(
        &self,
        sums: &CollectiveSums,
        other: &Self,
        their_sums: &CollectiveSums,
    ) -> Vec<Unpaired> {
        let mut surpluses = BTreeMap::<Lines, (i128, Terms)>::new();
        for (sequence, sums, sign) in [(self, sums, 1), (other, their_sums, -1)] {
            for CallerTotals { count, first: (_, entered) } in sums.callers.values() {
                let lines = sequence.lines_of(entered).as_key();
                surpluses.entry(lines).or_insert((0, entered.terms(false))).0 +=
                    sign * i128::from(*count);
            }
        }
        surpluses.retain(|_, (surplus, _)| *surplus != 0);
        let is_shared = |lines: &Lines| self.both_take(other, lines);
        let mut of_own_paths = FxHashMap::<(Terms, u128), i128>::default();
        for (_, (surplus, terms)) in surpluses.iter().filter(|(lines, _)| !is_shared(lines)) {
            *of_own_paths.entry((*terms, surplus.unsigned_abs())).or_default() += surplus;
        }
        let unpaired = surpluses.iter().filter(|(lines, (surplus, terms))| {
            is_shared(lines) || of_own_paths[&(*terms, surplus.unsigned_abs())] != 0
        });
        unpaired.map(|(&lines, &(surplus, _))| Unpaired { lines, surplus }).collect()
    }

    fn both_take(&self, other: &Self, lines: &Lines) -> bool {
        self.taken.contains_key(lines) && other.taken.contains_key(lines)
    }

    /// How many paths only one of them takes.
    pub fn distance_from(&self, other: &Self) -> usize {
        let shared = self.taken.keys().filter(|lines| other.taken.contains_key(lines)).count();
        self.taken.len() + other.taken.len() - 2 * shared
    }

    /// The first. `witness` is a member that should agree with `other`.
    pub fn parting_from(&self, other: &Self, witness: Option<&Self>) -> Option<Parting> {
        let start_of = |it: &Self| Some(it.runs.first()?.0.start);
        let start =
            start_of(self)?.max(start_of(other)?).max(witness.and_then(start_of).unwrap_or(0));
        let in_logs = self.first_parting(other, witness, start);
        let earlier = (start > 0).then(|| self.parting_before(other, start, in_logs.as_ref()));
        earlier.flatten().or(in_logs)
    }

    /// From the sums of what the logs have lost. `in_logs` is what the rest shows.
    fn parting_before(
        &self,
        other: &Self,
        start: u64,
        in_logs: Option<&Parting>,
    ) -> Option<Parting> {
        let mut unpaired =
            self.unpaired(&self.sums_before(start), other, &other.sums_before(start));
        let by_design =
            self.differing_lines(other, start..in_logs.map_or(u64::MAX, |it| it.order().0));
        unpaired.retain(|it| !by_design.contains(&it.lines));
        // Logs that agree show that both are in step, unless they would agree with a shift too.
        let hides_a_shift = || self.agreement(start + 1, other, start).is_to_the_end;
        // One side's two lines may do the work of the other's one.
        let is_shared = |it: &Unpaired| self.both_take(other, &it.lines);
        if in_logs.is_none() && !(hides_a_shift() && unpaired.iter().any(is_shared)) {
            return None;
        }
        let call_of = |&Unpaired { lines, surplus }: &Unpaired| {
            let (taker, rest) = if surplus > 0 { (self, other) } else { (other, self) };
            let firsts = taker.sums.callers.values().map(|totals| totals.first);
            let first = firsts
                .filter(|(_, it)| taker.lines_of(it).as_key() == lines)
                .min_by_key(|it| it.0)?;
            Some((first, surplus, !rest.taken.contains_key(&lines)))
        };
        // Without the logs, a root's own call cannot be told from an extra one.
        let calls = unpaired.iter().filter_map(call_of);
        let calls = Vec::from_iter(
            calls.filter(|((_, it), ..)| it.root == CommRank::NONE || in_logs.is_some()),
        );

        let (is_certain, shift) = in_logs.map_or((false, None), |it| (it.is_certain, it.shift));
        let parting = |point, own, theirs, is_decisive| Parting {
            point,
            own,
            theirs,
            shift,
            is_decisive,
            is_certain,
        };
        // The sums know the number of each path's first call.
        let one_sided = calls.iter().filter(|(.., is_one_sided)| *is_one_sided);
        if let Some(&((number, entered), surplus, _)) =
            one_sided.min_by_key(|((number, _), ..)| *number)
        {
            let (own, theirs) =
                ((surplus > 0).then_some(entered), (surplus < 0).then_some(entered));
            return Some(parting(DivergencePoint::At(number), own, theirs, true));
        }
        let most = |sign: i128| {
            let more = calls.iter().filter(|(_, surplus, _)| surplus * sign > 0);
            more.max_by_key(|(_, surplus, _)| surplus * sign).map(|((_, entered), ..)| *entered)
        };
        let is_decisive = in_logs.is_some();
        (!calls.is_empty()
            || is_certain && in_logs.is_some_and(|it| self.is_shifted_from(start, other, it)))
        .then(|| parting(DivergencePoint::Before(start), most(1), most(-1), is_decisive))
    }

    /// Whether the parting's shift holds from this collective on already.
    fn is_shifted_from(&self, start: u64, other: &Self, parting: &Parting) -> bool {
        let shift = parting.shift.unwrap_or(0);
        let (ahead, behind) = offsets(shift);
        start + self.agreement(start + ahead, other, start + behind).length > parting.order().0
    }

    /// The paths in which the two differ at any of these numbers.
    fn differing_lines(&self, other: &Self, numbers: Range<u64>) -> FxHashSet<Lines> {
        let (mut differing, mut number) = (FxHashSet::default(), numbers.start);
        while let Some((own_numbers, own)) = self.runs.get(self.run_at(number))
            && let Some((their_numbers, theirs)) = other.runs.get(other.run_at(number))
            && number < numbers.end
        {
            let pair = [self.lines_of(own), other.lines_of(theirs)];
            differing.extend(pair.into_iter().filter(|_| !pair[0].is(pair[1])).map(Lines::as_key));
            number = own_numbers.end.min(their_numbers.end);
        }
        differing
    }

    /// Of the collectives before this one, which is in its log.
    fn sums_before(&self, number: u64) -> CollectiveSums {
        let mut sums = self.sums.clone();
        for (numbers, entered) in &self.runs[self.run_at(number)..] {
            if let Some(totals) = sums.callers.get_mut(&(entered.site, entered.context)) {
                totals.count = totals.count.saturating_sub(numbers.end - numbers.start.max(number));
            }
        }
        sums
    }

    fn run_at(&self, number: u64) -> usize {
        self.runs.partition_point(|(numbers, _)| numbers.end <= number)
    }

    fn first_parting(&self, other: &Self, witness: Option<&Self>, start: u64) -> Option<Parting> {
        // Where each pair of paths last differed by design, as when ranks take turns.
        let (mut number, mut passed) = (start, FxHashMap::default());
        for _ in 0..MOST_TRIED {
            number += self.agreement(number, other, number).length;
            let (own_numbers, own) = self.runs.get(self.run_at(number))?;
            let (their_numbers, theirs) = other.runs.get(other.run_at(number))?;
            let end = own_numbers.end.min(their_numbers.end);
            let last = passed.insert((self.lines_of(own), other.lines_of(theirs)), number);
            let outlasts_a_turn = |length| last.is_none_or(|last| length > number - last);
            if let Some((shift, length, is_certain)) =
                self.shift_at(number..end, own, other, theirs, witness)
                && outlasts_a_turn(length)
            {
                let (point, own, theirs) = (DivergencePoint::At(number), Some(*own), Some(*theirs));
                return Some(Parting {
                    point,
                    own,
                    theirs,
                    shift: Some(shift),
                    is_decisive: true,
                    is_certain,
                });
            }
            number = end;
        }
        None
    }

    /// For calls that do not correspond: the shift that explains them, for how many calls it does, and
    /// whether nothing else does.
    fn shift_at(
        &self,
        numbers: Range<u64>,
        own: &CollectiveSignature,
        other: &Self,
        theirs: &CollectiveSignature,
        witness: Option<&Self>,
    ) -> Option<(i64, u64, bool)> {
        let (number, own_lines, their_lines) =
            (numbers.start, self.lines_of(own), other.lines_of(theirs));
        if own_lines.is(their_lines) {
            return None;
        }
        let later = self
            .distances(number, their_lines)
            .chain(other.distances(number, own_lines).map(|it| -it));
        let shifted = SMALL_SHIFTS.into_iter().chain(later).map(|shift: i64| {
            let (ahead, behind) = offsets(shift);
            (self.agreement(number + ahead, other, number + behind), shift)
        });
        let is_tested = |(it, shift): &(Agreement, i64)| {
            it.length >= if it.is_exact { 1 } else { shift.unsigned_abs() }
        };
        let rank = |(it, shift): &(Agreement, i64)| (it.is_exact, it.length, Reverse(shift.abs()));
        let (shifted, shift) = shifted.filter(is_tested).max_by_key(rank)?;
        let unshifted = self.agreement(numbers.end, other, numbers.end);
        let unshifted_length = unshifted.length + (numbers.end - number);

        let is_certain = !unshifted.is_to_the_end
            && shifted.length >= unshifted_length
            && (shifted.is_to_the_end || shifted.length > 2 * unshifted_length);
        let is_one_sided =
            self.ever_takes(their_lines, theirs.root) != other.ever_takes(own_lines, own.root);
        let is_likely = shifted.is_exact
            || is_one_sided
                && !unshifted.is_to_the_end
                && (shifted.is_to_the_end || shifted.length > unshifted_length);
        let is_shared = witness.is_none_or(|it| {
            let agreement = it.agreement(number, other, number);
            agreement.is_to_the_end || agreement.length >= shifted.length
        });
        // A shift that soon fails may only have fitted a few calls that differ by design.
        let fits_better = || {
            let (ahead, behind) = offsets(shift);
            shifted.is_to_the_end
                || self.breaks(number + ahead, other, number + behind)
                    < self.breaks(numbers.end, other, numbers.end)
        };
        ((is_certain || is_likely) && is_shared && fits_better()).then_some((
            shift,
            shifted.length,
            is_certain,
        ))
    }

    /// From `number` to the next few collectives that have these lines.
    fn distances(&self, number: u64, lines: Lines) -> impl Iterator<Item = i64> {
        let ahead = self.runs[self.run_at(number)..].iter().take(RUNS_AHEAD);
        let alike = ahead.filter(move |(_, entered)| self.lines_of(entered).is(lines));
        alike.take(2).map(move |(numbers, _)| numbers.start.saturating_sub(number) as i64)
    }

    /// How many of the next calls do not correspond.
    fn breaks(&self, from: u64, other: &Self, their_from: u64) -> usize {
        let next_break = |at: u64| {
            let agreement = self.agreement(from + at, other, their_from + at);
            Some(at + agreement.length).filter(|&at| !agreement.is_to_the_end && at < CALLS_AHEAD)
        };
        std::iter::successors(next_break(0), |at| next_break(at + 1)).count()
    }

    fn agreement(&self, from: u64, other: &Self, their_from: u64) -> Agreement {
        let (mut own_at, mut their_at, mut length) =
            (self.run_at(from), other.run_at(their_from), 0);
        loop {
            let pair = (self.runs.get(own_at), other.runs.get(their_at));
            let (Some((own_numbers, own)), Some((their_numbers, theirs))) = pair else {
                return Agreement {
                    is_to_the_end: true,
                    length,
                    is_exact: matches!(pair, (None, None)),
                };
            };
            if !self.corresponds(own, other, theirs) {
                return Agreement { is_to_the_end: false, length, is_exact: false };
            }
            length = (own_numbers.end - from).min(their_numbers.end - their_from);
            own_at += usize::from(own_numbers.end - from == length);
            their_at += usize::from(their_numbers.end - their_from == length);
        }
    }

    fn corresponds(
        &self,
        own: &CollectiveSignature,
        other: &Self,
        theirs: &CollectiveSignature,
    ) -> bool {
        let (own_lines, their_lines) = (self.lines_of(own), other.lines_of(theirs));
        let are_own_paths = || {
            let reduction = |it: &Self, entered: &CollectiveSignature| {
                it.member.0.ledger.definitions.context(entered.context).reduction
            };
            let [own_count, their_count] = [(self, own_lines), (other, their_lines)]
                .map(|(it, lines)| it.taken.get(&lines.as_key()).copied().unwrap_or(0));
            own_count.max(their_count) / MOST_OWN_PATHS <= own_count.min(their_count)
                && !self.ever_takes(their_lines, theirs.root)
                && !other.ever_takes(own_lines, own.root)
                && reduction(self, own) == reduction(other, theirs)
        };
        own.terms(false) == theirs.terms(false) && (own_lines.is(their_lines) || are_own_paths())
    }
}
