//! Threads of our own, which the job must not notice.

use crate::isolation::{self, STACK};
use crate::loader::image;
use crate::{checkers, lifecycle, signals};
use rankscope_format::stat::Stat;
use rustix::thread::futex;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<thread::Thread> {
    check_allowed()?;
    let builder = thread::Builder::new().name(name.into()).stack_size(stack_size());
    Ok(signals::with_all_blocked(|| builder.spawn(|| run_thread(run)))?.thread().clone())
}

/// The same without Rust's set-up, which calls `malloc`: see [`crate::memory`]. `run` must not panic.
/// It asks the loader nothing. A `stack` of None has glibc's default size.
pub fn spawn_bare<F: FnOnce() + Send + 'static>(
    name: &'static CStr,
    stack: Option<usize>,
    run: F,
) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(task: *mut c_void) -> *mut c_void {
        run_thread(|| {
            // SAFETY: `spawn_bare` leaked it for this thread alone.
            let (name, run) = *unsafe { Box::from_raw(task.cast::<(&CStr, F)>()) };
            let _ = rustix::thread::set_name(name);
            run();
        });
        ptr::null_mut()
    }

    check_allowed()?;
    let task = Box::into_raw(Box::new((name, run)));
    let (mut attributes, mut id) = (MaybeUninit::uninit(), 0);
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes are initialised first, and the task is ours again only on a failure.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        stack.map(|size| libc::pthread_attr_setstacksize(attributes, size));
        let create = || libc::pthread_create(&mut id, attributes, start::<F>, task.cast());
        let error = signals::with_all_blocked(create);
        libc::pthread_attr_destroy(attributes);
        if error != 0 {
            drop(Box::from_raw(task));
            return Err(io::Error::from_raw_os_error(error));
        }
    }
    Ok(())
}

fn check_allowed() -> io::Result<()> {
    if checkers::is_thread_sanitizer() && lifecycle::was_forked() {
        return Err(io::Error::other("ThreadSanitizer ends a forked child that starts one"));
    }
    Ok(())
}

/// glibc takes the job's thread-local variables out of the stack, and Fortran's can be huge.
pub fn stack_size() -> usize {
    let mut size = STACK;
    image::each(|image, _| size += image.spans(libc::PT_TLS).map(|it| it.len()).sum::<usize>());
    size
}

fn run_thread(run: impl FnOnce()) {
    isolation::init_own_thread();
    let _unchecked = checkers::Unchecked::new();
    RUNNING.fetch_add(1, Relaxed);
    run();
    RUNNING.fetch_sub(1, Relaxed);
}

/// Valgrind complains of a thread that the exit cuts short, and counts its memory as leaked.
pub fn wait_for_threads_to_end() {
    let is_ours = |thread: fs::DirEntry| {
        thread.file_name() != *std::process::id().to_string()
            && fs::read(thread.path().join("comm")).is_ok_and(|it| it.starts_with(b"rankscope"))
    };
    let have_ended =
        || !fs::read_dir("/proc/self/task").into_iter().flatten().flatten().any(is_ours);
    isolation::retry(Duration::from_secs(2), have_ended);
}

/// Wakes a thread of ours. It takes no lock, so an exit from a signal handler may use it.
#[derive(Default)]
pub struct Notify(AtomicU32);

impl Notify {
    pub fn notify(&self) {
        if self.0.swap(1, Release) == 0 {
            let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
        }
    }

    /// Returns whether it was notified, and at once if that was since the last wait.
    pub fn wait(&self, longest: Duration) -> bool {
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, 0, longest.try_into().ok().as_ref());
        self.0.swap(0, Acquire) != 0
    }
}

/// Lets any number of the job's threads sleep until a thread of ours notifies them.
#[derive(Default)]
pub struct EventCount(AtomicU32);

impl EventCount {
    pub fn notify_all(&self) {
        self.0.fetch_add(1, Release);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// Returns what `answer` gives first, which is asked again after each notification.
    pub fn wait_for<T>(
        &self,
        longest: Duration,
        mut answer: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        loop {
            let seen = self.0.load(Acquire);
            if let Some(answer) = answer() {
                return Some(answer);
            }
            let left = longest.checked_sub(start.elapsed())?.try_into().ok()?;
            let _ = futex::wait(&self.0, futex::Flags::PRIVATE, seen, Some(&left));
        }
    }
}

/// A program may end `main` with `pthread_exit`. Its process then ends with its last thread, and
/// must not be kept alive by ours: each of them ends once this holds.
pub fn are_last_threads() -> bool {
    // The link goes with the first thread, and reading it takes no descriptor.
    if fs::read_link("/proc/self/exe").is_ok() {
        return false;
    }
    let Some(stat) = Stat::of("self") else { return false };
    let (state, threads) = (stat.field(Stat::STATE), stat.field(Stat::THREADS));
    // The first thread still counts, as a zombie.
    (state, threads) == (Some('Z'), Some(RUNNING.load(Relaxed) + 1))
}

/// The child of a fork has none of them.
pub fn forget() {
    RUNNING.store(0, Relaxed);
}
