//! Takes what a kernel's probes have recorded. `include/rankscope_probes.h` is the other side.

use crate::ffi::items;
use crate::thread;
use rankscope_format::probes::{ProbeBuffer, Reading, Record};
use std::ffi::{CStr, c_char};

#[repr(C)]
struct Delivery {
    size: usize,
    failure: *const c_char,
    kernel: *const c_char,
    names: *const *const c_char,
    counts: *const u64,
    records: *const Record,
    readings: *const Reading,
    stream: u64,
    device: u32,
    blocks: u32,
    groups: u32,
    kept: u32,
    name_count: u32,
    reading_count: u32,
}

/// # Safety
/// `delivery` must be as the header describes it. A later header's is longer.
#[unsafe(no_mangle)]
unsafe extern "C" fn rankscope_deliver_probes(delivery: &Delivery) {
    if delivery.size < size_of::<Delivery>() {
        return;
    }
    let &Delivery { device, stream, blocks, groups, kept, .. } = delivery;
    let lanes = blocks as usize * groups as usize;
    // SAFETY: the caller's promise, for each of its strings.
    let text = |text| unsafe { CStr::from_ptr(text) };
    // SAFETY: the caller's promise, for each of its lists.
    let (names, counts, records, readings) = unsafe {
        (
            items(delivery.names, delivery.name_count as usize),
            items(delivery.counts, lanes + 1),
            items(delivery.records, lanes * kept as usize),
            items(delivery.readings, delivery.reading_count as usize),
        )
    };
    thread::record(|process, lane| {
        if !delivery.failure.is_null() {
            let [kernel, why] =
                [delivery.kernel, delivery.failure].map(|it| text(it).to_string_lossy());
            process.note(format!(
                "the probes of {kernel} were turned off, and any in their buffer are lost: {why}"
            ));
            return;
        }
        let name = |&name: &*const c_char| process.name(text(name).to_bytes());
        let (kernel, names) = (name(&delivery.kernel), &Vec::from_iter(names.iter().map(name)));
        let buffer =
            ProbeBuffer { kernel, names, device, stream, groups, counts, records, readings };
        buffer.activities().for_each(|activity| lane.activity(activity));
    });
}
