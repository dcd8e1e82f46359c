//! Keeps valgrind and the sanitizers from reporting us, which would fail a job that is clean.
//!
//! They see our calls of `malloc`, `memcpy` and the like, but not our locks. They take what we keep
//! for good for a leak. And we copy words that MPI may leave undefined, such as a send's status.

use crate::arch::valgrind_request;
use std::arch::global_asm;
use std::ffi::{c_char, c_int};

/// ThreadSanitizer's take a file and a line, and the others ignore them.
type Switch = Option<extern "C" fn(*const c_char, c_int)>;

/// Each is null if the job does not have it.
#[repr(C)]
struct Sanitizer {
    /// Only the real one has this. Libraries define ThreadSanitizer's switches as stubs.
    marker: usize,
    /// Both are for the calling thread, and nest.
    off: Switch,
    on: Switch,
}

// Stable Rust has no weak references.
global_asm!(
    ".pushsection .data.rel.ro, \"aw\"",
    ".globl rankscope_sanitizers",
    ".hidden rankscope_sanitizers",
    ".balign 8",
    "rankscope_sanitizers:",
    concat!(
        ".irp function, __tsan_init, AnnotateIgnoreReadsBegin, AnnotateIgnoreReadsEnd, ",
        "__lsan_do_leak_check, __lsan_disable, __lsan_enable, __msan_init, ",
        "__msan_scoped_disable_interceptor_checks, __msan_scoped_enable_interceptor_checks",
    ),
    ".weak \\function",
    ".quad \\function",
    ".endr",
    ".popsection",
);

unsafe extern "C" {
    #[link_name = "rankscope_sanitizers"]
    safe static SANITIZERS: [Sanitizer; 3];
}

// From `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const CHANGE_ERR_DISABLEMENT: usize = 0x1801;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

pub fn is_valgrind() -> bool {
    valgrind_request(RUNNING_ON_VALGRIND, [0, 0]) != 0
}

/// The same value, which valgrind now takes as initialised. It tracks that even while [`Unchecked`].
pub fn defined<T: Copy>(mut value: T) -> T {
    valgrind_request(MAKE_MEM_DEFINED, [(&raw mut value).expose_provenance(), size_of::<T>()]);
    value
}

pub fn is_thread_sanitizer() -> bool {
    SANITIZERS[0].marker != 0
}

pub fn are_present() -> bool {
    sanitizers().next().is_some() || is_valgrind()
}

fn sanitizers() -> impl Iterator<Item = &'static Sanitizer> {
    SANITIZERS.iter().filter(|sanitizer| sanitizer.marker != 0)
}

/// Valgrind reports leaks whenever they were allocated. GCC's `-static-libasan` exports no switch,
/// and shows only by a `malloc` that lies in the executable.
pub fn may_report_our_blocks() -> bool {
    const LARGEST_EXECUTABLE: usize = 1 << 31;
    // SAFETY: it takes no pointer.
    let executable = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    let malloc = libc::malloc as *const () as usize;
    is_valgrind() || (malloc.wrapping_sub(executable) < LARGEST_EXECUTABLE && !are_present())
}

/// While it lives, nothing that this thread does or allocates is reported.
pub struct Unchecked(());

impl Unchecked {
    #[inline(never)]
    pub fn new() -> Self {
        sanitizers().filter_map(|sanitizer| sanitizer.off).for_each(|off| off(c"".as_ptr(), 0));
        valgrind_request(CHANGE_ERR_DISABLEMENT, [1, 0]);
        Self(())
    }
}

impl Drop for Unchecked {
    #[inline(never)]
    fn drop(&mut self) {
        valgrind_request(CHANGE_ERR_DISABLEMENT, [usize::MAX, 0]);
        sanitizers().filter_map(|sanitizer| sanitizer.on).for_each(|on| on(c"".as_ptr(), 0));
    }
}
