//! What a replay changes.

use rankscope_ledger::size_class_floor;
use rankscope_model::stream::{GroupIndex, SizeClass};
use rankscope_model::work::{Histogram, PieceIndex, bucket_of};
use rustc_hash::{FxHashMap, FxHashSet};

/// A message of this size spends half its time on latency, on shared memory as on a fast fabric.
const HALF_BANDWIDTH_BYTES: f64 = 16_384.0;

#[derive(Clone, Default)]
pub struct Scenario {
    pub work: Changes,
    pub network: Network,
    /// The groups that lose no time in their calls for want of a core.
    pub with_cores: FxHashSet<GroupIndex>,
}

/// The changes of one piece apply one after the other.
pub type Changes = FxHashMap<(GroupIndex, PieceIndex), Vec<Change>>;

/// To each instance of a piece.
#[derive(Clone, Debug)]
pub enum Change {
    Scale(f64),
    /// It takes so many nanoseconds.
    To(f64),
    AtMost(f64),
    /// It is scaled by the factor of its bucket. These are in order.
    ByLength(Vec<(u16, f64)>),
}

#[derive(Clone, Default)]
pub struct Network {
    /// Transfers and calls take no time.
    pub is_ideal: bool,
    /// MPI's collective calls on files take no time, once all ranks are there.
    pub without_files: bool,
    /// Added to each crossing of the network.
    pub latency_ns: f64,
    /// How many times as much there is.
    pub bandwidth: Option<f64>,
    /// Each slow link is as quick as the usual one.
    pub mends_links: bool,
    /// Functions whose transfers are so many times as fast.
    pub faster: Vec<(String, f64)>,
}

impl Scenario {
    pub fn of_work(work: Changes) -> Self {
        Self { work, ..Self::default() }
    }

    /// With a core for each of `groups` in its calls too.
    pub fn mending(groups: &[GroupIndex], work: Changes) -> Self {
        Self { work, with_cores: groups.iter().copied().collect(), ..Self::default() }
    }

    pub fn of_network(network: Network) -> Self {
        Self { network, ..Self::default() }
    }
}

impl Change {
    #[inline]
    pub fn apply(&self, length_ns: f64) -> f64 {
        match self {
            Self::Scale(factor) => length_ns * factor,
            Self::To(length_ns) => *length_ns,
            Self::AtMost(longest_ns) => length_ns.min(*longest_ns),
            Self::ByLength(factors) => {
                // The two readings of a GPU's clock differ a little, so the bucket may be a new one.
                let bucket = bucket_of(length_ns as u64);
                let above = factors.partition_point(|&(number, _)| number < bucket);
                let near = factors[above.saturating_sub(1)..].iter().take(2);
                let nearest = near.min_by_key(|(number, _)| number.abs_diff(bucket));
                length_ns * nearest.map_or(1.0, |&(_, factor)| factor)
            }
        }
    }

    /// The time of all instances after `changes`.
    pub fn total_ns(changes: &[Self], times: &Histogram) -> f64 {
        let changed = |mean| changes.iter().fold(mean, |length, change| change.apply(length));
        times.buckets().iter().map(|bucket| bucket.count * changed(bucket.mean_ns())).sum()
    }
}

impl Network {
    pub fn ideal() -> Self {
        Self { is_ideal: true, ..Self::default() }
    }

    /// `slow_link` has the quickest time on the call's slowest link, and that on a usual one.
    #[inline]
    pub(super) fn transfer(
        &self,
        mut time_ns: f64,
        function: &str,
        largest: SizeClass,
        slow_link: Option<(u64, u64)>,
    ) -> f64 {
        // The file system is no part of the network.
        if function.starts_with("MPI_File_") {
            time_ns = if self.without_files { 0.0 } else { time_ns };
        } else if self.is_ideal {
            return 0.0;
        }
        if let Some((slow, usual)) = slow_link.filter(|_| self.mends_links) {
            time_ns = time_ns.min(usual as f64).max(time_ns - (slow - usual) as f64);
        }
        if let Some(factor) = self.bandwidth {
            let bytes = size_class_floor(largest.into()) as f64;
            let share = bytes / (bytes + HALF_BANDWIDTH_BYTES);
            time_ns *= 1.0 - share + share / factor;
        }
        let faster = self.faster.iter().filter(|(name, _)| name == function);
        faster.fold(time_ns, |time, (_, factor)| time / factor)
    }
}
