//! How long a large transfer takes that went on while its rank was held up by something else.
//!
//! It seems to cost nothing then. But a replay that shortens the wait must still leave time for it.
//! A transfer is large from the rendezvous size on. A smaller one takes about as long as the message
//! that it hides behind.

use super::recent_waits::{RecentWaits, Wait};
use super::wait_run::AT_ONCE_NS;
use rankscope_ledger::size_class_floor;
use rankscope_model::stream::{GroupIndex, SiteIndex, SizeClass};
use rankscope_model::{RunningTime, median};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// The usual time is the median of so many of the latest.
const KEPT: usize = 7;
const LONGEST_LATENCY_NS: u64 = 1_000_000;
/// A call may take this long to end a transfer that is complete.
const COMPLETION_NS: u64 = 100_000;
/// One part in this many of a transfer's time is too little to matter.
const NEGLIGIBLE_PART: u64 = 10;

/// Hardly any link is slower than 500 MB/s.
fn time_on_slow_link(size: SizeClass) -> u64 {
    size_class_floor(size.into()).saturating_mul(2)
}

pub fn longest_time_ns(size: SizeClass) -> u64 {
    LONGEST_LATENCY_NS.saturating_add(time_on_slow_link(size))
}

/// In the order of their lengths.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransferKind {
    pub size: SizeClass,
    pub is_collective: bool,
    pub crosses_network: bool,
    pub is_on_gpu: bool,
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
pub struct EndingCall {
    pub site: SiteIndex,
    pub wait: Wait,
    /// When this rank posted the transfer.
    pub posted: RunningTime,
    /// For how long the partner has been in calls since both posted. Its side may stand still otherwise.
    pub partner_waited: u64,
    /// The size of another exchange, if its partner was the last that the call waited for.
    pub late_size: Option<SizeClass>,
}

/// For how long its rank has to be in waits for it to end.
#[derive(Clone, Copy)]
pub struct NeededTime {
    pub least_ns: u64,
    pub most_ns: u64,
}

/// What the transfers so far have shown.
#[derive(Default)]
pub struct TransferTimes {
    /// Where no late partner hid one: its time in waits, after any work that overlaps it.
    at_site: FxHashMap<(SiteIndex, TransferKind), RecentTimes>,
    /// Where there was no such work.
    without_overlap: FxHashMap<TransferKind, RecentTimes>,
    /// The latest that went on long after what hid it.
    outlasting: FxHashMap<(SiteIndex, TransferKind), u64>,
}

#[derive(Default)]
struct RecentTimes(VecDeque<u64>);

impl RecentTimes {
    fn add(&mut self, time: u64) {
        self.0.truncate(KEPT - 1);
        self.0.push_front(time);
    }

    /// None if one that took at most `limit_ns` shows that these were unlike it, as a first one may be.
    fn usual(&self, limit_ns: u64) -> Option<u64> {
        median(self.0.iter().copied()).filter(|usual| usual / 2 <= limit_ns)
    }
}

impl TransferTimes {
    /// Learns from a transfer that nothing hid, and gives the time of any other.
    pub fn learn_or_estimate(
        &mut self,
        Transfer { kind, partner_came, .. }: Transfer,
        EndingCall { site, wait, posted, partner_waited, late_size }: EndingCall,
        waits: &RecentWaits,
    ) -> Option<NeededTime> {
        let ready = posted.max(partner_came);
        let (waited, hidden) = waits.time(posted, ready, wait);
        let (worked, remaining) =
            (wait.end.since(ready).saturating_sub(waited), wait.end.since(wait.released));
        if hidden < AT_ONCE_NS.max(waited / NEGLIGIBLE_PART) {
            // MPI may have copied it in an earlier wait, or that wait was for something longer.
            let time =
                (waited - hidden).min(remaining.saturating_add(time_on_slow_link(kind.size)));
            if remaining > COMPLETION_NS.max(time / 2)
                && time > NEGLIGIBLE_PART.saturating_mul(worked)
            {
                self.without_overlap.entry(kind).or_default().add(time);
            }
            self.at_site.entry((site, kind)).or_default().add(time);
            return None;
        }

        if let Some(usual) = self.at_site.get(&(site, kind)).and_then(|it| it.usual(waited)) {
            return Some(NeededTime::within(usual, usual, waited));
        }
        let elsewhere = self.without_overlap.get(&kind).and_then(|it| it.usual(waited + worked));
        let (least, most) = match elsewhere {
            Some(usual) => (usual.saturating_sub(worked), usual),
            None => (0, time_on_slow_link(kind.size)),
        };
        // If it has outlasted what hid it, it was moving for as long as both ends let it.
        if remaining
            > late_size.map_or(COMPLETION_NS, longest_time_ns).max(waited / (2 * NEGLIGIBLE_PART))
        {
            let moved = partner_waited.min(most.saturating_add(remaining)).min(waited);
            if waited - moved > waited / NEGLIGIBLE_PART {
                return Some(NeededTime::within(least.max(moved), most, waited));
            } else if remaining > waited / 3 {
                self.outlasting.insert((site, kind), moved);
            }
            return Some(NeededTime::within(moved, moved, waited));
        }
        match self.outlasting.get(&(site, kind)) {
            Some(&time) if time / 4 * 3 <= waited => Some(NeededTime::within(time, time, waited)),
            // This one was much quicker, so something else had held the other up.
            _ => {
                self.outlasting.remove(&(site, kind));
                Some(NeededTime::within(least, most, waited))
            }
        }
    }
}

