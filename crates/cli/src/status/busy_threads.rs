//! Which threads of this host's ranks are at work. A recording has only those that make calls.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use rankscope_format::stat::Stat;
use rankscope_trace::{BusyThreads, Glimpse, Presence, Rank, World};

/// States are counted, and not time on a core, of which a crowded host gives a busy thread little.
const LOOKS: usize = 12;
const LOOKS_AT_WORK: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

/// Fills in `glimpses`, which has one for each of the world's ranks. Returns whether it found any.
pub fn look(world: &World, glimpses: &mut [Glimpse]) -> bool {
    let each = world.ranks.iter().zip(glimpses);
    let local = each.filter(|(rank, glimpse)| glimpse.presence == Presence::Alive && is_here(rank));
    let mut local =
        Vec::from_iter(local.map(|(rank, it)| (rank.identity.pid, it, BTreeMap::new())));
    if local.is_empty() {
        return false;
    }
    for _ in 0..LOOKS {
        for (pid, _, counts) in &mut local {
            at_work(*pid).for_each(|id| *counts.entry(id).or_insert(0) += 1);
        }
        thread::sleep(BETWEEN_LOOKS);
    }
    for (pid, glimpse, mut counts) in local {
        counts.retain(|_, count| *count >= LOOKS_AT_WORK);
        let ids = counts.into_keys().collect();
        glimpse.busy_threads =
            Some(BusyThreads { ids, has_progress_thread: has_progress_thread(pid) });
    }
    true
}

/// On another host, or outside the rank's container, its id is another process's.
fn is_here(rank: &Rank) -> bool {
    read(rank.identity.pid, "maps").contains(rank.stem())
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
