//! The kernel's ways to look at a thread that is running.

mod perf;
mod ptrace;

pub use perf::{Counter, Event, Sample, Sampler, cpu_time, how_to_allow};
pub use ptrace::while_stopped;

/// 4, 16 or 64 KiB. It takes no lock, and allocates nothing.
pub fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
