//! How long a large transfer takes that went on while its rank was held up by something else.
//!
//! It seems to cost nothing then. But a replay that shortens the wait must still leave time for it.

use super::recent_waits::{RecentWaits, Wait};
use super::wait_run::AT_ONCE_NS;
use rankscope_ledger::size_class_floor;
use rankscope_model::stream::{GroupIndex, SiteIndex, SizeClass};
use rankscope_model::{RunningTime, median};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// 64 KiB. Anything smaller takes about as long as the message that it hides behind.
pub const LARGE: SizeClass = 17;
/// The usual time is the median of so many of the latest.
const KEPT: usize = 7;
const LONGEST_LATENCY_NS: u64 = 1_000_000;
/// A call may take this long to end a transfer that is complete.
const ENDING_NS: u64 = 100_000;
/// A transfer is seen whole if no more than a part in this many of its time is hidden.
const FRINGE: u64 = 10;

/// Hardly any link is slower than 500 MB/s.
fn time_on_slow_link(size: SizeClass) -> u64 {
    size_class_floor(size.into()).saturating_mul(2)
}

pub fn longest_time_ns(size: SizeClass) -> u64 {
    LONGEST_LATENCY_NS.saturating_add(time_on_slow_link(size))
}

/// In the order of their lengths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransferKind {
    pub size: SizeClass,
    pub crosses_network: bool,
}

/// One that a call ends.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub kind: TransferKind,
    /// None in a collective.
    pub partner: Option<GroupIndex>,
    pub partner_came: RunningTime,
}

/// The call that ends it.
pub struct Ending {
    pub site: SiteIndex,
    pub wait: Wait,
    /// When this rank posted the transfer.
    pub posted: RunningTime,
    /// For how long the partner has been in calls since both posted. Its side may stand still otherwise.
    pub partner_waited: u64,
    /// The size of another exchange, if the call last waited for the partner of that.
    pub held_by: Option<SizeClass>,
}

/// For how long its rank has to be in waits for it to end.
#[derive(Clone, Copy)]
pub struct NeededTime {
    pub least_ns: u64,
    pub most_ns: u64,
}

/// Of the transfers that nothing hid.
#[derive(Default)]
pub struct TransferTimes {
    /// What was left for the waits, after any work that overlaps it.
    at_site: FxHashMap<(SiteIndex, TransferKind), Latest>,
    /// Where there was no such work.
    whole: FxHashMap<TransferKind, Latest>,
}

#[derive(Default)]
struct Latest(VecDeque<u64>);

impl Latest {
    fn add(&mut self, time: u64) {
        self.0.truncate(KEPT - 1);
        self.0.push_front(time);
    }

    fn usual(&self) -> Option<u64> {
        median(self.0.iter().copied())
    }
}

impl TransferTimes {
    /// Learns from a transfer that nothing hid, and gives the time of any other.
    pub fn take(
        &mut self,
        Transfer { kind, partner_came, .. }: Transfer,
        Ending { site, wait, posted, partner_waited, held_by }: Ending,
        waits: &RecentWaits,
    ) -> Option<NeededTime> {
        let ready = posted.max(partner_came);
        let (waited, hidden) = waits.time(posted, ready, wait);
        let (worked, left) =
            (wait.end.since(ready).saturating_sub(waited), wait.end.since(wait.moving));
        if hidden < AT_ONCE_NS.max(waited / FRINGE) {
            // One that was complete before its own wait adds nothing to the transfers before it.
            let time = if left < AT_ONCE_NS { 0 } else { waited - hidden };
            self.at_site.entry((site, kind)).or_default().add(time);
            if time > FRINGE.saturating_mul(worked) {
                self.whole.entry(kind).or_default().add(time);
            }
            return None;
        }

        let (least, most) = self.at_site.get(&(site, kind)).and_then(Latest::usual).map_or_else(
            || match self.whole.get(&kind).and_then(Latest::usual) {
                Some(whole) => (whole.saturating_sub(worked), whole),
                None => (0, time_on_slow_link(kind.size)),
            },
            |usual| (usual, usual),
        );
        // It has outlasted what hid it, and so was moving for as long as both ends let it.
        let is_seen_moving = left > held_by.map_or(ENDING_NS, longest_time_ns)
            && left > waited / (2 * FRINGE)
            && least < most;
        let moved = if is_seen_moving { partner_waited.min(most.saturating_add(left)) } else { 0 };
        let least_ns = least.max(moved).min(waited);
        Some(NeededTime { least_ns, most_ns: most.clamp(least_ns, waited) })
    }
}
