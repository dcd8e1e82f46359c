//! How often stacks are sampled.

use crate::checkers;
use rankscope_format::settings;
use std::sync::LazyLock;

/// A prime, so that it keeps step with no timer of the program's.
const DEFAULT_HZ: u64 = 23;

#[derive(Clone, Copy)]
pub struct Rate {
    pub period_ns: u64,
    /// By `--sample`.
    pub is_asked_for: bool,
}

pub fn is_asked_for_stacks() -> bool {
    Rate::chosen().is_some_and(|rate| rate.is_asked_for)
}

impl Rate {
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

    /// A filter on system calls may kill the process for one that it does not allow.
    pub fn may_try_system_calls(self) -> bool {
        let status = || std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
        self.is_asked_for
            || status().lines().any(|line| line.split_whitespace().eq(["Seccomp:", "0"]))
    }
}
