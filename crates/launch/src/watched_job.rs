//! What the watchdogs know of their job.

use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use rankscope_format::launch::Launch;
use rankscope_format::process::Identity;
use rankscope_trace::{End, RankLog, Recording};

use crate::ending;
use crate::process_tree::ProcessTree;

/// So a watchdog takes at most about a twentieth of a core, however large the job is.
pub const PAUSE_PER_CPU_TIME: u32 = 20;

pub struct WatchedJob<'a, F> {
    pub dir: &'a Path,
    pub command: Pid,
    pub launch: &'a Launch,
    pub is_ours: &'a dyn Fn(&Identity) -> bool,
    pub frontend: &'a F,
}

impl<F> WatchedJob<'_, F> {
    /// The numbers of those that may still be running.
    pub fn live_worlds(&self, recording: &Recording) -> Vec<usize> {
        // Another job may be recording into the same folder from the same host.
        let tree = self.launch.rank.map(|_| ProcessTree::of(self.command));
        let is_from_our_launch = |process: &Identity| {
            let has_our_key = !self.launch.key.is_empty() && process.launch.key == self.launch.key;
            has_our_key || tree.as_ref().is_none_or(|tree| tree.contains(process.pid))
        };
        let mut worlds =
            ending::worlds_of(recording, |one| (self.is_ours)(one) && is_from_our_launch(one));
        let may_live = |rank: &RankLog| rank.end != End::Finished && rank.exit().is_none();
        worlds.retain(|&world| recording.worlds[world].ranks.iter().any(may_live));
        worlds
    }
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
