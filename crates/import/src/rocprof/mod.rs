//! rocprofv3's three kinds of output, which hold the same records.

pub mod csv;
pub mod json;
mod number;
pub mod rocpd;

use crate::names::Namer;
use crate::process::{Process, Region};
use rankscope_format::activity::{Dimensions, Mark};
use std::ops::Range;

/// AMD counts a grid in work-items, and we count it in blocks.
fn blocks(grid: Dimensions, block: Dimensions) -> Dimensions {
    std::array::from_fn(|axis| grid[axis].div_ceil(block[axis].max(1)))
}

/// A call of HIP, HSA or RCCL, or one of ROCTx's ranges.
struct HostSpan<'a> {
    domain: &'a str,
    name: &'a str,
    thread: u32,
    correlation: u64,
    during: Range<u64>,
}

impl HostSpan<'_> {
    fn add_to(self, process: &mut Process, names: &mut Namer) {
        let Self { domain, name, thread, correlation, during: Range { start, end } } = self;
        let name = names.id(name);
        if !domain.starts_with("MARKER_CORE") {
            process.runtime_call(thread, name, correlation, start..end);
        } else if end > start {
            process.regions.push(Region { start, end, name, thread });
        } else {
            // A mark is written as a range without a length.
            process.point_event(start, thread, Mark { name });
        }
    }
}
