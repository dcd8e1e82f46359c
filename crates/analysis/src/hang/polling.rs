//! Whether a thread that polls does nothing else. One that computes, and now and then looks for a
//! message, makes the same calls as one that waits.

use super::process::Process;
use rankscope_format::functions::Role;
use rankscope_ledger::{Call, OpenThread, SiteTotals};

/// A loop that spins spends no more than this between its rounds of polls, and no more than this
/// many times as long as in them. Both leave room for an interpreter.
pub const LONGEST_SPIN_NS: f64 = 20_000.0;
const MOST_TIMES_OUTSIDE: f64 = 100.0;
/// A loop that waits adds its sleep to each message's latency, so it keeps it short. A longer one
/// may be a wait for a disk or a device.
const LONGEST_SLEEP_NS: f64 = 5_000_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Polling {
    /// It spins, or sleeps only briefly while it polls for ranks that it names.
    Constant,
    /// It sleeps between its tests of requests.
    Occasional,
    /// It is not seen to sleep between polls, or only probes now and then.
    BetweenWork,
}

impl Polling {
    /// For a thread whose polls, from `first` on, have all found nothing.
    pub fn of(process: &Process, open: &OpenThread, first: &Call, is_for_any_source: bool) -> Self {
        let is_polled = |site: &&SiteTotals| {
            let is_there = |call: &Call| (call.enter.site, call.function.id);
            open.polls.iter().map(is_there).any(|poll| poll == (site.site, site.function.id))
        };
        let sites = process.ledger.all_sites().filter(is_polled);
        let (site_calls, site_ns) = sites.fold((0.0, 0.0), |(calls, ns), site| {
            (calls + site.calls as f64, ns + site.time as f64)
        });
        // The sites' totals have earlier loops too, and the process's count has its other calls.
        let polls =
            (process.ledger.calls.saturating_sub(first.number) as f64).min(site_calls).max(1.0);
        let inside_ns = site_ns * polls / site_calls.max(1.0);
        let open_ns = open.calls.last().map_or(0, |call| process.ran_since(call.enter.time));
        let outside_ns =
            process.ran_since(first.enter.time).saturating_sub(open_ns) as f64 - inside_ns;
        let pause_ns = outside_ns / (polls / open.polls.len().max(1) as f64).max(1.0);

        if pause_ns <= LONGEST_SPIN_NS && outside_ns <= MOST_TIMES_OUTSIDE * inside_ns {
            Self::Constant
        } else if !process.state.past.has_slept_since(first.enter.time) {
            Self::BetweenWork
        } else if pause_ns <= LONGEST_SLEEP_NS && !is_for_any_source {
            Self::Constant
        } else if only_probes(open) {
            Self::BetweenWork
        } else {
            Self::Occasional
        }
    }
}

/// A request has to be completed some day, but a loop of probes may end with no message.
pub fn only_probes(open: &OpenThread) -> bool {
    let is_probe = |call: &Call| matches!(call.function.role, Role::Probe | Role::MatchedProbe);
    !open.polls.is_empty() && open.polls.iter().all(is_probe)
}
