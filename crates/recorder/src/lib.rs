//! The library that is loaded into the job.
//!
//! Every exported function enters [`dispatch`], which finds out who is calling ([`sites`]), has
//! [`mpi`], [`ccl`], [`torch`] or [`shmem`] say what the call means, writes that to the thread's lane ([`log`]), and
//! forwards the call. Nothing else happens until a process makes its first traced call.
//!
//! The job comes first: whatever goes wrong here, the call is forwarded and its result returned.

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("the recorder runs on x86-64 or aarch64 Linux with glibc");

mod annotations;
mod arch;
mod arguments;
mod background;
mod call;
mod ccl;
mod checkers;
mod clock;
mod contexts;
mod convention;
mod cuda;
mod descriptor;
mod dispatch;
mod ffi;
mod fork_guard;
mod form;
mod frames;
mod gpu;
mod hook;
mod identity;
mod isolation;
mod lifecycle;
mod lineage;
mod loader;
mod log;
mod memory;
mod mpi;
mod names;
mod openmp;
mod pauses;
mod probes;
mod process;
mod python;
mod rocm;
mod sampling;
mod shmem;
mod signals;
mod sites;
mod sizes;
mod stretches;
mod thread;
mod tools;
mod torch;

use isolation::{isolated, slow_path};

/// Tells the user of a failure of ours. It bypasses Rust's stderr lock, which a fork can strand.
fn warn(message: &str) {
    let line = format!("rankscope: {message}\n");
    let write = || {
        // SAFETY: the buffer is valid for its length.
        let written = unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
        usize::try_from(written).map_err(|_| std::io::Error::last_os_error())
    };
    slow_path(|| signals::write_harmlessly(write));
}
