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

/// What the transfers so far have shown.
#[derive(Default)]
pub struct TransferTimes {
    /// Where nothing hid one: what was left of it for the waits, after any work that overlaps it.
    at_site: FxHashMap<(SiteIndex, TransferKind), Latest>,
    /// Where there was no such work.
    whole: FxHashMap<TransferKind, Latest>,
    /// The latest that went on long after what hid it.
    outlasting: FxHashMap<(SiteIndex, TransferKind), u64>,
}

#[derive(Default)]
struct Latest(VecDeque<u64>);

impl Latest {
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
        Ending { site, wait, posted, partner_waited, held_by }: Ending,
        waits: &RecentWaits,
    ) -> Option<NeededTime> {
        let ready = posted.max(partner_came);
        let (waited, hidden) = waits.time(posted, ready, wait);
        let (worked, left) =
            (wait.end.since(ready).saturating_sub(waited), wait.end.since(wait.released));
        if hidden < AT_ONCE_NS.max(waited / FRINGE) {
            // MPI may have copied it in an earlier wait, or that wait was for something longer.
            let time = (waited - hidden).min(left.saturating_add(time_on_slow_link(kind.size)));
            if left > ENDING_NS.max(time / 2) && time > FRINGE.saturating_mul(worked) {
                self.whole.entry(kind).or_default().add(time);
            }
            self.at_site.entry((site, kind)).or_default().add(time);
            return None;
        }

        if let Some(usual) = self.at_site.get(&(site, kind)).and_then(|it| it.usual(waited)) {
            return Some(NeededTime::within(usual, usual, waited));
        }
        let (least, most) = match self.whole.get(&kind).and_then(|it| it.usual(waited + worked)) {
            Some(whole) => (whole.saturating_sub(worked), whole),
            None => (0, time_on_slow_link(kind.size)),
        };
        // If it has outlasted what hid it, it was moving for as long as both ends let it.
        if left > held_by.map_or(ENDING_NS, longest_time_ns).max(waited / (2 * FRINGE)) {
            let moved = partner_waited.min(most.saturating_add(left)).min(waited);
            if waited - moved > waited / FRINGE {
                return Some(NeededTime::within(least.max(moved), most, waited));
            } else if left > waited / 3 {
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
        let ending = Ending { site: 0, wait, posted, partner_waited: 0, held_by: None };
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
        let ending = Ending { site: 0, wait, posted: since, partner_waited, held_by: Some(4) };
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
        let kind = TransferKind { size: LARGE, ..TransferKind::default() };
        let ending = Ending { site: 0, wait: own, posted, partner_waited: 0, held_by: None };
        let transfer = Transfer { kind, partner: None, partner_came: posted };
        times.learn_or_estimate(transfer, ending, &waits).map(|it| it.most_ns)
    };
    assert_eq!(step([0, 0, 50_000]), None);
    assert_eq!(step([100_000, 110_000, 160_000]), Some(30_000 + 2 * (64 << 10)));
}
