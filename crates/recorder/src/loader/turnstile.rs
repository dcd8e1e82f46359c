//! Keeps our walks of the loader's list clear of the job's forks.
//!
//! A walk holds a lock of the loader's that glibc does not reset in a child, whose next `dlopen` or
//! traced call would then wait for good.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Either may be waiting for itself, from a signal handler or a fork handler, so both give up.
const PATIENCE: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_micros(50);

static WALKS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn pass<T>(walk: impl FnOnce() -> T) -> T {
    WALKS.fetch_add(1, SeqCst);
    wait_while(&FORKS, || {
        WALKS.fetch_sub(1, SeqCst);
        sleep(NAP);
        WALKS.fetch_add(1, SeqCst);
    });
    let result = walk();
    // A child that was forked within this walk has already counted it out.
    let _ = WALKS.fetch_update(SeqCst, SeqCst, |walks| walks.checked_sub(1));
    result
}

pub fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    wait_while(&WALKS, || sleep(NAP));
}

pub fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

pub fn in_child() {
    FORKS.store(0, SeqCst);
    WALKS.store(0, SeqCst);
}

fn wait_while(under_way: &AtomicU32, nap: impl Fn()) {
    let mut since = None;
    while under_way.load(SeqCst) != 0 && since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
    {
        nap();
    }
}
