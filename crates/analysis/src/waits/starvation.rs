//! Calls that stood still because their partner had no core, after it had posted its part.
//!
//! An MPI moves data only while both ends run. So where a rank is known to lose its core in calls, a
//! transfer with it that takes far too long is a wait for that rank.

use super::finder::Arrival;
use crate::causes::Usage;
use rankscope_ledger::size_class_floor;
use rankscope_model::Model;
use rankscope_model::stream::{GroupIndex, SizeClass};

/// A rank is starved if it is without a core in calls for one part in this many of its life. MPI's
/// start and end do not count.
const STARVED: u64 = 10;
/// A transfer takes no longer than this, and the next for each byte, unless something holds it up.
const LONGEST_LATENCY_NS: u64 = 500_000;
const SLOWEST_BYTE_NS: u64 = 2;

pub struct Starvation<'a> {
    /// By group.
    is_starved: Vec<bool>,
    /// For the call that is ending: a starved partner, and the largest of its exchanges.
    partner: Option<Arrival<'a>>,
    largest: SizeClass,
}

/// By group.
pub fn starved_groups(model: &Model) -> Vec<bool> {
    let Usage(usage) = Usage::of(model);
    let is_starved =
        |rank: usize| usage[rank].in_calls.no_core > model.ranks[rank].wall_ns / STARVED;
    model.global_defs().groups.iter().map(|group| is_starved(group.rank_index)).collect()
}

impl<'a> Starvation<'a> {
    pub fn new(is_starved: Vec<bool>) -> Self {
        Self { is_starved, partner: None, largest: 0 }
    }

    #[inline]
    pub fn applies_to(&self, posting: GroupIndex, is_on_gpu: bool) -> bool {
        !is_on_gpu && self.is_starved[posting as usize]
    }

    /// One of the exchanges of the `waiter`'s call that is ending has this partner.
    #[inline]
    pub fn note(&mut self, waiter: GroupIndex, partner: &Arrival<'a>, size: SizeClass) {
        self.largest = self.largest.max(size);
        if self.applies_to(partner.group, partner.is_on_gpu) && partner.group != waiter {
            self.partner = Some(partner.clone());
        }
    }

    /// Ends the call. Returns the partner that held it up, if any did for its `transfer` time.
    #[inline]
    pub fn holder(&mut self, transfer: u64) -> Option<Arrival<'a>> {
        let bytes = size_class_floor(std::mem::take(&mut self.largest).into());
        let longest = bytes.saturating_mul(2 * SLOWEST_BYTE_NS).saturating_add(LONGEST_LATENCY_NS);
        self.partner.take().filter(|_| transfer > longest)
    }
}
