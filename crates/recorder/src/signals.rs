//! Keeps our threads and our writes from taking or raising the job's signals.

use std::mem::MaybeUninit;
use std::{io, ptr};

/// A thread that `action` starts inherits the mask, and so never takes a signal.
pub fn with_all_blocked<T>(action: impl FnOnce() -> T) -> T {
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

/// Writing to a closed pipe, or past `ulimit -f`, sends the thread a fatal signal. This takes it.
pub fn write_harmlessly(write: impl FnOnce() -> io::Result<usize>) {
    with_all_blocked(|| {
        let signal = match write().map_err(|error| error.raw_os_error()) {
            Err(Some(libc::EPIPE)) => libc::SIGPIPE,
            Err(Some(libc::EFBIG)) => libc::SIGXFSZ,
            _ => return,
        };
        let (mut set, at_once) = (MaybeUninit::uninit(), libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: the set is filled before it is read.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), signal);
            libc::sigtimedwait(set.as_ptr(), ptr::null_mut(), &at_once);
        }
    });
}
