//! Keeps the samplers' use of other libraries clear of the job's exit and of its forks.

use crate::clock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

const NAP: Duration = Duration::from_micros(200);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// When the call into a vendor's library that is under way should be over, or 0.
static DEADLINE: AtomicU64 = AtomicU64::new(0);
/// Held by a fork, or by a look at the loaded modules.
static FORK_LOCK: AtomicBool = AtomicBool::new(false);

/// Calls a vendor's library, unless the job is exiting. An exit waits for the call until it is
/// `patience` old, so one that has long been stuck delays nothing. For one thread only.
pub fn pass<T>(patience: Duration, call: impl FnOnce() -> T) -> Option<T> {
    DEADLINE.store(now() + patience.as_nanos() as u64, SeqCst);
    let result = (!IS_EXITING.load(SeqCst)).then(call);
    DEADLINE.store(0, SeqCst);
    result
}

/// Like [`pass`], for a call after which the library may have new exit handlers. The last to be
/// registered runs first, so ours is registered again, to close the gate before they tear it down.
pub fn pass_to_start<T>(patience: Duration, call: impl FnOnce() -> Option<T>) -> Option<T> {
    // SAFETY: the handler stays loaded, since the library is linked with `nodelete`.
    pass(patience, || call().inspect(|_| _ = unsafe { libc::atexit(close) })).flatten()
}

/// By how much the call that is under way has overrun.
pub fn overdue() -> Duration {
    match DEADLINE.load(SeqCst) {
        0 => Duration::ZERO,
        deadline => Duration::from_nanos(now().saturating_sub(deadline)),
    }
}

extern "C" fn close() {
    IS_EXITING.store(true, SeqCst);
    while now() < DEADLINE.load(SeqCst) {
        thread::sleep(NAP);
    }
}

fn now() -> u64 {
    clock::read(libc::CLOCK_MONOTONIC)
}

/// For a look at the loaded modules, which takes a lock that the child of a fork would find taken
/// for good. None if a fork is under way.
pub fn between_forks<T>(look: impl FnOnce() -> T) -> Option<T> {
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);
    if !HAS_HANDLERS.swap(true, SeqCst) {
        // SAFETY: the handlers stay loaded, since the library is linked with `nodelete`.
        unsafe {
            libc::pthread_atfork(Some(lock_forks), Some(unlock_forks), Some(in_forked_child))
        };
    }
    (!FORK_LOCK.swap(true, SeqCst)).then(|| {
        let result = look();
        unlock_forks();
        result
    })
}

extern "C" fn lock_forks() {
    // The fork goes ahead after a while, in case the look is itself waiting for this thread.
    for _ in 0..500 {
        if !FORK_LOCK.swap(true, SeqCst) {
            return;
        }
        thread::sleep(NAP);
    }
}

extern "C" fn unlock_forks() {
    FORK_LOCK.store(false, SeqCst);
}

extern "C" fn in_forked_child() {
    unlock_forks();
    DEADLINE.store(0, SeqCst);
}
