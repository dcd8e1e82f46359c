//! What a ledger keeps of a communicator's collectives: the last few whole, and sums of the rest.
//!
//! The rank that got one wrong has often left it long before anybody hangs. The sums show which
//! members have differed at all, so that only their logs need to be read.

use rankscope_format::definition::Context;
use rankscope_format::event::{ContextId, Enter, SiteId, known_size};
use rankscope_format::functions::{Flow, FunctionId, Pattern, Role};
use rankscope_format::rank::CommRank;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

const MOST_RUNS: usize = 16;

/// How one member entered a collective.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CollectiveSignature {
    pub function: FunctionId,
    pub root: CommRank,
    pub sent: u64,
    pub received: u64,
    pub site: SiteId,
    pub context: ContextId,
}

/// Equal collectives in a row, with the range of their numbers.
pub type CollectiveRun = (Range<u64>, CollectiveSignature);

/// What a communicator's members must agree on for a collective to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    /// See [`Function::kind`](rankscope_format::functions::Function::kind).
    pub kind: FunctionId,
    pub root: Option<CommRank>,
    /// Of each member's block. None where those may differ.
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentCollectives {
    pub(crate) runs: VecDeque<CollectiveRun>,
}

/// Sums over a communicator's first `count` collectives. They do not depend on how those fall into runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectiveSums {
    pub count: u64,
    /// Of each one's number and terms, and a reduction's operator and type. All members have the same.
    pub digest: u64,
    /// Of the numbers of those whose type is predefined and wider than a byte, and of those types.
    /// Members that agree in the first must agree in the second.
    pub type_digests: [u64; 2],
    pub callers: FxHashMap<(SiteId, ContextId), CallerTotals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallerTotals {
    pub count: u64,
    /// The first of them, and its number.
    pub first: (u64, CollectiveSignature),
}

impl CollectiveSignature {
    #[inline(always)]
    pub fn of(enter: &Enter) -> Self {
        let Enter { function, peer: root, sent, received, site, .. } = *enter;
        Self { function, root, sent, received, site, context: enter.context() }
    }

    /// Between the two groups of an intercommunicator, roots and sizes differ by design.
    pub fn terms(&self, is_inter: bool) -> Terms {
        use Pattern::*;
        let function = self.function.function();
        let bytes = match function.role {
            _ if is_inter => None,
            Role::Collective(Barrier | NeighborAllGather | NeighborAllToAll | Custom) => None,
            Role::Collective(AllGather) if function.has_count_for_each => Some(self.received),
            _ if function.has_count_for_each => None,
            Role::Collective(Broadcast) => Some(self.sent.max(self.received)),
            Role::Collective(Scatter) => Some(self.received),
            Role::Collective(_) => Some(self.sent),
            _ => None,
        };
        let has_root = !is_inter && function.flow().is_some_and(Flow::has_root);
        let root = (has_root && self.root != CommRank::NONE).then_some(self.root);
        Terms { kind: function.kind, root, bytes: bytes.and_then(known_size) }
    }
}

impl RecentCollectives {
    /// Returns the oldest run, if that has had to make way.
    #[inline(always)]
    pub(crate) fn add(
        &mut self,
        number: u64,
        entered: CollectiveSignature,
    ) -> Option<CollectiveRun> {
        let end = number.wrapping_add(1);
        match self.runs.back_mut() {
            Some((numbers, last)) if numbers.end == number && *last == entered => {
                numbers.end = end;
                None
            }
            _ => {
                let oldest =
                    if self.runs.len() >= MOST_RUNS { self.runs.pop_front() } else { None };
                self.runs.push_back((number..end, entered));
                oldest
            }
        }
    }

    /// Oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &CollectiveRun> {
        self.runs.iter()
    }
}

impl CollectiveSums {
    pub(crate) fn add(
        &mut self,
        (numbers, entered): &CollectiveRun,
        context: Context,
        is_inter: bool,
    ) {
        let count = numbers.end.wrapping_sub(numbers.start);
        let (Terms { kind, root, bytes }, Context { reduction, element_size, .. }) =
            (entered.terms(is_inter), context);
        let of_reduction =
            reduction.filter(|_| !is_inter).map(|it| (it as u64) << 32 | u64::from(element_size));
        // Checkpoints hold these sums, so the hash must never change.
        let words = [Some(kind.0.into()), root.map(|it| it.0 as u64), bytes, of_reduction];
        let terms = words.iter().fold(0, |hash, word| scramble(hash ^ word.unwrap_or(u64::MAX)));
        // The weights of two runs add up to that of the one which they make together.
        let weight = scramble(numbers.end).wrapping_sub(scramble(numbers.start));
        self.count = self.count.wrapping_add(count);
        self.digest = self.digest.wrapping_add(terms.wrapping_mul(weight));
        if element_size > 1 && !is_inter {
            let [typed, types] = self.type_digests;
            self.type_digests = [
                typed.wrapping_add(weight),
                types.wrapping_add(weight.wrapping_mul(element_size.into())),
            ];
        }
        let none_yet = CallerTotals { count: 0, first: (numbers.start, *entered) };
        let totals = self.callers.entry((entered.site, entered.context)).or_insert(none_yet);
        totals.count = totals.count.wrapping_add(count);
    }
}

/// SplitMix64's finaliser.
fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
