//! Load, fork and exit.

use crate::process::Process;
use crate::{annotations, background, checkers, clock, fork_guard, loader, memory, thread};
use crate::{isolated, slow_path};
use rankscope_format::clock::Anchor;
use rankscope_format::time::{LocalTime, Ticks};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

static START_TICKS: AtomicU64 = AtomicU64::new(0);
static START_TIME: AtomicU64 = AtomicU64::new(0);
static WAS_FORKED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Runs in every process of the job, shells included, so it does next to nothing.
extern "C" fn at_load() {
    mark_start();
    loader::note_first_modules();
    if checkers::is_thread_sanitizer() {
        isolated(loader::rebind::bypass_interceptors);
    }
    crate::stretches::files::bind();
    annotations::functions::bind();
    annotations::kokkos::avoid_variable_conflict();
    isolated(loader::weak::correct_new_modules);
    // A handler that is registered this early runs after the program's own and after every
    // destructor, so it sees an `MPI_Finalize` that is called from those.
    // SAFETY: both handlers stay loaded, since the library is linked with `nodelete`.
    unsafe {
        on_exit(at_exit, std::ptr::null_mut());
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_forked_child));
    }
}

fn mark_start() {
    let now = clock::counter_anchor();
    START_TICKS.store(now.ticks.0, Relaxed);
    START_TIME.store(now.time.0, Relaxed);
}

/// When this process was loaded or forked, by the processor's counter.
pub fn started() -> Anchor {
    // Another library's constructor can make a traced call before ours has run.
    if START_TIME.load(Relaxed) == 0 {
        mark_start();
    }
    Anchor { ticks: Ticks(START_TICKS.load(Relaxed)), time: LocalTime(START_TIME.load(Relaxed)) }
}

pub fn was_forked() -> bool {
    WAS_FORKED.load(Relaxed)
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    let Some(process) = Process::existing() else { return };
    isolated(|| {
        process.ccl.before_exit();
        process.close(status);
        if checkers::is_valgrind() {
            slow_path(background::wait_for_threads_to_end);
        }
    });
}

/// In this order, since a slow path allocates.
extern "C" fn before_fork() {
    fork_guard::before_fork();
    memory::lock();
}

extern "C" fn in_parent() {
    // SAFETY: `before_fork` has locked it, on this thread.
    unsafe { memory::unlock() };
    fork_guard::in_parent();
}

/// The child has neither the ring nor the writer, and any lock may be held by a thread that it
/// lacks. So it drops nothing and forgets everything, and starts afresh if it makes a traced call.
extern "C" fn in_forked_child() {
    // SAFETY: `before_fork` has locked it, on the thread that this one is a copy of.
    unsafe { memory::unlock() };
    fork_guard::in_child();
    loader::after_fork::in_child();
    WAS_FORKED.store(true, Relaxed);
    background::forget();
    memory::forget_waiting();
    thread::forget();
    Process::forget();
    mark_start();
}
