//! Calls that stood still because their partner had no core, after it had posted its part.
//!
//! An MPI moves data only while both ends run. So where a rank is known to lose its core in calls, a
//! transfer with it that takes far too long is a wait for that rank.

use super::account::Arrival;
use rankscope_format::activity::StretchKind;
use rankscope_ledger::size_class_floor;
use rankscope_model::stream::{GroupIndex, SizeClass};
use rankscope_model::{Model, Rank};

/// A rank is starved if it is without a core in calls for one part in this many of its life.
const STARVED: u64 = 10;
/// A transfer takes no longer than this, and the next for each byte, unless something holds it up.
const LONGEST_LATENCY_NS: u64 = 500_000;
const SLOWEST_BYTE_NS: u64 = 2;

pub struct Starvation {
    /// By group.
    is_starved: Vec<bool>,
    /// For the call that is ending: a starved partner, and the largest of its exchanges.
    partner: Option<Arrival>,
    largest: SizeClass,
}

impl Starvation {
    pub fn of(model: &Model) -> Self {
        let is_starved = |rank: &Rank| {
            let stretches = rank.ledger.activities.threads.stretches.iter();
            let in_calls = stretches.filter(|(key, _)| key.kind != StretchKind::Work);
            in_calls.fold(0, |sum, (_, it)| it.no_core.saturating_add(sum)) > rank.wall_ns / STARVED
        };
        let groups = model.global_defs().groups.iter();
        let is_starved = groups.map(|group| is_starved(&model.ranks[group.rank_index])).collect();
        Self { is_starved, partner: None, largest: 0 }
    }

    #[inline]
    pub fn applies_to(&self, posting: GroupIndex, is_on_gpu: bool) -> bool {
        !is_on_gpu && self.is_starved[posting as usize]
    }

    /// One of the exchanges of the `waiter`'s call that is ending has this partner.
    #[inline]
    pub fn note(&mut self, waiter: GroupIndex, partner: &Arrival, size: SizeClass) {
        self.largest = self.largest.max(size);
        if self.applies_to(partner.group, partner.is_on_gpu) && partner.group != waiter {
            self.partner = Some(partner.clone());
        }
    }

    /// Ends the call. Returns the partner that held it up, if any did for its `transfer` time.
    #[inline]
    pub fn holder(&mut self, transfer: u64) -> Option<Arrival> {
        let bytes = size_class_floor(std::mem::take(&mut self.largest).into());
        let longest = bytes.saturating_mul(2 * SLOWEST_BYTE_NS).saturating_add(LONGEST_LATENCY_NS);
        self.partner.take().filter(|_| transfer > longest)
    }
}