impl NeededTime {
    fn within(least: u64, most: u64, waited: u64) -> Self {
        Self { least_ns: least.min(waited), most_ns: most.max(least).min(waited) }
    }
}

#[test]
fn a_message_that_is_copied_in_the_wait_for_another_has_taken_that_time() {
    let time = |ms: u64| RunningTime(1_000_000 * ms);
    let wait = |since, released, end| Wait {
        since: time(since),
        released: time(released),
        end: time(end),
    };
    let (mut times, mut waits) = (TransferTimes::default(), RecentWaits::default());
    let mut step = |first: Wait| {
        let (posted, end) = (first.since, first.end);
        waits.post(0, posted);
        waits.add(first, &[], &[]);
        let kind = TransferKind { size: 27, ..TransferKind::default() };
        let wait = Wait { since: end, released: end, end };
        let ending = EndingCall { site: 0, wait, posted, partner_waited: 0, late_size: None };
        let needed = times.learn_or_estimate(
            Transfer { kind, partner: None, partner_came: posted },
            ending,
            &waits,
        );
        needed.map(|it| (it.least_ns, it.most_ns))
    };
    assert_eq!(step(wait(0, 30, 30)), Some((0, 30_000_000)));
    assert_eq!(step(wait(100, 100, 112)), None);
    assert_eq!(step(wait(200, 230, 230)), Some((12_000_000, 12_000_000)));
}

#[test]
fn a_transfer_that_has_outlasted_a_wait_is_the_measure_until_a_quicker_one_is_seen() {
    let (mut times, waits) = (TransferTimes::default(), RecentWaits::default());
    let mut needed_ms = |released: u64, end: u64| {
        let [since, released, end] = [0, released, end].map(|ms| RunningTime(1_000_000 * ms));
        let kind = TransferKind { size: 27, ..TransferKind::default() };
        let (wait, partner_waited) = (Wait { since, released, end }, end.since(since));
        let ending =
            EndingCall { site: 0, wait, posted: since, partner_waited, late_size: Some(4) };
        let transfer = Transfer { kind, partner: Some(1), partner_came: since };
        times
            .learn_or_estimate(transfer, ending, &waits)
            .map(|it| [it.least_ns, it.most_ns].map(|it| it / 1_000_000))
    };
    // A first one that had to connect is no measure.
    assert_eq!(needed_ms(4, 200), None);
    assert_eq!(needed_ms(30, 30), Some([0, 30]));
    assert_eq!(needed_ms(4, 11), Some([11, 11]));
    assert_eq!(needed_ms(30, 30), Some([11, 11]));
    assert_eq!(needed_ms(5, 5), Some([0, 5]));
    assert_eq!(needed_ms(30, 30), Some([0, 30]));
}

#[test]
fn a_long_call_beside_a_small_transfer_is_not_that_transfers_time() {
    let wait = |us: [u64; 3]| {
        let [since, released, end] = us.map(|us| RunningTime(1000 * us));
        Wait { since, released, end }
    };
    let (mut times, mut waits) = (TransferTimes::default(), RecentWaits::default());
    let mut step = |other: [u64; 3]| {
        let (posted, own) = (wait(other).since, wait([other[2], other[2], other[2] + 30]));
        waits.post(0, posted);
        waits.add(wait(other), &[], &[]);
        let kind = TransferKind { size: super::RENDEZVOUS, ..TransferKind::default() };
        let ending = EndingCall { site: 0, wait: own, posted, partner_waited: 0, late_size: None };
        let transfer = Transfer { kind, partner: None, partner_came: posted };
        times.learn_or_estimate(transfer, ending, &waits).map(|it| it.most_ns)
    };
    assert_eq!(step([0, 0, 50_000]), None);
    assert_eq!(step([100_000, 110_000, 160_000]), Some(30_000 + 2 * (64 << 10)));
}
