//! Bytes over transfer time, by function and size. Waiting for a late partner is left out.

use rankscope_format::event::known_size;
use rankscope_format::functions::FunctionId;
use rankscope_ledger::size_class;
use std::collections::BTreeMap;

/// By function, and then by size class.
#[derive(Default)]
pub struct Bandwidth(pub BTreeMap<&'static str, BTreeMap<usize, Transfers>>);

#[derive(Default)]
pub struct Transfers {
    pub count: f64,
    pub bytes: f64,
    pub time_ns: f64,
}

impl Bandwidth {
    pub(super) fn add(&mut self, function: FunctionId, bytes: u64, time_ns: u64) {
        let Some(bytes @ 1..) = known_size(bytes) else { return };
        let sizes = self.0.entry(&function.function().name).or_default();
        let sums = sizes.entry(size_class(bytes)).or_default();
        sums.count += 1.0;
        sums.bytes += bytes as f64;
        sums.time_ns += time_ns as f64;
    }
}
