//! Threads of our own, which the job must not notice.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, ptr, thread};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Vendor libraries' frames are deep, and untouched stack costs nothing.
const STACK: usize = 1 << 20;

pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    let counted = move || {
        RUNNING.fetch_add(1, Relaxed);
        run();
        RUNNING.fetch_sub(1, Relaxed);
    };
    let builder = thread::Builder::new().name(name.into()).stack_size(STACK);
    Ok(with_signals_blocked(|| builder.spawn(counted))?.thread().clone())
}

/// A thread inherits this mask, and so never takes a signal that the job is waiting for.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}

/// A program may end `main` with `pthread_exit`. Its process then ends with its last thread, and
/// must not be kept alive by ours: each of them ends once this holds.
pub fn are_last_threads() -> bool {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let (state, threads) = (fields.next(), fields.nth(16).and_then(|count| count.parse().ok()));
    // The first thread still counts, as a zombie.
    (state, threads) == (Some("Z"), Some(RUNNING.load(Relaxed) + 1))
}

/// The child of a fork has none of them.
pub fn forget() {
    RUNNING.store(0, Relaxed);
}
