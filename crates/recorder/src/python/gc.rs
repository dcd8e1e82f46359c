//! Times Python's garbage collections, by a function of ours in `gc.callbacks`.

use super::callbacks::{Api, Object};
use crate::process::Process;
use crate::thread;
use rankscope_format::activity::Collection;
use rankscope_format::clock;
use rankscope_format::time::LocalTime;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Shorter collections come by the thousand, and only their time is kept.
const SHORTEST_EVENT_NS: u64 = 1_000_000;

/// The collector never runs twice at once. It is 0 between runs.
static STARTED: AtomicU64 = AtomicU64::new(0);
static TOTAL_NS: AtomicU64 = AtomicU64::new(0);

/// Of all collections so far. Each holds up every thread that runs Python.
pub fn total_ns() -> u64 {
    TOTAL_NS.load(Relaxed)
}

/// # Safety
/// The thread must have the interpreter's lock. The collector's `arguments` are the phase, and a dictionary.
pub(super) unsafe fn on_collection(api: &Api, arguments: Object) {
    // SAFETY: the caller's promise.
    unsafe {
        let details = (api.tuple_item)(arguments, 1);
        if details.is_null() {
            return (api.clear_error)();
        }
        let now = clock::now();
        if (api.compare)((api.tuple_item)(arguments, 0), c"start".as_ptr()) == 0 {
            STARTED.store(now.0, Relaxed);
        } else if let start @ 1.. = STARTED.swap(0, Relaxed) {
            let (start, duration) = (LocalTime(start), now.since(LocalTime(start)));
            TOTAL_NS.fetch_add(duration, Relaxed);
            // A forked child has the callback too, and must not begin a log for it.
            if duration >= SHORTEST_EVENT_NS
                && Process::existing().and_then(Process::existing_log).is_some()
            {
                let generation = (api.dictionary_item)(details, c"generation".as_ptr());
                let generation =
                    if generation.is_null() { 0 } else { (api.as_long)(generation) as u32 };
                thread::record(|_, lane| lane.activity(Collection { start, duration, generation }));
            }
        }
    }
}
