//! How often stacks are sampled.

use crate::checkers;
use crate::process::Process;
use rankscope_format::settings;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

/// A prime, so that it keeps step with no timer of the program's.
const DEFAULT_HZ: u64 = 23;

#[derive(Clone, Copy, PartialEq)]
pub struct Rate {
    pub period_ns: u64,
    /// By `--sample` or a capture.
    pub is_asked_for: bool,
}

/// By `--sample`, or by a capture that is under way.
pub fn is_asked_for_stacks() -> bool {
    Rate::current().is_some_and(|rate| rate.is_asked_for)
}

/// A filter on system calls may kill the process for one that it does not allow. `--sample` takes
/// that risk at the job's start. A capture does not, in its middle.
pub fn may_try_system_calls() -> bool {
    let status = || std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    Rate::chosen().is_some_and(|rate| rate.is_asked_for)
        || status().lines().any(|line| line.split_whitespace().eq(["Seccomp:", "0"]))
}

impl Rate {
    pub const OF_CAPTURES: Self =
        Self { period_ns: 1_000_000_000 / settings::USUAL_SAMPLE_HZ as u64, is_asked_for: true };

    pub fn current() -> Option<Self> {
        let is_captured = Process::get().captures_stacks.load(Relaxed);
        is_captured.then_some(Self::OF_CAPTURES).or(Self::chosen())
    }

    /// None if no stacks are sampled. By default a job under a checker is left alone.
    pub fn chosen() -> Option<Self> {
        static CHOSEN: LazyLock<Option<Rate>> = LazyLock::new(|| {
            let asked = std::env::var(settings::SAMPLE).ok().and_then(|hz| hz.parse().ok());
            let hz = asked.or((!checkers::are_present()).then_some(DEFAULT_HZ))?;
            Some(Rate {
                period_ns: 1_000_000_000u64.checked_div(hz)?,
                is_asked_for: asked.is_some(),
            })
        });
        *CHOSEN
    }
}
