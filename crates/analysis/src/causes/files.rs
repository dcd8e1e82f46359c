//! The files that took time, over all ranks.

use crate::units::{bytes, duration};
use rankscope_model::Rank;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize)]
pub struct FileRow {
    pub name: String,
    /// How many ranks spent time on it, their time together, and the most of any one.
    pub ranks: u32,
    pub time_ns: u64,
    pub longest_ns: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl FileRow {
    /// With the most time first.
    pub(crate) fn of<'a>(ranks: impl IntoIterator<Item = &'a Rank>) -> Vec<Self> {
        let mut files = BTreeMap::<&str, Self>::new();
        for rank in ranks {
            for (&name, access) in &rank.ledger.activities.threads.files {
                let name = rank.definitions().name(name);
                let row = files
                    .entry(name)
                    .or_insert_with(|| Self { name: name.into(), ..Self::default() });
                (row.ranks, row.longest_ns) = (row.ranks + 1, row.longest_ns.max(access.duration));
                row.time_ns = row.time_ns.saturating_add(access.duration);
                row.bytes_read = row.bytes_read.saturating_add(access.read);
                row.bytes_written = row.bytes_written.saturating_add(access.written);
            }
        }
        let mut rows = Vec::from_iter(files.into_values());
        rows.sort_by_key(|row| Reverse(row.time_ns));
        rows
    }

    /// Its ranks are taken to have used it at the same time.
    pub fn bytes_a_second(&self) -> u64 {
        let bytes = self.bytes_read as f64 + self.bytes_written as f64;
        (1e9 * bytes / self.longest_ns.max(1) as f64) as u64
    }

    /// Such as `writing 1.25 GiB to ckpt.h5, at 412 MiB/s`. None if the ranks used no file for long.
    pub(crate) fn describe<'a>(ranks: impl Iterator<Item = &'a Rank> + Clone) -> Option<String> {
        let rows = &Self::of(ranks.clone());
        let all = rows.iter().fold(0, |sum, row| row.time_ns.saturating_add(sum));
        let first = rows.first()?;
        let (row, others) = match first.time_ns >= all / 2 {
            true => (first.clone(), String::new()),
            false => (
                Self::sum(rows, ranks),
                format!(" and {} more", crate::units::counted(rows.len() as u64 - 1, "file")),
            ),
        };
        let (name, rate) = (format!("{}{others}", first.name), bytes(row.bytes_a_second()));
        Some(match (row.bytes_read, row.bytes_written) {
            (0, 0) => format!("opening or syncing {name}, for {}", duration(row.longest_ns)),
            (read, written) if read > written => {
                format!("reading {} from {name}, at {rate}/s", bytes(read))
            }
            (_, written) => format!("writing {} to {name}, at {rate}/s", bytes(written)),
        })
    }

    fn sum<'a>(rows: &[Self], ranks: impl Iterator<Item = &'a Rank>) -> Self {
        let sum = |part: fn(&Self) -> u64| rows.iter().map(part).fold(0, u64::saturating_add);
        let (bytes_read, bytes_written) = (sum(|it| it.bytes_read), sum(|it| it.bytes_written));
        let time = |rank: &Rank| {
            let files = rank.ledger.activities.threads.files.values();
            files.map(|access| access.duration).fold(0, u64::saturating_add)
        };
        let longest_ns = ranks.map(time).max().unwrap_or(0);
        Self { longest_ns, bytes_read, bytes_written, ..Self::default() }
    }
}
