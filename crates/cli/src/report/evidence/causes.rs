//! Where the ranks' threads spent their time, on which files, and in which parallel regions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::or_dash;
use rankscope_analysis::causes::ParallelRegionRow;
use rankscope_analysis::causes::{ThreadEfficiency, ThreadTimeRow};

use super::{Evidence, OVER_ALL_RANKS, Section, bytes_or_dash, time_or_dash};
use crate::text::{bytes, count, duration, whole_percent};

/// Every program reads a few files as it starts.
const SHORTEST_FILE_NS: u64 = 10_000_000;

impl Evidence<'_> {
    pub(super) fn thread_times(self) -> Section {
        let mut rows = Vec::from_iter(&self.report.causes.thread_times);
        let choice = self.put_extremes_first(&mut rows, "time in calls", |row| row.in_calls_ns);
        let cells = rows.into_iter().map(|row| {
            let &ThreadTimeRow { user_ns, kernel_ns, no_core_ns, io_ns, asleep_ns, gc_ns, .. } =
                row;
            let times = [user_ns, kernel_ns, no_core_ns, io_ns, asleep_ns, gc_ns].map(time_or_dash);
            let rest = [count(row.page_faults), time_or_dash(row.no_core_in_calls_ns)];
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
        let note = format!(
            "What each rank's main thread did between its calls. No core means that it was ready to run.{choice}"
        );
        self.section("Causes", note, &headings, cells)
    }

    pub(super) fn files(self) -> Section {
        let files = &self.report.causes.files;
        let cells = files[..files.partition_point(|row| row.time_ns >= SHORTEST_FILE_NS)]
            .iter()
            .map(|row| {
                let [read, written] = [row.bytes_read, row.bytes_written].map(bytes_or_dash);
                let rate = format!("{}/s", bytes(row.bytes_a_second()));
                [duration(row.time_ns), count(row.ranks), read, written, rate, row.name.clone()]
            });
        self.section(
            "Files",
            OVER_ALL_RANKS,
            &["Time", "Ranks", "Read", "Written", "Rate", "<File"],
            cells,
        )
    }

    pub(super) fn parallel_regions(self) -> Section {
        let mut places = BTreeMap::<&str, Vec<&ParallelRegionRow>>::new();
        for row in &self.report.causes.parallel_regions {
            places.entry(&row.place).or_default().push(row);
        }
        let sum = |rows: &[&ParallelRegionRow], part: fn(&ParallelRegionRow) -> Option<u64>| {
            rows.iter().map(|row| part(row).map(u128::from)).sum::<Option<u128>>()
        };
        let mut places = Vec::from_iter(places);
        places.sort_by_key(|(_, rows)| Reverse(sum(rows, |it| Some(it.time_ns))));
        let cells = places.into_iter().map(|(place, rows)| {
            let (runs, time) = (sum(&rows, |it| Some(it.count)), sum(&rows, |it| Some(it.time_ns)));
            let threads = rows.iter().map(|row| row.threads).max();
            let busy = sum(&rows, |it| it.mean_busy_ns).zip(sum(&rows, |it| it.most_busy_ns));
            let balance =
                or_dash(busy, |(mean, most)| whole_percent(mean as f64 / most.max(1) as f64));
            [
                or_dash(runs, count),
                or_dash(time, duration),
                or_dash(threads, count),
                balance,
                place.into(),
            ]
        });
        self.section(
            "Parallel regions",
            OVER_ALL_RANKS,
            &["Runs", "Time", "Threads", "Balance", "<Region"],
            cells,
        )
    }

    pub(super) fn thread_efficiency(self) -> Option<String> {
        let ThreadEfficiency { serial_share, load_balance, openmp, hybrid } =
            self.report.causes.thread_efficiency?;
        let [serial, balance, openmp] = [serial_share, load_balance, openmp].map(whole_percent);
        let hybrid = hybrid.map(|it| format!(" Hybrid efficiency {}.", whole_percent(it)));
        Some(format!(
            "OpenMP efficiency {openmp}, with {serial} serial work and a thread balance of {balance}.{}",
            hybrid.unwrap_or_default()
        ))
    }
}
