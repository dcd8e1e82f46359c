//! Which threads of this host's ranks are at work. A recording has only those that make calls.

use super::Snapshot;
use rankscope_format::rank::WorldRank;
use rankscope_format::stat::Stat;
use rankscope_trace::{Liveness, RankLog};
use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

/// States are counted, and not time on a core, of which a crowded host gives a busy thread little.
const SAMPLES: usize = 12;
const FEWEST_BUSY_SAMPLES: usize = 3;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

pub struct BusyThreads {
    pub ids: Vec<u32>,
    /// MPI was told to keep a thread of its own spinning.
    pub has_progress_thread: bool,
}

impl Snapshot {
    /// Watches the threads of the ranks that are alive on this host. If there are any, that takes
    /// about a tenth of a second.
    pub fn sample_busy_threads(&self) -> BTreeMap<WorldRank, BusyThreads> {
        let alive = self.ranks.iter().filter(|rank| rank.state.liveness == Liveness::Alive);
        let local = alive.map(|rank| &rank.log).filter(|log| is_here(log));
        let mut local = Vec::from_iter(local.map(|log| (log, BTreeMap::new())));
        if local.is_empty() {
            return BTreeMap::new();
        }
        for _ in 0..SAMPLES {
            for (log, counts) in &mut local {
                at_work(log.identity.pid).for_each(|id| *counts.entry(id).or_insert(0) += 1);
            }
            thread::sleep(SAMPLE_INTERVAL);
        }
        let busy = local.into_iter().map(|(log, mut counts)| {
            counts.retain(|_, count| *count >= FEWEST_BUSY_SAMPLES);
            let has_progress_thread = has_progress_thread(log.identity.pid);
            (log.rank, BusyThreads { ids: counts.into_keys().collect(), has_progress_thread })
        });
        busy.collect()
    }
}

/// On another host, or outside the rank's container, its id is another process's.
fn is_here(log: &RankLog) -> bool {
    read(log.identity.pid, "maps").contains(log.stem())
}

/// The threads that run, or wait for a core or a disk, but for the recorder's.
fn at_work(pid: u32) -> impl Iterator<Item = u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).filter(move |id| {
        let stat = read(pid, &format!("task/{id}/stat"));
        let state = Stat::parse(stat.as_bytes()).field(Stat::STATE);
        matches!(state, Some('R' | 'D')) && !stat.contains("(rankscope")
    })
}

/// MPICH and its descendants each have their own prefix for the variable.
fn has_progress_thread(pid: u32) -> bool {
    let is_on =
        |value: &str| ["1", "on", "yes", "true", "enable"].contains(&&*value.to_lowercase());
    let environment = read(pid, "environ");
    let mut variables = environment.split('\0').filter_map(|entry| entry.split_once('='));
    variables.any(|(name, value)| name.ends_with("_ASYNC_PROGRESS") && is_on(value))
}

fn read(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}
