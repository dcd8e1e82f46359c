//! What is worth telling the user first: each thing that cost the job time, and how much.

mod culprits;
mod extra_time;
mod habits;
mod links;
mod slowdown;

use crate::annotations::Annotations;
use crate::gpu::GpuWork;
use crate::metrics::MetricRow;
use crate::profile::Profile;
use crate::samples::Samples;
use crate::waits::{Site, Waits};
use rankscope_trace::World;
use std::cmp::Reverse;

pub use extra_time::{ExtraFunction, ExtraTime};

/// Nothing below this share of all ranks' time is a finding.
const NOTABLE: f64 = 0.02;

#[derive(Debug)]
pub struct Finding {
    /// The rank at fault, or where all are, the one that it costs the most.
    pub rank: u32,
    pub device: Option<u32>,
    /// Summed over the ranks that it held up.
    pub cost_ns: u64,
    /// The cost, as a share of all ranks' time.
    pub share: f64,
    pub site: Option<Site>,
    pub what: What,
    /// None if all that it rests on was measured.
    pub doubt: Option<Doubt>,
}

/// Why a rank that seems late may not be to blame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Most of the waiting is estimated from the hosts' calls.
    HostTimes,
    /// For much of its extra time, it may have been waiting itself.
    OwnWaitUnseen,
}

#[derive(Debug)]
pub enum What {
    LateRank {
        victims: u32,
        habit: Option<Habit>,
        extra: ExtraTime,
        /// In world time, unless it was late throughout.
        during: Option<(u64, u64)>,
    },
    /// All of a host's ranks do their work more slowly than the others.
    SlowHost {
        ranks: u32,
        slower_by: f64,
    },
    /// Much waiting is caused by uneven work, but by no rank more than by the rest.
    ShiftingImbalance {
        ranks: u32,
    },
    SlowLink {
        to: u32,
        min_bytes: u64,
        quickest_ns: u64,
        usual_ns: u64,
        /// For the last that is given: how many more are slow.
        more: usize,
    },
    ThrottledGpu {
        reasons: Vec<&'static str>,
        of_samples: f64,
        clock_mhz: f64,
        usual_mhz: f64,
    },
    ExposedCommunication {
        of_gpu_time: f64,
    },
    TinyMessages {
        messages: u128,
        mean_bytes: u128,
    },
    Polling {
        polls: u128,
    },
    Slowdown {
        from: u64,
        factor: f64,
    },
}

/// How a rank comes late to one call.
#[derive(Clone, Copy, Debug)]
pub struct Habit {
    pub occasions: u64,
    pub calls: u64,
    pub mean_margin_ns: u64,
}

/// The results that findings are drawn from.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub world: &'a World,
    pub waits: &'a Waits,
    pub profile: &'a Profile,
    pub gpu: &'a GpuWork,
    pub annotations: &'a Annotations,
    pub metrics: &'a [MetricRow],
    pub samples: &'a Samples,
}

impl Facts<'_> {
    /// Costliest first.
    pub fn findings(self) -> Vec<Finding> {
        let mut findings = culprits::find(self);
        // Waiting takes other forms too. What a rank has been blamed for is not counted again.
        let blamed = findings.iter().fold(0, |sum, finding| finding.cost_ns.saturating_add(sum));
        // The totals of calls and kernels have the suspensions in them.
        let suspended = self.waits.suspensions.within(0..u64::MAX);
        let explained =
            blamed.saturating_add(suspended.saturating_mul(self.world.ranks.len() as u64));
        let further = [
            slowdown::find(self, blamed),
            habits::exposed_communication(self, explained),
            habits::polling(self, explained),
            habits::tiny_messages(self),
        ];
        findings.extend(further.into_iter().flatten().filter(|finding| finding.share >= NOTABLE));
        findings.extend(links::find(self));
        findings.extend(habits::throttled_gpus(self));
        findings.sort_by_key(|finding| (Reverse(finding.cost_ns), finding.rank));
        findings
    }

    fn share(self, time: u64) -> f64 {
        let alive = || self.profile.ranks.iter().map(|rank| rank.recorded_ns()).sum();
        let whole = Some(self.waits.whole).filter(|&whole| whole > 0).unwrap_or_else(alive);
        // The whole leaves out start-up, which a rank's own totals do not.
        (time as f64 / whole.max(1) as f64).min(1.0)
    }

    fn finding(
        self,
        rank: u32,
        device: Option<u32>,
        cost_ns: u64,
        site: Option<Site>,
        what: What,
    ) -> Finding {
        Finding { rank, device, cost_ns, share: self.share(cost_ns), site, what, doubt: None }
    }
}

impl What {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::LateRank { .. } => "late_rank",
            Self::SlowHost { .. } => "slow_host",
            Self::ShiftingImbalance { .. } => "shifting_imbalance",
            Self::SlowLink { .. } => "slow_link",
            Self::ThrottledGpu { .. } => "throttled_gpu",
            Self::ExposedCommunication { .. } => "exposed_communication",
            Self::TinyMessages { .. } => "tiny_messages",
            Self::Polling { .. } => "polling",
            Self::Slowdown { .. } => "slowdown",
        }
    }
}

/// The lower of the two in the middle, so that it is a healthy one's even if half are not.
fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
