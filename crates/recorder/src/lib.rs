//! The library that is loaded into the job.
//!
//! Every exported function enters [`dispatch`], which finds out who is calling ([`sites`]), has
//! [`mpi`] or [`ccl`] say what the call means, writes that to the thread's lane ([`log`]), and
//! forwards the call. Nothing else happens until a process makes its first traced call.
//!
//! The job comes first: whatever goes wrong here, the call is forwarded and its result returned.

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
compile_error!("the recorder runs on x86-64 Linux with glibc");

mod annotations;
mod arch;
mod arguments;
mod background;
mod call;
mod ccl;
mod clock;
mod cuda;
mod descriptor;
mod dispatch;
mod form;
mod gpu;
mod hook;
mod identity;
mod lifecycle;
mod lineage;
mod loader;
mod log;
mod memory;
mod mpi;
mod names;
mod pauses;
mod probes;
mod process;
mod rocm;
mod sampling;
mod signals;
mod sites;
mod sizes;
mod thread;
mod tools;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Tells the user of a failure of ours. It bypasses Rust's stderr lock, which a fork can strand.
fn warn(message: &str) {
    let line = format!("rankscope: {message}\n");
    signals::write_harmlessly(|| {
        // SAFETY: the buffer is valid for its length.
        let written = unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        usize::try_from(written).map_err(|_| std::io::Error::last_os_error())
    });
}

/// Keeps errno and catches a panic.
fn unnoticed<T>(step: impl FnOnce() -> T) -> Option<T> {
    // SAFETY: this is the calling thread's own errno.
    let saved = unsafe { *libc::__errno_location() };
    let result = catch_unwind(AssertUnwindSafe(step)).ok();
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = saved };
    result
}
