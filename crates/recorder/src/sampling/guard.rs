//! Keeps the sampler's calls into other libraries clear of the job's exit and of its forks.
//!
//! An exit would tear the library down beneath the call. The child of a fork would find the
//! library's locks, or the loader's, taken for good.

use crate::isolation::retry;
use crate::thread;
use rankscope_format::clock::now;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_micros(200);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static FORKS_UNDER_WAY: AtomicU32 = AtomicU32::new(0);
/// When the call that is under way should be over, or 0.
static DEADLINE: AtomicU64 = AtomicU64::new(0);
static CALLER: AtomicU32 = AtomicU32::new(0);

/// Makes the call, unless the job is exiting. An exit or a fork waits for it until it is `timeout`
/// old, so one that has long been stuck delays nothing. For one thread at a time.
pub fn call<T>(timeout: Duration, work: impl FnOnce() -> T) -> Option<T> {
    watch_for_forks();
    CALLER.store(thread::id(), SeqCst);
    loop {
        DEADLINE.store(now().0 + timeout.as_nanos() as u64, SeqCst);
        if FORKS_UNDER_WAY.load(SeqCst) == 0 {
            break;
        }
        DEADLINE.store(0, SeqCst);
        sleep(POLL_INTERVAL);
    }
    let result = (!IS_EXITING.load(SeqCst)).then(work);
    DEADLINE.store(0, SeqCst);
    result
}

/// Like [`call`], for a call after which the library may have new exit handlers. The last to be
/// registered runs first, so ours is registered again, to end our calls before they tear it down.
pub fn call_to_start<T>(timeout: Duration, work: impl FnOnce() -> Option<T>) -> Option<T> {
    // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
    call(timeout, || work().inspect(|_| _ = unsafe { libc::atexit(before_exit) })).flatten()
}

/// The thread that calls the libraries, once one has.
pub fn calling_thread() -> Option<u32> {
    Some(CALLER.load(SeqCst)).filter(|&id| id != 0)
}

/// By how much the call that is under way has overrun.
pub fn overdue() -> Duration {
    match DEADLINE.load(SeqCst) {
        0 => Duration::ZERO,
        deadline => Duration::from_nanos(now().0.saturating_sub(deadline)),
    }
}

fn watch_for_forks() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, SeqCst) {
        // SAFETY: the handlers stay loaded, since the library is linked with `nodelete`.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

fn wait_for_call() {
    // The library itself may be the one that forks or exits.
    retry(Duration::MAX, || {
        now().0 >= DEADLINE.load(SeqCst) || CALLER.load(SeqCst) == thread::id()
    });
}

extern "C" fn before_exit() {
    IS_EXITING.store(true, SeqCst);
    wait_for_call();
}

extern "C" fn before_fork() {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);
    wait_for_call();
}

extern "C" fn in_parent() {
    FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    FORKS_UNDER_WAY.store(0, SeqCst);
    DEADLINE.store(0, SeqCst);
}
