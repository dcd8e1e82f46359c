//! Runs our code on a thread of the job's, whatever state that thread is in.
//!
//! The thread may have a few kilobytes of stack, a pending cancellation, or floating-point traps.
//! A call's usual path can bear all that, since it only copies words. Anything that opens a file,
//! sleeps, asks the loader or builds a table goes through [`slow_path`].

use crate::fork_guard::ForkGuard;
use crate::{arch, checkers};
use corosensei::stack::DefaultStack;
use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Vendor libraries' frames are deep, and untouched stack costs nothing.
pub const STACK: usize = 1 << 20;

/// A thread that finds all of these in use maps a stack for the moment.
static SPARE_STACKS: [Mutex<Option<DefaultStack>>; 4] = [const { Mutex::new(None) }; _];

thread_local! {
    static IS_ON_OUR_STACK: Cell<bool> = const { Cell::new(false) };
}

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

/// While it lives, the thread cannot be cancelled, has the default floating-point environment, and
/// is not watched by [`checkers`]. Afterwards all that is as it was, and so is errno.
pub struct Isolated {
    errno: c_int,
    cancel_state: c_int,
    float_state: arch::FloatState,
    _unchecked: checkers::Unchecked,
}

impl Isolated {
    pub fn new() -> Self {
        let mut cancel_state = 0;
        // SAFETY: errno is this thread's own, and `cancel_state` is valid for the write.
        let errno = unsafe {
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
            *libc::__errno_location()
        };
        let float_state = arch::FloatState::replace_with_default();
        Self { errno, cancel_state, float_state, _unchecked: checkers::Unchecked::new() }
    }
}

impl Drop for Isolated {
    fn drop(&mut self) {
        self.float_state.restore();
        // SAFETY: as in `new`.
        unsafe {
            pthread_setcancelstate(self.cancel_state, &mut 0);
            *libc::__errno_location() = self.errno;
        }
    }
}

/// For a callback from a vendor's library, or at exit. None if `work` has panicked.
///
/// It stays on the caller's stack, which such a library needs to be large anyway.
pub fn isolated<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _isolated = Isolated::new();
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Runs `work` [`Isolated`], on a stack of ours, and with the job's forks held off. Call it before
/// taking a lock that other slow paths take.
#[inline(always)]
pub fn slow_path<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    // Through a pointer, so that its variables cannot become part of the caller's frame.
    run_slow_path(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

#[cold]
#[inline(never)]
fn run_slow_path(work: &mut dyn FnMut()) {
    let _guards = (Isolated::new(), ForkGuard::new());
    if IS_ON_OUR_STACK.get() {
        return work();
    }
    let mut spare = SPARE_STACKS.iter().find_map(|stack| stack.try_lock().ok());
    let mut temporary = None;
    let stack = spare.as_deref_mut().unwrap_or(&mut temporary);
    if stack.is_none() {
        *stack = DefaultStack::new(STACK).ok();
    }
    // With no address space left, the thread's own stack is the best that there is.
    let Some(stack) = stack else { return work() };
    let outcome = corosensei::on_stack(stack, || {
        IS_ON_OUR_STACK.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(work));
        IS_ON_OUR_STACK.set(false);
        outcome
    });
    drop(spare);
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Call it first on a thread of ours, which inherits the state of the job's thread that started it.
pub fn init_own_thread() {
    arch::FloatState::reset();
    IS_ON_OUR_STACK.set(true);
}

/// Polls until `attempt` succeeds, or returns false after `longest`. It is no cancellation point.
pub fn retry(longest: Duration, mut attempt: impl FnMut() -> bool) -> bool {
    const INTERVAL: rustix::thread::Timespec =
        rustix::thread::Timespec { tv_sec: 0, tv_nsec: 50_000 };
    let mut since = None;
    while !attempt() {
        if since.get_or_insert_with(Instant::now).elapsed() >= longest {
            return false;
        }
        let _ = rustix::thread::nanosleep(&INTERVAL);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::hint::black_box;

    #[inline(never)]
    fn use_much_stack() -> u8 {
        black_box(&mut [7u8; STACK / 4])[0]
    }

    #[test]
    fn many_small_threads_each_get_a_stack() {
        let threads = 3 * SPARE_STACKS.len();
        let all_inside = std::sync::Barrier::new(threads);
        let work = || {
            all_inside.wait();
            use_much_stack() + slow_path(use_much_stack)
        };
        std::thread::scope(|scope| {
            let small = || std::thread::Builder::new().stack_size(32 << 10);
            let start = |_| small().spawn_scoped(scope, || slow_path(work)).unwrap();
            for thread in Vec::from_iter((0..threads).map(start)) {
                assert_eq!(thread.join().unwrap(), 14);
            }
        });
    }

    #[test]
    fn a_panic_leaves_the_thread_as_it_was() {
        let fails = || {
            std::fs::metadata("/no/such/file").unwrap();
        };
        let errno = || std::io::Error::last_os_error().raw_os_error();
        assert!(std::fs::read_dir("/dev/null").is_err());
        assert_eq!(isolated(|| slow_path(fails)), None);
        assert_eq!(errno(), Some(libc::ENOTDIR));
        assert!(!IS_ON_OUR_STACK.get());
        assert!(SPARE_STACKS.iter().all(|stack| !stack.is_poisoned()));
    }
}
