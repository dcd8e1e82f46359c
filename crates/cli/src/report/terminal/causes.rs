//! Where the ranks' threads spent their time, on which files, and in which parallel regions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_analysis::causes::{ThreadEfficiency, ThreadTimeRow};

use super::{View, put_extremes_first, section, shortened};
use crate::text::{bytes, count, duration, whole_percent};

/// Every program reads a few files as it starts.
const SHORTEST_FILE_NS: u64 = 10_000_000;

fn time(ns: u64) -> String {
    if ns == 0 { "-".into() } else { duration(ns) }
}

impl View<'_> {
    pub(super) fn thread_times(&self, top: usize) -> String {
        let mut rows = Vec::from_iter(&self.report.causes.thread_times);
        put_extremes_first(&mut rows, top, |row| row.in_calls_ns);
        let cells = rows.into_iter().map(|row| {
            let &ThreadTimeRow { user_ns, kernel_ns, no_core_ns, io_ns, asleep_ns, gc_ns, .. } =
                row;
            let times = [user_ns, kernel_ns, no_core_ns, io_ns, asleep_ns, gc_ns].map(time);
            let rest = [count(row.page_faults), time(row.no_core_in_calls_ns)];
            [row.rank.to_string()].into_iter().chain(times).chain(rest)
        });
        let headings = [
            "Rank",
            "User",
            "Kernel",
            "No core",
            "I/O",
            "Asleep",
            "GC",
            "Page faults",
            "No core in calls",
        ];
        section("Time between calls", &headings, cells, top)
    }

    pub(super) fn files(&self, top: usize) -> String {
        let files = &self.report.causes.files;
        let cells = files[..files.partition_point(|row| row.time_ns >= SHORTEST_FILE_NS)]
            .iter()
            .map(|row| {
                let [read, written] = [row.bytes_read, row.bytes_written]
                    .map(|it| if it == 0 { "-".into() } else { bytes(it) });
                let rate = format!("{}/s", bytes(row.bytes_a_second()));
                [duration(row.time_ns), count(row.ranks), read, written, rate, shortened(&row.name)]
            });
        section(
            "Files (over all ranks)",
            &["Time", "Ranks", "Read", "Written", "Rate", "<File"],
            cells,
            top,
        )
    }

    pub(super) fn parallel_regions(&self, top: usize) -> String {
        let mut places = BTreeMap::<&str, (u32, [u64; 4])>::new();
        for row in &self.report.causes.parallel_regions {
            let (threads, sums) = places.entry(&row.place).or_default();
            *threads = row.threads.max(*threads);
            for (sum, more) in
                sums.iter_mut().zip([row.count, row.time_ns, row.mean_busy_ns, row.most_busy_ns])
            {
                *sum = sum.saturating_add(more);
            }
        }
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|(_, (_, [_, time, ..]))| Reverse(*time));
        let cells = places.into_iter().map(|(place, (threads, [runs, time, mean, most]))| {
            let balance = whole_percent(mean as f64 / most.max(1) as f64);
            [count(runs), duration(time), count(threads), balance, shortened(place)]
        });
        section(
            "Parallel regions (over all ranks)",
            &["Runs", "Time", "Threads", "Balance", "<Region"],
            cells,
            top,
        )
    }

    pub(super) fn thread_efficiency(&self) -> String {
        let Some(ThreadEfficiency { serial_share, load_balance, openmp, hybrid }) =
            self.report.causes.thread_efficiency
        else {
            return String::new();
        };
        let [serial, balance, openmp] = [serial_share, load_balance, openmp].map(whole_percent);
        let hybrid = hybrid.map(|it| format!(" Hybrid efficiency {}.", whole_percent(it)));
        format!(
            "OpenMP efficiency {openmp}, with {serial} serial work and a thread balance of {balance}.{}\n",
            hybrid.unwrap_or_default()
        )
    }
}
