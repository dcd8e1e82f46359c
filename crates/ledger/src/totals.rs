//! Counts, time and bytes for each call site.

use rankscope_format::event::{NameId, SiteId, Tally, UNKNOWN_SIZE};
use rankscope_format::functions::{Function, FunctionId};
use rankscope_format::table::Table;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteTotals {
    pub site: SiteId,
    #[serde(with = "rankscope_format::functions::by_id")]
    pub function: &'static Function,
    pub is_paused: bool,
    /// The innermost region around its calls, if that was the same for all.
    pub region: NameId,
    pub calls: u64,
    pub time: u64,
    /// The extremes among calls that were timed one by one. `u64::MAX` and 0 if there were none.
    pub shortest: u64,
    pub longest: u64,
    pub sent: u64,
    pub received: u64,
    pub failed: u64,
    /// Calls whose bytes are missing from the totals, because their data type is unknown.
    pub of_unknown_size: u64,
    /// How many transfers fell in each [`size_class`], by the larger of their two directions.
    pub sizes: Vec<u64>,
}

/// 0 for no bytes, then one class for each power of two.
pub fn size_class(bytes: u64) -> usize {
    (u64::BITS - bytes.leading_zeros()) as usize
}

/// The smallest size in a class.
pub fn size_class_floor(class: usize) -> u64 {
    class.checked_sub(1).map_or(0, |shift| 1 << shift.min(63))
}

/// The smallest size in a class, and the largest.
pub fn size_class_bounds(class: usize) -> (u64, u64) {
    let floor = size_class_floor(class);
    (floor, floor + floor.saturating_sub(1))
}

impl SiteTotals {
    fn new(site: SiteId, function: &'static Function, is_paused: bool) -> Self {
        Self {
            site,
            function,
            is_paused,
            region: NameId::default(),
            calls: 0,
            time: 0,
            shortest: u64::MAX,
            longest: 0,
            sent: 0,
            received: 0,
            failed: 0,
            of_unknown_size: 0,
            sizes: Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn add_calls(&mut self, calls: u64, region: NameId) {
        if self.region != region {
            self.region = if self.calls == 0 { region } else { NameId::default() };
        }
        self.calls = self.calls.wrapping_add(calls);
    }

    #[inline(always)]
    pub(crate) fn add_time(&mut self, time: u64) {
        self.time = self.time.wrapping_add(time);
        self.shortest = self.shortest.min(time);
        self.longest = self.longest.max(time);
    }

    #[inline(never)]
    pub(crate) fn add_times(&mut self, times: impl Iterator<Item = u64>) {
        times.for_each(|time| self.add_time(time));
    }

    #[inline(always)]
    pub(crate) fn add_transfer(&mut self, sent: u64, received: u64) {
        if sent.max(received) == UNKNOWN_SIZE {
            self.of_unknown_size = self.of_unknown_size.wrapping_add(1);
            return;
        }
        self.sent = self.sent.wrapping_add(sent);
        self.received = self.received.wrapping_add(received);
        let class = size_class(sent.max(received));
        if self.sizes.len() <= class {
            self.sizes.resize(class + 1, 0);
        }
        self.sizes[class] = self.sizes[class].wrapping_add(1);
    }

    pub(crate) fn add_tally(&mut self, tally: &Tally, region: NameId) {
        self.add_calls(tally.calls, region);
        self.time = self.time.wrapping_add(tally.time);
        self.sent = self.sent.wrapping_add(tally.sent);
        self.received = self.received.wrapping_add(tally.received);
    }
}

/// A site's place among the totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub index: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) rows: Table<(SiteId, FunctionId), SiteTotals>,
    /// In a pause this bit is added to each site, which gives it another row.
    pub(crate) pause_bit: u32,
}

impl Totals {
    pub fn set_paused(&mut self, is_paused: bool) {
        self.pause_bit = u32::from(is_paused) << 31;
    }

    /// The rows keep their places, by which open calls and requests know them.
    pub fn restart(&mut self) {
        self.rows
            .values_mut()
            .for_each(|it| *it = SiteTotals::new(it.site, it.function, it.is_paused));
    }

    pub fn at(&self, row: Row) -> Option<&SiteTotals> {
        self.rows.entries().get(row.index as usize).map(|(_, totals)| totals)
    }

    /// None only for a row from a checkpoint that contradicts itself.
    #[inline(always)]
    pub fn get(&mut self, row: Row) -> Option<&mut SiteTotals> {
        self.rows.row(row.index)
    }

    #[inline(always)]
    pub fn of_site(&mut self, site: SiteId, function: FunctionId) -> (Row, &mut SiteTotals) {
        let (key, is_paused) = (SiteId(site.0 | self.pause_bit), self.pause_bit != 0);
        let new = move || SiteTotals::new(site, function.function(), is_paused);
        let (row, totals) = self.rows.find((key, function), new);
        (Row { index: row }, totals)
    }
}
