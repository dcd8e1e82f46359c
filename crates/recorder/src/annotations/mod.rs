//! Regions and marks that the job names itself.

mod nvtx;

use crate::names::Kind;
use crate::thread;
use rankscope_format::activity::{Mark, RegionBegun, RegionEnded};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Stands for a region that nests on its thread.
const NESTED: u64 = 0;

/// An id for a region that may overlap others, and end on any thread.
fn new_range() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(NESTED);
    LAST.fetch_add(1, Relaxed) + 1
}

fn begin(range: u64, name: &[u8]) {
    thread::record(|process, journal| {
        journal.activity(RegionBegun { range, name: process.name_of(Kind::Region, name) })
    });
}

fn end(range: u64) {
    thread::record(|_, journal| journal.activity(RegionEnded { range }));
}

fn mark(name: &[u8]) {
    thread::record(|process, journal| {
        journal.activity(Mark { name: process.name_of(Kind::Region, name) })
    });
}
