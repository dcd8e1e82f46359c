//! The records that the SDK has delivered, until our own thread converts them.

use rankscope_vendor::amd::sdk::Record;
use std::collections::BTreeMap;
use std::mem;

/// About 64 MiB. Any more are counted as lost.
const MOST_RECORDS: usize = (64 << 20) / size_of::<Record>();

#[derive(Default)]
pub struct Backlog {
    records: Vec<Record>,
    /// By buffer: all that the SDK has ever dropped.
    dropped: BTreeMap<u64, u64>,
    lost: u64,
}

impl Backlog {
    pub fn add(&mut self, buffer: u64, mut records: impl Iterator<Item = Record>, dropped: u64) {
        let before = self.dropped.entry(buffer).or_default();
        self.lost += dropped.saturating_sub(*before);
        *before = dropped.max(*before);
        let room = MOST_RECORDS - self.records.len();
        self.records.extend(records.by_ref().take(room));
        self.lost += records.count() as u64;
    }

    pub fn lose_all(&mut self) {
        self.lost += mem::take(&mut self.records).len() as u64;
    }

    /// With how many have been lost since the last time.
    pub fn take(&mut self) -> (Vec<Record>, u64) {
        (mem::take(&mut self.records), mem::take(&mut self.lost))
    }
}
