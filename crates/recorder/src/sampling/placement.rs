//! Which CPUs the process's busy threads may use, and how much time its control group allows them.

use crate::process::Process;
use rankscope_format::activity::Metric;
use rankscope_format::clock;
use rankscope_format::definition::{Definition, Launcher, Placement};
use rankscope_stacks::sys::cpu_time;
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, Pid, sched_getaffinity};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// A thread is busy if it ran for one part in this many of the time that the busiest did, and for one
/// in the next of all the time.
const BUSY: u64 = 4;
const BUSY_OF_ALL: u64 = 100;
/// Over less time, the threads that start up would all seem busy.
const SHORTEST_LOOK_NS: u64 = 100_000_000;
/// A thread of ours takes its name only once it runs, so one that has run less is asked for it again.
const STARTING_NS: u64 = 100_000;

#[derive(Default)]
pub struct Watcher {
    /// At the last look: the time, and each thread's CPU time. None for a thread of ours.
    time: u64,
    threads: FxHashMap<u32, Option<u64>>,
    defined: Option<Placement>,
    quota: Option<Option<Quota>>,
}

/// Of the innermost control group that has one.
struct Quota {
    thousandths: u32,
    statistics: PathBuf,
}

impl Watcher {
    /// Defines the placement if it has changed. Returns for how long the process has been throttled.
    pub fn look(&mut self) -> Option<(Metric, u64)> {
        let now = clock::now().0;
        let quota = self.quota.get_or_insert_with(Quota::find).as_ref();
        let (throttled, quota) =
            (quota.and_then(Quota::throttled_ns), quota.map(|it| it.thousandths));
        if self.defined.is_none() || now - self.time >= SHORTEST_LOOK_NS {
            let elapsed = now - std::mem::replace(&mut self.time, now);
            let (threads, busy) = self.count_threads(elapsed);
            self.define(threads, &busy, quota);
        }
        Some((Metric::CpuThrottled, throttled?))
    }

    /// How many the job has, and which of them were busy since the last look.
    fn count_threads(&mut self, elapsed: u64) -> (u32, Vec<u32>) {
        let (before, mut ran) = (std::mem::take(&mut self.threads), Vec::new());
        for id in super::threads() {
            let last = before.get(&id).copied().unwrap_or(Some(0));
            let is_ours = last.is_none() || (last < Some(STARTING_NS) && super::is_ours(id));
            let now = cpu_time(id).filter(|_| !is_ours);
            ran.extend(now.zip(last).map(|(now, last)| (id, now.saturating_sub(last))));
            self.threads.insert(id, now);
        }
        let most = ran.iter().map(|&(_, time)| time).max().unwrap_or(0);
        let busy =
            ran.iter().filter(|&&(_, time)| time >= (most / BUSY).max(elapsed / BUSY_OF_ALL));
        let busy = if self.defined.is_some() {
            busy.map(|it| it.0).collect()
        } else {
            vec![std::process::id()]
        };
        (ran.len() as u32, busy)
    }

    fn define(&mut self, threads: u32, busy: &[u32], quota: Option<u32>) {
        let masks = busy.iter().filter_map(|&id| sched_getaffinity(Pid::from_raw(id as i32)).ok());
        let cpus = masks.flat_map(|mask| (0..CpuSet::MAX_CPU).filter(move |&cpu| mask.is_set(cpu)));
        let (cpus, busy_threads) = (BTreeSet::from_iter(cpus), busy.len() as u32);
        let cpus = Vec::from_iter(cpus.into_iter().map(|cpu| cpu as u32));
        let is_news = |it: &Placement| {
            (busy_threads, &cpus) != (it.busy_threads, &it.cpus) && busy_threads >= it.busy_threads
        };
        if cpus.is_empty() || !self.defined.as_ref().is_none_or(is_news) {
            return;
        }
        let placement = Placement {
            numa_nodes: numa_nodes(&cpus),
            cpus,
            threads,
            busy_threads,
            host_cpus: listed(Path::new("/sys/devices/system/cpu/online")).count() as u32,
            quota,
            launcher: launcher(),
        };
        Process::get().define(&Definition::Placement(placement.clone()));
        self.defined = Some(placement);
    }
}

/// The innermost, which is the one that binds.
pub fn launcher() -> Launcher {
    static FOUND: OnceLock<Launcher> = OnceLock::new();
    let signs = [
        ("OMPI_COMM_WORLD_RANK", Launcher::OpenMpi),
        ("MPI_LOCALRANKID", Launcher::Hydra),
        ("PALS_RANKID", Launcher::Pals),
        ("SLURM_STEP_ID", Launcher::Slurm),
    ];
    let is_set = |(name, _): &(&str, _)| std::env::var_os(name).is_some();
    *FOUND.get_or_init(|| signs.into_iter().find(is_set).unwrap_or_default().1)
}

fn numa_nodes(cpus: &[u32]) -> Vec<u32> {
    let folder = Path::new("/sys/devices/system/node");
    let has_one = |node: &u32| {
        listed(&folder.join(format!("node{node}/cpulist"))).any(|cpu| cpus.contains(&cpu))
    };
    listed(&folder.join("online")).filter(has_one).collect()
}

/// The numbers in a file that holds the likes of `0-3,8`.
fn listed(file: &Path) -> impl Iterator<Item = u32> + use<> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    let text = fs::read_to_string(file).unwrap_or_default();
    Vec::from_iter(text.trim().split(',').filter_map(range)).into_iter().flatten()
}

impl Quota {
    fn find() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            // Version 2 names no controllers, and is mounted at the top.
            (controllers.is_empty() || controllers.split(',').any(|it| it == "cpu"))
                .then_some(())?;
            let mount = Path::new("/sys/fs/cgroup").join(controllers);
            // A container may see only the lower part of the path.
            let own = mount.join(path.trim_start_matches('/'));
            own.ancestors().take_while(|it| it.starts_with(&mount)).find_map(Self::of)
        })
    }

    fn of(group: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let text = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = text.split_whitespace().map(|it| it.parse::<u64>().ok());
        let thousandths = (1000 * numbers.next()??).checked_div(numbers.next()??)? as u32;
        Some(Self { thousandths, statistics: group.join("cpu.stat") })
    }

    fn throttled_ns(&self) -> Option<u64> {
        fs::read_to_string(&self.statistics).ok()?.lines().find_map(|line| {
            match line.split_once(' ')? {
                ("throttled_usec", time) => time.parse::<u64>().ok()?.checked_mul(1000),
                ("throttled_time", time) => time.parse().ok(),
                _ => None,
            }
        })
    }
}
